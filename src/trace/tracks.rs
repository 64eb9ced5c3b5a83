//! A trace sorted into tracks, as both formats draw it.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use crate::{StreamId, Trace, TracedOperation};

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

/// The operations of one stream.
pub(super) struct Track<'a> {
    pub(super) queue: &'a str,
    /// Its number, from 1, if batches or graphs have spread the queue's operations over several streams.
    pub(super) lane: Option<usize>,
    /// Indices into [`Tracks::bars`], in the order of time.
    pub(super) bars: Vec<usize>,
}

impl Track<'_> {
    /// What follows the queue's name.
    pub(super) fn lane_suffix(&self) -> String {
        self.lane.map_or(String::new(), |lane| format!(", lane {lane}"))
    }

    pub(super) fn is_first_of_queue(&self) -> bool {
        self.lane.is_none_or(|lane| lane == 1)
    }
}

pub(super) struct Tracks<'a> {
    /// Queues in the order of their first operations, and likewise the lanes of each.
    pub(super) tracks: Vec<Track<'a>>,
    /// One for each operation.
    pub(super) bars: Vec<Bar<'a>>,
    /// For each wait, the indices of the bar that was waited for and of the one that waited.
    waits: Vec<(usize, usize)>,
}

impl<'a> Tracks<'a> {
    pub(super) fn of(trace: &'a Trace) -> Self {
        let (mut tracks, track_of) = empty_tracks(trace);
        let (mut bars, mut waits) = (Vec::<Bar<'a>>::new(), Vec::new());
        for (index, operation) in trace.operations.iter().enumerate() {
            let track = track_of[&operation.stream];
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

/// A track for each stream, and the index of each stream's.
fn empty_tracks(trace: &Trace) -> (Vec<Track<'_>>, HashMap<StreamId, usize>) {
    let (mut seen, mut queue_of, mut queues) = (HashSet::new(), HashMap::new(), Vec::<Vec<_>>::new());
    for first in trace.operations.iter().filter(|operation| seen.insert(operation.stream)) {
        let queue = *queue_of.entry(first.lane_of.unwrap_or(first.stream)).or_insert_with(|| {
            queues.push(Vec::new());
            queues.len() - 1
        });
        queues[queue].push(first);
    }
    let (mut tracks, mut track_of) = (Vec::new(), HashMap::new());
    for lanes in queues {
        for (first, lane) in lanes.iter().zip(1..) {
            track_of.insert(first.stream, tracks.len());
            tracks.push(Track { queue: &first.queue, lane: (lanes.len() > 1).then_some(lane), bars: Vec::new() });
        }
    }
    (tracks, track_of)
}
