//! Host cost follows the size of the job. It is counted in bytes allocated and events queried.
//!
//! Searches that allocate nothing are counted where they are: in the unit tests of histories, clocks and access sets.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use gpu_stream_core::{
    Buffer, Completions, Device, DeviceOptions, Drive, FixedPool, Grid, In, Kernel, KernelDef, Pool, Queue, Result,
    Stream, SyncToken, Token, View, Waits,
};

use crate::backend::{Probe, Probed};

thread_local! {
    static ALLOCATED: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does all the work. Growing a block comes through `alloc` too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size() as u64);
        // SAFETY: the caller's duty.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's duty.
        unsafe { System.dealloc(pointer, layout) };
    }
}

/// Bytes allocated, and events queried.
type Cost = [u64; 2];

/// A device with no worker, so that all its work is counted on the test's thread.
struct Bench {
    device: Device<Probed>,
    probe: Arc<Probe>,
    queue: Queue<Probed>,
    look: Kernel<Probed, (In<u32>,)>,
}

impl Bench {
    fn new(waits: Waits) -> Result<Self> {
        let (device, probe) = Probe::device(DeviceOptions::from(waits).drive(Drive::Manual));
        Ok(Self { queue: device.queue("work")?, look: device.load(&KernelDef::new("look", |_, _| ()))?, device, probe })
    }

    fn cost(&self, work: impl FnOnce() -> Result<()>) -> Result<Cost> {
        let before = [ALLOCATED.get(), self.probe.queries.load(SeqCst)];
        work().map(|()| [ALLOCATED.get() - before[0], self.probe.queries.load(SeqCst) - before[1]])
    }

    fn look(&self, queue: &Queue<Probed>, x: View<'_, Probed, u32>) -> Result<()> {
        queue.launch(&self.look, Grid::linear(1), (x,))
    }

    fn finish(&self) -> Result<()> {
        self.probe.finish();
        self.device.synchronize().and(self.device.reactor().synchronize())
    }

    /// Zeros that every queue may use at once.
    fn ready(&self, len: usize) -> Result<Buffer<Probed, u32>> {
        let buffer = self.queue.zeros(len)?;
        self.finish().map(|()| buffer)
    }

    /// A decoder's use of its cache: append a row, then read all rows so far.
    fn decode(&self, queue: &Queue<Probed>, cache: &mut Buffer<Probed, u32>) -> Result<()> {
        (0..cache.len()).try_for_each(|row| {
            queue.fill(cache.slice_mut(row..=row)?, 1)?;
            self.look(queue, cache.slice(..=row)?)
        })
    }
}

/// Ten times the size may cost `factor` times as much.
#[track_caller]
fn assert_grows(factor: u64, waits: Waits, program: impl Fn(&Bench, usize) -> Result<Cost>) {
    let [small, large] = [200, 2000].map(|size| {
        let bench = Bench::new(waits).unwrap();
        let cost = program(&bench, size).unwrap();
        bench.finish().unwrap();
        cost
    });
    let is_within = |kind: usize| large[kind] <= factor * small[kind].max(10);
    assert!(is_within(0) && is_within(1), "bytes and queries: {small:?}, and then {large:?}");
}

/// Vectors double, so linear growth may show as twenty times. Quadratic growth shows as a hundred.
#[track_caller]
fn assert_linear(waits: Waits, program: impl Fn(&Bench, usize) -> Result<Cost>) {
    assert_grows(25, waits, program);
}

#[test]
fn recording_and_replaying_a_decoders_graph() {
    for waits in [Waits::Auto, Waits::Strict] {
        assert_linear(waits, |bench, rows| {
            let (mut cache, recorder) = (bench.ready(rows)?, bench.device.record_graph());
            bench.cost(|| {
                bench.decode(&recorder.queue("lane")?, &mut cache)?;
                let graph = recorder.finish()?;
                (0..2).try_for_each(|_| bench.queue.replay(&graph))
            })
        });
    }
}

#[test]
fn a_replay_claims_a_decoders_cache_as_a_whole() {
    assert_grows(2, Waits::Strict, |bench, rows| {
        let (mut cache, recorder) = (bench.ready(rows)?, bench.device.record_graph());
        bench.decode(&recorder.queue("lane")?, &mut cache)?;
        let graph = recorder.finish()?;
        bench.cost(|| bench.queue.replay(&graph))
    });
}

#[test]
fn a_strict_decoder() {
    assert_linear(Waits::Strict, |bench, rows| {
        let mut cache = bench.ready(rows)?;
        bench.cost(|| bench.decode(&bench.queue, &mut cache))
    });
}

