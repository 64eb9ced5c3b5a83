//! The baselines' driver calls, with nothing around them but a check of the result.
//!
//! Handles are plain numbers that any thread can copy. What they name lives until its `Owned` is dropped.

use std::{
    ffi::{CStr, CString, c_void},
    ops::Deref,
    ptr::null_mut,
    sync::Arc,
    time::{Duration, Instant},
};

use cudarc::driver::{CudaContext, sys};

/// The length of the buffers that empty kernels get.
pub const SMALL: usize = 256;

/// Makes one driver call, and panics if it fails.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: the benchmark passes only live handles and memory, and waits for its work before it frees them.
        let result = unsafe { cudarc::driver::sys::$function($($argument),*) };
        assert!(result == cudarc::driver::sys::CUresult::CUDA_SUCCESS, "{}: {result:?}", stringify!($function));
    }};
}
pub(super) use cu;

/// A driver object, with the call that destroys it.
pub struct Owned<T: Copy>(T, fn(T));

impl<T: Copy> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        self.1(self.0);
    }
}

#[derive(Clone, Copy)]
pub struct Stream(usize);

#[derive(Clone, Copy)]
pub struct Event(usize);

impl Stream {
    pub fn handle(self) -> sys::CUstream {
        self.0 as _
    }

    #[inline]
    pub fn record(self, event: Event) {
        cu!(cuEventRecord(event.0 as _, self.handle()));
    }

    #[inline]
    pub fn wait(self, event: Event) {
        cu!(cuStreamWaitEvent(self.handle(), event.0 as _, 0));
    }

    pub fn synchronize(self) -> gpu_stream::Result<()> {
        cu!(cuStreamSynchronize(self.handle()));
        Ok(())
    }
}

pub struct Bare {
    pub context: Arc<CudaContext>,
    empty: usize,
    busy: usize,
    small: [Owned<u64>; 3],
}

impl Bare {
    pub fn new(context: &Arc<CudaContext>) -> Self {
        cu!(cuCtxSetCurrent(context.cu_ctx()));
        let (mut module, ptx) = (null_mut(), CString::new(super::PTX).expect("PTX is text"));
        cu!(cuModuleLoadData(&mut module, ptx.as_ptr().cast()));
        let function = |name: &CStr| {
            let mut function = null_mut();
            cu!(cuModuleGetFunction(&mut function, module, name.as_ptr()));
            function as usize
        };
        Self {
            context: context.clone(),
            empty: function(c"empty"),
            busy: function(c"busy"),
            small: [(); 3].map(|()| alloc(4 * SMALL)),
        }
    }

    pub fn bind_to_thread(&self) {
        cu!(cuCtxSetCurrent(self.context.cu_ctx()));
    }

    #[inline]
    pub fn launch_empty(&self, stream: Stream) {
        let len = SMALL as u64;
        launch(self.empty, stream, &mut [*self.small[0], len, *self.small[1], len, *self.small[2], len]);
    }

    pub fn launch_busy(&self, stream: Stream, cycles: i64) {
        launch(self.busy, stream, &mut [*self.small[2], SMALL as u64, cycles as u64]);
    }

    /// The cycles that `busy` needs to take `time`.
    pub fn cycles_for(&self, time: Duration) -> gpu_stream::Result<i64> {
        const PROBE: i64 = 100_000_000;
        let stream = stream();
        self.launch_busy(*stream, PROBE);
        stream.synchronize()?;
        let start = Instant::now();
        self.launch_busy(*stream, PROBE);
        stream.synchronize().map(|()| (PROBE as f64 * time.div_duration_f64(start.elapsed())) as i64)
    }
}

#[inline]
fn launch<const N: usize>(function: usize, stream: Stream, arguments: &mut [u64; N]) {
    let mut params = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast::<c_void>());
    cu!(cuLaunchKernel(function as _, 1, 1, 1, 1, 1, 1, 0, stream.handle(), params.as_mut_ptr(), null_mut()));
}

pub fn stream() -> Owned<Stream> {
    let mut handle = null_mut();
    cu!(cuStreamCreate(&mut handle, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32));
    Owned(Stream(handle as usize), |stream| cu!(cuStreamDestroy_v2(stream.handle())))
}

pub fn event() -> Owned<Event> {
    let mut handle = null_mut();
    cu!(cuEventCreate(&mut handle, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32));
    Owned(Event(handle as usize), |event| cu!(cuEventDestroy_v2(event.0 as _)))
}

pub fn alloc(bytes: usize) -> Owned<u64> {
    let mut address = 0;
    cu!(cuMemAlloc_v2(&mut address, bytes));
    Owned(address, |address| cu!(cuMemFree_v2(address)))
}

/// Pinned memory, filled with ones.
pub fn alloc_pinned(bytes: usize) -> Owned<*mut c_void> {
    let mut pointer = null_mut();
    cu!(cuMemHostAlloc(&mut pointer, bytes, 0));
    // SAFETY: the allocation is this large.
    unsafe { pointer.cast::<u8>().write_bytes(1, bytes) };
    Owned(pointer, |pointer| cu!(cuMemFreeHost(pointer)))
}

/// An executable graph of what `submit` puts on `stream`.
pub fn graph(stream: Stream, submit: impl FnOnce()) -> Owned<sys::CUgraphExec> {
    let (mut graph, mut executable) = (null_mut(), null_mut());
    cu!(cuStreamBeginCapture_v2(stream.handle(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    submit();
    cu!(cuStreamEndCapture(stream.handle(), &mut graph));
    cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
    cu!(cuGraphDestroy(graph));
    Owned(executable, |executable| cu!(cuGraphExecDestroy(executable)))
}
