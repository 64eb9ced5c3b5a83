//! Once warm, a launch or a copy makes no heap allocation in core, and what does allocate keeps nothing.

#![cfg(not(gpu_stream_loom))]

mod null;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    time::Instant,
};

use gpu_stream_core::{
    Access, Args, Aux, AuxStream, Backend, Buffer, Completions, Device, DeviceOptions, Drive, EventKind, Grid, In,
    InOut, Kernel, KernelDef, Queue, RawArgs, Result, StreamOptions, Waits, stream_sync,
};
use null::Null;

const LEN: usize = 256;
const WARM_UP: usize = 5_000;
const MEASURED: usize = 2_000;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static FREES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work. Growing a block comes through `alloc` too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's duty.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREES.set(FREES.get() + 1);
        // SAFETY: the caller's duty.
        unsafe { System.dealloc(pointer, layout) };
    }
}

fn allocations_once_warm(mut step: impl FnMut() -> Result<()>) -> Result<usize> {
    (0..WARM_UP).try_for_each(|_| step())?;
    let before = ALLOCATIONS.get();
    (0..MEASURED).try_for_each(|_| step())?;
    Ok(ALLOCATIONS.get() - before)
}

type Data = Buffer<Null, f32>;
type Parameters = (In<f32>, In<f32>, InOut<f32>, f32);

struct Fixture {
    device: Device<Null>,
    queue: Queue<Null>,
    kernel: Kernel<Null, Parameters>,
    weights: Data,
}

impl Fixture {
    /// It comes with three buffers that `queue` has written.
    fn new(waits: Waits) -> Result<(Self, [Data; 3])> {
        let device = Device::new(Null::open(0)?, waits);
        let queue = device.queue("first")?;
        let kernel = device.load(&KernelDef::new("empty", |_, _| {}).check("anything goes", |_, _| true))?;
        let buffers = [queue.zeros(LEN)?, queue.zeros(LEN)?, queue.zeros(LEN)?];
        Ok((Self { weights: queue.zeros(LEN)?, device, queue, kernel }, buffers))
    }

    fn launch(&self, queue: &Queue<Null>, input: &Data, output: &mut Data) -> Result<()> {
        queue.launch(&self.kernel, Grid::linear(LEN), (&self.weights, input, output, 0.5))
    }
}

fn in_both_modes(count: impl Fn(Fixture, [Data; 3]) -> Result<usize>) {
    for waits in [Waits::Auto, Waits::Strict] {
        let (fixture, buffers) = Fixture::new(waits).unwrap();
        assert_eq!(count(fixture, buffers).unwrap(), 0, "allocations in {MEASURED} steps under {waits:?}");
    }
}

#[test]
fn the_count_sees_the_allocations_of_a_new_buffer() -> Result<()> {
    let (fixture, _) = Fixture::new(Waits::Auto)?;
    assert!(allocations_once_warm(|| fixture.queue.zeros::<f32>(LEN).map(drop))? >= MEASURED);
    Ok(())
}

#[test]
fn launches_on_one_queue() {
    in_both_modes(|fixture, [x, mut y, _]| allocations_once_warm(|| fixture.launch(&fixture.queue, &x, &mut y)));
}

#[test]
fn a_launch_with_a_run_time_list_allocates_only_the_list() -> Result<()> {
    let (Fixture { device, queue, weights, .. }, [x, mut y, pool]) = Fixture::new(Waits::Strict)?;
    let function = device.load(&KernelDef::<RawArgs>::new("empty", |_, _| {}))?;
    let allocations = allocations_once_warm(|| {
        let passed = Args::new().scalar(LEN).scalar([1_u32; 5]).null().read(&weights).read(&x).write(&mut y);
        // SAFETY: it touches nothing.
        unsafe { queue.launch_with(&function, Grid::linear(LEN), passed.declare(pool.slice(8..16)?, Access::Write)) }
    })?;
    assert_eq!(allocations, MEASURED);
    Ok(())
}

