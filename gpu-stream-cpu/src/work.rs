//! The pieces of work that a stream runs.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use gpu_stream_core::{
    Access, Error, Grid, Place,
    backend::{Address, Extent, MemoryAccess, Word, contain},
};
use smallvec::SmallVec;

use crate::{
    device::{DeviceState, Fault},
    function::{Body, slices_of},
    ptx::{PtxLaunch, Turn},
    storage::{POISON, junk_in_device_memory},
    tasks::Task,
    tripwire::{Kept, range_access},
};

/// One side of a copy.
pub(crate) struct CopySide {
    /// The device that allocated it.
    pub(crate) owner: Arc<DeviceState>,
    pub(crate) place: Place,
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
    /// The first `bytes` of an allocation become like new memory: junk, and unwritten.
    Unwrite {
        address: Address,
        bytes: usize,
        allocated: usize,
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
    LaunchPtx(Box<PtxLaunch>),
    /// The accesses of work that the emulator does not see.
    NoteWrites(Box<[MemoryAccess]>),
    Free(Address),
    Stamp(Arc<OnceLock<Instant>>),
    Fault(String),
    Task(Task),
}

impl Work {
    #[inline]
    pub(crate) fn launch(body: &Arc<Body>, grid: &Grid, words: &[u64], listed: Box<[MemoryAccess]>) -> Self {
        Self::Launch { body: body.clone(), grid: *grid, words: SmallVec::from_slice(words), listed }
    }

    #[inline]
    pub(crate) fn run(&self, device: &DeviceState) -> Result<(), Fault> {
        match self {
            &Self::Fill { address, word, count } => {
                // SAFETY: the tripwire has found the range allocated and not in use; the submitter aligned it.
                with_write(device, address, count * word.size(), || unsafe { fill(address, word, count) })
            }
            &Self::ZeroNew { address, bytes } => {
                // SAFETY: as for a fill.
                with_write(device, address, bytes, || unsafe {
                    fill(address, Word::U8(0), junk_in_device_memory(bytes))
                })
            }
            &Self::Unwrite { address, bytes, allocated } => with_write(device, address, allocated, || {
                // SAFETY: as for a fill.
                unsafe { fill(address, Word::U8(POISON), junk_in_device_memory(bytes)) };
                let start = address.0 as usize;
                device.memory.unwritten.add(start..start + allocated);
                if bytes < allocated {
                    device.memory.unwritten.mark(&(start + bytes..start + allocated).into());
                }
            }),
            &Self::Copy { ref from, ref to, width, height } => Ok(copy(from, to, width, height)?),
            Self::Launch { body, grid, words, listed } => {
                let mut of_signature = SmallVec::<[_; 4]>::new();
                let (accesses, overlap) = match body.params {
                    [] => (&listed[..], Overlap::Allowed),
                    params => {
                        let slices = slices_of(params, words).filter(|(_, access)| !access.extent.is_empty());
                        slices.for_each(|(_, access)| of_signature.push(access));
                        (&of_signature[..], Overlap::Refused)
                    }
                };
                let run = || {
                    // First, as a kernel that shares the memory may read what this one has only just written.
                    device.memory.unwritten.mark_writes(accesses.iter().copied());
                    // SAFETY: the words are a launch's, and the tripwire has found its memory allocated and free of conflicts.
                    device.in_turn(accesses, Turn::Together, || unsafe { run_rust_body(device, body, grid, words) })
                };
                with_accesses(device, accesses, overlap, run)
                    .map_err(|tripped| format!("{tripped}, in kernel {:?}", body.name))?
            }
            Self::LaunchPtx(launch) => launch.run(device),
            Self::NoteWrites(accesses) => {
                device.memory.unwritten.mark_writes(accesses.iter().copied());
                Ok(())
            }
            Self::Free(address) => Ok(device.memory.release(*address)?),
            Self::Stamp(time) => {
                time.get_or_init(Instant::now);
                Ok(())
            }
            Self::Fault(cause) => Err(cause.clone().into()),
            Self::Task(task) => {
                task.run();
                Ok(())
            }
        }
    }
}

#[inline]
fn copy(from: &CopySide, to: &CopySide, width: usize, height: usize) -> Result<(), String> {
    let [source, target] = [from, to].map(|side| Extent::pitched(side.address.0 as usize, width, height, side.pitch));
    let copy_rows = || {
        for row in 0..height {
            let [from, to] = [from, to].map(|side| side.address.offset(row * side.pitch).as_ptr::<u8>());
            // SAFETY: the tripwire has found both sides allocated, disjoint and free of conflicting accesses.
            unsafe { to.copy_from_nonoverlapping(from, width) };
        }
        if to.place == Place::Device {
            let allocation = || to.owner.memory.tripwire().allocation_with(&target.hull());
            to.owner.memory.unwritten.copy(&target, (&from.owner.memory.unwritten, &source), allocation);
        }
    };
    with_access(&from.owner, MemoryAccess { extent: source, access: Access::Read }, || {
        with_access(&to.owner, MemoryAccess { extent: target, access: Access::Write }, copy_rows)
    })?
}

/// Runs the Rust body to its end, if there is one to run.
///
/// # Safety
/// - As for [`HostBody::run`](gpu_stream_core::backend::HostBody::run).
#[inline]
pub(crate) unsafe fn run_rust_body(
    device: &DeviceState,
    body: &Body,
    grid: &Grid,
    words: &SmallVec<[u64; 8]>,
) -> Result<(), Fault> {
    let ran = match (&body.host, device.scheduler.seeded()) {
        (None, _) => Ok(()),
        // SAFETY: the caller's duty.
        (Some(host), None) => contain(|| unsafe { host.run(grid, words) }),
        (Some(host), Some(seeded)) => {
            let (host, grid, words) = (host.clone(), *grid, words.clone());
            // SAFETY: the caller's duty; and the body has ended when this returns.
            seeded.run_kernel(move || unsafe { host.run(&grid, &words) })
        }
    };
    ran.map_err(|error| match error {
        Error::Panicked { message } => format!("kernel {:?} panicked: {message}", body.name).into(),
        error => format!("kernel {:?} found no thread: {error}", body.name).into(),
    })
}

/// Whether the accesses of one piece of work may conflict with each other. They may not if it gets them as references.
#[derive(Clone, Copy)]
pub(crate) enum Overlap {
    Allowed,
    Refused,
}

#[inline]
fn with_access<R>(device: &DeviceState, access: MemoryAccess, work: impl FnOnce() -> R) -> Result<R, String> {
    with_accesses(device, &[access], Overlap::Refused, work)
}

#[inline]
fn with_write(device: &DeviceState, address: Address, bytes: usize, work: impl FnOnce()) -> Result<(), Fault> {
    let write = range_access(address, bytes, Access::Write);
    device.memory.unwritten.mark(&write.extent);
    Ok(with_access(device, write, work)?)
}

/// `work` does not panic.
#[inline]
pub(crate) fn with_accesses<R>(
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
