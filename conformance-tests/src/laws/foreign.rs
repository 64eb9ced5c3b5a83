//! The laws for work that another library submits.

use std::sync::mpsc;

use gpu_stream::{
    Foreign, Place, RawSlice,
    backend::{Region, Word},
};

use super::support::*;

register! {
    o1_foreign_work_is_ordered_like_a_kernel;
    o3_foreign_work_is_checked_like_a_kernel [strict];
    t1_a_token_covers_earlier_work_on_the_raw_stream;
    s5_a_device_synchronize_covers_raw_work_of_a_dropped_queue [unseeded];
    s4_is_done_does_not_wait_for_another_threads_submission;
    f2_foreign_work_with_only_a_cpu_body_runs_or_is_refused;
    f2_the_error_or_panic_of_foreign_work_goes_to_its_submitter;
}

type Copying<'a> = Foreign<'a, (In<u32>, InOut<u32>)>;

fn on_the_cpu<'a>() -> Copying<'a> {
    Copying::new("their copy", |(from, to)| to.copy_from_slice(from))
}

/// Submits another library's copy between buffers that are as long.
#[track_caller]
fn their_copy<B: Backend>(queue: &Queue<B>, from: &Buffer<B, u32>, to: &mut Buffer<B, u32>) -> Result<()> {
    assert_eq!(from.len(), to.len());
    let device = queue.device();
    let region =
        |slice: &RawSlice<u32>| Region { owner: device.backend(), place: Place::Device, address: slice.address() };
    let work = Copying::new("their copy", |_| panic!("the native body has precedence")).on(|stream, (from, to)| {
        // SAFETY: these are the declared accesses, which are as long, and disjoint by their borrows.
        unsafe { device.backend().copy(stream, region(&from), region(&to), 4 * from.len()) }
    });
    // SAFETY: the work goes on the given stream, and touches only its arguments.
    unsafe { queue.submit_foreign(work, (from, to)) }
}

fn o1_foreign_work_is_ordered_like_a_kernel<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([before, theirs, after], [mut x, mut y]) = (rig.queues(["before", "theirs", "after"])?, ready(rig)?);
    let gate = rig.hold(&before)?;
    before.fill(&mut x, 7)?;
    their_copy(&theirs, &x, &mut y)?;
    drop(x);
    let download = after.download(&y)?;
    assert!(rig.is_stalled(&after)?);
    gate.open();
    assert_eq!(download.synchronize()?, [7; 4]);
    Ok(())
}

fn o3_foreign_work_is_checked_like_a_kernel<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([ours, theirs], [mut x, mut y]) = (rig.queues(["ours", "theirs"])?, ready(rig)?);
    ours.fill(&mut x, 7)?;
    assert_err!(their_copy(&theirs, &x, &mut y), Error::Race(race) if race.later.operation() == "their copy");
    theirs.wait_for([&ours])?;
    their_copy(&theirs, &x, &mut y)?;
    assert_err!(ours.download(&y), Error::Race(race) if race.earlier.operation() == "their copy");
    Ok(())
}

fn t1_a_token_covers_earlier_work_on_the_raw_stream<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x]) = (rig.queue("exposed")?, ready(rig)?);
    queue.token()?.synchronize()?;
    // Dropping a raw gate opens it, on a panic too.
    let (backend, gate) = (rig.backend(), rig.backend().gate()?);
    backend.hold(queue.raw()?, &gate)?;
    // SAFETY: `x` has four elements, and is used again only after the token is done.
    unsafe { backend.fill(queue.raw()?, x.address(), Word::U32(7), 4) }?;
    assert!(rig.is_stalled(&queue)?);
    let token = queue.token()?;
    rig.settle()?;
    assert!(!token.is_done()?);
    drop(gate);
    token.synchronize()?;
    assert_eq!(fetch(&rig.queue("reader")?, &x)?, [7; 4]);
    Ok(())
}

fn s5_a_device_synchronize_covers_raw_work_of_a_dropped_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    for kind in [StreamKind::NonBlocking, StreamKind::Blocking, StreamKind::LegacyDefault] {
        let (queue, end) =
            (rig.queue(StreamOptions::new("exposed").kind(kind))?, rig.backend().event(EventKind::Plain)?);
        std::thread::scope(|scope| -> Verdict {
            let gate = rig.backend().gate()?;
            rig.backend().hold(queue.raw()?, &gate)?;
            queue.raw()?.record(&end)?;
            drop(queue);
            let waiter = scope.spawn(|| rig.synchronize().and_then(|()| end.peek()));
            rig.settle()?;
            drop(gate);
            assert!(joined(waiter)?, "{kind:?}");
            Ok(())
        })?;
    }
    Ok(())
}

fn s4_is_done_does_not_wait_for_another_threads_submission<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, mut y]) = (rig.queue("busy")?, ready(rig)?);
    let _gate = rig.hold(&queue)?;
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        // It stays inside its submission, as one does that a full stream holds back.
        let stay = move || enter.send(()).map(|()| released.recv().unwrap_or_default()).map_err(Error::other);
        // SAFETY: the native body touches no memory.
        let submitter = scope
            .spawn(|| unsafe { queue.submit_foreign(on_the_cpu().on(move |_: &B::Stream, _| stay()), (&x, &mut y)) });
        entered.recv().unwrap();
        let is_done = queue.is_done();
        drop(release);
        assert!(!is_done?);
        Ok(joined(submitter)?)
    })
}

fn f2_foreign_work_with_only_a_cpu_body_runs_or_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y], can_run) = (rig.queue("theirs")?, ready(rig)?, runs_cpu_bodies(rig));
    queue.fill(&mut x, 7)?;
    // SAFETY: there is no native body.
    let submitted = unsafe { queue.submit_foreign(on_the_cpu(), (&x, &mut y)) };
    if can_run {
        submitted?;
    } else {
        assert_err!(submitted, Error::BadKernel { kernel, .. } if kernel == "their copy");
    }
    assert_eq!(fetch(&queue, &y)?, [if can_run { 7 } else { 0 }; 4]);
    Ok(())
}

fn f2_the_error_or_panic_of_foreign_work_goes_to_its_submitter<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, mut y]) = (rig.queue("theirs")?, ready(rig)?);
    let mut submit = |native: &dyn Fn() -> Result<()>| {
        // SAFETY: none of the native bodies touches memory.
        unsafe { queue.submit_foreign(on_the_cpu().on(|_: &B::Stream, _| native()), (&x, &mut y)) }
    };
    assert_err!(submit(&|| Err(Error::other("bad handle"))), Error::Other(_));
    assert_err!(submit(&|| panic_quietly("in their code")), Error::Panicked { .. });
    assert_err!(submit(&|| queue.synchronize()), Error::WouldHang { inside: "foreign work", .. });
    queue.fill(&mut y, 7)?;
    assert_eq!(fetch(&queue, &y)?, [7; 4]);
    Ok(())
}
