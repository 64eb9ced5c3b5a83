use std::{fmt, ptr::null_mut, sync::Arc};

use cudarc::driver::sys::{self, CUstreamCaptureMode};
use gpu_stream_core::{Result, backend::contain};

use crate::{
    CudaStream,
    context::Context,
    driver::{call, warn_on_error},
    retired::Retired,
};

/// The flag that keeps each queue's priority. A number, as its type differs between bindings.
const USE_NODE_PRIORITY: u64 = 8;

/// An executable CUDA graph.
pub struct CudaGraph {
    handle: sys::CUgraphExec,
    context: Arc<Context>,
}

// SAFETY: a graph may be used from any thread, by one at a time, which `&mut` ensures.
unsafe impl Send for CudaGraph {}

impl CudaGraph {
    pub(crate) fn capture(origin: &CudaStream, submit: &mut dyn FnMut() -> Result<()>) -> Result<Self> {
        let (context, stream) = (origin.context(), origin.cu_stream());
        let (mut graph, mut handle) = (null_mut(), null_mut());
        // In the global mode, any other thread's query would ruin the capture.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive and the pointers are valid. The capture ends on this thread whatever
        // `submit` does, and the executable graph does not depend on the one that it was made from.
        unsafe {
            call!(context.enter(), cuStreamBeginCapture_v2(stream, mode))?;
            let submitted = contain(submit).and_then(|submitted| submitted);
            let built = submitted.and(call!(context.enter(), cuStreamEndCapture(stream, &mut graph))).and_then(|()| {
                call!(context.enter_relaxed(), cuGraphInstantiateWithFlags(&mut handle, graph, USE_NODE_PRIORITY))
            });
            if !graph.is_null() {
                warn_on_error(call!(context.enter_relaxed(), cuGraphDestroy(graph)));
            }
            built.map(|()| Self { handle, context: context.clone() })
        }
    }

    /// # Safety
    /// - As for [`Backend::replay`](gpu_stream_core::Backend::replay).
    pub(crate) unsafe fn launch(&mut self, stream: &CudaStream) -> Result<()> {
        // SAFETY: both are alive; the rest is the caller's duty.
        unsafe { call!(self.context.enter(), cuGraphLaunch(self.handle, stream.cu_stream())) }
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        self.context.retired.push(Retired::Graph(self.handle));
    }
}

impl fmt::Debug for CudaGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaGraph").finish_non_exhaustive()
    }
}
