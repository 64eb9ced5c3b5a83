//! Loading GPU code, and finding its functions and globals.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    ptr::{null, null_mut, without_provenance_mut},
    sync::Arc,
};

use cudarc::driver::sys::{self, CUjit_option, CUresult};
use gpu_stream_core::{
    Backend, CompileOptions, Error, GpuCode, Result,
    backend::{Address, CompileTarget, Compiled, EntryPoint, LoadedModule, Symbols, compile_cuda_c},
};

use crate::{
    Cuda, CudaFunction,
    context::Context,
    driver::{call, check, warn_on_error},
};

const LOG_BYTES: usize = 16 << 10;

/// The driver's module. Each of its functions keeps it loaded.
pub(crate) struct RawModule {
    handle: sys::CUmodule,
    pub(crate) context: Arc<Context>,
}

// SAFETY: the driver's module calls are thread-safe, and each makes the context current first.
unsafe impl Send for RawModule {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawModule {}

/// Why the driver did not load an image, with its compiler's log.
struct LoadError {
    error: Error,
    log: String,
}

impl LoadError {
    fn is_refused_binary(&self) -> bool {
        matches!(self.error, Error::Driver { code, .. } if code == CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU as i32)
    }

    fn of_kernel(self, kernel: &str) -> Error {
        match self.error {
            Error::Driver { message, .. } => bad_kernel(kernel, format!("{message}\n{}", self.log).trim_end()),
            other => other,
        }
    }
}

impl RawModule {
    /// An error names it as `kernel`, and has the compiler's log.
    pub(crate) fn load(context: &Arc<Context>, image: &[u8], kernel: &str) -> Result<Arc<Self>> {
        Self::try_load(context, image).map_err(|error| error.of_kernel(kernel))
    }

    fn try_load(context: &Arc<Context>, image: &[u8]) -> Result<Arc<Self>, LoadError> {
        let (mut handle, mut log, image) = (null_mut(), vec![0_u8; LOG_BYTES + 1], aligned(image));
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut::<c_void>(LOG_BYTES)];
        let (image, options, values) = (image.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: PTX ends in a NUL, and whoever gave a cubin vouches for it. The log has the size given.
        match unsafe { call!(context.enter_relaxed(), cuModuleLoadDataEx(&mut handle, image, 2, options, values)) } {
            Ok(()) => Ok(Arc::new(Self { handle, context: context.clone() })),
            Err(error) => Err(LoadError {
                error,
                log: CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into(),
            }),
        }
    }

    /// Says whether `look_up` has found `symbol`.
    fn find(&self, symbol: &str, call: &'static str, look_up: impl FnOnce(*const c_char) -> CUresult) -> Result<bool> {
        let (Ok(symbol), _entered) = (CString::new(symbol), self.context.enter_relaxed()?) else { return Ok(false) };
        match look_up(symbol.as_ptr()) {
            // The second is the answer to an empty name.
            CUresult::CUDA_ERROR_NOT_FOUND | CUresult::CUDA_ERROR_INVALID_VALUE => Ok(false),
            result => check(call, result).map(|()| true),
        }
    }

    /// This also loads the function, if the driver is lazy.
    pub(crate) fn function(&self, symbol: &str) -> Result<Option<sys::CUfunction>> {
        let mut function = null_mut();
        // SAFETY: the module is alive, and the pointers are valid.
        let look_up = |symbol| unsafe { sys::cuModuleGetFunction(&mut function, self.handle, symbol) };
        Ok(self.find(symbol, "cuModuleGetFunction", look_up)?.then_some(function))
    }

