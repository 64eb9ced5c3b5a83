//! The operations that a graph can hold, as backend calls.

use std::sync::Arc;

use crate::{
    Backend, Grid, Place, Result,
    backend::{Address, Region, Word},
    kernel::Module,
    memory::Span,
};

pub(crate) enum Command<'a, B: Backend> {
    /// `element` holds the bytes of one element.
    Fill {
        address: Address,
        element: &'a [u8],
        len: usize,
    },
    Copy {
        from: Endpoint,
        to: Endpoint,
        bytes: usize,
    },
    Launch {
        module: &'a Arc<Module<B>>,
        grid: &'a Grid,
        words: &'a [u64],
    },
}

/// One side of a copy, in memory that the submitting device can reach on its own.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    place: Place,
    address: Address,
}

impl Endpoint {
    pub(super) fn of<B: Backend>(span: Span<'_, B>) -> Self {
        let Region { place, address, .. } = span.region();
        Self { place, address }
    }

    fn on<B>(self, owner: &B) -> Region<'_, B> {
        Region { owner, place: self.place, address: self.address }
    }
}

/// A command that owns its data. Calling it has the duties of [`Command::run`].
pub(crate) struct OwnedCommand<B: Backend>(Box<RunOwned<B>>);

type RunOwned<B> = dyn Fn(&B, &<B as Backend>::Stream) -> Result<()> + Send + Sync;

impl<B: Backend> OwnedCommand<B> {
    /// # Safety
    /// - As for [`Command::run`].
    pub(crate) unsafe fn run(&self, backend: &B, stream: &B::Stream) -> Result<()> {
        (self.0)(backend, stream)
    }
}

impl<B: Backend> Command<'_, B> {
    /// # Safety
    /// - The command was validated for `backend`, whose stream this is.
    /// - Its memory stays allocated until it has run, and no conflicting access is unordered with it.
    #[inline(always)]
    pub(super) unsafe fn run(&self, backend: &B, stream: &B::Stream) -> Result<()> {
        // SAFETY: the caller's duties are those of the backend, except that empty ranges are left out here.
        unsafe {
            match *self {
                Self::Fill { len: 0, .. } | Self::Copy { bytes: 0, .. } => Ok(()),
                Self::Fill { address, element, len } => fill(backend, stream, address, element, len),
                Self::Copy { from, to, bytes } => backend.copy(stream, from.on(backend), to.on(backend), bytes),
                Self::Launch { module, grid, words } => backend.launch(stream, &module.function, grid, words),
            }
        }
    }

    pub(crate) fn to_owned(&self) -> OwnedCommand<B> {
        // Each closure is private to `OwnedCommand`, whose `run` has the same duties.
        OwnedCommand(match *self {
            Self::Fill { address, element, len } => {
                let element = element.to_vec();
                // SAFETY: see above.
                Box::new(move |backend, stream| unsafe {
                    Command::Fill { address, element: &element, len }.run(backend, stream)
                })
            }
            Self::Copy { from, to, bytes } => {
                // SAFETY: see above.
                Box::new(move |backend, stream| unsafe { Command::Copy { from, to, bytes }.run(backend, stream) })
            }
            Self::Launch { module, grid, words } => {
                let (module, grid, words) = (module.clone(), *grid, words.to_vec());
                // SAFETY: see above.
                Box::new(move |backend, stream| unsafe {
                    Command::Launch { module: &module, grid: &grid, words: &words }.run(backend, stream)
                })
            }
        })
    }
}

/// Backends fill with words of up to four bytes. Any other element is written once, and then doubled by copies.
///
/// # Safety
/// - As for [`Command::run`]; and `len` is not zero.
#[inline(never)]
unsafe fn fill<B: Backend>(
    backend: &B,
    stream: &B::Stream,
    address: Address,
    element: &[u8],
    len: usize,
) -> Result<()> {
    let size = [4, 2]
        .into_iter()
        .find(|size| element.len().is_multiple_of(*size) && address.0.is_multiple_of(*size as u64))
        .unwrap_or(1);
    let word = |bytes: &[u8]| match size {
        4 => Word::U32(bytemuck::pod_read_unaligned(bytes)),
        2 => Word::U16(bytemuck::pod_read_unaligned(bytes)),
        _ => Word::U8(bytes[0]),
    };
    let (first, total) = (&element[..size], element.len() * len);
    let at = |offset| Region { owner: backend, place: Place::Device, address: address.offset(offset) };
    // SAFETY: all writes lie within the `total` bytes at `address`, and are aligned to `size`; each copy's
    // target starts where its source has ended, or later.
    unsafe {
        if element.chunks(size).all(|bytes| bytes == first) {
            return backend.fill(stream, address, word(first), total / size);
        }
        for (index, bytes) in element.chunks(size).enumerate() {
            backend.fill(stream, address.offset(index * size), word(bytes), 1)?;
        }
        let mut filled = element.len();
        while filled < total {
            let bytes = filled.min(total - filled);
            backend.copy(stream, at(0), at(filled), bytes)?;
            filled += bytes;
        }
    }
    Ok(())
}
