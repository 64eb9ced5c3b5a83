//! What each name means at the line that is being parsed.

use std::collections::HashMap;

use gpu_stream::Place;

use super::{
    program::{DEFAULT, Name},
    words::{Parsed, quote},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Stream,
    Event,
    Gate,
    Buffer { place: Place, len: usize },
}

impl Kind {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Stream => "a stream",
            Self::Event => "an event",
            Self::Gate => "a gate",
            Self::Buffer { place: Place::Pinned, .. } => "a pinned buffer",
            Self::Buffer { .. } => "a device buffer",
        }
    }

    /// The keywords that can stand where a name of this kind does.
    fn reserved(self) -> &'static [&'static str] {
        match self {
            Self::Stream => &[DEFAULT, "all", "host"],
            Self::Event => &[DEFAULT, "all"],
            Self::Gate | Self::Buffer { .. } => &[DEFAULT],
        }
    }
}

enum Binding {
    Live { kind: Kind, since: usize },
    Dropped { at: usize },
}

pub(super) struct Scope(HashMap<Name, Binding>);

impl Scope {
    pub(super) fn new() -> Self {
        Self(HashMap::from([(DEFAULT.into(), Binding::Live { kind: Kind::Stream, since: 0 })]))
    }

    pub(super) fn declare(&mut self, word: &str, kind: Kind, line: usize) -> Parsed<Name> {
        if !word.chars().all(|next| next.is_alphanumeric() || matches!(next, '_' | '-')) {
            return Err(format!("{} is not a name: use letters, digits, \"_\" and \"-\"", quote(word)));
        }
        if kind.reserved().iter().any(|keyword| word.eq_ignore_ascii_case(keyword)) {
            return Err(format!("{} is reserved, and cannot name {}", quote(word), kind.describe()));
        }
        let name = Name::from(word);
        match self.0.insert(name.clone(), Binding::Live { kind, since: line }) {
            Some(Binding::Live { since, .. }) => Err(format!("{} is already declared on line {since}", quote(word))),
            _ => Ok(name),
        }
    }

    /// Looks up a name that must be `wanted`, which `accept` decides.
    pub(super) fn find<T>(&self, word: &str, wanted: &str, accept: impl Fn(Name, Kind) -> Option<T>) -> Parsed<T> {
        let word = if word.eq_ignore_ascii_case(DEFAULT) { DEFAULT } else { word };
        match self.0.get_key_value(word) {
            None => Err(format!("unknown name {}: expected {wanted} that an earlier line declares", quote(word))),
            Some((_, Binding::Dropped { at })) => Err(format!("{} was dropped on line {at}", quote(word))),
            Some((name, Binding::Live { kind, .. })) => accept(name.clone(), *kind)
                .ok_or_else(|| format!("expected {wanted}, but {} is {}", quote(word), kind.describe())),
        }
    }

    pub(super) fn drop(&mut self, name: &Name, line: usize) -> Parsed<()> {
        if &**name == DEFAULT {
            return Err("the default stream cannot be dropped".to_owned());
        }
        self.0.insert(name.clone(), Binding::Dropped { at: line });
        Ok(())
    }
}
