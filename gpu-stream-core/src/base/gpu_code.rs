//! Code for NVIDIA GPUs.

use std::{borrow::Cow, cmp::Ordering, fmt, path::PathBuf};

/// The code of a module, or the GPU body of a kernel.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuCode {
    /// PTX text, which the driver compiles for the card. It needs no toolkit.
    Ptx(Cow<'static, str>),
    /// A cubin or a fatbin.
    Cubin(Cow<'static, [u8]>),
    /// CUDA C source. It needs the feature `nvrtc`, and that library at run time.
    CudaC(Cow<'static, str>),
    /// CUDA C source, with options for its compiler.
    CudaCWith(Cow<'static, str>, Box<CompileOptions>),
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

    /// [`GpuCode::CudaCWith`], from a `&'static str` or a `String`.
    pub fn cuda_c_with(source: impl Into<Cow<'static, str>>, options: CompileOptions) -> Self {
        Self::CudaCWith(source.into(), Box::new(options))
    }

    /// The number of its variant, its text or image, and its options.
    fn parts(&self) -> (u8, &[u8], Option<&CompileOptions>) {
        match self {
            Self::Ptx(text) => (0, text.as_bytes(), None),
            Self::Cubin(image) => (1, image, None),
            Self::CudaC(source) => (2, source.as_bytes(), None),
            Self::CudaCWith(source, options) => (3, source.as_bytes(), Some(options)),
        }
    }
}

/// An order with no meaning, for maps. Two uses of one `&'static str` are compared without reading it.
impl Ord for GpuCode {
    fn cmp(&self, other: &Self) -> Ordering {
        let ((kind, bytes, options), (other_kind, other_bytes, other_options)) = (self.parts(), other.parts());
        let by_contents = || if std::ptr::eq(bytes, other_bytes) { Ordering::Equal } else { bytes.cmp(other_bytes) };
        (kind, bytes.len(), options).cmp(&(other_kind, other_bytes.len(), other_options)).then_with(by_contents)
    }
}

impl PartialOrd for GpuCode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for GpuCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ptx(text) => write!(f, "Ptx({} bytes)", text.len()),
            Self::Cubin(image) => write!(f, "Cubin({} bytes)", image.len()),
            Self::CudaC(source) => write!(f, "CudaC({} bytes)", source.len()),
            Self::CudaCWith(source, options) => write!(f, "CudaCWith({} bytes, {options:?})", source.len()),
        }
    }
}

/// What NVRTC is given beside the source. See [`GpuCode::cuda_c_with`].
///
/// ```
/// # use gpu_stream::{CompileOptions, GpuCode};
/// let source = "template <class T> __global__ void clear(T* x) { x[threadIdx.x] = ZERO; }";
/// let options = CompileOptions::new().option("-DZERO=0").include_path("kernels").name("clear<float>");
/// let code = GpuCode::cuda_c_with(source, options); // its module has the function "clear<float>"
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct CompileOptions {
    /// NVRTC's own options, one in each string.
    pub options: Vec<String>,
    /// The folders that `#include` searches, before the toolkit's.
    pub include_paths: Vec<PathBuf>,
    /// The C++ names by which functions and globals are looked up.
    pub names: Vec<String>,
}

impl CompileOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one of NVRTC's options, such as `--use_fast_math` or `-DTILE=16`. The card's architecture is the default.
    #[must_use]
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Adds a folder for `#include`.
    #[must_use]
    pub fn include_path(mut self, folder: impl Into<PathBuf>) -> Self {
        self.include_paths.push(folder.into());
        self
    }

    /// Lets a kernel or a global that is not `extern "C"` be found by its C++ name, such as `ops::gelu<float>` or
    /// `&ops::table`. A template is instantiated.
    #[must_use]
    pub fn name(mut self, expression: impl Into<String>) -> Self {
        self.names.push(expression.into());
        self
    }
}
