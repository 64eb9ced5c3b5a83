//! Happens-before within a block.
//!
//! Each synchronization advances one time for the whole block, and each access is stamped with it. A thread follows those
//! accesses of another whose stamp is below some threshold. Where it is not exact, it errs towards order, so that a race
//! is never reported of a correct kernel.

use crate::registers::{LANES, Mask, lanes};

pub(super) type Time = u64;

/// For each warp, the time below which its accesses are followed.
#[derive(Clone, Default)]
pub(super) struct Clock {
    warps: [Time; LANES],
    /// What other blocks have released up to this time is followed too.
    launch: Time,
}

impl Clock {
    fn join(&mut self, other: &Self) {
        self.warps.iter_mut().zip(other.warps).for_each(|(own, other)| *own = other.max(*own));
        self.launch = self.launch.max(other.launch);
    }
}

#[derive(Clone, Default)]
struct WarpOrder {
    clock: Clock,
    /// For each lane, the threshold for each other lane. Made when only some of them synchronize.
    lanes: Option<Box<[[Time; LANES]; LANES]>>,
}

pub(super) struct Order {
    pub(super) now: Time,
    /// When the block started, and when all of its threads last met.
    pub(super) started: Time,
    pub(super) barrier: Time,
    warps: Vec<WarpOrder>,
    /// What atomics have released. There is one for all addresses.
    released: Clock,
}

impl Order {
    pub(super) fn new(warps: usize) -> Self {
        let (warps, released) = (vec![WarpOrder::default(); warps], Clock::default());
        Self { now: 0, started: 0, barrier: 0, warps, released }
    }

    fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    /// All that the blocks before it have left in the shadows is below its thresholds, and so needs no clearing.
    pub(super) fn start_block(&mut self) {
        self.started = self.tick();
        (self.barrier, self.released.launch) = (self.tick(), 0);
        self.warps.iter_mut().for_each(|warp| warp.clock.launch = 0);
    }

    /// Brings its time and the launch's to the later of the two.
    pub(super) fn share_time(&mut self, launch: &mut Time) {
        self.now = self.now.max(*launch);
        *launch = self.now;
    }

    pub(super) fn sync_block(&mut self) {
        self.barrier = self.tick();
        let launch = self.warps.iter().map(|warp| warp.clock.launch).max().unwrap_or(0);
        self.warps.iter_mut().for_each(|warp| warp.clock.launch = launch);
    }

    pub(super) fn sync_lanes(&mut self, warp: usize, members: Mask, live: Mask) {
        let (now, order) = (self.tick(), &mut self.warps[warp]);
        if members == live {
            order.clock.warps[warp] = now;
            return;
        }
        let (thresholds, mut joined) = (order.lanes.get_or_insert_default(), [0; LANES]);
        for member in lanes(members) {
            joined.iter_mut().zip(thresholds[member]).for_each(|(joined, own)| *joined = own.max(*joined));
        }
        lanes(members | !live).for_each(|member| joined[member] = now);
        lanes(members).for_each(|member| thresholds[member] = joined);
    }

    /// Adds to `clock` all that `warp` has done and follows.
    pub(super) fn release(&mut self, warp: usize, clock: &mut Clock) {
        clock.join(&self.warps[warp].clock);
        clock.warps[warp] = self.tick();
    }

    pub(super) fn acquire(&mut self, warp: usize, clock: &Clock) {
        self.warps[warp].clock.join(clock);
    }

    pub(super) fn release_by_atomic(&mut self, warp: usize) {
        self.released.join(&self.warps[warp].clock);
        self.released.warps[warp] = self.tick();
    }

    pub(super) fn acquire_by_atomic(&mut self, warp: usize, is_global: bool) {
        let clock = &mut self.warps[warp].clock;
        clock.join(&self.released);
        if is_global {
            clock.launch = self.now;
            // Any later release is then after it.
            self.tick();
        }
    }

    /// The time up to which `thread` follows what other blocks have released.
    pub(super) fn acquired(&self, thread: usize) -> Time {
        self.warps[thread / LANES].clock.launch
    }

    /// Whether what the thread `earlier` did at `time` happens before what `thread` does now.
    #[inline(always)]
    pub(super) fn precedes(&self, earlier: usize, time: Time, thread: usize) -> bool {
        time < self.barrier || earlier == thread || self.precedes_since_barrier(earlier, time, thread)
    }

    fn precedes_since_barrier(&self, earlier: usize, time: Time, thread: usize) -> bool {
        let WarpOrder { clock, lanes } = &self.warps[thread / LANES];
        let by_lane = lanes.as_ref().filter(|_| earlier / LANES == thread / LANES);
        time < clock.warps[earlier / LANES]
            || by_lane.is_some_and(|lanes| time < lanes[thread % LANES][earlier % LANES])
    }
}
