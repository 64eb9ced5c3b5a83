//! What the mock device has been told, and the safety rules that it checks. It shares no logic with core.

use std::ops::Range;

use gpu_stream_core::{
    Access,
    backend::{ALIGNMENT, Address},
};

const MOST_STREAMS: usize = 8;

/// For each stream, how many of its pieces of work something follows.
#[derive(Clone, Copy, Default)]
pub struct Clock([u64; MOST_STREAMS]);

impl Clock {
    fn join(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine = theirs.max(*mine));
    }
}

/// One access to a range of addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Touch(Range<u64>, Access);

impl Touch {
    pub fn new(address: Address, bytes: usize, access: Access) -> Self {
        Self(address.0..address.offset(bytes).0, access)
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let may_share = matches!((self.1, other.1), (Access::Read, Access::Read) | (Access::Shared, Access::Shared));
        !may_share && self.0.start < other.0.end && other.0.start < self.0.end
    }
}

/// An access of the `count`th piece of work on a stream.
struct Work {
    stream: usize,
    count: u64,
    touch: Touch,
}

#[derive(Clone)]
#[repr(align(256))]
struct Chunk(#[expect(dead_code, reason = "used through its address")] [u8; ALIGNMENT]);

/// Its memory stays after the free, so that no address is used twice.
struct Block {
    _memory: Vec<Chunk>,
    whole: Touch,
    is_freed: bool,
}

/// The device is as late as it can be: work finishes only when the host polls an event that follows it.
#[derive(Default)]
pub struct Ledger {
    streams: Vec<(String, Clock)>,
    finished: Clock,
    work: Vec<Work>,
    host: Vec<Touch>,
    blocks: Vec<Block>,
    /// No poll finishes anything.
    pub is_stalled: bool,
    /// The stream whose records fail.
    pub broken_stream: Option<&'static str>,
    /// The backend has been dropped.
    pub is_closed: bool,
    /// Kept for the model's end, as core would contain a panic.
    pub violations: Vec<String>,
}

impl Ledger {
    fn require(&mut self, holds: bool, rule: &str, touch: &Touch) {
        if !holds {
            self.violations.push(format!("{rule}: {touch:x?}"));
        }
    }

    /// `stream` is the one that makes the access; `None` is the host.
    fn require_order(&mut self, stream: Option<usize>, touch: &Touch, rule: &str) {
        let mut known = self.finished;
        stream.into_iter().for_each(|stream| known.join(self.clock(stream)));
        let is_ordered =
            self.work.iter().all(|work| work.count <= known.0[work.stream] || !work.touch.conflicts_with(touch));
        self.require(is_ordered, rule, touch);
        self.require(!self.host.iter().any(|host| host.conflicts_with(touch)), "the host is using it", touch);
        let is_live = self.blocks.iter().any(|block| !block.is_freed && block.whole.conflicts_with(touch));
        self.require(is_live, "it was freed already", touch);
    }

    pub fn add_stream(&mut self, name: &str) -> usize {
        self.streams.push((name.to_owned(), Clock::default()));
        self.streams.len() - 1
    }

    pub fn clock(&self, stream: usize) -> Clock {
        self.streams[stream].1
    }

    pub fn is_broken(&self, stream: usize) -> bool {
        self.broken_stream == Some(&self.streams[stream].0)
    }

    pub fn wait(&mut self, stream: usize, record: Clock) {
        self.streams[stream].1.join(record);
    }

    pub fn poll(&mut self, record: Clock) -> bool {
        if !self.is_stalled {
            self.finished.join(record);
        }
        record.0.iter().zip(self.finished.0).all(|(count, finished)| *count <= finished)
    }

    pub fn submit(&mut self, stream: usize, touches: &[Touch]) {
        touches.iter().for_each(|touch| self.require_order(Some(stream), touch, "a conflict is not ordered"));
        self.streams[stream].1.0[stream] += 1;
        let count = self.clock(stream).0[stream];
        self.work.extend(touches.iter().map(|touch| Work { stream, count, touch: touch.clone() }));
    }

    pub fn begin_host_access(&mut self, touch: Touch) {
        self.require_order(None, &touch, "the host uses it under unfinished work");
        self.host.push(touch);
    }

    pub fn end_host_access(&mut self, touch: &Touch) {
        self.host.swap_remove(self.host.iter().position(|host| host == touch).unwrap());
    }

    pub fn alloc(&mut self, bytes: usize) -> Address {
        let mut memory = vec![Chunk([0; ALIGNMENT]); bytes.div_ceil(ALIGNMENT)];
        let address = Address::of(memory.as_mut_ptr());
        self.blocks.push(Block { _memory: memory, whole: Touch::new(address, bytes, Access::Write), is_freed: false });
        address
    }

    pub fn free(&mut self, stream: Option<usize>, address: Address, bytes: usize) {
        let whole = Touch::new(address, bytes, Access::Write);
        self.require_order(stream, &whole, "it is freed under unfinished work");
        self.blocks.iter_mut().filter(|block| block.whole == whole).for_each(|block| block.is_freed = true);
    }

    pub fn live_blocks(&self) -> usize {
        self.blocks.iter().filter(|block| !block.is_freed).count()
    }

    /// How many pieces of `producer`'s work the stream `consumer` follows.
    pub fn followed(&self, consumer: &str, producer: &str) -> u64 {
        let index = |name| self.streams.iter().position(|stream| stream.0 == name).unwrap();
        self.clock(index(consumer)).0[index(producer)]
    }
}
