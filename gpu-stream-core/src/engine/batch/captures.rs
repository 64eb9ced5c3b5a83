//! Keyed foreign work: captured once, and not called again while its key and its arguments stay the same.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use crate::{
    backend::{Backend, CapturedWork},
    base::{Error, Place, Priority, Recent, Result, StreamOptions, locks::Mutex},
    engine::{BufferAccess, DeviceCore},
    traits::Stream,
};

/// A stream keeps at least this many of the latest captures, and at most twice as many.
const FEWEST_KEPT: usize = 1024;
/// For each capture that had been forgotten it keeps two more, up to this many. Keys that never return add none.
const MOST_KEPT: usize = 16_384;

/// All the bytes that a value gives a hasher. They are compared in full, as a collision would run the wrong work.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct ForeignKey(Vec<u8>);

impl ForeignKey {
    pub(crate) fn new(name: &str, key: impl Hash) -> Self {
        // Room for the arguments too, of which a slice takes about 60 bytes.
        let mut bytes = Self(Vec::with_capacity(512));
        (name, key).hash(&mut bytes);
        bytes.write_usize(bytes.0.len());
        bytes
    }

    /// The accesses count too, as memory that is only declared is in no word.
    pub(crate) fn with_arguments<B: Backend>(mut self, words: &[u64], accesses: &[BufferAccess<'_, B>]) -> Self {
        words.hash(&mut self);
        for access in accesses.iter().map(BufferAccess::in_memory) {
            (access.extent.hull(), access.extent.shape(), access.access).hash(&mut self);
        }
        let pinned = accesses.iter().find(|access| access.allocation.block.place == Place::Pinned);
        self.write_usize(pinned.map_or(0, |access| access.allocation.device.heap.unpin_count()));
        self.write_usize(accesses.len());
        self
    }
}

impl Hasher for ForeignKey {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// A key's own `Hash` may ask for it.
    fn finish(&self) -> u64 {
        self.0.iter().fold(0, |hash, byte| super::stretch::mix(hash, (*byte).into()))
    }
}

/// The latest values by key, in as much room as the keys that recur need.
struct Known<V> {
    values: Recent<ForeignKey, V>,
    /// A few bits of each key so far, in a place that other bits choose. It is empty until the first.
    fingerprints: Vec<u16>,
}

impl<V: Clone> Known<V> {
    fn new() -> Self {
        Self { values: Recent::new(FEWEST_KEPT), fingerprints: Vec::new() }
    }

    fn insert(&mut self, key: ForeignKey, value: V) {
        self.fingerprints.resize(2 * MOST_KEPT, 0);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&key);
        let (place, fingerprint) = (hash as usize % (2 * MOST_KEPT), (hash >> 48) as u16 | 1);
        if std::mem::replace(&mut self.fingerprints[place], fingerprint) == fingerprint {
            self.values.generation_len = MOST_KEPT.min(self.values.generation_len + 2);
        }
        self.values.insert(key, value);
    }
}

pub(crate) struct Captures<B: Backend> {
    known: Mutex<Known<Arc<dyn CapturedWork<B>>>>,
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

    /// Whether the work with this key can run with no graph being built, should its stretch not be cached.
    pub(crate) fn needs_no_build(&self, key: &ForeignKey) -> bool {
        let known = self.known.lock().values.get(key);
        known.is_some_and(|work| work.has_been_launched())
    }

    /// The work with this key. If it is not known, it is what `submit` puts on a private stream like `origin`.
    pub(crate) fn get(
        &self,
        (device, origin): (&DeviceCore<B>, &B::Stream),
        (name, key): (&str, ForeignKey),
        submit: &mut dyn FnMut(&B::Stream) -> Result<()>,
    ) -> Result<Arc<dyn CapturedWork<B>>> {
        let known = self.known.lock().values.get(&key);
        if let Some(known) = known.clone().filter(|_| !self.checks_keys) {
            return Ok(known);
        }
        let options = || StreamOptions::new("capture").priority(Priority::Absolute(origin.priority()));
        let spare = self.stream.lock().take();
        let stream = spare.map_or_else(|| device.new_stream(&options()), Ok)?;
        device.batches.counts.captures.fetch_add(1, Relaxed);
        // SAFETY: no queue is on the stream, and this thread has taken it.
        let captured = unsafe { device.backend.capture_foreign(&stream, &mut || submit(&stream)) };
        *self.stream.lock() = Some(stream);
        let captured: Arc<dyn CapturedWork<B>> = captured?.into();
        if captured.is_empty() {
            return Err(Error::EmptyCapture { name: name.to_owned() });
        }
        let Some(known) = known else {
            self.known.lock().insert(key, captured.clone());
            return Ok(captured);
        };
        let difference = known.difference(&*captured)?;
        difference.map_or(Ok(known), |difference| Err(Error::IncompleteKey { name: name.to_owned(), difference }))
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;

    /// Uses each key, and gives how many were not known.
    fn captures(known: &mut Known<()>, keys: std::ops::Range<usize>) -> usize {
        let mut capture = |key| known.values.get(&key).is_none().then(|| known.insert(key, ()));
        keys.filter_map(|key| capture(ForeignKey::new("work", key))).count()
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
