//! A trace sorted into tracks, as both formats draw it.

use std::{collections::HashMap, time::Duration};

use crate::{Trace, TracedOperation};

/// Viewers drop a bar that overlaps its neighbour, and attach no arrow to one of no length. Device times are
/// rounded, so both would happen. This keeps them from it, and is far below what a device clock resolves.
pub(super) const MARGIN: Duration = Duration::from_nanos(2);

pub(super) struct Bar<'a> {
    pub(super) operation: &'a TracedOperation,
    pub(super) track: usize,
    pub(super) start: Duration,
    pub(super) end: Duration,
}

impl Bar<'_> {
    pub(super) fn duration(&self) -> Duration {
        self.end - self.start
    }
}

pub(super) struct Track<'a> {
    pub(super) name: &'a str,
    /// Indices into [`Tracks::bars`], in the order of time.
    pub(super) bars: Vec<usize>,
}

pub(super) struct Tracks<'a> {
    /// In the order of their first operations.
    pub(super) tracks: Vec<Track<'a>>,
    /// One for each operation.
    pub(super) bars: Vec<Bar<'a>>,
    /// For each wait, the indices of the bar that was waited for and of the one that waited.
    waits: Vec<(usize, usize)>,
}

impl<'a> Tracks<'a> {
    pub(super) fn of(trace: &'a Trace) -> Self {
        let (mut tracks, mut bars, mut waits) = (Vec::new(), Vec::<Bar<'a>>::new(), Vec::new());
        let mut track_of = HashMap::new();
        for (index, operation) in trace.operations.iter().enumerate() {
            let track = *track_of.entry(operation.stream).or_insert_with(|| {
                tracks.push(Track { name: &operation.queue, bars: Vec::new() });
                tracks.len() - 1
            });
            // The fields are public, so an index may have been left dangling.
            let producers = operation.waited_for.iter().filter(|producer| **producer < index);
            waits.extend(producers.clone().map(|producer| (*producer, index)));
            let earlier = producers.chain(tracks[track].bars.last());
            let start = earlier.map(|bar| bars[*bar].end.saturating_add(MARGIN)).fold(operation.start, Duration::max);
            let end = operation.start.saturating_add(operation.duration).max(start.saturating_add(2 * MARGIN));
            tracks[track].bars.push(index);
            bars.push(Bar { operation, track, start, end });
        }
        Self { tracks, bars, waits }
    }

    /// Each wait, from the bar that was waited for to the one that waited.
    pub(super) fn waits(&self) -> impl Iterator<Item = (&Bar<'a>, &Bar<'a>)> {
        self.waits.iter().map(|(from, to)| (&self.bars[*from], &self.bars[*to]))
    }

    /// When the last operation ends.
    pub(super) fn end(&self) -> Duration {
        self.bars.iter().map(|bar| bar.end).max().unwrap_or_default()
    }
}
