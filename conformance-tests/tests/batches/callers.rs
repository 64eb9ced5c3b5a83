//! B1 and B3 where one stream has several callers: threads, or the queues of several leases.

use std::{
    cell::OnceCell,
    sync::{Arc, Mutex},
};

use gpu_stream::{
    Args, Buffer, Error, Result,
    cpu::{Cpu, Emulator, Schedule},
    prelude::*,
};

use crate::support::*;

#[test]
fn b1_the_drivers_error_goes_to_its_batch_whoever_submits() -> Result<()> {
    const PTX: &str = ".version 7.0\n.target sm_70\n.address_size 64\n.entry shaped() .reqntid 8, 4, 1 { ret; }";
    let queue = queue_on(Schedule::Parallel)?;
    // SAFETY: the code does nothing.
    let shaped = unsafe { queue.device().module(GpuCode::ptx(PTX)) }?.function("shaped")?;
    let direct = |queue: &Queue<Cpu>| queue.zeros::<u8>(4).map(drop);
    let bystanders: [&(dyn Fn() -> Result<()> + Sync); 4] =
        [&|| direct(&queue), &|| queue.batch(direct), &|| queue.is_done().map(drop), &|| queue.device().synchronize()];
    for bystander in bystanders {
        let outcome = queue.batch(|queue| {
            // SAFETY: as above.
            unsafe { queue.launch_with(&shaped, Grid::new([1; 3], [4, 8, 1]), Args::new()) }.unwrap();
            std::thread::scope(|scope| scope.spawn(bystander).join().unwrap()).unwrap();
            Ok(())
        });
        assert!(matches!(outcome, Err(Error::BadGrid { .. })), "{outcome:?}");
    }
    queue.synchronize()
}

#[test]
fn b3_a_copy_gets_the_room_of_a_deferred_one_that_is_ahead_of_a_submitted_one() -> Result<()> {
    // A seeded schedule reports a wait that would never end.
    let device = Device::new(Emulator::new(Schedule::Seeded(0))?.open(0)?, Waits::Strict);
    let pool = device.queue_pool(1, StreamOptions::new("pooled").copy_budget(32))?;
    let earlier: Queue<Cpu> = (*pool.acquire()?).clone();
    let later = pool.acquire()?;
    let (mut source, mut x, mut y) = (device.pinned::<u32>(8)?, earlier.zeros(8)?, later.zeros(4)?);
    source.write()?.fill(7);
    earlier.batch(|queue| {
        queue.copy(source.slice(..4)?, x.slice_mut(..4)?)?;
        later.copy(source.slice(..4)?, &mut y)?;
        queue.copy(&source, &mut x)
    })?;
    assert_eq!(fetch(&earlier, &x)?, [7; 8]);
    Ok(())
}

#[test]
fn b1_a_batch_runs_in_the_destructor_of_a_thread_local() -> Result<()> {
    struct FillsOnDrop(Queue<Cpu>, Arc<Mutex<Buffer<Cpu, u32>>>);
    impl Drop for FillsOnDrop {
        fn drop(&mut self) {
            self.0.batch(|queue| queue.fill(&mut *self.1.lock().unwrap(), 7)).unwrap();
        }
    }
    thread_local!(static LAST: OnceCell<FillsOnDrop> = const { OnceCell::new() });
    let queue = queue_on(Schedule::Parallel)?;
    let x = Arc::new(Mutex::new(queue.zeros(2)?));
    let last = FillsOnDrop(queue.clone(), x.clone());
    // The library's own thread-local is made second, and so is destroyed first.
    std::thread::spawn(move || LAST.with(|cell| cell.get_or_init(|| last).0.batch(|_| Ok(())))).join().unwrap()?;
    assert_eq!(fetch(&queue, &x.lock().unwrap())?, [7; 2]);
    Ok(())
}
