//! Random programs that are valid, never stuck, and assert the values of the sequential model.
//!
//! proptest draws and shrinks a list of steps. Any such list makes a program, as a step names slots, and
//! an empty slot is filled when it is used.

mod batch;
mod plan;
#[cfg(test)]
mod tests;
mod writer;

use batch::Batch;
use plan::Plan;
use proptest::{collection::vec, prelude::*, sample::select};
use writer::Writer;

use super::{Program, script::Script};

/// The default stream is slot 0.
const STREAMS: usize = 5;
const EVENTS: usize = 2;
const GATES: usize = 2;
const DEVICE_BUFFERS: usize = 3;
/// Device buffers come first, then pinned ones.
const BUFFERS: usize = 5;

/// How a program uses gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gating {
    /// It has none, so work and the host overlap freely.
    Free,
    /// Every stream is held until all is submitted. Nothing finishes early, so Auto's wait count is exact.
    Frozen,
    /// Some streams are held while the host waits for others, so needless order gets it stuck. A GPU may
    /// fail this by right, when streams share a hardware queue.
    Partial,
}

/// Which operations a program has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operations {
    /// Those of the file format.
    Format,
    /// Mostly casts, 2D regions, run-time argument lists and graphs, among those of the format.
    Extended,
    /// Batches that repeat with other scalars, ranges and buffers, among extended operations.
    Batched,
}

impl Operations {
    /// The elements in each buffer.
    fn buffer_len(self) -> usize {
        if self == Self::Format { 8 } else { plan::LEN }
    }

    /// A batch is one step, and many lines.
    fn most_steps(self) -> usize {
        if self == Self::Batched { 10 } else { 48 }
    }
}

/// What the writer does about a step that would race.
#[derive(Clone, Copy, Debug)]
enum Remedy {
    /// Leaves it out, so that what remains is ordered by chance alone.
    Omit,
    Wait,
    Synchronize,
}

/// The numbers are slots, and `Span`s are in the slot's buffer.
#[derive(Clone, Debug)]
enum Op {
    Fill(Span, u32),
    Copy(Span, Span),
    Add(Span, Span),
    Alloc(usize),
    Delay(u64),
    Record(usize),
    Wait(usize),
    After(usize, Option<usize>),
    Hold(usize),
    Open(usize),
    Ask(Question, Subject),
    SyncAll,
    HostFill(Span, u32),
    Expect(Span),
    DropStream,
    DropEvent(usize),
    DropBuffer(usize),
    Work(Plan),
    Batch(Batch),
}

#[derive(Clone, Copy, Debug)]
enum Question {
    Sync,
    Poll,
    Pending,
}

#[derive(Clone, Copy, Debug)]
enum Subject {
    Stream,
    Event(usize),
}

#[derive(Clone, Copy, Debug)]
struct Span {
    slot: usize,
    start: usize,
    len: usize,
}

#[derive(Clone, Debug)]
struct Step {
    stream: usize,
    op: Op,
    remedy: Remedy,
}

/// Programs with these kinds of gating. About half have a race.
pub fn programs(gatings: &[Gating]) -> impl Strategy<Value = (Gating, Program)> + use<> {
    scripts(gatings, Operations::Format)
        .prop_map(|(gating, script)| (gating, script.to_program().expect("the format has all its operations")))
}

pub(super) fn scripts(gatings: &[Gating], operations: Operations) -> impl Strategy<Value = (Gating, Script)> + use<> {
    // Races start at this step, if at all.
    let most = operations.most_steps();
    let careless_from = prop_oneof![2 => Just(most), 1 => Just(0), 2 => 0..most / 2];
    (select(gatings.to_vec()), any::<u8>(), careless_from, vec(step(operations), 0..most)).prop_map(
        move |(gating, stream_options, careless_from, steps)| {
            let mut writer = Writer::new(gating, stream_options, operations.buffer_len());
            for (index, Step { stream, op, remedy }) in steps.into_iter().enumerate() {
                writer.step(stream, op, (index < careless_from).then_some(remedy));
            }
            (gating, writer.finish())
        },
    )
}

fn step(operations: Operations) -> impl Strategy<Value = Step> {
    (0..STREAMS, op(operations), remedy()).prop_map(|(stream, op, remedy)| Step { stream, op, remedy })
}

fn remedy() -> impl Strategy<Value = Remedy> {
    select(&[Remedy::Omit, Remedy::Wait, Remedy::Wait, Remedy::Synchronize][..])
}

fn op(operations: Operations) -> BoxedStrategy<Op> {
    let len = operations.buffer_len();
    match operations {
        Operations::Format => prop_oneof![4 => device_op(len), 1 => host_op(len)].boxed(),
        Operations::Extended => {
            prop_oneof![2 => device_op(len), 1 => host_op(len), 7 => plan::plan().prop_map(Op::Work)].boxed()
        }
        Operations::Batched => {
            prop_oneof![2 => device_op(len), 1 => host_op(len), 1 => op(Operations::Extended), 4 => batch::batch().prop_map(Op::Batch)].boxed()
        }
    }
}

fn device_op(len: usize) -> impl Strategy<Value = Op> {
    let on_device = || span(0..DEVICE_BUFFERS, len);
    prop_oneof![
        6 => (on_device(), value()).prop_map(|(to, value)| Op::Fill(to, value)),
        4 => (on_device(), span(0..BUFFERS, len)).prop_map(|(from, to)| Op::Copy(from, to)),
        3 => (span(0..BUFFERS, len), on_device()).prop_map(|(from, to)| Op::Copy(from, to)),
        6 => (on_device(), on_device()).prop_map(|(from, to)| Op::Add(from, to)),
        1 => (0..DEVICE_BUFFERS).prop_map(Op::Alloc),
        2 => (0..300_u64).prop_map(Op::Delay),
        3 => (0..EVENTS).prop_map(Op::Record),
        3 => (0..EVENTS).prop_map(Op::Wait),
        2 => (0..STREAMS, proptest::option::of(0..STREAMS)).prop_map(|(first, second)| Op::After(first, second)),
        2 => (0..GATES).prop_map(Op::Hold),
    ]
}

fn host_op(len: usize) -> impl Strategy<Value = Op> {
    let pinned = || span(DEVICE_BUFFERS..BUFFERS, len);
    let question = select(&[Question::Sync, Question::Poll, Question::Pending][..]);
    let subject = prop_oneof![2 => Just(Subject::Stream), 1 => (0..EVENTS).prop_map(Subject::Event)];
    prop_oneof![
        10 => (question, subject).prop_map(|(question, subject)| Op::Ask(question, subject)),
        1 => Just(Op::SyncAll),
        1 => (0..GATES).prop_map(Op::Open),
        3 => (pinned(), value()).prop_map(|(to, value)| Op::HostFill(to, value)),
        4 => pinned().prop_map(Op::Expect),
        3 => Just(Op::DropStream),
        1 => (0..EVENTS).prop_map(Op::DropEvent),
        2 => (0..BUFFERS).prop_map(Op::DropBuffer),
    ]
}

fn span(slots: std::ops::Range<usize>, whole: usize) -> impl Strategy<Value = Span> + use<> {
    let len = prop_oneof![1 => Just(whole), 3 => 0..=whole];
    (slots, 0..whole, len).prop_map(move |(slot, start, len)| Span { slot, start: start % (whole - len + 1), len })
}

/// Large ones make `add` wrap.
fn value() -> impl Strategy<Value = u32> {
    prop_oneof![3 => 1..100_u32, 1 => any::<u32>()]
}