#[test]
fn strict_reads_of_a_buffer_that_was_written_in_fragments() {
    assert_linear(Waits::Strict, |bench, len| {
        let mut x = bench.ready(len)?;
        bench.cost(|| {
            (0..len).map(|index| index * 7919 % len).try_for_each(|at| bench.queue.fill(x.slice_mut(at..=at)?, 1))?;
            (0..len).try_for_each(|_| bench.look(&bench.queue, x.view()))
        })
    });
}

#[test]
fn a_queue_pays_nothing_later_for_the_leases_that_it_once_waited_for() {
    assert_grows(2, Waits::Strict, |bench, leases| {
        let (pool, mut parts, mut x) = (bench.device.queue_pool(4, "worker")?, bench.ready(leases)?, bench.ready(1)?);
        for at in 0..leases {
            let worker = pool.acquire()?;
            worker.fill(parts.slice_mut(at..=at)?, 1)?;
            bench.queue.wait_for([&*worker])?;
        }
        bench.queue.token()?;
        bench.finish().and(bench.device.trim())?;
        bench.cost(|| (0..100).try_for_each(|_| bench.queue.fill(&mut x, 1)))
    });
}

#[test]
fn strict_leases_that_read_one_buffer() {
    assert_linear(Waits::Strict, |bench, leases| {
        let (pool, weights) = (bench.device.queue_pool(8, "worker")?, bench.ready(4)?);
        bench.cost(|| {
            (0..leases).try_for_each(|_| {
                let queue = pool.acquire()?;
                bench.look(&queue, weights.view())?;
                queue.token()?.hold_lease(queue);
                bench.probe.finish();
                Ok(())
            })
        })
    });
}

#[test]
fn many_queues_that_read_one_buffer() {
    assert_linear(Waits::Auto, |bench, readers| {
        let x = bench.ready(4)?;
        let queues = (0..readers).map(|_| bench.device.queue("reader")).collect::<Result<Vec<_>>>()?;
        bench.cost(|| queues.iter().cycle().take(3 * readers).try_for_each(|queue| bench.look(queue, x.view())))
    });
}

/// Gathers tokens from either side of `with_child`, after `equip` has given each what it holds.
fn assert_gathering_is_linear(equip: fn(&Token, &FixedPool<usize>) -> Result<()>) {
    let sides: [fn(Token, Token) -> Token; 2] = [|all, new| all.with_child(new), |all, new| new.with_child(all)];
    for gather in sides {
        assert_linear(Waits::Auto, |bench, children| {
            let (mut x, pool) = (bench.ready(1)?, FixedPool::new(0..children, bench.device.reactor()));
            bench.cost(|| {
                let mut all = bench.queue.token()?;
                for _ in 0..children {
                    let new = bench.queue.fill(&mut x, 1).and_then(|()| bench.queue.token())?;
                    equip(&new, &pool)?;
                    all = gather(all, new);
                }
                bench.probe.finish();
                all.synchronize()?;
                // Each next lease observes the work of the token that held it.
                (0..children).map(|_| pool.acquire()).collect::<Result<Vec<_>>>().and(bench.finish())
            })
        });
    }
}

#[test]
fn gathering_tokens() {
    assert_gathering_is_linear(|_, _| Ok(()));
}

#[test]
fn gathering_tokens_that_keep_values() {
    assert_gathering_is_linear(|token, pool| pool.acquire().map(|value| token.keep(value)));
}

#[test]
fn gathering_tokens_that_hold_leases() {
    assert_gathering_is_linear(|token, pool| pool.acquire().map(|lease| token.hold_lease(lease)));
}

#[test]
fn gathering_tokens_whose_leases_go_back_meanwhile() {
    let sides: [fn(Token, Token) -> Token; 2] = [|all, new| all.with_child(new), |all, new| new.with_child(all)];
    for gather in sides {
        assert_linear(Waits::Strict, |bench, children| {
            let (mut x, pool) = (bench.ready(1)?, FixedPool::new([()], bench.device.reactor()));
            bench.cost(|| {
                let mut all = Token::finished(Ok(()));
                for _ in 0..children {
                    let lease = pool.acquire()?;
                    let new = bench.queue.fill(&mut x, 1).and_then(|()| bench.queue.token())?;
                    new.hold_lease(lease);
                    all = gather(all, new);
                    bench.probe.finish();
                }
                all.synchronize()
            })
        });
    }
}

#[test]
fn guards_on_many_parts_of_one_buffer() {
    assert_linear(Waits::Auto, |bench, parts| {
        let mut pinned = bench.device.pinned::<u32>(parts)?;
        bench.cost(|| pinned.view_mut().chunks(1)?.map(|part| part.write()).collect::<Result<Vec<_>>>().map(drop))
    });
}
