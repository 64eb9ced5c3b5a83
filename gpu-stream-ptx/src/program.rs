//! A kernel, with the functions that it can call, in the form that runs.

use std::{collections::HashMap, ops::Range, sync::Arc};

use crate::{
    alu::AtomicUpdate,
    form::{Form, Slots},
    registers::{Row, Slot},
};

/// An index into [`Program::code`].
pub(crate) type Pc = u32;

/// A function's first rows hold what its `ret` needs: the caller's [`Pc`], and four parts of its frame.
pub(crate) const RETURN_ROWS: u32 = 5;

#[derive(Default)]
pub(crate) struct Program {
    /// It starts with what fills new registers with the values that all threads share.
    /// Each function ends in an instruction that does not go on to the next.
    pub(crate) code: Vec<Instruction>,
    /// For each instruction.
    pub(crate) lines: Vec<Line>,
    /// The kernel is the first.
    pub(crate) functions: Vec<Function>,
    /// For a pointer to a function, its index.
    pub(crate) pointers: HashMap<u64, usize>,
    pub(crate) constants: Vec<Row>,
    /// Where each of the kernel's parameters lies among them all.
    pub(crate) parameters: Vec<Range<u32>>,
    /// The static ones, by address.
    pub(crate) shared_variables: Vec<SharedVariable>,
    /// What they would take on a GPU, which leaves no gaps.
    pub(crate) static_shared_bytes: u32,
    /// The addresses of the one that the toolkit's own code uses. It starts as zeros.
    pub(crate) reserved_shared: Range<u32>,
    /// The first name of dynamic shared memory, and the greatest alignment that is asked of it.
    pub(crate) dynamic_shared: Option<(String, u32)>,
    /// The most rows of arguments or results that a call passes.
    pub(crate) passed_rows: u32,
    /// The sizes of the accesses that may go to shared memory, or-ed together; and those that may go to global memory.
    pub(crate) shared_sizes: u32,
    pub(crate) global_sizes: u32,
}

/// Follows each shared variable, so that an overrun hits no other.
const SHARED_GAP: u32 = 128;

impl Program {
    /// The lowest address that another shared variable, or dynamic shared memory, can have.
    pub(crate) fn next_shared_address(&self) -> u32 {
        self.shared_variables.last().map_or(crate::address::SHARED_START, |last| last.addresses.end + SHARED_GAP)
    }

    /// Gives the address. The variable is known to fit.
    pub(crate) fn add_shared_variable(&mut self, name: &str, bytes: u32, alignment: u32) -> u32 {
        let start = self.next_shared_address().next_multiple_of(alignment);
        self.shared_variables.push(SharedVariable { name: name.to_owned(), addresses: start..start + bytes });
        self.static_shared_bytes = self.static_shared_bytes.next_multiple_of(alignment) + bytes;
        start
    }
}

pub(crate) struct SharedVariable {
    pub(crate) name: String,
    pub(crate) addresses: Range<u32>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Function {
    pub(crate) entry: Pc,
    pub(crate) rows: u32,
    pub(crate) stack_bytes: u32,
    pub(crate) stack_alignment: u32,
}

/// Where an instruction comes from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Line {
    pub(crate) ptx: u32,
    /// The number of the source file, and the line in it.
    pub(crate) source: Option<(u32, u32)>,
    /// The same for the function that it is inlined into, or else for itself.
    pub(crate) outermost: Option<(u32, u32)>,
    /// A report is more useful with the caller's line.
    pub(crate) is_library: bool,
}

pub(crate) struct Instruction {
    pub(crate) guard: Option<Guard>,
    pub(crate) op: Op,
}

#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub(crate) predicate: Slot,
    pub(crate) is_negated: bool,
}

/// What an instruction does. One of PTX may become several, so that each of these does one simple thing.
#[repr(u8)]
pub(crate) enum Op {
    Compute(Arc<Form>, Slots),
    Move {
        to: Slot,
        from: Slot,
        rows: u32,
    },
    /// Whole words of the kernel's parameters.
    Parameter {
        to: Slot,
        word: u32,
        rows: u32,
    },
    Special {
        to: Slot,
        register: Special,
    },
    Load(Box<Transfer>),
    Store(Box<Transfer>),
    Branch(Pc),
    /// Those that the warp's inner loop leaves to others.
    Rare(Box<RareOp>),
    Exit,
}

pub(crate) enum RareOp {
    Atomic(Atomic),
    Fence,
    Sleep,
    Collective(Collective),
    Barrier(Barrier),
    BranchTable {
        index: Slot,
        targets: Box<[Pc]>,
    },
    /// Moves arguments or results to or from the rows that a call passes them in.
    Pass {
        place: Place,
        passed: Range<u32>,
        direction: Direction,
    },
    Call(usize),
    CallPointer(Slot),
    Return,
    /// `alloca`, of as many bytes as the neediest lane asks for.
    Allocate {
        to: Slot,
        bytes: Slot,
        alignment: u32,
    },
    RestoreStack(Slot),
    Print,
    FailAssertion,
    Trap,
    /// A function that only a pointer reaches, and that could not be decoded for this reason.
    Unsupported(String),
}

