//! The part of the seam for backends that run NVIDIA code. It is not promised to stay.

use std::{panic::Location, sync::Arc};

use super::{Address, Backend, KernelLimits, ParamKind, Passing};
use crate::base::{Access, ElementType, Error, Extent, Grid, Place, Result};

/// Loaded code with its globals. It is dropped only when nothing in it is in use, and that may block.
#[doc(hidden)]
pub trait LoadedModule<B: Backend>: Send + Sync {
    /// The entry point `name`, if there is one. It keeps the code loaded. It may block.
    fn function(&self, name: &str) -> Result<Option<EntryPoint<B>>>;

    /// The names of the entry points, as far as the backend can tell.
    fn function_names(&self) -> Vec<String>;

    /// Whether it knows all its entry points and their parameters, so that core need not look for them in the text.
    fn has_parsed_code(&self) -> bool {
        false
    }

    /// The address and the size in bytes of the initialised variable `name`, if there is one.
    fn global(&self, name: &str) -> Result<Option<(Address, usize)>>;
}

/// A function of a [`LoadedModule`].
#[doc(hidden)]
#[allow(missing_debug_implementations, reason = "a backend's function need have none")]
pub struct EntryPoint<B: Backend> {
    pub function: B::Function,
    pub limits: KernelLimits,
    /// The size of each parameter, if the backend can tell.
    pub parameter_sizes: Option<Vec<usize>>,
}

/// Where a launch's words have the value for one parameter of the GPU body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct ArgumentSlot {
    /// The index of its first word.
    pub word: u32,
    pub bytes: u32,
}

impl ArgumentSlot {
    /// The slots of a typed kernel's launches.
    pub fn of_signature(params: &[ParamKind]) -> Vec<Self> {
        let (mut slots, mut word) = (Vec::new(), 0);
        for param in params {
            match *param {
                ParamKind::Scalar { bytes } => slots.push(Self { word, bytes: bytes as u32 }),
                ParamKind::Slice { passing: Passing::Bare, .. } => slots.push(Self { word, bytes: 8 }),
                ParamKind::Slice { .. } => slots.extend([word, word + 1].map(|word| Self { word, bytes: 8 })),
            }
            word += param.words() as u32;
        }
        slots
    }
}

/// A launch's arguments. Each slot lies within the words.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct ArgumentWords<'a> {
    pub words: &'a [u64],
    pub slots: &'a [ArgumentSlot],
}

/// Addresses that an operation may touch, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(hidden)]
pub struct MemoryAccess {
    pub extent: Extent,
    pub access: Access,
}

/// What core knows of a launch beside its arguments. A backend pays only for what it asks.
#[doc(hidden)]
pub trait LaunchContext {
    /// All that the kernel touches. They may conflict with each other.
    fn accesses(&self) -> impl Iterator<Item = MemoryAccess>;

    /// The same, with what reports call them. It allocates.
    fn describe(&self) -> LaunchDescription;
}

/// A launch as reports name it.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct LaunchDescription {
    pub queue: Arc<str>,
    pub location: &'static Location<'static>,
    /// One for each access, in their order.
    pub memory: Vec<NamedAccess>,
}

/// An access of a launch, with the buffer that it goes to.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct NamedAccess {
    pub access: MemoryAccess,
    pub place: Place,
    /// As in `"x"`, `"x"[4..8]` or `the buffer made at main.rs:7`.
    pub name: String,
    /// The buffer's, or bytes if the access is not to a whole number of those.
    pub element: ElementType,
}

/// Refuses a grid whose blocks lack the shape that its kernel requires.
#[doc(hidden)]
pub fn check_block_shape(grid: &Grid, required: [u32; 3]) -> Result<()> {
    let names = ["the number of threads in x", "the number of threads in y", "the number of threads in z"];
    (0..3).find(|&axis| grid.threads[axis] != required[axis]).map_or(Ok(()), |axis| {
        let (found, required) = (grid.threads[axis].into(), required[axis].into());
        Err(Error::BadGrid { what: names[axis], found, min: required, max: required })
    })
}
