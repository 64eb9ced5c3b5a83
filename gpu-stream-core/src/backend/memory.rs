use crate::base::Place;

/// Every allocation starts at a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

/// Where bytes are, in device or pinned memory. For host memory it is a pointer whose provenance was exposed.
///
/// It is `Pod`, so it can be a kernel's pointer argument, a field of a struct, or an element of a table of pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Address(pub u64);

// SAFETY: it is a `u64`.
unsafe impl bytemuck::Zeroable for Address {}
// SAFETY: as for `Zeroable`.
unsafe impl bytemuck::Pod for Address {}

impl Address {
    /// The address of a buffer of no elements: aligned, not null, and never read.
    pub(crate) const EMPTY: Self = Self(ALIGNMENT as u64);

    /// The address of host memory.
    pub fn of<T>(pointer: *mut T) -> Self {
        Self(pointer.expose_provenance() as u64)
    }

    /// The address as a host pointer.
    pub fn as_ptr<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }

    /// The address `bytes` further on.
    #[must_use]
    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

/// What a new buffer starts with.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstContents {
    /// The library fills it, or copies into it.
    Written,
    /// Whatever its memory holds.
    Any,
}

/// One side of a copy.
#[derive(Debug)]
pub struct Region<'a, B> {
    /// The device that allocated it.
    pub owner: &'a B,
    /// What kind of memory it is.
    pub place: Place,
    /// Its first byte.
    pub address: Address,
}

impl<B> Region<'_, B> {
    /// The region that starts `bytes` further on.
    #[must_use]
    pub fn offset(&self, bytes: usize) -> Self {
        Self { address: self.address.offset(bytes), ..*self }
    }
}

/// The shape of a 2D copy, in bytes. No pitch is less than the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyShape {
    /// The bytes in a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// From the start of one row of the source to that of the next.
    pub from_pitch: usize,
    /// The same for the target.
    pub to_pitch: usize,
}

impl CopyShape {
    /// For the tests of backends.
    #[doc(hidden)]
    pub fn new(width: usize, height: usize, from_pitch: usize, to_pitch: usize) -> Self {
        Self { width, height, from_pitch, to_pitch }
    }
}

/// What a fill repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
}

impl Word {
    /// Its size in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::U8(_) => 1,
            Self::U16(_) => 2,
            Self::U32(_) => 4,
        }
    }
}

/// Whether an allocation is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// A new allocation.
    First,
    /// This thread's last allocation again, after core has freed what it could. The backend should do likewise.
    Retry,
}
