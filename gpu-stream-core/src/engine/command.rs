//! The operations that a graph can hold, as plain data.

use std::{borrow::Cow, sync::Arc};

use super::Span2d;
use crate::{
    backend::{Address, ArgumentSlot, ArgumentWords, Backend, CopyShape, GraphNode, LaunchContext, Region, Word},
    base::{Grid, Place, Result, Rows},
};

/// CUDA takes no greater pitch. Rows that are further apart are few.
const MOST_PITCH: usize = i32::MAX as usize;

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
    },
    /// `words` holds the arguments, and `slots` says where the GPU body's are.
    Launch {
        kernel: Cow<'a, K>,
        grid: Grid,
        words: Cow<'a, [u64]>,
        slots: Cow<'a, [ArgumentSlot]>,
    },
}

/// A shared handle to a backend's function. Two are equal if they come from the same load.
pub(crate) struct LoadedKernel<B: Backend>(pub(crate) Arc<B::Function>);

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
    pub(super) rows: Rows,
}

impl Endpoint {
    pub(crate) fn of<B: Backend>(span: Span2d<'_, B>) -> Self {
        Self::at(span.region())
    }

    pub(crate) fn at<B>((Region { place, address, .. }, rows): (Region<'_, B>, Rows)) -> Self {
        Self { place, address, rows }
    }

    fn on<B>(self, owner: &B) -> (Region<'_, B>, Rows) {
        (Region { owner, place: self.place, address: self.address }, self.rows)
    }
}

impl<K: Clone> Command<'_, K> {
    /// The bytes that it copies from or to pinned memory.
    #[inline]
    pub(crate) fn pinned_bytes(&self) -> usize {
        match self {
            Self::Copy { from, to } if [from.place, to.place].contains(&Place::Pinned) => from.rows.bytes(),
            _ => 0,
        }
    }

    pub(crate) fn into_owned(self) -> Command<'static, K> {
        match self {
            Self::Fill { address, element, len } => {
                Command::Fill { address, element: element.into_owned().into(), len }
            }
            Self::Copy { from, to } => Command::Copy { from, to },
            Self::Launch { kernel, grid, words, slots } => {
                let (words, slots) = (words.into_owned().into(), slots.into_owned().into());
                Command::Launch { kernel: Cow::Owned(kernel.into_owned()), grid, words, slots }
            }
        }
    }
}

impl<K: Clone + PartialEq> Command<'static, K> {
    /// Becomes a copy of `new`. A launch keeps its memory, and the handle of an equal kernel.
    #[inline]
    pub(crate) fn set(&mut self, new: &Command<'_, K>) {
        match (self, new) {
            (
                Self::Launch { kernel, grid, words, slots },
                Command::Launch { kernel: new_kernel, grid: new_grid, words: new_words, slots: new_slots },
            ) => {
                if kernel != new_kernel {
                    *kernel = Cow::Owned(K::clone(new_kernel));
                }
                *grid = *new_grid;
                new_words[..].clone_into(words.to_mut());
                new_slots[..].clone_into(slots.to_mut());
            }
            (old, new) => *old = new.clone().into_owned(),
        }
    }
}

impl<B: Backend> Command<'_, LoadedKernel<B>> {
    /// It touches nothing, and has no node.
    pub(crate) const NOTHING: Self = Self::Fill { address: Address::EMPTY, element: Cow::Borrowed(&[]), len: 0 };

    /// # Safety
    /// - The command was validated for `backend`, whose stream this is, and touches only the context's accesses.
    /// - Its memory stays allocated until it has run, and no conflicting access is unordered with it.
    #[inline(always)]
    pub(crate) unsafe fn run(&self, backend: &B, stream: &B::Stream, context: impl LaunchContext) -> Result<()> {
        // SAFETY: the caller's duties are those of the backend.
        unsafe {
            match self {
                Self::Launch { kernel, grid, words, slots } => {
                    backend.launch_with(stream, &kernel.0, (grid, ArgumentWords { words, slots }), context)
                }
                _ => self.for_each_node(backend, |node| submit_fill_or_copy(backend, stream, node)),
            }
        }
    }

    /// Visits the calls of the backend that do it, in the order in which they must run. An empty range needs none.
    #[inline(always)]
    pub(crate) fn for_each_node<'n>(
        &'n self,
        backend: &'n B,
        mut visit: impl FnMut(GraphNode<'n, B>) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Fill { len: 0, .. } => Ok(()),
            Self::Fill { address, element, len } => fill_nodes(backend, *address, element, *len, visit),
            Self::Copy { from, to } => copy_nodes(from.on(backend), to.on(backend), visit),
            Self::Launch { kernel, grid, words, slots } => {
                visit(GraphNode::Launch { function: &kernel.0, grid, arguments: ArgumentWords { words, slots } })
            }
        }
    }
}

