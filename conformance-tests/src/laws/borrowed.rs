//! M7: memory from elsewhere is tracked like the library's own, and its owner is dropped after its work.

use std::sync::{Arc, mpsc};

use gpu_stream::{Access, Args, LayoutProblem, backend::Address};

use super::{existing_kernels::twice, support::*};

register! {
    m7_registered_memory_is_copied_in_place_and_in_order [registration];
    m7_a_kernel_can_use_registered_memory [registration, any_kernel];
    m7_a_registered_owner_outlives_its_work_and_its_drop_does_not_block [registration];
    m7_read_only_memory_refuses_every_change [registration];
    m7_no_region_is_pinned_twice_and_each_can_come_back [registration];
    m7_small_neighbouring_regions_can_each_be_registered [registration];
    m7_borrowed_memory_is_tracked_from_its_queue [registration, strict];
    m7_a_lender_gets_its_memory_back_after_the_work_and_unasked [registration, unseeded];
    m7_a_graph_keeps_borrowed_memory [registration];
    m7_a_drop_does_not_wait_for_the_lender [registration, unseeded];
    m7_a_region_that_only_running_work_has_can_be_registered_again [registration];
    f2_memory_that_cannot_be_borrowed_is_refused_and_its_owner_kept [registration];
}

/// Host memory that notes its drop.
struct Owner(Vec<u32>, #[expect(dead_code, reason = "it is only dropped")] Noted);

impl Owner {
    fn new(values: &[u32], log: &Log<&'static str>) -> Self {
        Self(values.to_vec(), Noted("owner", log.clone()))
    }
}

impl AsMut<[u32]> for Owner {
    fn as_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

/// Lends the memory of `buffer`, whose work must have finished, with `owner` as its deleter.
fn lend<B: Backend>(queue: &Queue<B>, buffer: Buffer<B, u32>, owner: impl Send + 'static) -> Result<Buffer<B, u32>> {
    // SAFETY: the buffer keeps its memory, and nothing else uses it.
    Ok(unsafe { queue.borrow_raw(buffer.address(), buffer.len(), (buffer, owner)) }?)
}

fn m7_registered_memory_is_copied_in_place_and_in_order<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([up, down], [mut x], values) = (rig.queues(["up", "down"])?, ready(rig)?, vec![1_u32, 2, 3, 4, 0, 0, 0, 0]);
    let (place, before) = (values.as_ptr(), rig.counters().pinned_bytes);
    let mut host = rig.register(values)?;
    assert_eq!(
        (host.read()?.as_ptr(), rig.counters().pinned_bytes, rig.counters().borrowed_bytes),
        (place, before, 32)
    );
    let gate = rig.hold(&up)?;
    up.copy(host.slice(..4)?, &mut x)?;
    down.copy(&x, host.slice_mut(4..)?)?;
    assert!(rig.is_stalled(&down)?);
    gate.open();
    assert_eq!(*host.read()?, [1, 2, 3, 4, 1, 2, 3, 4]);
    assert!(rig.register(Vec::<u32>::new())?.read()?.is_empty());
    Ok(())
}

fn m7_a_kernel_can_use_registered_memory<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (twice, queue) = (twice(rig)?, rig.queue("compute")?);
    let x = rig.register_read_only(vec![1_u32; 1 << 16])?;
    let mut y = rig.register(vec![0_u32; 1 << 16])?;
    let arguments = Args::new().scalar(2_usize).read(x.slice(5..)?).null().write(y.slice_mut(1..3)?);
    // SAFETY: these are its parameters, and it touches two elements of each.
    unsafe { queue.launch_with(&twice, Grid::linear(2), arguments) }?;
    assert_eq!(y.read()?[..4], [0, 2, 2, 0]);
    Ok(())
}

fn m7_a_registered_owner_outlives_its_work_and_its_drop_does_not_block<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, other], [mut x, mut y], log) = (rig.queues(["up", "other"])?, ready(rig)?, Log::new());
    let [busy, idle] = [(); 2].map(|()| rig.register(Owner::new(&[1, 2, 3, 4], &log)));
    let (busy, idle, gate) = (busy?, idle?, rig.hold(&queue)?);
    queue.copy(&busy, &mut x)?;
    drop((busy, idle));
    other.fill(&mut y, 1).and_then(|()| other.synchronize())?;
    assert_eq!((log.entries().len(), rig.counters().borrowed_bytes), (0, 32));
    gate.open();
    assert_eq!(fetch(&queue, &x)?, [1, 2, 3, 4]);
    rig.synchronize()?;
    assert_eq!((log.entries().len(), rig.counters().borrowed_bytes), (2, 0));
    Ok(())
}

