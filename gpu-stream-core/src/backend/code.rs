use std::{fmt, sync::Arc};

use crate::{Access, GpuCode, Grid, user_code::UserCode};

/// A kernel's bodies, with the types erased.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelCode {
    /// The name in reports.
    pub name: Arc<str>,
    /// The parameters, in order.
    pub params: &'static [ParamKind],
    /// The GPU body and the name of its entry point.
    pub gpu: Option<(GpuCode, String)>,
    /// The CPU body.
    pub host: HostBody,
}

/// One parameter, and how it is packed into a launch's 64-bit words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParamKind {
    /// Two words: the address, and the length in elements.
    Slice {
        /// How the kernel uses it.
        access: Access,
        /// The size of an element, in bytes.
        element: usize,
        /// What the GPU body gets.
        passing: Passing,
    },
    /// The value's bytes, padded to whole words.
    Scalar {
        /// The size of the value.
        bytes: usize,
    },
}

impl ParamKind {
    /// How many words the argument takes.
    pub const fn words(self) -> usize {
        match self {
            Self::Slice { .. } => 2,
            Self::Scalar { bytes } => bytes.div_ceil(8),
        }
    }
}

/// How a slice reaches a GPU body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passing {
    /// As two parameters: a pointer and a `size_t` length.
    WithLength,
    /// As one parameter, the pointer.
    Bare,
}

/// The largest launch that a loaded kernel allows. Core holds every grid to these and to CUDA's fixed limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelLimits {
    /// Threads in one block.
    pub threads_per_block: u32,
    /// Bytes of dynamic shared memory.
    pub shared_memory: u32,
}

impl KernelLimits {
    /// Limits on threads a block and on bytes of dynamic shared memory.
    pub fn new(threads_per_block: u32, shared_memory: u32) -> Self {
        Self { threads_per_block, shared_memory }
    }
}

type Erased = dyn Fn(&Grid, &[u64]) + Send + Sync;

/// A kernel's CPU body, taking packed arguments.
#[derive(Clone)]
pub struct HostBody(Arc<Erased>);

impl HostBody {
    /// `body` may assume what [`run`](Self::run) requires.
    pub(crate) fn new(body: impl Fn(&Grid, &[u64]) + Send + Sync + 'static) -> Self {
        Self(Arc::new(body))
    }

    /// Runs the body on this thread. Its panic is the caller's to catch.
    ///
    /// # Safety
    /// - `words` are those of a launch of this kernel, and its slices are live, initialised host memory.
    /// - No conflicting access to them runs meanwhile.
    #[inline]
    pub unsafe fn run(&self, grid: &Grid, words: &[u64]) {
        UserCode::KernelBody.run(|| (self.0)(grid, words));
    }
}

impl fmt::Debug for HostBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HostBody")
    }
}
