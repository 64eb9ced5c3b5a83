//! T4 and M3 for uploads: an asynchronous one never blocks its caller, and staging threads are kept.

use std::{pin::pin, sync::Arc};

use gpu_stream::{DeviceOptions, LayoutProblem};

use super::support::*;

register! {
    t4_an_asynchronous_upload_gives_its_values_to_any_queue;
    t4_an_asynchronous_upload_does_not_block_behind_a_full_budget;
    t4_an_asynchronous_upload_larger_than_the_ring_does_not_block [unseeded];
    t4_asynchronous_uploads_that_fit_only_one_by_one_do_not_block;
    t4_a_stalled_asynchronous_upload_holds_up_no_other_queues;
    t4_a_dropped_asynchronous_upload_gives_up_its_values_and_its_memory [unseeded];
    f2_a_refused_asynchronous_upload_gives_its_values_back;
    m3_staging_threads_outlive_a_call_and_end_with_a_trim [unseeded];
}

const MIB: usize = 1 << 20;

/// A queue whose next upload has to wait until the gate is opened.
fn with_full_budget<B: Backend>(rig: &Rig<B>) -> Result<(Queue<B>, crate::harness::Shut)> {
    let queue = rig.queue(StreamOptions::new("full").copy_budget(16))?;
    let gate = rig.hold(&queue)?;
    queue.upload(&[0_u8; 16]).map(|_| (queue, gate))
}

fn t4_an_asynchronous_upload_gives_its_values_to_any_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [up, down] = rig.queues(["up", "down"])?;
    let sizes = [0, 5, 2 * MIB + 1];
    for (bytes, upload) in sizes.into_iter().zip(sizes.map(|bytes| up.upload_async(pattern(bytes)))) {
        assert_same(&fetch(&down, &block_on(upload)?)?, &pattern(bytes));
    }
    Ok(())
}

fn t4_an_asynchronous_upload_does_not_block_behind_a_full_budget<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, gate) = with_full_budget(rig)?;
    let mut upload = pin!(queue.upload_async([1_u32, 2, 3]));
    rig.settle()?;
    assert!(poll_once(&mut upload).is_pending());
    gate.open();
    assert_eq!(fetch(&queue, &block_on(upload)?)?, [1, 2, 3]);
    Ok(())
}

fn t4_an_asynchronous_upload_larger_than_the_ring_does_not_block<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, values) = (rig.queue("up")?, Arc::<[u8]>::from(pattern(68 * MIB)));
    let gate = rig.hold(&queue)?;
    let mut upload = pin!(queue.upload_async(values.clone()));
    poll_until(|| Ok(rig.counters().pinned_bytes >= 64 * MIB))?;
    assert!(poll_once(&mut upload).is_pending());
    gate.open();
    let buffer = block_on(upload)?;
    assert_eq!(Arc::strong_count(&values), 1);
    assert_same(&fetch(&queue, buffer.slice(63 * MIB..)?)?, &values[63 * MIB..]);
    Ok(())
}

fn t4_asynchronous_uploads_that_fit_only_one_by_one_do_not_block<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue(StreamOptions::new("up").copy_budget(16))?;
    let gate = rig.hold(&queue)?;
    let [first, mut second, mut third] = [1, 2, 3].map(|value| Box::pin(queue.upload_async([value; 12])));
    let first = block_on(first)?;
    assert!(poll_once(&mut second).is_pending() && poll_once(&mut third).is_pending());
    gate.open();
    let buffers = [first, block_on(second)?, block_on(third)?];
    for (buffer, value) in buffers.iter().zip([1_u8, 2, 3]) {
        assert_eq!(fetch(&queue, buffer)?, [value; 12]);
    }
    Ok(())
}

fn t4_a_stalled_asynchronous_upload_holds_up_no_other_queues<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (free, (full, gate)) = (rig.queue("free")?, with_full_budget(rig)?);
    let stalled = full.upload_async([1_u8; 8]);
    assert_eq!(fetch(&free, &block_on(free.upload_async([2_u8; 8]))?)?, [2; 8]);
    gate.open();
    assert_eq!(fetch(&free, &block_on(stalled)?)?, [1; 8]);
    Ok(())
}

fn t4_a_dropped_asynchronous_upload_gives_up_its_values_and_its_memory<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (before, values) = (rig.counters().device_bytes, Arc::<[u32]>::from([1, 2, 3]));
    let (queue, gate) = with_full_budget(rig)?;
    drop((queue.upload_async(values.clone()), queue));
    gate.open();
    Ok(poll_until(|| Ok(Arc::strong_count(&values) == 1 && rig.counters().device_bytes == before))?)
}

fn f2_a_refused_asynchronous_upload_gives_its_values_back<B: Backend>(rig: &Rig<B>) -> Verdict {
    let refused = block_on(rig.record_graph().queue("recording")?.upload_async(vec![1_u8, 2])).unwrap_err();
    assert!(matches!(refused.error, Error::NotRecordable { .. }) && refused.value == [1, 2], "{refused:?}");
    let refused = block_on(rig.queue("up")?.upload_async(vec![(); 3])).unwrap_err();
    assert!(
        matches!(refused.error, Error::BadLayout(LayoutProblem::ZeroSized)) && refused.value.len() == 3,
        "{refused:?}"
    );
    Ok(())
}

fn m3_staging_threads_outlive_a_call_and_end_with_a_trim<B: Backend>(rig: &Rig<B>) -> Verdict {
    let values = pattern(5 * MIB + 3);
    for threads in [0, 3] {
        let rig = rig.another(0, DeviceOptions::default().staging_threads(threads))?;
        let (queue, mut back) = (rig.queue("up")?, vec![0; values.len()]);
        queue.upload(&values[..1000])?;
        assert_eq!(rig.counters().staging_threads, 0);
        for _ in 0..2 {
            queue.download_into(&queue.upload(&values)?, &mut back)?;
            assert_same(&back, &values);
            assert_eq!(rig.counters().staging_threads, threads);
            rig.trim()?;
            assert_eq!(rig.counters().staging_threads, 0);
        }
    }
    Ok(())
}
