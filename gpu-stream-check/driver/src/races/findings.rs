//! Races and uses after free, as findings.

use std::{
    collections::BTreeSet,
    fmt::Write,
    hash::{BuildHasher, Hash},
    ops::Range,
    sync::{Arc, Mutex},
};

use foldhash::quality::FixedState;
use serde_json::{Value, json};

use super::{Access, byte_set::Lines, doubtful};
use crate::{
    engine::Operation,
    lock,
    memory::{Allocation, Free},
    report::{self, CallSite, Finding, Kind},
};

/// The bytes that a finding is about.
#[derive(Default)]
pub(super) struct Overlap {
    hull: Option<Range<u64>>,
    count: u64,
}

impl Overlap {
    pub(super) fn of(lines: &[Lines]) -> Self {
        let mut overlap = Self::default();
        lines.iter().for_each(|lines| overlap.add(lines));
        overlap
    }

    pub(super) fn add(&mut self, lines: &Lines) {
        let new = lines.hull();
        self.hull = Some(self.hull.take().map_or(new.clone(), |old| old.start.min(new.start)..old.end.max(new.end)));
        self.count += lines.byte_count();
    }

    fn offsets(&self, allocation: &Allocation) -> Range<u64> {
        let start = allocation.addresses.start;
        self.hull.as_ref().map_or(0..0, |hull| hull.start - start..hull.end - start)
    }

    fn describe(&self, allocation: &Allocation, name: &str) -> String {
        let Range { start, end } = self.offsets(allocation);
        let some = if self.count < end - start { format!("{} of the ", self.count) } else { String::new() };
        format!("{some}bytes {start}..{end} of {name}")
    }
}

/// One operation's part in a finding.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) operation: &'a Operation,
    pub(super) access: Access,
}

impl Side<'_> {
    fn participle(self) -> &'static str {
        match self.access {
            Access::Read | Access::Poll => "read",
            Access::Write => "written",
            Access::Atomic | Access::Release => "atomically updated",
        }
    }

    fn row(self, at: &str) -> Row {
        let Operation { origin, stream, .. } = self.operation;
        let launch = origin.graph_launch.map(|site| format!(", in a graph launched at {site}")).unwrap_or_default();
        Row { who: format!("{} by {} on {}", self.participle(), origin.name, stream.name), at: format!("{at}{launch}") }
    }

    fn to_json(self, at: &str) -> Value {
        let Operation { origin, stream, .. } = self.operation;
        json!({
            "access": self.participle(),
            "operation": origin.name.to_string(),
            "kernel": origin.name.kernel(),
            "stream": stream.name,
            "at": at,
            "graph_launched_at": origin.graph_launch.map(|site| site.to_string()),
        })
    }
}

struct Row {
    who: String,
    at: String,
}

/// Spares a loop that repeats a mistake the making of its text.
fn is_new(kind: Kind, cause: impl Hash) -> bool {
    static SEEN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    lock(&SEEN).insert(FixedState::default().hash_one((kind as u8, cause)))
}

fn text(headline: &str, rows: &[Row], fix: &str) -> String {
    let width = rows.iter().map(|row| row.who.chars().count()).max().unwrap_or(0);
    let mut text = headline.to_owned();
    rows.iter().for_each(|Row { who, at }| _ = write!(text, "\n  {who:width$}  at {at}"));
    text + "\n  fix: " + fix
}

fn details(allocation: &Allocation, name: &str, overlap: &Overlap, operations: [Value; 2], fix: &str) -> Value {
    let Range { start, end } = overlap.offsets(allocation);
    json!({
        "allocation": { "name": name, "bytes": allocation.len(), "at": allocation.site.to_string() },
        "bytes": { "start": start, "end": end, "count": overlap.count },
        "operations": operations,
        "fix": fix,
    })
}

fn fix_by_waiting(earlier: &Operation, later: &Operation) -> String {
    let [first, second] = [earlier, later].map(|operation| operation.origin.name.with_definite_article());
    if earlier.origin.graph_launch.is_some() && earlier.stream.name == later.stream.name {
        return format!(
            "make {second} depend on {first} in their graph; in a capture, record an event and wait for it"
        );
    }
    let (producer, consumer) = (&earlier.stream.name, &later.stream.name);
    format!("record an event on {producer} after {first}, and make {consumer} wait for it before {second}")
}

pub(super) fn race(allocation: &Arc<Allocation>, overlap: &Overlap, mut sides: [Side<'_>; 2]) {
    let are_uses = !sides.iter().any(|side| side.operation.is_allocation());
    if are_uses {
        allocation.note_race();
    }
    if !is_new(Kind::Race, sides.map(|side| (&side.operation.origin.name, side.operation.origin.site))) {
        return;
    }
    sides.sort_by_key(|side| side.operation.number);
    let [earlier, later] = sides;
    let places = CallSite::tell_apart(sides.map(|side| side.operation.origin.site));
    // In a loop each of the two comes first in turn, and that is one mistake.
    let mut key = [0, 1].map(|index| format!("{} at {}", sides[index].operation.origin.name, places[index]));
    key.sort();
    let fix = fix_by_waiting(earlier.operation, later.operation);
    let name = allocation.name_for(later.operation.origin.site);
    let headline = format!("nothing orders two accesses to {}", overlap.describe(allocation, &name));
    let finding = Finding {
        kind: Kind::Race,
        key: key.join(" and "),
        text: text(&headline, &[earlier.row(&places[0]), later.row(&places[1])], &fix),
        details: details(allocation, &name, overlap, [earlier.to_json(&places[0]), later.to_json(&places[1])], &fix),
    };
    if are_uses { report::finding(finding) } else { doubtful::hold(allocation, finding) }
}

pub(super) fn use_after_free(allocation: &Arc<Allocation>, overlap: &Overlap, user: Side<'_>, free: &Free) {
    let origin = &user.operation.origin;
    let is_use = !user.operation.is_allocation();
    if is_use {
        allocation.note_race();
    }
    if !is_new(Kind::UseAfterFree, (&origin.name, origin.site, free.site)) {
        return;
    }
    let [used_at, freed_at] = CallSite::tell_apart([origin.site, free.site]);
    let stream = free.operation.as_ref().map(|free| &free.stream.name);
    let (when, fix) = match &free.operation {
        Some(free) if free.number > user.operation.number => {
            ("with nothing to order that before the free", fix_by_waiting(user.operation, free))
        }
        _ => ("after the free", "free the memory after its last use".to_owned()),
    };
    let name = allocation.name_for(origin.site);
    let headline = format!("{} are {} {when}", overlap.describe(allocation, &name), user.participle());
    let who = stream.map_or("freed by the host".to_owned(), |stream| format!("freed on {stream}"));
    let free_as_json = json!({ "access": "freed", "stream": stream, "at": freed_at });
    let finding = Finding {
        kind: Kind::UseAfterFree,
        key: format!("{} at {used_at} and a free at {freed_at}", origin.name),
        text: text(&headline, &[user.row(&used_at), Row { who, at: freed_at }], &fix),
        details: details(allocation, &name, overlap, [user.to_json(&used_at), free_as_json], &fix),
    };
    if is_use { report::finding(finding) } else { doubtful::hold(allocation, finding) }
}
