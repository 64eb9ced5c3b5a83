//! The operations that a graph can hold, as plain data.

use std::{borrow::Cow, sync::Arc};

use super::Span;
use crate::{
    backend::{Address, Backend, Region, Word},
    base::{Grid, Place, Result},
};

/// A validated fill, copy or launch. `K` stands for a kernel.
///
/// On its way to a stream it borrows from the caller's stack. [`into_owned`](Self::into_owned) gives one that can be
/// kept, compared with a later one, and patched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Command<'a, K: Clone> {
    /// `element` holds the bytes of one element.
    Fill {
        address: Address,
        element: Cow<'a, [u8]>,
        len: usize,
    },
    Copy {
        from: Endpoint,
        to: Endpoint,
        bytes: usize,
    },
    /// `words` holds the arguments, as [`ParamKind`](crate::backend::ParamKind) describes.
    Launch {
        kernel: Cow<'a, K>,
        grid: Grid,
        words: Cow<'a, [u64]>,
    },
}

/// A shared handle to a backend's function. Two are equal if they come from the same load.
pub(crate) struct LoadedKernel<B: Backend>(Arc<B::Function>);

impl<B: Backend> LoadedKernel<B> {
    pub(super) fn new(function: B::Function) -> Self {
        Self(Arc::new(function))
    }

    pub(super) fn is_last_handle(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }
}

impl<B: Backend> Clone for LoadedKernel<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Backend> PartialEq for LoadedKernel<B> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// One side of a copy, in memory that the submitting device can reach on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    place: Place,
    address: Address,
}

impl Endpoint {
    pub(crate) fn of<B: Backend>(span: Span<'_, B>) -> Self {
        let Region { place, address, .. } = span.region();
        Self { place, address }
    }

    fn on<B>(self, owner: &B) -> Region<'_, B> {
        Region { owner, place: self.place, address: self.address }
    }
}

impl<K: Clone> Command<'_, K> {
    pub(crate) fn into_owned(self) -> Command<'static, K> {
        match self {
            Self::Fill { address, element, len } => {
                Command::Fill { address, element: element.into_owned().into(), len }
            }
            Self::Copy { from, to, bytes } => Command::Copy { from, to, bytes },
            Self::Launch { kernel, grid, words } => {
                Command::Launch { kernel: Cow::Owned(kernel.into_owned()), grid, words: words.into_owned().into() }
            }
        }
    }
}

impl<B: Backend> Command<'_, LoadedKernel<B>> {
    /// # Safety
    /// - The command was validated for `backend`, whose stream this is.
    /// - Its memory stays allocated until it has run, and no conflicting access is unordered with it.
    #[inline(always)]
    pub(crate) unsafe fn run(&self, backend: &B, stream: &B::Stream) -> Result<()> {
        // SAFETY: the caller's duties are those of the backend, except that empty ranges are left out here.
        unsafe {
            match self {
                Self::Fill { len: 0, .. } | Self::Copy { bytes: 0, .. } => Ok(()),
                Self::Fill { address, element, len } => fill(backend, stream, *address, element, *len),
                Self::Copy { from, to, bytes } => backend.copy(stream, from.on(backend), to.on(backend), *bytes),
                Self::Launch { kernel, grid, words } => backend.launch(stream, &kernel.0, grid, words),
            }
        }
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

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;

    fn launch<'a>(kernel: &'a &'static str, words: &'a [u64]) -> Command<'a, &'static str> {
        Command::Launch { kernel: Cow::Borrowed(kernel), grid: Grid::linear(1), words: words.into() }
    }

    #[test]
    fn a_kept_command_can_be_compared_with_a_new_one_and_patched_to_match() {
        let mut kept = launch(&"scale", &[256, 4, 7]).into_owned();
        assert_eq!(kept, launch(&"scale", &[256, 4, 7]));
        assert_ne!(kept, launch(&"shift", &[256, 4, 7]));
        assert_ne!(kept, launch(&"scale", &[256, 4, 8]));
        let Command::Launch { words, .. } = &mut kept else { panic!("it is no longer a launch") };
        words.to_mut()[2] = 8;
        assert_eq!(kept, launch(&"scale", &[256, 4, 8]));
    }
}
