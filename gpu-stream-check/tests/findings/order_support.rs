//! The driver's bare calls, with none of the waits that cudarc's safe types add.

use std::{
    ffi::{CString, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use cudarc::driver::{CudaContext, sys};

/// Calls the driver, which must succeed.
macro_rules! ok {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass valid pointers, and the stand-in checks all else.
        unsafe { cudarc::driver::sys::$function($($argument),*) }.result().unwrap()
    };
}
pub(crate) use ok;

pub type Stream = sys::CUstream;

/// The first device's primary context, with the kernels of `order.ptx`.
pub struct Gpu {
    module: sys::CUmodule,
    suffix: String,
}

impl Gpu {
    pub fn open() -> Self {
        Self::with_suffix("")
    }

    /// The kernels' names end in `suffix`.
    pub fn with_suffix(suffix: &str) -> Self {
        std::mem::forget(CudaContext::new(0).unwrap());
        let (mut module, ptx) = (null_mut(), include_str!("order.ptx").replace("(.param", &format!("{suffix}(.param")));
        let ptx = CString::new(ptx).unwrap();
        ok!(cuModuleLoadData(&mut module, ptx.as_ptr().cast()));
        Self { module, suffix: suffix.to_owned() }
    }

    pub fn launch<const N: usize>(&self, stream: Stream, kernel: &str, threads: u32, mut arguments: [u64; N]) {
        let (mut function, name) = (null_mut(), CString::new(kernel.to_owned() + &self.suffix).unwrap());
        let mut pointers = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast::<c_void>());
        ok!(cuModuleGetFunction(&mut function, self.module, name.as_ptr()));
        ok!(cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, pointers.as_mut_ptr(), null_mut()));
    }
}

pub fn stream_with(flags: u32) -> Stream {
    let mut stream = null_mut();
    ok!(cuStreamCreate(&mut stream, flags));
    stream
}

/// They do not block.
pub fn streams<const N: usize>() -> [Stream; N] {
    [(); N].map(|()| stream_with(1))
}

pub fn record(stream: Stream) -> sys::CUevent {
    let mut event = null_mut();
    ok!(cuEventCreate(&mut event, 0));
    ok!(cuEventRecord(event, stream));
    event
}

/// All later work follows its zeros.
pub fn zeros(bytes: usize) -> u64 {
    let mut address = 0;
    ok!(cuMemAlloc_v2(&mut address, bytes));
    ok!(cuMemsetD8_v2(address, 0, bytes));
    ok!(cuCtxSynchronize());
    address
}

/// A word of mapped memory that is zero, and its address.
pub fn mapped_word() -> (&'static AtomicU32, u64) {
    let mut pointer = null_mut();
    ok!(cuMemHostAlloc(&mut pointer, 4, sys::CU_MEMHOSTALLOC_DEVICEMAP));
    // SAFETY: it is aligned, and never freed.
    let word = unsafe { AtomicU32::from_ptr(pointer.cast()) };
    word.store(0, SeqCst);
    (word, pointer as u64)
}

pub fn spin_until_set(word: &AtomicU32) {
    while word.load(SeqCst) == 0 {
        std::thread::yield_now();
    }
}

pub fn poll(query: impl Fn() -> sys::CUresult) {
    while query() == sys::CUresult::CUDA_ERROR_NOT_READY {}
    query().result().unwrap();
}
