//! Driver objects that were dropped, and have yet to be destroyed.
//!
//! A call that destroys something blocks while another thread loads a module or is blocked in the driver by a full
//! stream, and a drop must not block. A call that creates something blocks then too, so the next of those does the destroying. That also
//! keeps the list short: it never has more objects than were alive at once.

use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use crate::{
    driver::{check, warn_on_error},
    stream::Handle,
};

/// Drop it only while its context is current. The driver releases a busy object when its work is done.
pub(crate) enum Retired {
    Event(sys::CUevent),
    Graph(sys::CUgraphExec),
    GraphTemplate(sys::CUgraph),
    Stream(#[expect(dead_code, reason = "it is there to be dropped")] Handle),
}

// SAFETY: nobody else has the handles, and the driver's calls are thread-safe.
unsafe impl Send for Retired {}

impl Drop for Retired {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and is not used again.
        warn_on_error(unsafe {
            match *self {
                Self::Event(event) => check("cuEventDestroy_v2", sys::cuEventDestroy_v2(event)),
                Self::Graph(graph) => check("cuGraphExecDestroy", sys::cuGraphExecDestroy(graph)),
                Self::GraphTemplate(graph) => check("cuGraphDestroy", sys::cuGraphDestroy(graph)),
                Self::Stream(_) => Ok(()),
            }
        });
    }
}

#[derive(Default)]
pub(crate) struct RetiredList(Mutex<Vec<Retired>>);

impl RetiredList {
    pub(crate) fn push(&self, object: Retired) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(object);
    }

    pub(crate) fn take(&self) -> Vec<Retired> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
