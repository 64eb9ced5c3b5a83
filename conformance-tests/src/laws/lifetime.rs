//! M1: submitted work owns what it uses, and no drop blocks.

use super::support::*;

register! {
    m1_the_next_buffer_spoils_no_work_on_a_dropped_one;
    m1_a_dropped_buffer_lives_until_its_work_is_done;
    m1_a_dropped_buffer_lives_until_its_readers_on_all_queues_are_done;
    m1_dropped_pinned_memory_is_not_reused_under_a_copy;
    m1_a_dropped_buffer_stalls_no_other_queue;
    m1_a_dropped_kernel_still_runs;
    m1_dropped_tokens_and_downloads_neither_block_nor_cancel;
    m1_forgotten_handles_free_nothing_early;
    m1_work_outlives_every_handle_to_its_device [unseeded];
}

/// New buffers that would overwrite any memory of the same size that was freed too early.
fn scribble<B: Backend>(queue: &Queue<B>) -> Result<Vec<Buffer<B, u32>>> {
    (0..4).map(|_| queue.upload(&[0xBAD; 4])).collect()
}

fn m1_a_dropped_buffer_lives_until_its_work_is_done<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, other], [mut y]) = (rig.queues(["reader", "other"])?, ready(rig)?);
    let x = queue.upload(&[1, 2, 3, 4])?;
    queue.synchronize()?;
    let gate = rig.hold(&queue)?;
    rig.kernels.add(&queue, &x, &mut y)?;
    drop(x);
    // The reader's own queue may reuse the memory at once, in its order.
    let _in_order = queue.zeros::<u32>(4)?;
    let _elsewhere = scribble(&other)?;
    other.synchronize()?;
    gate.open();
    assert_eq!(fetch(&queue, &y)?, [1, 2, 3, 4]);
    Ok(())
}

fn m1_a_dropped_buffer_lives_until_its_readers_on_all_queues_are_done<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([slow, fast], [mut y, mut z]) = (rig.queues(["slow", "fast"])?, ready(rig)?);
    let (before, x) = (rig.counters().device_bytes, fast.upload(&[1, 2, 3, 4])?);
    let gate = rig.hold(&slow)?;
    rig.kernels.add(&slow, &x, &mut y)?;
    rig.kernels.add(&fast, &x, &mut z)?;
    drop(x);
    drop(scribble(&fast)?);
    fast.synchronize()?;
    assert_eq!(rig.counters().device_bytes, before + 16);
    gate.open();
    assert_eq!([fetch(&slow, &y)?, fetch(&fast, &z)?], [[1, 2, 3, 4]; 2]);
    assert_eq!(rig.counters().device_bytes, before);
    Ok(())
}

fn m1_dropped_pinned_memory_is_not_reused_under_a_copy<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("copy")?, ready(rig)?);
    let (mut source, mut target) = (rig.pinned::<u32>(4)?, rig.pinned::<u32>(4)?);
    source.write()?.fill(7);
    let gate = rig.hold(&queue)?;
    queue.copy(&source, &mut x)?;
    queue.copy(&x, &mut target)?;
    drop((source, target));
    let newer = [rig.pinned::<u32>(4)?, rig.pinned::<u32>(4)?];
    gate.open();
    assert_eq!(fetch(&queue, &x)?, [7; 4]);
    assert_eq!([newer[0].read()?.to_vec(), newer[1].read()?.to_vec()], [[0; 4]; 2]);
    Ok(())
}

fn m1_a_dropped_buffer_stalls_no_other_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [stalled, free] = rig.queues(["stalled", "free"])?;
    let mut x = free.zeros::<u32>(1 << 16)?;
    let _gate = rig.hold(&stalled)?;
    stalled.fill(&mut x, 7)?;
    drop(x);
    let _frees_it_in_order = stalled.zeros::<u8>(1)?;
    assert_eq!(fetch(&free, free.zeros::<u32>(1 << 16)?.slice(..2)?)?, [0; 2]);
    Ok(())
}

fn m1_a_dropped_kernel_still_runs<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (kernels, queue, [x]) = (rig.load_kernels(rig)?, rig.queue("compute")?, ready(rig)?);
    let gate = rig.hold(&queue)?;
    queue.launch(&kernels.bump, Grid::linear(4), (&x, 7))?;
    drop(kernels);
    gate.open();
    rig.trim()?;
    assert_eq!(fetch(&queue, &x)?, [7; 4]);
    Ok(())
}

/// Gives `dispose` all the handles to some stalled work, and checks that the work goes through.
fn assert_survives<B: Backend>(rig: &Rig<B>, dispose: fn(Box<dyn Send>)) -> Verdict {
    let ([queue, other], [mut y]) = (rig.queues(["abandoned", "other"])?, ready(rig)?);
    let gate = rig.hold(&queue)?;
    let x = queue.upload(&[1, 2, 3, 4])?;
    rig.kernels.add(&queue, &x, &mut y)?;
    let (mut token, mut download) = (queue.token()?, queue.download(&x)?);
    assert!(poll_once(&mut token).is_pending() && poll_once(&mut download).is_pending());
    dispose(Box::new((token, download, x, queue)));
    let (_on_device, on_host) = (scribble(&other)?, rig.pinned::<u32>(4)?);
    other.synchronize()?;
    gate.open();
    rig.synchronize()?;
    assert_eq!((fetch(&other, &y)?, on_host.read()?.to_vec()), (vec![1, 2, 3, 4], vec![0; 4]));
    Ok(())
}

fn m1_dropped_tokens_and_downloads_neither_block_nor_cancel<B: Backend>(rig: &Rig<B>) -> Verdict {
    assert_survives(rig, drop)
}

fn m1_forgotten_handles_free_nothing_early<B: Backend>(rig: &Rig<B>) -> Verdict {
    assert_survives(rig, std::mem::forget)
}

fn m1_work_outlives_every_handle_to_its_device<B: Backend>(rig: &Rig<B>) -> Verdict {
    let device = Device::new(rig.open_backend(0)?, Waits::Auto);
    let (kernels, queue, mut host) = (rig.load_kernels(&device)?, device.queue("orphan")?, rig.pinned::<u32>(4)?);
    // Stalled through a wait, as a gate of its own would keep the device.
    let stalled = rig.queue("stalled")?;
    let gate = rig.hold(&stalled)?;
    queue.wait_for([&stalled])?;
    let x = queue.upload(&[1, 2, 3, 4])?;
    queue.launch(&kernels.bump, Grid::linear(4), (&x, 1))?;
    queue.copy(&x, &mut host)?;
    drop((x, queue, kernels, device));
    gate.open();
    assert_eq!(*host.read()?, [2, 3, 4, 5]);
    // Nobody can join the thread that now tears the device down, and on CUDA it would block at the next law's gates.
    std::thread::sleep(std::time::Duration::from_millis(100));
    Ok(())
}

/// One of the same size may get the very memory, with no free between.
fn m1_the_next_buffer_spoils_no_work_on_a_dropped_one<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [owner, other] = rig.queues(["owner", "other"])?;
    for (reader, len) in [(&owner, 4), (&other, 4), (&owner, 400)] {
        let (dropped, [mut copy]) = (owner.upload(&[1, 2, 3, 4])?, ready(rig)?);
        let gate = rig.hold(reader)?;
        reader.copy(&dropped, &mut copy)?;
        drop(dropped);
        let next = owner.zeros::<u32>(len)?;
        rig.settle()?;
        gate.open();
        assert_eq!((fetch(reader, &copy)?, fetch(&other, &next)?), (vec![1, 2, 3, 4], vec![0; len]));
    }
    Ok(())
}
