//! What most tests need: a context, streams, memory, a gate and a few kernels.

pub use std::ptr::{null, null_mut};
use std::{
    ffi::{CStr, c_void},
    sync::{
        atomic::{AtomicU32, Ordering},
        mpsc::{RecvTimeoutError, channel},
    },
    time::Duration,
};

pub use cudarc::driver::sys::*;

pub use crate::runner::{Test, is_on_stand_in};

pub const NULL_STREAM: CUstream = null_mut();
pub const LEGACY_STREAM: CUstream = 1 as CUstream;
pub const PER_THREAD_STREAM: CUstream = 2 as CUstream;

/// Calls a function by its symbol, with the arguments' own types: `by_name!(cuStreamQuery_ptsz(stream))`. It is for
/// functions that some version of cudarc's bindings lacks, and for values that their enums lack.
macro_rules! by_name {
    ($symbol:ident($($argument:expr),* $(,)?)) => {
        $crate::support::function::<unsafe extern "C" fn($(by_name!(@infer $argument)),*) -> CUresult>(
            stringify!($symbol),
        )($($argument),*)
    };
    (@infer $argument:expr) => { _ };
}

pub unsafe fn function<F: Copy>(symbol: &str) -> F {
    static DRIVER: std::sync::OnceLock<libloading::Library> = std::sync::OnceLock::new();
    let driver = DRIVER.get_or_init(|| libloading::Library::new("libcuda.so.1").unwrap());
    *driver.get(symbol).unwrap()
}

/// Initialises the driver, and makes the first device's primary context current.
pub unsafe fn context() -> CUcontext {
    context_on(0)
}

pub unsafe fn context_on(device: CUdevice) -> CUcontext {
    ok!(cuInit(0));
    let context = get!(|context| cuDevicePrimaryCtxRetain(context, device));
    ok!(cuCtxSetCurrent(context));
    context
}

/// Creates a context on the first device, which pushes it.
pub unsafe fn created_context() -> CUcontext {
    get!(|context: CUcontext| by_name!(cuCtxCreate_v2(context, 0u32, 0)))
}

/// A non-blocking stream.
pub unsafe fn stream() -> CUstream {
    get!(|stream| cuStreamCreate(stream, 1))
}

pub unsafe fn blocking_stream() -> CUstream {
    get!(|stream| cuStreamCreate(stream, 0))
}

/// An event with timing.
pub unsafe fn event() -> CUevent {
    get!(|event| cuEventCreate(event, 0))
}

pub unsafe fn allocate(bytes: usize) -> CUdeviceptr {
    get!(|address| cuMemAlloc_v2(address, bytes))
}

/// Device memory with these values. It waits for the whole context.
pub unsafe fn upload<T: Copy>(values: &[T]) -> CUdeviceptr {
    let address = allocate(size_of_val(values));
    ok!(cuMemcpyHtoD_v2(address, values.as_ptr().cast(), size_of_val(values)));
    ok!(cuCtxSynchronize());
    address
}

/// Reads on the legacy stream.
pub unsafe fn download<T: Copy + Default>(address: CUdeviceptr, count: usize) -> Vec<T> {
    let mut values = vec![T::default(); count];
    ok!(cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), address, size_of_val(&values[..])));
    values
}

/// Zeroed, pinned and mapped memory, whose address is the same on the device.
pub unsafe fn pinned<T>(count: usize) -> *mut T {
    let memory = get!(|memory| cuMemHostAlloc(memory, count * size_of::<T>(), CU_MEMHOSTALLOC_DEVICEMAP)).cast::<T>();
    assert!(!memory.is_null());
    memory.write_bytes(0, count);
    memory
}

/// Runs on a new thread, which has no context, and waits for it.
pub unsafe fn on_another_thread(run: impl FnOnce()) {
    struct Sendable<F>(F);
    // SAFETY: the driver's handles work on any thread, and the caller does nothing meanwhile.
    unsafe impl<F> Send for Sendable<F> {}
    let run = Sendable(run);
    std::thread::scope(|scope| drop(scope.spawn(move || { run }.0())));
}

/// Holds streams until it is opened or dropped. A GPU has eight hardware queues: with more streams, it may hold others too.
pub struct Gate(&'static AtomicU32);

impl Gate {
    pub unsafe fn holding(stream: CUstream) -> Self {
        let gate = Self(AtomicU32::from_ptr(pinned(1)));
        gate.hold(stream);
        gate
    }

    pub unsafe fn hold(&self, stream: CUstream) {
        ok!(cuStreamWaitValue32_v2(stream, self.0.as_ptr() as CUdeviceptr, 1, 0));
    }

    pub fn open(&self) {
        self.0.store(1, Ordering::SeqCst);
    }

    /// Expects the call not to return until the gate opens, which it does meanwhile.
    #[track_caller]
    pub fn blocks<T>(&self, call: impl FnOnce() -> T) -> T {
        // A GPU that runs many tests at once is slow to answer even a call that does not block.
        let (result, blocked) =
            self.open_if_slower(Duration::from_millis(if is_on_stand_in() { 30 } else { 300 }), call);
        crate::expect::compare(&blocked, &true, "the call blocks", format_args!(""));
        self.open();
        result
    }

    /// Expects the call to return while the gate is shut.
    #[track_caller]
    pub fn does_not_block<T>(&self, call: impl FnOnce() -> T) -> T {
        let (result, blocked) = self.open_if_slower(Duration::from_secs(4), call);
        crate::expect::compare(&blocked, &false, "the call blocks", format_args!(""));
        result
    }

    /// Also tells whether the gate was open when the call returned.
    fn open_if_slower<T>(&self, patience: Duration, call: impl FnOnce() -> T) -> (T, bool) {
        let (returned, has_returned) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                if has_returned.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                    self.open();
                }
            });
            let outcome = (call(), self.0.load(Ordering::SeqCst) == 1);
            drop(returned);
            outcome
        })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

/// The kernels of `kernels.ptx`, each launched with one thread. Loading waits for all work, so do it before a gate shuts.
pub struct Kernels {
    pub store: CUfunction,
    pub append_digit: CUfunction,
    pub fail: CUfunction,
}

impl Kernels {
    pub unsafe fn load() -> Self {
        let text = concat!(include_str!("kernels.ptx"), "\0");
        let module = get!(|module| cuModuleLoadData(module, text.as_ptr().cast()));
        let find = |name: &CStr| get!(|function| cuModuleGetFunction(function, module, name.as_ptr()));
        Self { store: find(c"store"), append_digit: find(c"append_digit"), fail: find(c"fail") }
    }

    pub unsafe fn store(&self, stream: CUstream, target: CUdeviceptr, value: u32) -> CUresult {
        launch(self.store, stream, &mut [parameter(&target), parameter(&value)])
    }

    pub unsafe fn append_digit(&self, stream: CUstream, target: CUdeviceptr, digit: u32) -> CUresult {
        launch(self.append_digit, stream, &mut [parameter(&target), parameter(&digit)])
    }

    /// Traps.
    pub unsafe fn fail(&self, stream: CUstream) -> CUresult {
        launch(self.fail, stream, &mut [])
    }
}

pub fn parameter<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// Launches one thread.
pub unsafe fn launch(function: CUfunction, stream: CUstream, parameters: &mut [*mut c_void]) -> CUresult {
    cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters.as_mut_ptr(), null_mut())
}
