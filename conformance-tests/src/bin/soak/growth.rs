//! What is measured after each round, and what counts as growth.
//!
//! Caches and work in flight make every gauge move, so there are two rules that neither can break. A gauge
//! must stay within an allowance that does not depend on the amount of work. And once warm, it must not rise
//! in every single round: a cache rises ever more seldom, and a leak does not.

use std::fmt;

use gpu_stream::Counters;

use crate::heap;

/// A gauge that rises in this many rounds in a row is leaking.
pub const RISES_OF_A_LEAK: usize = 16;

const MIB: usize = 1 << 20;

struct Gauge {
    name: &'static str,
    allowance: usize,
    /// A steady rise by no more than this in all is no leak.
    slack: usize,
    /// `None` where the system does not tell.
    read: fn(&Counters) -> Option<usize>,
}

const fn gauge(name: &'static str, allowance: usize, read: fn(&Counters) -> Option<usize>) -> Gauge {
    Gauge { name, allowance, slack: 0, read }
}

const GAUGES: [Gauge; 9] = [
    // Clocks forget dead queues some sixteen at a time.
    Gauge { slack: 4096, ..gauge("heap bytes", 48 * MIB, |_| Some(heap::bytes_in_use())) },
    // Fragmentation makes it creep. It is here for what the driver allocates.
    Gauge { slack: usize::MAX, ..gauge("resident KiB", 512 << 10, |_| process_status("VmRSS:")) },
    gauge("device bytes", 256 * MIB, |counters| Some(counters.device_bytes + counters.device_bytes_cached)),
    gauge("bytes for temporaries", 16 * MIB, |counters| Some(counters.batch_bytes_cached)),
    // Four queues with a full cache each. That fills by a few a round, so a rise is no leak.
    Gauge { slack: usize::MAX, ..gauge("graphs", 4 * 64, |counters| Some(counters.batch_graphs)) },
    gauge("pinned bytes", 32 * MIB, |counters| Some(counters.pinned_bytes + counters.pinned_bytes_cached)),
    // Four queues that are each some four thousand operations behind, and the spare events.
    gauge("events", 24_000, |counters| Some(counters.live_events)),
    gauge("queues", 8, |counters| Some(counters.queues)),
    gauge("threads", 8, |_| process_status("Threads:")),
];

fn process_status(field: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse().ok()
}

/// One reading of each gauge.
pub type Sample = [Option<usize>; GAUGES.len()];

pub fn sample(counters: &Counters) -> Sample {
    GAUGES.map(|gauge| (gauge.read)(counters))
}

/// The samples of one scenario. The first is from before its work.
pub struct Series(Vec<Sample>);

impl Series {
    /// It has room for all `rounds`, so that it does not make the heap grow itself.
    pub fn new(before: Sample, rounds: usize) -> Self {
        let mut samples = Vec::with_capacity(rounds + 1);
        samples.push(before);
        Self(samples)
    }

    pub fn push(&mut self, sample: Sample) {
        self.0.push(sample);
    }

    /// Names a gauge that is beyond its allowance in `sample`.
    pub fn excess(&self, sample: &Sample) -> Option<String> {
        GAUGES.iter().zip(self.0[0]).zip(sample).find_map(|((Gauge { name, allowance, .. }, before), now)| {
            let (before, now) = before.zip(*now)?;
            (now > before + allowance).then(|| format!("{name} grew from {before} to {now}, by more than {allowance}"))
        })
    }

    /// Names a gauge that rose in each of the last rounds.
    pub fn leak(&self) -> Option<String> {
        let last = self.0.last_chunk::<{ RISES_OF_A_LEAK + 1 }>()?;
        GAUGES.iter().enumerate().find_map(|(index, Gauge { name, slack, .. })| {
            let readings: Vec<_> = last.iter().map(|sample| sample[index]).collect::<Option<_>>()?;
            let leaks = readings.is_sorted_by(|a, b| a < b) && readings[RISES_OF_A_LEAK] - readings[0] > *slack;
            leaks.then(|| format!("{name} rose in every round: {readings:?}"))
        })
    }
}

/// Each gauge halfway through and at the end.
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (halfway, end) = (self.0[self.0.len() / 2], self.0[self.0.len() - 1]);
        let changes = GAUGES.iter().zip(halfway).zip(end).map(|((gauge, halfway), end)| match halfway.zip(end) {
            Some((halfway, end)) => format!("{} {halfway} -> {end}", gauge.name),
            None => format!("{} not measured", gauge.name),
        });
        write!(f, "second half: {}", changes.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_heap(bytes: usize) -> Sample {
        std::array::from_fn(|index| Some(if index == 0 { bytes } else { 0 }))
    }

    fn series(heap_bytes: impl Fn(usize) -> usize) -> Series {
        Series((0..=20).map(|round| of_heap(heap_bytes(round))).collect())
    }

    #[test]
    fn a_few_hundred_bytes_a_round_are_a_leak() {
        assert!(series(|round| 300 * round).leak().unwrap().starts_with("heap bytes rose"));
    }

    #[test]
    fn a_cache_that_fills_in_steps_is_no_leak() {
        assert_eq!(series(|round| round.next_power_of_two() * MIB).leak(), None);
    }

    #[test]
    fn one_jump_beyond_the_allowance_is_growth() {
        let (series, limit) = (series(|_| MIB), MIB + GAUGES[0].allowance);
        assert_eq!(series.excess(&of_heap(limit)), None);
        assert!(series.excess(&of_heap(limit + 1)).unwrap().starts_with("heap bytes grew"));
    }
}
