//! C4: the bytes of copies in flight stay within a budget.

use std::sync::Arc;

use gpu_stream::CopyBudget;

use super::support::*;

register! {
    c4_a_copy_over_the_budget_is_refused_until_there_is_room;
    c4_one_oversize_copy_is_admitted_when_nothing_is_in_flight;
    c4_a_refused_submitter_is_woken_when_there_is_room;
    c4_a_blocking_copy_waits_for_room [unseeded];
    c4_transfers_count_and_kernels_and_refused_copies_do_not;
    c4_a_download_of_many_slots_is_admitted_as_one_copy;
    c4_a_callback_may_copy_within_the_same_budget;
    c4_a_loop_that_polls_the_bytes_in_flight_ends;
    c4_a_budget_works_on_any_stream<S>;
}

/// The buffers of `ready` have 16 bytes, so two copies fit.
fn budgeted<B: Backend>(rig: &Rig<B>) -> Result<Queue<B>> {
    rig.queue(StreamOptions::new("budgeted").copy_budget(32))
}

fn c4_a_copy_over_the_budget_is_refused_until_there_is_room<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, mut y]) = (budgeted(rig)?, ready(rig)?);
    let gate = rig.hold(&queue)?;
    queue.try_copy(&x, &mut y)?;
    assert_eq!((queue.bytes_in_flight(), queue.has_room(16), queue.has_room(17)), (16, true, false));
    queue.try_copy(&x, &mut y)?;
    assert_err!(queue.try_copy(&x, &mut y), Error::OverBudget { bytes: 16, in_flight: 32, budget: 32, .. });
    gate.open();
    queue.synchronize()?;
    assert_eq!(queue.bytes_in_flight(), 0);
    Ok(queue.try_copy(&x, &mut y)?)
}

fn c4_one_oversize_copy_is_admitted_when_nothing_is_in_flight<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = budgeted(rig)?;
    let (x, mut y) = (queue.zeros::<u8>(100)?, queue.zeros::<u8>(100)?);
    let gate = rig.hold(&queue)?;
    queue.try_copy(&x, &mut y)?;
    assert_err!(queue.try_copy(x.slice(..1)?, y.slice_mut(..1)?), Error::OverBudget { in_flight: 100, .. });
    gate.open();
    queue.synchronize()?;
    let _gate = rig.hold(&queue)?;
    queue.try_copy(x.slice(..1)?, y.slice_mut(..1)?)?;
    assert_err!(queue.try_copy(&x, &mut y), Error::OverBudget { in_flight: 1, .. });
    Ok(())
}

fn c4_a_refused_submitter_is_woken_when_there_is_room<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, mut y]) = (budgeted(rig)?, ready(rig)?);
    let early = rig.hold(&queue)?;
    queue.copy(&x, &mut y)?;
    assert!(queue.room_for(16).is_done()?);
    let _late = rig.hold(&queue)?;
    queue.copy(&x, &mut y)?;
    let (mut for_one, for_two) = (queue.room_for(16), queue.room_for(32));
    assert!(poll_once(&mut for_one).is_pending());
    early.open();
    block_on(for_one)?;
    assert!(!for_two.is_done()?);
    Ok(queue.try_copy(&x, &mut y)?)
}

fn c4_a_blocking_copy_waits_for_room<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, mut y]) = (budgeted(rig)?, ready(rig)?);
    std::thread::scope(|scope| {
        let gate = rig.hold(&queue)?;
        let copier = scope.spawn(|| (0..10).try_for_each(|_| queue.copy(&x, &mut y)));
        poll_until(|| Ok(copier.is_finished() || queue.bytes_in_flight() >= 32))?;
        rig.settle()?;
        assert_eq!((copier.is_finished(), queue.bytes_in_flight()), (false, 32));
        gate.open();
        Ok(joined(copier)?)
    })
}

fn c4_transfers_count_and_kernels_and_refused_copies_do_not<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x, mut y]) = (budgeted(rig)?, rig.pinned::<u32>(4)?, ready(rig)?);
    let (_gate, _guard) = (rig.hold(&queue)?, host.write()?.into_owned());
    queue.fill(&mut x, 7)?;
    rig.kernels.add(&queue, &x, &mut y)?;
    assert_err!(queue.copy(&host, &mut x), Error::Guarded { .. });
    assert_eq!(queue.bytes_in_flight(), 0);
    queue.upload_into(&[1], x.slice_mut(..1)?)?;
    drop(queue.download(&y)?);
    assert_eq!(queue.bytes_in_flight(), 20);
    Ok(())
}

fn c4_a_download_of_many_slots_is_admitted_as_one_copy<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, len) = (rig.queue(StreamOptions::new("budgeted").copy_budget(4 << 20))?, 8 << 20);
    let mut x = queue.zeros::<u8>(len)?;
    queue.fill(&mut x, 7)?;
    let gate = rig.hold(&queue)?;
    block_on(queue.room_for(len))?;
    let download = queue.download(&x)?;
    assert_eq!(queue.bytes_in_flight(), len);
    gate.open();
    assert!(download.synchronize()? == vec![7; len]);
    Ok(())
}

fn c4_a_callback_may_copy_within_the_same_budget<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, log) = (rig.queue(StreamOptions::new("budgeted").copy_budget(16))?, Log::new());
    let ([x, mut y, mut theirs, source], same, sink) = (ready(rig)?, queue.clone(), log.sink());
    queue.notify(move |_| sink(same.copy(&source, &mut theirs)));
    // The callback is ready, so a seeded schedule could run it inside the copy.
    rig.settle()?;
    queue.copy(&x, &mut y)?;
    queue.synchronize_callbacks()?;
    assert!(matches!(log.entries()[..], [Ok(())]), "{:?}", log.entries());
    Ok(())
}

fn c4_a_loop_that_polls_the_bytes_in_flight_ends<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, mut y]) = (budgeted(rig)?, ready(rig)?);
    let gate = rig.hold(&queue)?;
    queue.copy(&x, &mut y)?;
    assert_eq!(queue.bytes_in_flight(), 16);
    gate.open();
    poll_until(|| Ok(queue.bytes_in_flight() == 0))?;
    Ok(())
}

fn c4_a_budget_works_on_any_stream<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let (stream, budget) = (rig.stream::<S>("only")?, CopyBudget::new(4));
    drop(budget.try_admit(4)?);
    let (gate, room) = (rig.hold(&stream)?, budget.try_admit(4)?);
    stream.pass(&rig.cells, 0, 1)?;
    room.until(Arc::new(recorded(&stream)?));
    assert_err!(budget.try_admit(4), Error::OverBudget { .. });
    let blocker = budget.blocker(4).expect("a copy is in flight");
    gate.open();
    blocker.synchronize()?;
    assert_eq!(budget.in_flight(), 0);
    Ok(())
}
