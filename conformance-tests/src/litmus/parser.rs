//! From bytes to a valid program, in one pass.

use gpu_stream::{Place, StreamKind};

use super::{
    Action, HostAction, Line, Name, Program, Slice, Statement, Target,
    scope::{Kind, Scope},
    words::{Parsed, Words, quote},
};

/// The most bytes that a file may have.
pub const LARGEST_FILE: usize = 16 << 20;

/// The most elements that a buffer may have: 4 GiB.
const LONGEST_BUFFER: usize = 1 << 30;

/// The first thing that is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub problem: String,
}

impl Program {
    /// Parses a file's contents.
    pub fn parse(bytes: impl AsRef<[u8]>) -> Result<Self, ParseError> {
        let text = decode(bytes.as_ref())?;
        let (mut scope, mut lines) = (Scope::new(), Vec::new());
        for (number, line) in (1..).zip(split_lines(text)) {
            let words = Words::of(line);
            if !words.is_empty() {
                let statement = Parser { scope: &mut scope, words, line: number }.parse();
                let statement = statement.map_err(|problem| ParseError { line: number, problem })?;
                lines.push(Line { number, statement });
            }
        }
        Ok(Self(lines.into()))
    }
}

fn decode(bytes: &[u8]) -> Result<&str, ParseError> {
    let refuse = |at: usize, problem: &str| ParseError {
        line: split_lines(&String::from_utf8_lossy(&bytes[..at])).count(),
        problem: problem.to_owned(),
    };
    if bytes.len() > LARGEST_FILE {
        return Err(refuse(LARGEST_FILE, "the file is too large: the limit is 16 MiB"));
    }
    let text =
        str::from_utf8(bytes).map_err(|error| refuse(error.valid_up_to(), "not UTF-8 text: save the file as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// A lone CR ends a line too, or else a leading comment would swallow such a file.
fn split_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split('\n').flat_map(|line| line.trim_end_matches('\r').split('\r'))
}

/// Parses one line that is not blank.
struct Parser<'a> {
    scope: &'a mut Scope,
    words: Words<'a>,
    line: usize,
}

impl Parser<'_> {
    /// The colon, not the first word, tells an action from a declaration, so keywords can be names.
    fn parse(mut self) -> Parsed<Statement> {
        let first = self.words.word("a declaration, a stream or \"host\"")?;
        let statement = if !self.words.take_if(":") {
            self.declaration(first)?
        } else if first.eq_ignore_ascii_case("host") {
            Statement::Host(self.host_action()?)
        } else {
            Statement::On(self.resolve(first, Kind::Stream)?, self.action()?)
        };
        self.words.end().map(|()| statement)
    }

    fn declaration(&mut self, keyword: &str) -> Parsed<Statement> {
        let buffer = |place| move |(name, len)| Statement::Buffer { name, place, len };
        match keyword.to_ascii_lowercase().as_str() {
            "stream" => self.new_stream(),
            "event" => self.declare(Kind::Event).map(Statement::Event),
            "gate" => self.declare(Kind::Gate).map(Statement::Gate),
            "device" => self.new_buffer(Place::Device).map(buffer(Place::Device)),
            "pinned" => self.new_buffer(Place::Pinned).map(buffer(Place::Pinned)),
            _ => Err(format!(
                "unknown statement {}: expected stream, event, gate, device, pinned, or a stream or host and \":\"",
                quote(keyword)
            )),
        }
    }

    fn new_stream(&mut self) -> Parsed<Statement> {
        let (name, mut kind, mut priority) = (self.declare(Kind::Stream)?, StreamKind::NonBlocking, None);
        while !self.words.is_empty() {
            if kind != StreamKind::Blocking && self.words.take_if("blocking") {
                kind = StreamKind::Blocking;
            } else if priority.is_none() && self.words.take_if("priority") {
                priority = Some(self.words.number("a priority", i32::MIN..=i32::MAX)?);
            } else {
                return Err(self.words.expected("\"blocking\" or \"priority N\", each at most once"));
            }
        }
        Ok(Statement::Stream { name, kind, priority })
    }

    fn new_buffer(&mut self, place: Place) -> Parsed<(Name, usize)> {
        let word = self.words.word("a name")?;
        let len = self.words.number("a length", 0..=LONGEST_BUFFER)?;
        Ok((self.scope.declare(word, Kind::Buffer { place, len }, self.line)?, len))
    }

    fn action(&mut self) -> Parsed<Action> {
        let verb = self.words.word("an operation")?;
        Ok(match verb.to_ascii_lowercase().as_str() {
            "alloc" => self.new_buffer(Place::Device).map(|(name, len)| Action::Alloc { name, len })?,
            "fill" => Action::Fill(self.slice(Some(Place::Device))?.0, self.value()?),
            "copy" => self.source_and_target(None).map(|(from, to)| Action::Copy { from, to })?,
            "add" => self.source_and_target(Some(Place::Device)).map(|(from, to)| Action::Add { from, to })?,
            "delay" => Action::Delay { micros: self.words.number("microseconds", 0..=u32::MAX.into())? },
            "record" => Action::Record(self.name(Kind::Event)?),
            "wait" => Action::Wait(self.name(Kind::Event)?),
            "after" => {
                let mut streams = vec![self.name(Kind::Stream)?];
                while !self.words.is_empty() {
                    streams.push(self.name(Kind::Stream)?);
                }
                Action::After(streams)
            }
            "hold" => Action::Hold(self.name(Kind::Gate)?),
            _ => {
                let known = "alloc, fill, copy, add, delay, record, wait, after or hold";
                return Err(format!("unknown operation {}: a stream can {known}", quote(verb)));
            }
        })
    }

    fn host_action(&mut self) -> Parsed<HostAction> {
        let verb = self.words.word("an operation")?;
        Ok(match verb.to_ascii_lowercase().as_str() {
            "open" => HostAction::Open(self.name(Kind::Gate)?),
            "sync" if self.words.take_if("all") => HostAction::SyncAll,
            "sync" => HostAction::Sync(self.target()?),
            "poll" => HostAction::Poll(self.target()?),
            "pending" => HostAction::Pending(self.target()?),
            "fill" => HostAction::Fill(self.slice(Some(Place::Pinned))?.0, self.value()?),
            "expect" => HostAction::Expect(self.slice(Some(Place::Pinned))?.0, self.value()?),
            "drop" => {
                let name = self.find("a buffer, stream or event", |name, kind| (kind != Kind::Gate).then_some(name))?;
                self.scope.drop(&name, self.line)?;
                HostAction::Drop(name)
            }
            _ => {
                let known = "open, sync, poll, pending, fill, expect or drop";
                return Err(format!("unknown operation {}: the host can {known}", quote(verb)));
            }
        })
    }

    fn source_and_target(&mut self, place: Option<Place>) -> Parsed<(Slice, Slice)> {
        let ((from, from_place), (to, to_place)) = (self.slice(place)?, self.slice(place)?);
        if from.buffer == to.buffer {
            Err(format!("source and target are both {}: they must be different buffers", quote(&from.buffer)))
        } else if [from_place, to_place] == [Place::Pinned; 2] {
            Err("source and target are both pinned: one must be a device buffer".to_owned())
        } else if from.range.len() != to.range.len() {
            Err(format!("unequal lengths: the source has {} elements, the target {}", from.range.len(), to.range.len()))
        } else {
            Ok((from, to))
        }
    }

    /// A range of a buffer in the `wanted` place, or in either.
    fn slice(&mut self, wanted: Option<Place>) -> Parsed<(Slice, Place)> {
        let what = wanted.map_or("a buffer", |place| Kind::Buffer { place, len: 0 }.describe());
        let (buffer, place, len) = self.find(what, |name, kind| match kind {
            Kind::Buffer { place, len } if wanted.is_none_or(|wanted| wanted == place) => Some((name, place, len)),
            _ => None,
        })?;
        let mut range = 0..len;
        if self.words.take_if("[") {
            range.start = self.words.number("the range's start", 0..=LONGEST_BUFFER)?;
            self.words.punctuation("..")?;
            range.end = self.words.number("the range's end", 0..=LONGEST_BUFFER)?;
            self.words.punctuation("]")?;
        }
        if range.start > range.end {
            Err(format!("the range {range:?} is reversed"))
        } else if range.end > len {
            Err(format!("the range {range:?} is out of bounds: {} has {len} elements", quote(&buffer)))
        } else {
            Ok((Slice { buffer, range }, place))
        }
    }

    fn target(&mut self) -> Parsed<Target> {
        self.find("a stream or an event", |name, kind| match kind {
            Kind::Stream => Some(Target::Stream(name)),
            Kind::Event => Some(Target::Event(name)),
            _ => None,
        })
    }

    fn value(&mut self) -> Parsed<u32> {
        self.words.number("a value", 0..=u32::MAX)
    }

    fn declare(&mut self, kind: Kind) -> Parsed<Name> {
        self.scope.declare(self.words.word("a name")?, kind, self.line)
    }

    fn name(&mut self, wanted: Kind) -> Parsed<Name> {
        let word = self.words.word(wanted.describe())?;
        self.resolve(word, wanted)
    }

    fn resolve(&self, word: &str, wanted: Kind) -> Parsed<Name> {
        self.scope.find(word, wanted.describe(), |name, kind| (kind == wanted).then_some(name))
    }

    fn find<T>(&mut self, wanted: &str, accept: impl Fn(Name, Kind) -> Option<T>) -> Parsed<T> {
        self.scope.find(self.words.word(wanted)?, wanted, accept)
    }
}
