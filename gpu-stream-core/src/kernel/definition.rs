//! A kernel before it is loaded: one signature, two bodies.

use std::{borrow::Cow, fmt, marker::PhantomData, sync::Arc};

use super::{Grid, Signature};
use crate::backend::{HostBody, KernelCode};

/// The GPU body of a kernel.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuCode {
    /// PTX text, which the driver compiles for the card. It needs no toolkit.
    Ptx(Cow<'static, str>),
    /// A cubin or a fatbin.
    Cubin(Cow<'static, [u8]>),
    /// CUDA C source. It needs the feature `nvrtc`, and that library at run time.
    CudaC(Cow<'static, str>),
}

impl GpuCode {
    /// [`GpuCode::Ptx`], from a `&'static str` or a `String`.
    pub fn ptx(text: impl Into<Cow<'static, str>>) -> Self {
        Self::Ptx(text.into())
    }

    /// [`GpuCode::Cubin`], from a `&'static [u8]` or a `Vec<u8>`.
    pub fn cubin(image: impl Into<Cow<'static, [u8]>>) -> Self {
        Self::Cubin(image.into())
    }

    /// [`GpuCode::CudaC`], from a `&'static str` or a `String`.
    pub fn cuda_c(source: impl Into<Cow<'static, str>>) -> Self {
        Self::CudaC(source.into())
    }
}

impl fmt::Debug for GpuCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ptx(text) => write!(f, "Ptx({} bytes)", text.len()),
            Self::Cubin(image) => write!(f, "Cubin({} bytes)", image.len()),
            Self::CudaC(source) => write!(f, "CudaC({} bytes)", source.len()),
        }
    }
}

type Holds = dyn Fn(&Grid, &[u64]) -> bool + Send + Sync;

#[derive(Clone)]
pub(super) struct Check {
    pub(super) requirement: Arc<str>,
    pub(super) holds: Arc<Holds>,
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
    _signature: PhantomData<fn(S) -> S>,
}

impl<S: Signature> KernelDef<S> {
    /// A kernel with a CPU body. The body is called once for each launch, and may use rayon. Its panic is a device fault.
    pub fn new(name: &str, body: impl for<'a> Fn(&Grid, S::Host<'a>) + Send + Sync + 'static) -> Self {
        // SAFETY: these are the duties of `HostBody::run`, the only caller.
        let host = HostBody::new(move |grid, words| body(grid, unsafe { S::host(words) }));
        let code = KernelCode { name: name.into(), params: S::KINDS, gpu: None, host };
        Self { code, checks: Vec::new(), _signature: PhantomData }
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

    /// Adds the GPU body: the function `entry` in `code`.
    ///
    /// # Safety
    /// - `code` is well-formed if it is a cubin, and `entry` takes exactly the parameters of `S`. A slice is a
    ///   pointer and a `size_t`, unless it is [`Bare`](crate::Bare). A scalar is its bytes, so `usize` is `size_t`.
    /// - For each launch that the checks accept, the body touches only its arguments, within their lengths and
    ///   as declared.
    #[must_use]
    pub unsafe fn gpu(mut self, code: GpuCode, entry: &str) -> Self {
        self.code.gpu = Some((code, entry.to_owned()));
        self
    }
}

impl<S> Clone for KernelDef<S> {
    fn clone(&self) -> Self {
        Self { code: self.code.clone(), checks: self.checks.clone(), _signature: PhantomData }
    }
}

impl<S> fmt::Debug for KernelDef<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.code.fmt(f)
    }
}