fn m7_read_only_memory_refuses_every_change<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x], shared) = (rig.queue("up")?, ready(rig)?, Arc::<[u32]>::from([1, 2, 3, 4]));
    let mut weights = rig.register_read_only(shared.clone())?.named("weights");
    assert_err!(weights.write(), Error::ReadOnly { buffer, .. } if buffer.contains("weights"));
    assert_err!(block_on(weights.write_async()), Error::ReadOnly { .. });
    assert_err!(queue.copy(&x, &mut weights), Error::ReadOnly { .. });
    assert_err!(queue.copy(&rig.pinned(4)?, &mut weights), Error::ReadOnly { .. });
    assert_err!(queue.host_step_on(&mut weights, |_| Ok(())), Error::ReadOnly { .. });
    assert_err!(rig.record_graph().queue("recording")?.copy(&x, &mut weights), Error::ReadOnly { .. });
    for access in [Access::Write, Access::Shared] {
        assert_err!(claim(&queue, Args::new().declare(&weights, access)), Error::ReadOnly { .. });
    }
    queue.copy(&weights, &mut x)?;
    assert_eq!((&*weights.read()?, &*fetch(&queue, &x)?), (&*shared, &*shared));
    Ok(())
}

fn m7_no_region_is_pinned_twice_and_each_can_come_back<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x], shared) = (rig.queue("up")?, ready(rig)?, Arc::<[u32]>::from(vec![7; 1 << 16]));
    for _ in 0..3 {
        let registered = rig.register_read_only(shared.clone())?;
        let refused = rig.register_read_only(shared.clone()).unwrap_err();
        assert!(matches!(&refused.error, Error::BadMemory { reason } if reason.contains("already")), "{refused:?}");
        assert!(Arc::ptr_eq(&refused.value, &shared));
        queue.copy(registered.slice(..4)?, &mut x)?;
        assert_eq!(fetch(&queue, &x)?, [7; 4]);
    }
    rig.trim()?;
    assert_eq!(Arc::strong_count(&shared), 1);
    Ok(())
}

/// Small vectors share pages, and a driver pins whole ones.
fn m7_small_neighbouring_regions_can_each_be_registered<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("copy")?, ready(rig)?);
    let (mut writable, mut read_only) = (Vec::new(), Vec::new());
    for (value, (first, second)) in (0..8).map(|value| (value, (vec![value; 4], vec![0_u32; 4]))).collect::<Vec<_>>() {
        read_only.push((value, rig.register_read_only(first)?));
        writable.push(rig.register(second)?);
    }
    while let (Some((value, source)), Some(mut target)) = (read_only.pop(), writable.pop()) {
        queue.copy(&source, &mut x).and_then(|()| queue.copy(&x, &mut target))?;
        assert_eq!(*target.read()?, [value; 4]);
        drop((source, target));
        rig.synchronize()?;
    }
    Ok(())
}

fn m7_borrowed_memory_is_tracked_from_its_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [theirs, ours] = rig.queues(["theirs", "ours"])?;
    let tensor = Arc::new(theirs.upload(&[1_u32, 2, 3, 4])?);
    // SAFETY: the tensor keeps its memory, this queue has its upload, and it is used again only after a synchronize.
    let mut borrowed = unsafe { theirs.borrow_raw::<u32, _>(tensor.slice(1..)?.address(), 2, tensor.clone()) }?;
    assert_err!(ours.fill(&mut borrowed, 7), Error::Race(race) if race.earlier.operation() == "borrow");
    ours.wait_for([&theirs])?;
    ours.fill(&mut borrowed, 7)?;
    let refused = ours.release_raw(borrowed).unwrap_err();
    assert!(matches!(refused.error, Error::NotOwned { .. }), "{refused:?}");
    drop(refused);
    rig.synchronize()?;
    assert_eq!(fetch(&theirs, &tensor)?, [1, 7, 7, 4]);
    Ok(poll_until(|| Ok(Arc::strong_count(&tensor) == 1))?)
}

