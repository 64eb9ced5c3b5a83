//! Living with compute-sanitizer, which sees four things differently from the driver. Unless told of the
//! order that it misses, it reports the memory accesses that rest on it, and then kills the kernel.
//!
//! - It learns order from a synchronize, but not from a query that said "done".
//! - It tells a new stream nothing of the past: neither of synchronizes, nor of work on the legacy default stream.
//! - It makes the destruction of a stream wait for that stream's work.
//! - It does not see that the branches of a graph are in their stream's order.

use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError};
use gpu_stream_core::StreamKind;

use crate::stream::Handle;

/// Set to `0`, it makes the library behave under the sanitizer as it does anywhere else.
const SWITCH: &str = "GPU_STREAM_ADAPT_TO_SANITIZER";

/// What one context keeps while the sanitizer runs the process. Each call needs that context current.
pub(crate) struct Sanitizer {
    /// It is older than every other stream of ours, so it has been told of each synchronize. No work runs on it.
    oldest: Arc<CudaStream>,
    /// The latest record on the legacy default stream.
    legacy: CudaEvent,
    /// Streams that were dropped while busy. They go with the context.
    dropped: Mutex<Vec<Handle>>,
}

impl Sanitizer {
    pub(crate) fn detect(context: &Arc<CudaContext>) -> Result<Option<Self>, DriverError> {
        let is_running =
            std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_INJECTION"));
        if !is_running || std::env::var_os(SWITCH).is_some_and(|value| value == "0") {
            return Ok(None);
        }
        Ok(Some(Self { oldest: context.new_stream()?, legacy: context.new_event(None)?, dropped: Mutex::default() }))
    }

    /// Makes a new stream wait for what it follows anyway.
    pub(crate) fn introduce(&self, stream: &CudaStream, kind: StreamKind) -> Result<(), DriverError> {
        match kind {
            StreamKind::LegacyDefault => Ok(()),
            StreamKind::Blocking => stream.join(&self.oldest).and_then(|()| stream.wait(&self.legacy)),
            _ => stream.join(&self.oldest),
        }
    }

    /// Right behind another record there, this one adds no order.
    pub(crate) fn note_legacy_record(&self, legacy: &CudaStream) -> Result<(), DriverError> {
        self.legacy.record(legacy)
    }

    pub(crate) fn keep_busy(&self, stream: Handle) {
        self.dropped.lock().unwrap_or_else(PoisonError::into_inner).push(stream);
    }
}
