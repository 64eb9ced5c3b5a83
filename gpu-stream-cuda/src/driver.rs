//! Finding the driver without a panic, and reading its results.

use std::{
    ffi::{CStr, c_char},
    ops::Range,
    sync::OnceLock,
};

use cudarc::driver::sys::{self, CUresult};
use gpu_stream_core::{Error, Result, backend::Process};
use libloading::Library;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
pub(crate) const OLDEST_VERSION: i32 = 12_000;

/// The codes after which the driver's documentation calls the context or the process unusable, and "deinitialized".
/// They are numbers because older bindings lack some of the names.
const STICKY: [i32; 17] = [4, 214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

const STUB_LIBRARY: i32 = CUresult::CUDA_ERROR_STUB_LIBRARY as i32;

type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;

/// The calls that describe a module, which drivers have from CUDA 12.4. Older bindings lack them.
pub(crate) struct Reflection {
    parameter_info: unsafe extern "C" fn(sys::CUfunction, usize, *mut usize, *mut usize) -> CUresult,
    pub(crate) function_count: unsafe extern "C" fn(*mut u32, sys::CUmodule) -> CUresult,
    pub(crate) functions: unsafe extern "C" fn(*mut sys::CUfunction, u32, sys::CUmodule) -> CUresult,
    pub(crate) function_name: unsafe extern "C" fn(*mut *const c_char, sys::CUfunction) -> CUresult,
}

impl Reflection {
    /// The result is valid while `library` is loaded.
    fn find(library: &Library) -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of `cuda.h`.
        unsafe {
            Ok(Self {
                parameter_info: *library.get("cuFuncGetParamInfo")?,
                function_count: *library.get("cuModuleGetFunctionCount")?,
                functions: *library.get("cuModuleEnumerateFunctions")?,
                function_name: *library.get("cuFuncGetName")?,
            })
        }
    }

    /// Where each parameter of `function` lies among the bytes of them all.
    ///
    /// # Safety
    /// - `function` is alive, and its context is current.
    pub(crate) unsafe fn parameters(&self, function: sys::CUfunction) -> Result<Vec<Range<usize>>> {
        let mut parameters = Vec::new();
        loop {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the caller's duty; and the pointers are valid.
            match unsafe { (self.parameter_info)(function, parameters.len(), &mut offset, &mut size) } {
                // No call gives the count, but this is the answer past the last.
                CUresult::CUDA_ERROR_INVALID_VALUE => return Ok(parameters),
                result => check("cuFuncGetParamInfo", result).map(|()| parameters.push(offset..offset + size))?,
            }
        }
    }
}

/// Proof that the driver is there and initialised, so that cudarc's calls will not panic.
pub(crate) struct Driver {
    /// Newer bindings have only a second version of this call, which drivers before 12.8 lack.
    pub(crate) elapsed_time: ElapsedTime,
    pub(crate) reflection: Option<Reflection>,
    /// As in 12000 for CUDA 12.0.
    pub(crate) version: i32,
    /// The process that initialised it. In a fork of that, the driver does not work.
    pub(crate) process: Process,
    _library: Library,
}

pub(crate) fn unavailable(reason: impl Into<String>) -> Error {
    Error::Unavailable { what: "CUDA", reason: reason.into() }
}

/// The loader's own words, which name the file.
pub(crate) fn describe(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

impl Driver {
    pub(crate) fn load() -> Result<Self> {
        let missing = |error| unavailable(format!("no NVIDIA driver was found ({})", describe(&error)));
        // SAFETY: loading the NVIDIA driver runs nothing that needs more of us.
        let library = unsafe { Library::new(LIBRARY) }.map_err(missing)?;
        // SAFETY: this is the symbol's type in every driver, and the library is kept with the pointer.
        let elapsed_time = *unsafe { library.get::<ElapsedTime>("cuEventElapsedTime") }.map_err(missing)?;
        static INITIALISED_IN: OnceLock<Process> = OnceLock::new();
        let (process, mut version) = (*INITIALISED_IN.get_or_init(Process::current), 0);
        process.check()?;
        // SAFETY: the library is there, and the pointer is valid.
        unsafe {
            check("cuInit", sys::cuInit(0))
                .and_then(|()| check("cuDriverGetVersion", sys::cuDriverGetVersion(&mut version)))
        }
        .map_err(|error| match error {
            Error::Driver { code: STUB_LIBRARY, .. } => unavailable(format!(
                "the {LIBRARY} that was found is the toolkit's stub library, which is only for linking: take its \
                 `stubs` folder off the loader's path"
            )),
            error => unavailable(format!("the driver found no usable GPU: {error}")),
        })?;
        if version < OLDEST_VERSION {
            return Err(unavailable(format!(
                "the driver is for CUDA {}.{}, and 12.0 is needed",
                version / 1000,
                version % 1000 / 10
            )));
        }
        Ok(Self { elapsed_time, reflection: Reflection::find(&library).ok(), version, process, _library: library })
    }

    pub(crate) fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the pointer is valid.
        check("cuDeviceGetCount", unsafe { sys::cuDeviceGetCount(&mut count) }).map(|()| count as usize)
    }
}

#[inline]
pub(crate) fn check(call: &'static str, result: CUresult) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(error(call, result)) }
}

#[cold]
pub(crate) fn error(call: &'static str, result: CUresult) -> Error {
    let mut text = std::ptr::null();
    // SAFETY: a result comes from the driver, so it is there. On success `text` is a static C string.
    let message = unsafe {
        match sys::cuGetErrorString(result, &mut text) {
            CUresult::CUDA_SUCCESS if !text.is_null() => CStr::from_ptr(text).to_string_lossy().into_owned(),
            _ => "unknown error".to_owned(),
        }
    };
    match result as i32 {
        code if STICKY.contains(&code) => Error::Fault { cause: format!("{message} ({code})") },
        code => Error::Driver { call, code, message },
    }
}

/// For the result of a query.
#[inline]
pub(crate) fn is_ready(call: &'static str, result: CUresult) -> Result<bool> {
    if result == CUresult::CUDA_ERROR_NOT_READY { Ok(false) } else { check(call, result).map(|()| true) }
}

/// For a drop, which has nobody to tell. A fault has been reported elsewhere, or the driver is gone.
pub(crate) fn warn_on_error(result: Result<()>) {
    if let Err(error @ Error::Driver { .. }) = result {
        tracing::warn!(%error, "a CUDA resource was not released");
    }
}

/// Calls a driver function in a [`Context`](crate::context::Context), and checks its result.
macro_rules! call {
    ($entered:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $entered.and_then(|_entered| {
            $crate::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
        })
    };
}
pub(crate) use call;
