//! A map that forgets what has not been used for long.

use std::{collections::HashMap, hash::Hash};

use foldhash::fast::FixedState;

/// Entries are kept in two generations. One that is looked up joins the newer, and [`age`](Self::age) drops the older.
pub(crate) struct Recent<K, V> {
    newer: HashMap<K, V, FixedState>,
    older: HashMap<K, V, FixedState>,
    /// The newer generation ages when it has this many entries.
    pub(crate) generation_len: usize,
}

impl<K: Hash + Eq, V: Clone> Recent<K, V> {
    pub(crate) fn new(generation_len: usize) -> Self {
        Self { newer: HashMap::default(), older: HashMap::default(), generation_len }
    }

    pub(crate) fn get(&mut self, key: &K) -> Option<V> {
        self.newer.get(key).cloned().or_else(|| {
            let (key, value) = self.older.remove_entry(key)?;
            self.insert(key, value.clone());
            Some(value)
        })
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= self.generation_len {
            self.age();
        }
        self.newer.insert(key, value);
    }

    pub(crate) fn remove(&mut self, key: &K) {
        self.newer.remove(key);
        self.older.remove(key);
    }

    pub(crate) fn age(&mut self) {
        std::mem::swap(&mut self.newer, &mut self.older);
        self.newer.clear();
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_entry_in_use_stays_while_others_come_and_go() {
        let mut recent = Recent::new(4);
        recent.insert(0, "kept");
        for key in 1..100 {
            recent.insert(key, "passing");
            assert_eq!(recent.get(&0), Some("kept"));
        }
        assert!((1..92).all(|key| recent.get(&key).is_none()));
    }
}
