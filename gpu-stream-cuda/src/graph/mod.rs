//! CUDA graphs: captured from a stream, or built node by node and then patched.

mod builder;
mod captured;
mod description;

use std::{fmt, ptr::null_mut, sync::Arc};

use cudarc::driver::sys::{self, CUstreamCaptureMode};
use gpu_stream_core::{Result, backend::contain};

pub(crate) use self::{builder::Builder, captured::Captured};
use crate::{CudaStream, context::Context, driver::call, retired::Retired};

/// The flag that keeps each queue's priority. A number, as its type differs between bindings.
const USE_NODE_PRIORITY: u64 = 8;

/// The nodes and edges from which an executable graph is made.
struct GraphTemplate {
    handle: sys::CUgraph,
    context: Arc<Context>,
}

// SAFETY: a graph may be used from any thread, by one at a time, and this is not `Sync`.
unsafe impl Send for GraphTemplate {}

impl GraphTemplate {
    fn new(context: &Arc<Context>) -> Result<Self> {
        context.destroy_retired();
        let mut handle = null_mut();
        // SAFETY: the pointer is valid.
        unsafe { call!(context.enter_relaxed(), cuGraphCreate(&mut handle, 0)) }?;
        Ok(Self { handle, context: context.clone() })
    }

    /// `mode` must not be the global one, in which any other thread's query would ruin the capture.
    fn capture(origin: &CudaStream, mode: CUstreamCaptureMode, submit: &mut dyn FnMut() -> Result<()>) -> Result<Self> {
        let (context, stream, mut handle) = (origin.context(), origin.cu_stream(), null_mut());
        context.destroy_retired();
        // SAFETY: the stream is alive.
        unsafe { call!(context.enter(), cuStreamBeginCapture_v2(stream, mode)) }?;
        let submitted = contain(submit).and_then(|submitted| submitted);
        // SAFETY: the stream is alive, the pointer is valid, and this thread began the capture.
        let ended = unsafe { call!(context.enter(), cuStreamEndCapture(stream, &mut handle)) };
        let template = ended.map(|()| Self { handle, context: context.clone() });
        submitted.and(template)
    }

    /// The result does not depend on the template, unless it is to be patched.
    fn instantiate(&self) -> Result<CudaGraph> {
        let (context, mut handle) = (self.context.clone(), null_mut());
        // SAFETY: the template is alive, and the pointer is valid.
        unsafe {
            call!(context.enter_relaxed(), cuGraphInstantiateWithFlags(&mut handle, self.handle, USE_NODE_PRIORITY))
        }?;
        Ok(CudaGraph { handle, context })
    }
}

impl Drop for GraphTemplate {
    fn drop(&mut self) {
        self.context.retired.push(Retired::GraphTemplate(self.handle));
    }
}

/// An executable CUDA graph.
pub struct CudaGraph {
    handle: sys::CUgraphExec,
    context: Arc<Context>,
}

// SAFETY: a graph may be used from any thread, by one at a time, which `&mut` ensures.
unsafe impl Send for CudaGraph {}

impl CudaGraph {
    pub(crate) fn capture(origin: &CudaStream, submit: &mut dyn FnMut() -> Result<()>) -> Result<Self> {
        GraphTemplate::capture(origin, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, submit)?.instantiate()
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
