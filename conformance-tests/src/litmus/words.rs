//! The words of one line.

use std::{fmt, ops::RangeInclusive, str::FromStr};

/// An error is what is wrong with the line.
pub(super) type Parsed<T> = Result<T, String>;

/// Each is a word of its own, with or without spaces around it.
const PUNCTUATION: [&str; 4] = [":", "[", "]", ".."];

/// A message shows no more of a word than this many characters.
const LONGEST_QUOTE: usize = 40;

/// A word as a message shows it: short, and with control characters escaped.
pub(super) fn quote(word: &str) -> String {
    match word.char_indices().nth(LONGEST_QUOTE) {
        Some((cut, _)) => format!("{:?}...", &word[..cut]),
        None => format!("{word:?}"),
    }
}

/// What is left of a line. It never starts with a space.
#[derive(Clone, Copy)]
pub(super) struct Words<'a>(&'a str);

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0;
        let mark_at = |at: usize| PUNCTUATION.into_iter().find(|mark| text[at..].starts_with(mark));
        let ends_word =
            |&(at, next): &(usize, char)| next.is_whitespace() || (!next.is_alphanumeric() && mark_at(at).is_some());
        let len = match text.char_indices().find(ends_word) {
            Some((0, _)) => mark_at(0)?.len(),
            Some((end, _)) => end,
            None => text.len(),
        };
        self.0 = text[len..].trim_start();
        (len > 0).then(|| &text[..len])
    }
}

impl<'a> Words<'a> {
    pub(super) fn of(line: &'a str) -> Self {
        Self(line.split_once('#').map_or(line, |(code, _)| code).trim_start())
    }

    pub(super) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Takes the next word if it is `keyword`, in any letter case.
    pub(super) fn take_if(&mut self, keyword: &str) -> bool {
        let mut rest = *self;
        let is_there = rest.next().is_some_and(|word| word.eq_ignore_ascii_case(keyword));
        if is_there {
            *self = rest;
        }
        is_there
    }

    /// Takes the next word, which must be there and must not be punctuation.
    pub(super) fn word(&mut self, what: &str) -> Parsed<&'a str> {
        let before = *self;
        self.next().filter(|word| !PUNCTUATION.contains(word)).ok_or_else(|| before.expected(what))
    }

    pub(super) fn punctuation(&mut self, mark: &str) -> Parsed<()> {
        if self.take_if(mark) { Ok(()) } else { Err(self.expected(&format!("{mark:?}, as in x[2..6]"))) }
    }

    pub(super) fn number<N>(&mut self, what: &str, allowed: RangeInclusive<N>) -> Parsed<N>
    where
        N: FromStr + PartialOrd + fmt::Display,
    {
        let before = *self;
        self.next().and_then(|word| word.parse().ok()).filter(|number| allowed.contains(number)).ok_or_else(|| {
            before.expected(&format!("{what} (a whole number from {} to {})", allowed.start(), allowed.end()))
        })
    }

    pub(super) fn end(self) -> Parsed<()> {
        if self.is_empty() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    /// The message for a next word that is not `what`.
    pub(super) fn expected(mut self, what: &str) -> String {
        format!("expected {what}, found {}", self.next().map_or("the end of the line".to_owned(), quote))
    }
}
