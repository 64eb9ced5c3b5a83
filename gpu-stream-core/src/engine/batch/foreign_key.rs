//! What decides whether two calls of keyed foreign work are the same.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;
use smallvec::SmallVec;

use crate::{
    backend::{Backend, MemoryAccess},
    base::Place,
    engine::{BufferAccess, Operation},
};

/// All the bytes that a value gives a hasher. They are compared in full, as a collision would run the wrong work.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct ForeignKey(SmallVec<[u8; 32]>);

impl ForeignKey {
    #[inline]
    pub(crate) fn new(key: impl Hash) -> Self {
        let mut bytes = Self::default();
        key.hash(&mut bytes);
        bytes
    }
}

impl Hasher for ForeignKey {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// A key's own `Hash` may ask for it.
    fn finish(&self) -> u64 {
        FixedState::default().hash_one(&self.0[..])
    }
}

/// One call. It borrows its parts, so that finding its capture allocates nothing.
pub(crate) struct ForeignCall<'a, B: Backend> {
    pub(super) name: &'a str,
    key: &'a ForeignKey,
    words: &'a [u64],
    /// They count too, as memory that is only declared is in no word.
    accesses: &'a [BufferAccess<'a, B>],
    /// Zero if the call has no pinned memory. A capture does not survive the free of that.
    unpin_count: usize,
    /// Of all the above.
    pub(super) hash: u64,
}

/// A copy of a [`ForeignCall`], which keeps no buffer alive.
pub(super) struct KeptCall {
    name: Box<str>,
    key: ForeignKey,
    words: Box<[u64]>,
    accesses: Box<[MemoryAccess]>,
    unpin_count: usize,
}

impl<'a, B: Backend> ForeignCall<'a, B> {
    #[inline]
    pub(crate) fn new(Operation { site, accesses }: Operation<'a, B>, key: &'a ForeignKey, words: &'a [u64]) -> Self {
        let pinned = accesses.iter().find(|access| access.allocation.block.place == Place::Pinned);
        let unpin_count = pinned.map_or(0, |access| access.allocation.device.heap.unpin_count());
        let (name, mut hasher) = (site.name.as_str(), FixedState::default().build_hasher());
        (name, &key.0[..], words, unpin_count).hash(&mut hasher);
        accesses.iter().for_each(|access| access.in_memory().hash(&mut hasher));
        Self { name, key, words, accesses, unpin_count, hash: hasher.finish() }
    }

    #[inline]
    pub(super) fn equals(&self, kept: &KeptCall) -> bool {
        self.name == &*kept.name
            && (self.key, self.words, self.unpin_count) == (&kept.key, &kept.words, kept.unpin_count)
            && self.accesses.iter().map(BufferAccess::in_memory).eq(kept.accesses.iter().copied())
    }

    pub(super) fn keep(&self) -> KeptCall {
        KeptCall {
            name: self.name.into(),
            key: self.key.clone(),
            words: self.words.into(),
            accesses: self.accesses.iter().map(BufferAccess::in_memory).collect(),
            unpin_count: self.unpin_count,
        }
    }
}
