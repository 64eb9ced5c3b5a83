//! The pieces of work that a stream runs.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use gpu_stream_core::{
    Access, Error, Grid,
    backend::{Address, KernelCode, ParamKind, Word, contain},
};
use smallvec::SmallVec;

use crate::{device::DeviceState, memory::ByteAccess};

/// Each address was valid for its use when the work was submitted. The tripwire checks that it still is.
pub(crate) enum Work {
    Fill {
        address: Address,
        word: Word,
        count: usize,
    },
    /// Each side comes with the device that allocated it.
    Copy {
        from: (Arc<DeviceState>, Address),
        to: (Arc<DeviceState>, Address),
        bytes: usize,
    },
    Launch {
        code: Arc<KernelCode>,
        grid: Grid,
        words: SmallVec<[u64; 8]>,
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
                with_accesses(device, &[ByteAccess::new(address, count * word.size(), Access::Write)], || unsafe {
                    fill(address, word, count)
                })
            }
            Self::Copy { from: (source, from), to: (target, to), bytes } => {
                with_accesses(source, &[ByteAccess::new(*from, *bytes, Access::Read)], || {
                    // SAFETY: the tripwire has found both ranges allocated, disjoint and free of conflicting accesses.
                    let copy = || unsafe { to.as_ptr::<u8>().copy_from_nonoverlapping(from.as_ptr(), *bytes) };
                    with_accesses(target, &[ByteAccess::new(*to, *bytes, Access::Write)], copy)
                })?
            }
            Self::Launch { code, grid, words } => {
                // SAFETY: the words are a launch's, and the tripwire has found its slices allocated and free of conflicts.
                // Either way the body has ended before they are left.
                let run = |code: &KernelCode, grid: &Grid, words: &[u64]| unsafe { code.host.run(grid, words) };
                let body = || match device.scheduler.seeded() {
                    None => contain(|| run(code, grid, words)),
                    Some(seeded) => {
                        let (code, grid, words) = (code.clone(), *grid, words.clone());
                        seeded.run_kernel(move || run(&code, &grid, &words))
                    }
                };
                match with_accesses(device, &accesses_of(code.params, words), body) {
                    Ok(Err(Error::Panicked { message })) => Err(format!("kernel {:?} panicked: {message}", code.name)),
                    Err(tripped) => Err(format!("{tripped}, in kernel {:?}", code.name)),
                    Ok(Err(error)) => Err(format!("kernel {:?} found no thread: {error}", code.name)),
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

/// `work` does not panic.
#[inline]
fn with_accesses<R>(device: &DeviceState, accesses: &[ByteAccess], work: impl FnOnce() -> R) -> Result<R, String> {
    if accesses.is_empty() {
        return Ok(work());
    }
    device.memory.enter(accesses)?;
    let result = work();
    device.memory.leave(accesses);
    Ok(result)
}

#[inline]
fn accesses_of(params: &[ParamKind], mut words: &[u64]) -> SmallVec<[ByteAccess; 4]> {
    let mut accesses = SmallVec::new();
    for param in params {
        if let ParamKind::Slice { access, element, .. } = *param
            && words[1] > 0
        {
            accesses.push(ByteAccess::new(Address(words[0]), words[1] as usize * element, access));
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