#[test]
fn launches_that_alternate_on_two_queues_with_added_waits() -> Result<()> {
    let (fixture, [mut x, mut y, _]) = Fixture::new(Waits::Auto)?;
    let second = fixture.device.queue("second")?;
    let allocations = allocations_once_warm(|| {
        fixture.launch(&fixture.queue, &x, &mut y)?;
        fixture.launch(&second, &y, &mut x)
    })?;
    assert_eq!(allocations, 0);
    assert!(fixture.device.counters().waits_added as usize > 2 * WARM_UP, "the measured steps added no wait");
    Ok(())
}

#[test]
fn launches_that_alternate_on_two_queues_with_the_programs_waits() {
    in_both_modes(|fixture, [mut x, mut y, _]| {
        let (second, event) = (fixture.device.queue("second")?, fixture.device.event(EventKind::Plain)?);
        allocations_once_warm(|| {
            fixture.launch(&fixture.queue, &x, &mut y)?;
            stream_sync(&fixture.queue, &second, &event)?;
            fixture.launch(&second, &y, &mut x)?;
            stream_sync(&second, &fixture.queue, &event)
        })
    });
}

#[test]
fn a_fork_two_launches_and_a_join() {
    in_both_modes(|fixture, [x, mut y, mut z]| {
        let pair = AuxStream::new(fixture.queue.clone(), Aux::On)?;
        allocations_once_warm(|| {
            let aux = pair.scope()?;
            fixture.launch(&aux, &x, &mut y)?;
            fixture.launch(pair.primary(), &x, &mut z)?;
            aux.join()
        })
    });
}

#[test]
fn fills_and_copies_in_each_direction() {
    in_both_modes(|Fixture { device, queue, .. }, [mut x, mut y, _]| {
        let mut pinned = device.pinned(LEN)?;
        allocations_once_warm(|| {
            queue.fill(&mut x, 1.5)?;
            queue.copy(&x, &mut pinned)?;
            queue.copy(&pinned, &mut y)?;
            queue.copy(&y, &mut x)
        })
    });
}

#[test]
fn copies_of_the_same_ranges_again() {
    in_both_modes(|Fixture { queue, .. }, [x, mut y, _]| {
        let mut copy = |start| queue.copy(x.slice(start..start + 64)?, y.slice_mut(start..start + 64)?);
        allocations_once_warm(|| (0..LEN).step_by(64).try_for_each(&mut copy))
    });
}

#[test]
fn copies_of_the_same_tiles_again() {
    in_both_modes(|Fixture { queue, .. }, [x, mut y, _]| {
        let mut copy = |start| queue.copy_2d(x.pitched(4, 16, 4)?, y.slice_mut(start..)?.pitched(4, 16, 16)?);
        allocations_once_warm(|| (0..16).step_by(4).try_for_each(&mut copy))
    });
}

#[test]
fn copies_that_wait_for_room_in_a_budget() {
    in_both_modes(|fixture, [x, mut y, _]| {
        let budget = 64 * LEN * size_of::<f32>();
        let queue = fixture.device.queue(StreamOptions::new("budgeted").copy_budget(budget))?;
        stream_sync(&fixture.queue, &queue, &fixture.device.event(EventKind::Plain)?)?;
        let allocations = allocations_once_warm(|| queue.copy(&x, &mut y))?;
        assert!((1..=budget).contains(&queue.bytes_in_flight()));
        Ok(allocations)
    });
}

#[test]
fn small_uploads_into_a_buffer() {
    in_both_modes(|fixture, [mut x, ..]| allocations_once_warm(|| fixture.queue.upload_into(&[1.0; LEN], &mut x)));
}

#[test]
fn short_lived_queues_that_are_reaped_one_by_one_leave_nothing_behind() -> Result<()> {
    let device = Device::new(Null::open(0)?, DeviceOptions::default().drive(Drive::Manual));
    let step = || {
        let queue = device.queue("short-lived")?;
        queue.notify(Result::unwrap);
        while queue.has_work() {
            queue.reap(Instant::now());
        }
        Result::<()>::Ok(())
    };
    let blocks_in_use = || ALLOCATIONS.get() as isize - FREES.get() as isize;
    let before = blocks_in_use();
    (0..1000).try_for_each(|_| step())?;
    let grown = blocks_in_use() - before;
    assert!(grown < 100, "1000 queues left {grown} blocks on the heap");
    Ok(())
}
