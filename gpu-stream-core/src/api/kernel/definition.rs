//! A kernel before it is loaded: one signature, and a body for each kind of backend.

use std::{any::Any, fmt, marker::PhantomData, sync::Arc};

use super::{Signature, atomic::AtomicsInUse};
use crate::{
    backend::{HostBody, KernelCode},
    base::{GpuCode, Grid},
};

type Predicate = dyn Fn(&Grid, &[u64]) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Check {
    pub(super) requirement: Arc<str>,
    pub(super) holds: Arc<Predicate>,
}

/// A kernel with the signature `S`, for any backend. [`Device::load`](crate::Device::load) makes it launchable.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let definition = KernelDef::<(In<f32>, InOut<f32>, f32)>::new("axpy", |_grid, (x, y, a)| {
///     y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
/// })
/// .check("x and y are equally long", |_grid, (x_len, y_len, _a)| x_len == y_len);
///
/// let (axpy, queue) = (device.load(&definition)?, device.queue("compute")?);
/// let (x, mut y) = (queue.upload(&[1.0_f32, 2.0])?, queue.upload(&[10.0_f32, 10.0])?);
/// queue.launch(&axpy, Grid::linear(2), (&x, &mut y, 3.0))?;
/// assert_eq!(queue.download(&y)?.synchronize()?, [13.0, 16.0]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct KernelDef<S> {
    pub(super) code: KernelCode,
    pub(super) checks: Vec<Check>,
    /// Each is an argument's index, and a number of bytes.
    pub(super) alignments: Vec<(usize, usize)>,
    _signature: PhantomData<fn(S) -> S>,
}

impl<S: Signature> KernelDef<S> {
    /// A kernel with a CPU body. The body is called once for each launch, and may use rayon. Its panic is a device fault.
    pub fn new(name: &str, body: impl for<'a> Fn(&Grid, S::Host<'a>) + Send + Sync + 'static) -> Self {
        let host = HostBody::new(move |grid, words| {
            let _atomics = AtomicsInUse::enter::<S>(words);
            // SAFETY: these are the duties of `HostBody::run`, the only caller.
            body(grid, unsafe { S::host(words) });
        });
        Self::of_code(KernelCode::new(name, (S::KINDS, S::ELEMENTS), host))
    }

    /// A kernel that has only a GPU body, the function `entry` in `code`, and is named after it.
    ///
    /// The emulator runs that body too, and checks each access that it makes.
    ///
    /// # Safety
    /// - As for [`gpu`](Self::gpu).
    pub unsafe fn from_gpu(code: GpuCode, entry: &str) -> Self {
        Self::of_code(KernelCode::from_gpu(code, entry, (S::KINDS, S::ELEMENTS)))
    }

    fn of_code(code: KernelCode) -> Self {
        Self { code, checks: Vec::new(), alignments: Vec::new(), _signature: PhantomData }
    }

    /// Refuses each launch whose slice `index` is not aligned to `bytes`, as [`Kernel::aligned`](crate::Kernel::aligned) does.
    #[must_use]
    pub fn aligned(mut self, index: usize, bytes: usize) -> Self {
        self.alignments.push((index, bytes));
        self
    }

    /// Refuses each launch for which `holds`, given the slices' lengths and the scalars, says no.
    ///
    /// `requirement` completes the sentence "the kernel requires that". Checks add up.
    #[must_use]
    pub fn check(
        mut self,
        requirement: &str,
        holds: impl Fn(&Grid, S::Checked) -> bool + Send + Sync + 'static,
    ) -> Self {
        let holds = Arc::new(move |grid: &Grid, words: &[u64]| holds(grid, S::checked(words)));
        self.checks.push(Check { requirement: requirement.into(), holds });
        self
    }

    /// Adds the GPU body: the function `entry` in `code`. The emulator runs it in place of the CPU body only if it is told to.
    ///
    /// # Safety
    /// - `code` is well-formed if it is a cubin, and `entry` takes exactly the parameters of `S`. A slice is a
    ///   pointer and a `size_t`, unless it is [`Bare`](crate::Bare). A scalar is its bytes, so `usize` is `size_t`.
    /// - For each launch that the checks accept, the body touches only its arguments, within their lengths and
    ///   as declared, and its module's globals. Nothing orders its use of those but the order of its queue, and
    ///   inside a [batch](crate::Queue::batch) not even that.
    #[must_use]
    pub unsafe fn gpu(mut self, code: GpuCode, entry: &str) -> Self {
        self.code.gpu = Some((code, entry.to_owned()));
        self
    }

    /// Adds a body for another backend, in a type that the backend defines, such as a shader's source.
    ///
    /// A kernel can have one of each type; a second replaces the first. Backends ignore types that they do not know.
    ///
    /// # Safety
    /// - `code` meets what its backend asks of it, for the parameters of `S`.
    /// - For each launch that the checks accept, the body touches only its arguments, within their lengths and
    ///   as declared.
    #[must_use]
    pub unsafe fn backend_code(mut self, code: impl Any + Send + Sync) -> Self {
        self.code.add_backend_code(code);
        self
    }
}

impl<S> Clone for KernelDef<S> {
    fn clone(&self) -> Self {
        Self {
            code: self.code.clone(),
            checks: self.checks.clone(),
            alignments: self.alignments.clone(),
            _signature: PhantomData,
        }
    }
}

impl<S> fmt::Debug for KernelDef<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.code.fmt(f)
    }
}
