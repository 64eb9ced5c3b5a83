//! What one call of another library put on a stream under capture.

use std::{
    any::Any,
    sync::{Mutex, MutexGuard, PoisonError},
};

use cudarc::driver::sys::CUstreamCaptureMode;
use gpu_stream_core::{Result, backend::CapturedWork};

use super::{
    CudaGraph, GraphTemplate,
    description::{self, NodeKind},
};
use crate::{Cuda, CudaStream};

pub(crate) struct Captured {
    /// The driver's graph calls are not thread-safe, even those that only read.
    graphs: Mutex<Graphs>,
    node_count: usize,
    is_empty: bool,
    can_be_child: bool,
}

pub(super) struct Graphs {
    pub(super) template: GraphTemplate,
    /// Made when the work first runs on its own.
    executable: Option<CudaGraph>,
}

impl Captured {
    pub(crate) fn new(stream: &CudaStream, submit: &mut dyn FnMut() -> Result<()>) -> Result<Self> {
        // A library may set itself up in its first call, with allocations that the stricter modes refuse.
        let template = GraphTemplate::capture(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED, submit)?;
        let nodes = description::nodes(&template)?;
        Ok(Self {
            node_count: nodes.len(),
            is_empty: nodes.iter().all(|(_, kind)| *kind == NodeKind::EMPTY),
            can_be_child: nodes.iter().all(|(_, kind)| kind.can_be_in_child()),
            graphs: Mutex::new(Graphs { template, executable: None }),
        })
    }

    pub(super) fn of(work: &dyn CapturedWork<Cuda>) -> &Self {
        (work as &dyn Any).downcast_ref().expect("core passes only what this backend has captured")
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Graphs> {
        self.graphs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CapturedWork<Cuda> for Captured {
    fn is_empty(&self) -> bool {
        self.is_empty
    }

    fn node_count(&self) -> usize {
        self.node_count
    }

    fn can_be_child(&self) -> bool {
        self.can_be_child
    }

    fn has_been_launched(&self) -> bool {
        self.lock().executable.is_some()
    }

    unsafe fn launch(&self, stream: &CudaStream) -> Result<()> {
        let Graphs { template, executable } = &mut *self.lock();
        let executable = match executable {
            Some(executable) => executable,
            None => executable.insert(template.instantiate()?),
        };
        // SAFETY: the caller's duty.
        unsafe { executable.launch(stream) }
    }

    fn difference(&self, other: &dyn CapturedWork<Cuda>) -> Result<Option<String>> {
        // One lock at a time, as both may be the same.
        let before = description::describe(&self.lock().template)?;
        let now = description::describe(&Self::of(other).lock().template)?;
        Ok(description::first_difference(&before, &now))
    }
}
