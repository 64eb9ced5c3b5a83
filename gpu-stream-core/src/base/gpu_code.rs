//! Code for NVIDIA GPUs.

use std::{borrow::Cow, fmt};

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
