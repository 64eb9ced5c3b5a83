//! Keyed foreign work: captured once, and not called again while its key and its arguments stay the same.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::foreign_key::{ForeignCall, KeptCall};
use crate::{
    backend::{Backend, CapturedWork},
    base::{Error, Priority, Recent, Result, StreamOptions, contain, locks::Mutex},
    engine::DeviceCore,
    traits::Stream,
};

/// A stream keeps at least this many of the latest captures, and at most twice as many.
const FEWEST_KEPT: usize = 1024;
/// For each capture that had been forgotten it keeps two more, up to this many. Keys that never return add none.
const MOST_KEPT: usize = 16_384;

/// The latest values by the hashes of their keys, in as much room as the keys that recur need.
struct Known<V> {
    values: Recent<u64, V>,
    /// A few bits of each key so far, in a place that other bits choose. It is empty until the first.
    fingerprints: Vec<u16>,
}

impl<V: Clone> Known<V> {
    fn new() -> Self {
        Self { values: Recent::new(FEWEST_KEPT), fingerprints: Vec::new() }
    }

    fn insert(&mut self, hash: u64, value: V) {
        self.fingerprints.resize(2 * MOST_KEPT, 0);
        let (place, fingerprint) = (hash as usize % (2 * MOST_KEPT), (hash >> 48) as u16 | 1);
        if std::mem::replace(&mut self.fingerprints[place], fingerprint) == fingerprint {
            self.values.generation_len = MOST_KEPT.min(self.values.generation_len + 2);
        }
        self.values.insert(hash, value);
    }
}

/// Work, and the call that it was captured from.
pub(crate) struct Capture<B: Backend> {
    call: KeptCall,
    pub(crate) work: Box<dyn CapturedWork<B>>,
}

pub(crate) struct Captures<B: Backend> {
    known: Mutex<Known<Arc<Capture<B>>>>,
    /// Taken out while it is in use, as no lock of this kind may be held around the program's closure.
    stream: Mutex<Option<B::Stream>>,
    checks_keys: bool,
}

impl<B: Backend> Captures<B> {
    pub(super) fn new(checks_keys: bool) -> Self {
        Self { known: Mutex::new(Known::new()), stream: Mutex::new(None), checks_keys }
    }

    pub(super) fn clear(&self) {
        *self.known.lock() = Known::new();
    }

    #[inline]
    fn find(&self, call: &ForeignCall<'_, B>) -> Option<Arc<Capture<B>>> {
        let same_hash = self.known.lock().values.get(&call.hash);
        same_hash.filter(|capture| call.equals(&capture.call))
    }

    /// Whether the call's work can run with no graph being built, should its stretch not be cached.
    pub(crate) fn needs_no_build(&self, call: &ForeignCall<'_, B>) -> bool {
        self.find(call).is_some_and(|capture| capture.work.has_been_launched())
    }

    /// The call's work. If it is not known, it is what `submit` puts on a private stream like the target's.
    #[inline]
    pub(crate) fn get(
        &self,
        target: (&DeviceCore<B>, &B::Stream),
        call: &ForeignCall<'_, B>,
        submit: &mut dyn FnMut(&B::Stream) -> Result<()>,
    ) -> Result<Arc<Capture<B>>> {
        match self.find(call) {
            Some(known) if !self.checks_keys => Ok(known),
            known => contain(|| self.capture(target, call, known, submit))?,
        }
    }

    /// Captures the call's work, and keeps it, or compares it with what is `known`.
    #[cold]
    fn capture(
        &self,
        (device, origin): (&DeviceCore<B>, &B::Stream),
        call: &ForeignCall<'_, B>,
        known: Option<Arc<Capture<B>>>,
        submit: &mut dyn FnMut(&B::Stream) -> Result<()>,
    ) -> Result<Arc<Capture<B>>> {
        let options = || StreamOptions::new("capture").priority(Priority::Absolute(origin.priority()));
        let spare = self.stream.lock().take();
        let stream = spare.map_or_else(|| device.new_stream(&options()), Ok)?;
        device.batches.counts.captures.fetch_add(1, Relaxed);
        // SAFETY: no queue is on the stream, and this thread has taken it.
        let captured = unsafe { device.backend.capture_foreign(&stream, &mut || submit(&stream)) };
        *self.stream.lock() = Some(stream);
        let (work, name) = (captured?, call.name.to_owned());
        if work.is_empty() {
            return Err(Error::EmptyCapture { name });
        }
        let Some(known) = known else {
            let capture = Arc::new(Capture { call: call.keep(), work });
            self.known.lock().insert(call.hash, capture.clone());
            return Ok(capture);
        };
        known.work.difference(&*work)?.map_or(Ok(known), |difference| Err(Error::IncompleteKey { name, difference }))
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use std::hash::BuildHasher;

    use foldhash::quality::FixedState;

    use super::*;

    /// Uses each key, and gives how many were not known.
    fn captures(known: &mut Known<()>, keys: std::ops::Range<usize>) -> usize {
        let mut capture = |key| known.values.get(&key).is_none().then(|| known.insert(key, ()));
        keys.filter_map(|key| capture(FixedState::default().hash_one(key))).count()
    }

    #[test]
    fn room_grows_for_keys_that_recur_and_not_for_others() {
        let mut known = Known::new();
        assert_eq!([(); 4].map(|()| captures(&mut known, 0..6400))[3], 0);
        let mut known = Known::new();
        captures(&mut known, 0..20_000);
        assert!(known.values.generation_len < FEWEST_KEPT + 16);
    }
}
