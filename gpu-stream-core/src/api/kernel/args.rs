//! An argument list that is put together at run time.

use std::fmt;

use bytemuck::NoUninit;
use smallvec::SmallVec;

use super::argument::words_of;
use crate::{
    api::{Readable, Writable},
    backend::{ArgumentSlot, Backend},
    base::{Access, Error, LayoutProblem, Result},
    engine::{BufferAccess, DeviceCore},
};

/// CUDA's limit, from version 12.1 and compute capability 7.0.
const MOST_BYTES: usize = 32_764;

/// The word before each argument, by which a CPU body can tell what it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Header {
    /// The value follows, padded to whole words.
    Scalar { bytes: usize },
    /// The address follows, and then the bytes from there to the end. `pitch` is zero unless there are several rows.
    Memory { pitch: usize },
}

impl Header {
    #[inline]
    fn pack(self) -> u64 {
        match self {
            Self::Scalar { bytes } => (bytes as u64) << 1,
            Self::Memory { pitch } => (pitch as u64) << 1 | 1,
        }
    }

    pub(super) fn unpack(word: u64) -> Self {
        let value = (word >> 1) as usize;
        if word & 1 == 0 { Self::Scalar { bytes: value } } else { Self::Memory { pitch: value } }
    }

    /// The size of the GPU body's parameter.
    #[inline]
    pub(super) fn bytes(self) -> usize {
        match self {
            Self::Scalar { bytes } => bytes,
            Self::Memory { .. } => 8,
        }
    }

    /// How many words follow it.
    pub(super) fn words(self) -> usize {
        match self {
            Self::Scalar { bytes } => bytes.div_ceil(8),
            Self::Memory { .. } => 2,
        }
    }
}

/// The arguments of a launch or of foreign work, one call for each parameter, and the accesses that it makes.
///
/// Memory is passed as a pointer alone, and may be pinned. See [`Queue::launch_with`](crate::Queue::launch_with) and
/// [`Queue::submit_foreign_with`](crate::Queue::submit_foreign_with).
///
/// ```
/// # use gpu_stream::{Access, Args, cpu::Cpu, prelude::*};
/// # let queue = Device::<Cpu>::open(0)?.queue("compute")?;
/// # let (x, mut y, pool) = (queue.zeros::<f32>(4)?, queue.zeros::<f32>(4)?, queue.zeros::<f32>(64)?);
/// # let bias: Option<Buffer<Cpu, f32>> = None;
/// // scale(size_t len, const float* x, const float* bias_or_null, float* y)
/// let apart = Args::new().scalar(x.len()).read(&x).read(bias.as_ref()).write(&mut y);
/// # drop(apart);
/// // The same in place: the write covers the read through the other pointer.
/// let in_place = Args::new().scalar(y.len()).scalar(y.address()).null().write(&mut y);
/// // append(float* pool, int page) gets the whole pool, and touches one page.
/// let paged = Args::new().scalar(pool.address()).scalar(2_i32).declare(pool.slice(32..48)?, Access::Write);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[must_use = "each call gives a longer list"]
pub struct Args<'a, B: Backend>(pub(super) Box<List<'a, B>>);

/// It is boxed, as one allocation costs less than moving it through each call.
pub(super) struct List<'a, B: Backend> {
    pub(super) words: SmallVec<[u64; 32]>,
    pub(super) slots: SmallVec<[ArgumentSlot; 16]>,
    pub(super) accesses: SmallVec<[BufferAccess<'a, B>; 6]>,
    /// The sum of the arguments' sizes. Past the limit, no more are stored.
    bytes: usize,
}

impl<'a, B: Backend> Args<'a, B> {
    /// An empty list.
    #[inline]
    pub fn new() -> Self {
        Self(Box::new(List { words: SmallVec::new(), slots: SmallVec::new(), accesses: SmallVec::new(), bytes: 0 }))
    }

    /// Passes a number, a struct or an [`Address`](crate::backend::Address) by value. Memory that it points to must be
    /// [declared](Self::declare), or passed as another argument.
    #[inline]
    pub fn scalar<T: NoUninit>(self, value: T) -> Self {
        self.bytes(bytemuck::bytes_of(&value))
    }

    /// Passes a value that is given as its bytes, padding included.
    #[inline]
    pub fn bytes(mut self, value: &[u8]) -> Self {
        self.push(Header::Scalar { bytes: value.len() }, words_of(value));
        self
    }

    /// Passes a null pointer.
    #[inline]
    pub fn null(self) -> Self {
        self.scalar(0_u64)
    }

    /// Passes memory that is only read, or for `None` a null pointer.
    #[inline]
    pub fn read(self, memory: impl Readable<'a, B>) -> Self {
        self.pass(memory, Access::Read)
    }

    /// Passes memory that may be read and written, or for `None` a null pointer.
    #[inline]
    pub fn write(self, memory: impl Writable<'a, B>) -> Self {
        self.pass(memory, Access::Write)
    }

    /// Passes memory with [`Access::Shared`], for atomics and scatters, or for `None` a null pointer.
    #[inline]
    pub fn shared(self, memory: impl Readable<'a, B>) -> Self {
        self.pass(memory, Access::Shared)
    }

    /// Adds an access, and no argument: to memory behind a struct or a table of pointers, to a module's global, or to a
    /// part of a pool whose base is passed.
    ///
    /// A shared borrow is enough for any access, so threads can declare writes to one pool. They are ordered, or refused
    /// under Strict, where they overlap. The accesses of one list may overlap freely.
    #[inline]
    pub fn declare(mut self, memory: impl Readable<'a, B>, access: Access) -> Self {
        if let Some(memory) = memory.bytes() {
            self.0.accesses.push(memory.span.with_access(access));
        }
        self
    }

    #[inline]
    fn pass(mut self, memory: impl Readable<'a, B>, access: Access) -> Self {
        let Some(span) = memory.bytes().map(|memory| memory.span) else { return self.null() };
        let (hull, pitch) = (span.hull(), if span.rows.height > 1 { span.rows.pitch } else { 0 });
        self.push(Header::Memory { pitch }, [hull.address().0, hull.bytes as u64].into_iter());
        self.0.accesses.push(span.with_access(access));
        self
    }

    #[inline(always)]
    fn push(&mut self, header: Header, words: impl Iterator<Item = u64>) {
        self.0.bytes = self.0.bytes.saturating_add(header.bytes());
        if self.0.bytes <= MOST_BYTES {
            self.0.words.push(header.pack());
            self.0.slots.push(ArgumentSlot { word: self.0.words.len() as u32, bytes: header.bytes() as u32 });
            words.for_each(|word| self.0.words.push(word));
        }
    }

    /// Refuses a list that nothing on `device` can take.
    #[inline]
    pub(super) fn check(&self, device: &DeviceCore<B>) -> Result<()> {
        if self.0.bytes > MOST_BYTES {
            return Err(Error::BadLayout(LayoutProblem::TooManyParameterBytes));
        }
        if self.0.slots.iter().any(|slot| slot.bytes == 0) {
            return Err(Error::BadLayout(LayoutProblem::ZeroSized));
        }
        self.0.accesses.iter().try_for_each(|access| device.owns(&access.allocation.device, "buffer"))
    }
}

impl<B: Backend> Default for Args<'_, B> {
    fn default() -> Self {
        Self::new()
    }
}

impl<B: Backend> fmt::Debug for Args<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.0.slots.iter().map(|slot| slot.bytes).collect();
        f.debug_struct("Args").field("sizes", &sizes).field("accesses", &self.0.accesses.len()).finish()
    }
}
