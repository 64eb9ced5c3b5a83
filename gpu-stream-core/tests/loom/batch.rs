//! Threads that need an operation which another thread's batch has deferred.

use std::sync::Arc;

use gpu_stream_core::{Buffer, Device, Grid, In, Kernel, KernelDef, Queue, Result, Shared, Stream, Waits};

use crate::mock::{Mock, device_model, queues, share, spawn};

type ShareAndRead = Kernel<Mock, (Shared<u32>, In<u32>)>;

fn load(device: &Device<Mock>) -> Result<ShareAndRead> {
    device.load(&KernelDef::new("share and read", |_, _| ()))
}

/// The second launch may meet the other queue's first, and the reverse.
fn batch(queue: &Queue<Mock>, kernel: &ShareAndRead, [own, other, constant]: [&Buffer<Mock, u32>; 3]) -> Result<()> {
    queue.batch(|queue| {
        queue.launch(kernel, Grid::linear(1), (own, constant))?;
        queue.launch(kernel, Grid::linear(1), (own, other))
    })
}

#[test]
fn two_batches_that_need_each_others_operations_do_not_wait_for_each_other() {
    device_model(Waits::Auto, |device| {
        let ([first, second], kernel) = (queues(device, ["first", "second"]), load(device)?);
        let buffers = Arc::new([first.zeros(1)?, first.zeros(1)?, first.zeros(1)?]);
        first.synchronize()?;
        let (its_queue, its_kernel, its) = (first.clone(), kernel.clone(), buffers.clone());
        let other = spawn(move || batch(&its_queue, &its_kernel, [&its[0], &its[1], &its[2]]));
        batch(&second, &kernel, [&buffers[1], &buffers[0], &buffers[2]])?;
        other.join().unwrap();
        Ok(())
    });
}

#[test]
fn a_submission_does_not_wait_for_the_end_of_another_threads_batch() {
    device_model(Waits::Auto, |device| {
        let [batched, direct] = queues(device, ["batched", "direct"]);
        let (x, mut y) = (Arc::new(batched.zeros::<u32>(1)?), batched.zeros(1)?);
        batched.synchronize()?;
        let its_x = x.clone();
        batched.batch(|queue| {
            let other = spawn(move || share(&direct, &its_x));
            queue.copy(&*x, &mut y)?;
            other.join().unwrap();
            Ok(())
        })
    });
}

#[test]
fn another_threads_guard_follows_a_deferred_copy() {
    device_model(Waits::Auto, |device| {
        let queue = device.queue("batched")?;
        let (mut x, mut pinned) = (queue.zeros::<u32>(1)?, device.pinned(1)?);
        queue.batch(|queue| {
            queue.copy(&x, &mut pinned)?;
            let other = spawn(move || pinned.read().map(drop));
            queue.fill(&mut x, 1)?;
            other.join().unwrap();
            Ok(())
        })
    });
}

#[test]
fn another_threads_allocation_frees_nothing_under_a_deferred_operation() {
    device_model(Waits::Auto, |device| {
        let queue = device.queue("shared")?;
        let (mut x, its_queue) = (queue.zeros::<u32>(1)?, queue.clone());
        let other = spawn(move || its_queue.zeros::<u32>(2).map(drop));
        queue.batch(move |queue| {
            queue.fill(&mut x, 1)?;
            drop(x);
            Ok(())
        })?;
        other.join().unwrap();
        Ok(())
    });
}