#[derive(Clone, Copy)]
pub(crate) enum Place {
    Register(Slot),
    /// An offset into the frame's local memory.
    Frame(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// A value that the machine supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    /// Each of these four has the axis.
    Thread(u8),
    Threads(u8),
    Block(u8),
    Blocks(u8),
    Lane,
    /// The lanes that are below, at and above the one that asks, as far as each is wanted.
    LaneMask {
        below: bool,
        own: bool,
        above: bool,
    },
    ActiveMask,
    Warp,
    Multiprocessor,
    Multiprocessors,
    Clock,
    Nanoseconds,
    /// A word of the address at which a cooperative launch has its grid's barrier: zero for the low one.
    GridWorkspace(u8),
    DynamicSharedStart,
    DynamicSharedBytes,
    TotalSharedBytes,
    /// The local address of this offset into the frame.
    Frame(u32),
    StackTop,
}

impl Special {
    pub(crate) fn rows(self) -> u32 {
        if matches!(self, Self::Clock | Self::Nanoseconds) { 2 } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddressSpace {
    Generic,
    Global,
    Shared,
    Local,
    /// Local, counted from the start of the frame.
    Frame,
}

/// How an access takes part in synchronization.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strength {
    Weak,
    /// It races with no other that is strong, and orders what a fence came after.
    Relaxed,
    /// It also orders all earlier accesses.
    Release,
}

/// Where a load, a store or an atomic goes.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) space: AddressSpace,
    /// Of two rows if the space is generic or global.
    pub(crate) base: Slot,
    pub(crate) offset: u64,
    /// A power of two, up to 32.
    pub(crate) bytes: u32,
    /// Those of one element, for reports.
    pub(crate) element_bytes: u32,
    pub(crate) strength: Strength,
    /// A bit for each eight bytes of the kernel's parameters that the address seems to come from. Only reports use it.
    pub(crate) sources: u64,
}

/// A load or a store of whole rows, or of the low bytes of one. A load fills the rest of that with zeros.
pub(crate) struct Transfer {
    pub(crate) access: Access,
    pub(crate) rows: [Slot; 8],
    pub(crate) usage: LoadUse,
}

/// What becomes of a load's value. By default it is checked as the source's own, and all of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct LoadUse {
    /// Unwritten shared memory is reported only once the value matters.
    pub(crate) is_judged_by_use: bool,
    /// So is a race, as the compiler may have moved the load out of a condition.
    pub(crate) is_speculative: bool,
    /// A bit for each row that nothing reads.
    pub(crate) unused_rows: u8,
    /// It seems to be a part of a struct's copy, and so may be only the padding after a field in the same eight bytes.
    pub(crate) may_be_padding: bool,
}

pub(crate) struct Atomic {
    pub(crate) access: Access,
    pub(crate) kind: AtomicKind,
    pub(crate) operand: Slot,
    /// Gets the old value.
    pub(crate) result: Option<Slot>,
    /// What other launches take it for. To them a plain compare-and-swap is an update, such as a float's maximum, and no unlock.
    pub(crate) strength_between_launches: Strength,
}

#[derive(Clone, Copy)]
pub(crate) enum AtomicKind {
    Exchange,
    CompareExchange {
        expected: Slot,
    },
    /// A sum `accumulates`, and so is of no use to a thread that loads it meanwhile. A maximum or a flag may be.
    Update {
        global: AtomicUpdate,
        shared: AtomicUpdate,
        accumulates: bool,
    },
}

/// An instruction in which lanes wait for each other, and then exchange values.
#[derive(Clone, Copy)]
pub(crate) struct Collective {
    pub(crate) kind: CollectiveKind,
    /// The mask of those that take part. Without one, they are the lanes that happen to run together.
    pub(crate) members: Option<Slot>,
    /// The low and the high row of what each lane gives.
    pub(crate) value: [Slot; 2],
    /// A shuffle's lane or distance, and its clamp and segment mask.
    pub(crate) selectors: [Slot; 2],
    pub(crate) result: Option<Slot>,
    pub(crate) predicate: Option<Slot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CollectiveKind {
    Sync,
    ShuffleUp,
    ShuffleDown,
    ShuffleButterfly,
    ShuffleIndex,
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny,
    MatchAll,
    Elect,
    Reduce(Reduction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    MinSigned,
    MinUnsigned,
    MaxSigned,
    MaxUnsigned,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy)]
pub(crate) struct Barrier {
    pub(crate) id: Slot,
    /// Without one, all of the block's threads take part.
    pub(crate) threads: Option<Slot>,
    /// All threads promise to run this very instruction.
    pub(crate) is_aligned: bool,
    pub(crate) kind: BarrierKind,
}

#[derive(Clone, Copy)]
pub(crate) enum BarrierKind {
    Wait,
    Arrive,
    Reduce { tally: Tally, predicate: Slot, result: Slot },
}

#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Count,
    All,
    Any,
}