    /// It has none if the driver is too old to tell.
    fn function_symbols(&self) -> Result<Vec<String>> {
        let Some(reflection) = &self.context.driver.reflection else { return Ok(Vec::new()) };
        let (_entered, mut count) = (self.context.enter_relaxed()?, 0);
        // SAFETY: the module is alive, the pointers are valid, and a name is a C string that lasts as long as the module.
        unsafe {
            check("cuModuleGetFunctionCount", (reflection.function_count)(&mut count, self.handle))?;
            let mut functions = vec![null_mut(); count as usize];
            check("cuModuleEnumerateFunctions", (reflection.functions)(functions.as_mut_ptr(), count, self.handle))?;
            let name = |function| {
                let mut name = null();
                check("cuFuncGetName", (reflection.function_name)(&mut name, function))?;
                Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            functions.into_iter().map(name).collect()
        }
    }
}

impl Drop for RawModule {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and no launch of it is in flight.
        warn_on_error(unsafe { call!(self.context.enter_relaxed(), cuModuleUnload(self.handle)) });
    }
}

pub(crate) fn bad_kernel(kernel: &str, log: &str) -> Error {
    Error::BadKernel { kernel: kernel.to_owned(), log: log.to_owned() }
}

/// A copy that is aligned as an ELF image must be, and ends in a NUL as PTX must.
fn aligned(bytes: &[u8]) -> Vec<u64> {
    let mut words = vec![0; bytes.len() / 8 + 8];
    gpu_stream_core::bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    words
}

/// Loads a cubin of `source`, or its PTX if the driver takes no cubin, as that of `gpu-stream-check` does not.
fn load_cuda_c(
    device: &Cuda,
    kernel: &str,
    source: &str,
    options: &CompileOptions,
) -> Result<(Arc<RawModule>, Symbols)> {
    let ((major, minor), version) = (device.info().compute_capability, device.context.driver.version);
    let card = (10 * major + minor) as i32;
    let load = |target| {
        let Compiled { image, symbols } = compile_cuda_c(kernel, source, options, target)?;
        Result::<_>::Ok(RawModule::try_load(&device.context, &image).map(|raw| (raw, symbols)))
    };
    match load(CompileTarget::Driver { card, version })? {
        Err(error) if error.is_refused_binary() => load(CompileTarget::Interpreter { card })?,
        loaded => loaded,
    }
    .map_err(|error| error.of_kernel(kernel))
}

/// A module, with what it takes to find things in it and to make its functions ready.
pub(crate) struct CudaModule {
    raw: Arc<RawModule>,
    symbols: Symbols,
    /// Core then reads the parameters from the text.
    is_ptx: bool,
    shared_memory: u32,
}

impl CudaModule {
    /// An error names it as `kernel`.
    pub(crate) fn load(device: &Cuda, code: &GpuCode, kernel: &str) -> Result<Self> {
        let load = |image: &[u8]| RawModule::load(&device.context, image, kernel);
        let (raw, symbols) = match code {
            // NVRTC, and so cudarc, can leave the C string's terminator on it.
            GpuCode::Ptx(text) if text.trim_end_matches('\0').contains('\0') => {
                return Err(bad_kernel(kernel, "its PTX has a NUL byte"));
            }
            GpuCode::Ptx(text) => (load(text.trim_start_matches('\u{feff}').as_bytes())?, Symbols::default()),
            GpuCode::Cubin(image) => (load(image)?, Symbols::default()),
            GpuCode::CudaC(source) => load_cuda_c(device, kernel, source, &CompileOptions::new())?,
            GpuCode::CudaCWith(source, options) => load_cuda_c(device, kernel, source, options)?,
            other => return Err(bad_kernel(kernel, &format!("CUDA cannot load {other:?}"))),
        };
        let is_ptx = matches!(code, GpuCode::Ptx(_));
        Ok(Self { raw, symbols, is_ptx, shared_memory: device.info().shared_memory_per_block })
    }
}

impl LoadedModule<Cuda> for CudaModule {
    fn function(&self, name: &str) -> Result<Option<EntryPoint<Cuda>>> {
        let Some(function) = CudaFunction::find(&self.raw, self.symbols.symbol(name))? else { return Ok(None) };
        let parameter_sizes = if self.is_ptx { None } else { function.parameter_sizes()? };
        Ok(Some(EntryPoint { limits: function.unlock_limits(self.shared_memory)?, parameter_sizes, function }))
    }

    fn function_names(&self) -> Vec<String> {
        self.symbols.names(self.raw.function_symbols().unwrap_or_default().iter().map(String::as_str))
    }

    fn global(&self, name: &str) -> Result<Option<(Address, usize)>> {
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: the module is alive, and the pointers are valid.
        let look_up = |symbol| unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut bytes, self.raw.handle, symbol) };
        Ok(self
            .raw
            .find(self.symbols.symbol(name), "cuModuleGetGlobal_v2", look_up)?
            .then_some((Address(address), bytes)))
    }
}