fn m7_a_lender_gets_its_memory_back_after_the_work_and_unasked<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [unused, used, mut x, mut y]) = (rig.queues(["first", "second"])?, ready(rig)?);
    let [(unused_owner, unused_back), (used_owner, used_back)] = [(); 2].map(|()| mpsc::channel::<()>());
    let (unused, used) = (lend(&first, unused, unused_owner)?, lend(&first, used, used_owner)?);
    let gates = [rig.hold(&first)?, rig.hold(&second)?];
    first.copy(&used, &mut x)?;
    second.copy(&used, &mut y)?;
    drop((unused, used));
    assert!(unused_back.recv().is_err());
    for (gate, queue) in gates.into_iter().zip([&first, &second]) {
        rig.settle()?;
        assert_eq!(used_back.try_recv(), Err(mpsc::TryRecvError::Empty), "{} has yet to read it", queue.name());
        gate.open();
    }
    assert!(used_back.recv().is_err());
    Ok(())
}

fn m7_a_graph_keeps_borrowed_memory<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [tensor], log) = (rig.queue("player")?, ready(rig)?, Log::new());
    let mut borrowed = lend(&queue, tensor, Noted("lender", log.clone()))?;
    let (input, mut output) = (rig.register(Owner::new(&[1, 2, 3, 4], &log))?, rig.pinned(4)?);
    let graph = graph_of(rig, |up, down| {
        Ok(up.copy(&input, &mut borrowed).and_then(|()| down.copy(&borrowed, &mut output))?)
    })?;
    drop((borrowed, input));
    rig.trim()?;
    queue.replay(&graph)?;
    assert_eq!((&*output.read()?, log.entries().len()), (&[1, 2, 3, 4][..], 0));
    drop(graph);
    rig.trim()?;
    Ok(poll_until(|| Ok((log.entries().len(), rig.counters().borrowed_bytes) == (2, 0)))?)
}

fn m7_a_drop_does_not_wait_for_the_lender<B: Backend>(rig: &Rig<B>) -> Verdict {
    /// Its drop blocks until the sender is gone.
    struct SlowDeleter(mpsc::Receiver<()>, #[expect(dead_code, reason = "it is only dropped")] mpsc::Sender<()>);
    impl Drop for SlowDeleter {
        fn drop(&mut self) {
            assert!(self.0.recv().is_err());
        }
    }
    let (queue, [tensor]) = (rig.queue("borrow")?, ready(rig)?);
    let [(go_on, blocked), (ends, has_ended)] = [(); 2].map(|()| mpsc::channel());
    let borrowed = lend(&queue, tensor, SlowDeleter(blocked, ends))?;
    rig.synchronize()?;
    drop(borrowed);
    drop(go_on);
    assert!(has_ended.recv().is_err());
    Ok(())
}

fn m7_a_region_that_only_running_work_has_can_be_registered_again<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x], shared) = (rig.queue("up")?, ready(rig)?, Arc::<[u32]>::from([7; 4]));
    for _ in 0..20 {
        queue.copy(&rig.register_read_only(shared.clone())?, &mut x)?;
    }
    assert_eq!(fetch(&queue, &x)?, [7; 4]);
    Ok(())
}

fn f2_memory_that_cannot_be_borrowed_is_refused_and_its_owner_kept<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [tensor], log) = (rig.queue("borrow")?, ready(rig)?, Log::new());
    let mut owner = Some(Noted("owner", log.clone()));
    let mut refusal = |queue: &Queue<B>, address, len| {
        // SAFETY: each of these is refused before anything touches it.
        let refused = unsafe { queue.borrow_raw::<u32, _>(address, len, owner.take()) }.unwrap_err();
        owner = refused.value;
        Err::<(), _>(refused.error)
    };
    let address = tensor.address();
    assert_err!(refusal(&queue, Address(0), 1), Error::BadMemory { .. });
    assert_err!(refusal(&queue, Address(u64::MAX - 3), 2), Error::BadMemory { .. });
    assert_err!(refusal(&queue, address, 1 << 28), Error::BadMemory { reason } if reason.contains("past the end"));
    assert_err!(refusal(&queue, address.offset(2), 1), Error::Misaligned { .. });
    assert_err!(refusal(&queue, address, usize::MAX), Error::BadLayout(LayoutProblem::Overflow));
    assert_err!(refusal(&rig.record_graph().queue("recording")?, address, 1), Error::NotRecordable { .. });
    rig.trim()?;
    assert_eq!((owner.is_some(), log.entries().len(), rig.counters().borrowed_bytes), (true, 0, 0));
    Ok(())
}