/// # Safety
/// - As for the backend's call that the node stands for.
#[inline(always)]
unsafe fn submit_fill_or_copy<B: Backend>(backend: &B, stream: &B::Stream, node: GraphNode<'_, B>) -> Result<()> {
    // SAFETY: the caller's duty.
    unsafe {
        match node {
            GraphNode::Fill { address, word, count } => backend.fill(stream, address, word, count),
            GraphNode::Copy { from, to, shape } if shape.height == 1 => backend.copy(stream, from, to, shape.width),
            GraphNode::Copy { from, to, shape } => backend.copy_2d(stream, from, to, shape),
            _ => unreachable!("fills and copies have no other nodes"),
        }
    }
}

/// Copies between rows of one width and height, with the simplest call that does it.
///
/// # Safety
/// - As for [`Backend::copy_2d`], but the rows may be empty or have no gaps.
#[inline]
pub(crate) unsafe fn copy_rows<B: Backend>(
    backend: &B,
    stream: &B::Stream,
    from: (Region<'_, B>, Rows),
    to: (Region<'_, B>, Rows),
) -> Result<()> {
    // SAFETY: the caller's duty.
    copy_nodes(from, to, |node| unsafe { submit_fill_or_copy(backend, stream, node) })
}

fn copy_of_one_row<'a, B: Backend>(from: Region<'a, B>, to: Region<'a, B>, width: usize) -> GraphNode<'a, B> {
    GraphNode::Copy { from, to, shape: CopyShape { width, height: 1, from_pitch: width, to_pitch: width } }
}

#[inline]
fn copy_nodes<'a, B: Backend>(
    (from, source): (Region<'a, B>, Rows),
    (to, target): (Region<'a, B>, Rows),
    mut visit: impl FnMut(GraphNode<'a, B>) -> Result<()>,
) -> Result<()> {
    let (Rows { width, height, pitch: from_pitch }, to_pitch) = (source, target.pitch);
    match source.bytes() {
        0 => Ok(()),
        bytes if source.is_contiguous() && target.is_contiguous() => visit(copy_of_one_row(from, to, bytes)),
        _ if from_pitch.max(to_pitch) > MOST_PITCH => (0..height).try_for_each(|row| {
            visit(copy_of_one_row(from.offset(row * from_pitch), to.offset(row * to_pitch), width))
        }),
        _ => visit(GraphNode::Copy { from, to, shape: CopyShape { width, height, from_pitch, to_pitch } }),
    }
}

/// Backends fill with words of up to four bytes. Any other element is written once, and then doubled by copies.
///
/// `len` is not zero. All writes lie within the elements, and are aligned to their word; no copy overlaps its source.
#[inline(never)]
fn fill_nodes<'a, B: Backend>(
    backend: &'a B,
    address: Address,
    element: &[u8],
    len: usize,
    mut visit: impl FnMut(GraphNode<'a, B>) -> Result<()>,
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
    if element.chunks(size).all(|bytes| bytes == first) {
        return visit(GraphNode::Fill { address, word: word(first), count: total / size });
    }
    for (index, bytes) in element.chunks(size).enumerate() {
        visit(GraphNode::Fill { address: address.offset(index * size), word: word(bytes), count: 1 })?;
    }
    let at = |offset| Region { owner: backend, place: Place::Device, address: address.offset(offset) };
    let mut filled = element.len();
    while filled < total {
        let bytes = filled.min(total - filled);
        visit(copy_of_one_row(at(0), at(filled), bytes))?;
        filled += bytes;
    }
    Ok(())
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;

    fn launch<'a>(kernel: &'a &'static str, words: &'a [u64]) -> Command<'a, &'static str> {
        Command::Launch {
            kernel: Cow::Borrowed(kernel),
            grid: Grid::linear(1),
            words: words.into(),
            slots: Cow::Borrowed(&[]),
        }
    }

    #[test]
    fn a_kept_command_can_be_compared_with_a_new_one_and_patched_to_match() {
        let mut kept = launch(&"scale", &[256, 4, 7]).into_owned();
        assert_eq!(kept, launch(&"scale", &[256, 4, 7]));
        assert_ne!(kept, launch(&"shift", &[256, 4, 7]));
        assert_ne!(kept, launch(&"scale", &[256, 4, 8]));
        kept.set(&launch(&"shift", &[256, 8]));
        assert_eq!(kept, launch(&"shift", &[256, 8]));
    }
}
