//! The pieces of work that a stream runs.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use gpu_stream_core::{
    Access, Error, Grid,
    backend::{Address, Extent, HostBody, MemoryAccess, ParamKind, Word, contain},
};
use smallvec::SmallVec;

use crate::{
    device::DeviceState,
    function::Body,
    storage::junk_in_device_memory,
    tripwire::{Kept, range_access},
};

/// One side of a copy.
pub(crate) struct CopySide {
    /// The device that allocated it.
    pub(crate) owner: Arc<DeviceState>,
    pub(crate) address: Address,
    pub(crate) pitch: usize,
}

/// Each address was valid for its use when the work was submitted. The tripwire checks that it still is.
pub(crate) enum Work {
    Fill {
        address: Address,
        word: Word,
        count: usize,
    },
    /// Zeros over all of a new allocation.
    ZeroNew {
        address: Address,
        bytes: usize,
    },
    Copy {
        from: CopySide,
        to: CopySide,
        width: usize,
        height: usize,
    },
    Launch {
        body: Arc<Body>,
        grid: Grid,
        words: SmallVec<[u64; 8]>,
        /// Those of a run-time list. A signature's follow from the words.
        listed: Box<[MemoryAccess]>,
    },
    Free(Address),
    Stamp(Arc<OnceLock<Instant>>),
    Fault(String),
}

impl Work {
    /// An error is the cause of a fault.
    #[inline]
    pub(crate) fn run(&self, device: &DeviceState) -> Result<(), String> {
        match self {
            &Self::Fill { address, word, count } => {
                // SAFETY: the tripwire has found the range allocated and not in use; the submitter aligned it.
                with_access(device, range_access(address, count * word.size(), Access::Write), || unsafe {
                    fill(address, word, count)
                })
            }
            &Self::ZeroNew { address, bytes } => {
                // SAFETY: as for a fill.
                with_access(device, range_access(address, bytes, Access::Write), || unsafe {
                    fill(address, Word::U8(0), junk_in_device_memory(bytes))
                })
            }
            &Self::Copy { ref from, ref to, width, height } => {
                let rows = |side: &CopySide, access| MemoryAccess {
                    extent: Extent::pitched(side.address.0 as usize, width, height, side.pitch),
                    access,
                };
                let copy_row = |row: usize| {
                    let [from, to] = [from, to].map(|side| side.address.offset(row * side.pitch).as_ptr::<u8>());
                    // SAFETY: the tripwire has found both sides allocated, disjoint and free of conflicting accesses.
                    unsafe { to.copy_from_nonoverlapping(from, width) };
                };
                with_access(&from.owner, rows(from, Access::Read), || {
                    with_access(&to.owner, rows(to, Access::Write), || (0..height).for_each(copy_row))
                })?
            }
            Self::Launch { body, grid, words, listed } => {
                // SAFETY: the words are a launch's, and the tripwire has found its slices allocated and free of conflicts.
                // Either way the body has ended before they are left.
                let run = |host: &HostBody, grid: &Grid, words: &[u64]| unsafe { host.run(grid, words) };
                let run_body = || match (&body.host, device.scheduler.seeded()) {
                    (None, _) => Ok(()),
                    (Some(host), None) => contain(|| run(host, grid, words)),
                    (Some(host), Some(seeded)) => {
                        let (host, grid, words) = (host.clone(), *grid, words.clone());
                        seeded.run_kernel(move || run(&host, &grid, &words))
                    }
                };
                let ran = match body.params {
                    [] => with_accesses(device, listed, Overlap::Allowed, run_body),
                    params => with_accesses(device, &accesses_of(params, words), Overlap::Refused, run_body),
                };
                match ran {
                    Ok(Err(Error::Panicked { message })) => Err(format!("kernel {:?} panicked: {message}", body.name)),
                    Err(tripped) => Err(format!("{tripped}, in kernel {:?}", body.name)),
                    Ok(Err(error)) => Err(format!("kernel {:?} found no thread: {error}", body.name)),
                    Ok(Ok(())) => Ok(()),
                }
            }
            Self::Free(address) => device.memory.release(*address),
            Self::Stamp(time) => {
                time.get_or_init(Instant::now);
                Ok(())
            }
            Self::Fault(cause) => Err(cause.clone()),
        }
    }
}

/// Whether the accesses of one piece of work may conflict with each other. They may not if it gets them as references.
#[derive(Clone, Copy)]
enum Overlap {
    Allowed,
    Refused,
}

#[inline]
fn with_access<R>(device: &DeviceState, access: MemoryAccess, work: impl FnOnce() -> R) -> Result<R, String> {
    with_accesses(device, &[access], Overlap::Refused, work)
}

/// `work` does not panic.
#[inline]
fn with_accesses<R>(
    device: &DeviceState,
    accesses: &[MemoryAccess],
    overlap: Overlap,
    work: impl FnOnce() -> R,
) -> Result<R, String> {
    if accesses.is_empty() {
        return Ok(work());
    }
    let kept = Kept::for_work(accesses);
    match overlap {
        Overlap::Allowed => device.memory.tripwire().enter_overlapping(accesses, kept)?,
        Overlap::Refused => device.memory.tripwire().enter(accesses, kept)?,
    }
    let result = work();
    device.memory.tripwire().leave(accesses, kept);
    Ok(result)
}

#[inline]
fn accesses_of(params: &[ParamKind], mut words: &[u64]) -> SmallVec<[MemoryAccess; 4]> {
    let mut accesses = SmallVec::new();
    for param in params {
        if let ParamKind::Slice { access, element, .. } = *param
            && words[1] > 0
        {
            accesses.push(range_access(Address(words[0]), words[1] as usize * element, access));
        }
        words = &words[param.words()..];
    }
    accesses
}

/// # Safety
/// - `address` is aligned for `count` words that nobody else accesses.
unsafe fn fill(address: Address, word: Word, count: usize) {
    unsafe fn repeat<T: Copy>(address: Address, value: T, count: usize) {
        // SAFETY: the caller's duty. The memory may be uninitialised, and is viewed as such.
        unsafe { std::slice::from_raw_parts_mut(address.as_ptr(), count) }.fill(std::mem::MaybeUninit::new(value));
    }
    // SAFETY: the caller's duty.
    unsafe {
        match word {
            // These are fast in a debug build too.
            Word::U8(byte) => address.as_ptr::<u8>().write_bytes(byte, count),
            Word::U16(0) | Word::U32(0) => address.as_ptr::<u8>().write_bytes(0, count * word.size()),
            Word::U16(value) => repeat(address, value, count),
            Word::U32(value) => repeat(address, value, count),
        }
    }
}
