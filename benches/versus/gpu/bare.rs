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
    step: usize,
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
            step: function(c"empty_step"),
            small: [(); 3].map(|()| alloc(4 * SMALL)),
        }
    }

    pub fn bind_to_thread(&self) {
        cu!(cuCtxSetCurrent(self.context.cu_ctx()));
    }

    #[inline]
    pub fn launch_empty(&self, stream: Stream) {
        let len = SMALL as u64;
        Launch(self.empty, [*self.small[0], len, *self.small[1], len, *self.small[2], len]).launch(stream);
    }

    pub fn launch_busy(&self, stream: Stream, cycles: i64) {
        self.busy(cycles).launch(stream);
    }

    #[inline]
    pub fn busy(&self, cycles: i64) -> Launch<3> {
        Launch(self.busy, [*self.small[2], SMALL as u64, cycles as u64])
    }

    #[inline]
    pub fn step(&self, [input, output]: [u64; 2], scalar: u32) -> Launch<5> {
        Launch(self.step, [input, SMALL as u64, output, SMALL as u64, scalar.into()])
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

/// A function, and its arguments for one thread.
pub struct Launch<const N: usize>(usize, [u64; N]);

impl<const N: usize> Launch<N> {
    #[inline]
    fn pointers(&mut self) -> [*mut c_void; N] {
        self.1.each_mut().map(|argument| std::ptr::from_mut(argument).cast())
    }

    #[inline]
    pub fn launch(mut self, stream: Stream) {
        let mut params = self.pointers();
        cu!(cuLaunchKernel(self.0 as _, 1, 1, 1, 1, 1, 1, 0, stream.handle(), params.as_mut_ptr(), null_mut()));
    }

    #[inline]
    fn with_node_parameters(mut self, call: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS)) {
        let mut params = self.pointers();
        call(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.0 as _,
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: 1,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: params.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        });
    }
}

/// A graph of independent chains of kernels, whose nodes are numbered chain by chain.
pub struct Chains {
    executable: Owned<sys::CUgraphExec>,
    nodes: Vec<sys::CUgraphNode>,
    _graph: Owned<sys::CUgraph>,
}

impl Chains {
    pub fn new<const N: usize>(chains: usize, length: usize, launch: impl Fn(usize) -> Launch<N>) -> Self {
        let (mut graph, mut executable, mut nodes) = (null_mut(), null_mut(), vec![null_mut(); chains * length]);
        cu!(cuGraphCreate(&mut graph, 0));
        for index in 0..nodes.len() {
            let (before, node) = nodes.split_at_mut(index);
            let after = &before[index - usize::from(index % length > 0)..];
            let first = after.first().map_or(std::ptr::null(), std::ptr::from_ref);
            launch(index).with_node_parameters(|launch| {
                cu!(cuGraphAddKernelNode_v2(&mut node[0], graph, first, after.len(), launch))
            });
        }
        cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        Self {
            executable: Owned(executable, |executable| cu!(cuGraphExecDestroy(executable))),
            nodes,
            _graph: Owned(graph, |graph| cu!(cuGraphDestroy(graph))),
        }
    }

    #[inline]
    pub fn patch<const N: usize>(&self, index: usize, launch: Launch<N>) {
        launch.with_node_parameters(|launch| {
            cu!(cuGraphExecKernelNodeSetParams_v2(*self.executable, self.nodes[index], launch))
        });
    }

    pub fn launch(&self, stream: Stream) {
        cu!(cuGraphLaunch(*self.executable, stream.handle()));
    }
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
