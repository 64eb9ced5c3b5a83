//! Which operation has which colour.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use crate::trace::tracks::Bar;

/// White text reads on each, and each stands out from both backgrounds.
const COLOURS: [&str; 7] = ["#2f74d0", "#cf6a17", "#238a5b", "#8a5cd6", "#cc4678", "#14899c", "#9a7d0a"];
const OTHER: &str = "#6e7781";

pub(super) struct Entry<'a> {
    pub(super) name: &'a str,
    pub(super) colour: &'static str,
    pub(super) count: u64,
    pub(super) total: Duration,
}

impl<'a> Entry<'a> {
    fn new(name: &'a str) -> Self {
        Self { name, colour: OTHER, count: 0, total: Duration::ZERO }
    }

    fn add(&mut self, count: u64, time: Duration) {
        self.count += count;
        self.total = self.total.saturating_add(time);
    }
}

/// The names that took the most time, in the order of their first use, and then one entry for all others.
pub(super) struct Legend<'a>(pub(super) Vec<Entry<'a>>);

impl<'a> Legend<'a> {
    pub(super) fn of(bars: &[Bar<'a>]) -> Self {
        let mut by_name = HashMap::new();
        for (index, bar) in bars.iter().enumerate() {
            let name = bar.operation.name.as_str();
            by_name.entry(name).or_insert_with(|| (index, Entry::new(name))).1.add(1, bar.duration());
        }
        let mut named: Vec<_> = by_name.into_values().collect();
        named.sort_unstable_by_key(|(first, entry)| (Reverse(entry.total), *first));
        let mut others = Entry::new("others");
        named.drain(COLOURS.len().min(named.len())..).for_each(|(_, entry)| others.add(entry.count, entry.total));
        named.sort_unstable_by_key(|(first, _)| *first);
        let coloured = named.into_iter().zip(COLOURS).map(|((_, entry), colour)| Entry { colour, ..entry });
        Self(coloured.chain((others.count > 0).then_some(others)).collect())
    }

    pub(super) fn colour(&self, bar: &Bar<'_>) -> &'static str {
        self.0.iter().find(|entry| entry.name == bar.operation.name).map_or(OTHER, |entry| entry.colour)
    }
}
