use std::{fmt, sync::Arc};

use crate::{backend::Backend, engine::GateCore};

/// Stalls the queues that [`hold`](crate::Queue::hold) at it, until the host opens it. It orders nothing.
///
/// With gates, a test of order needs no sleep. Dropping the last clone opens the gate.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let (queue, gate) = (device.queue("stalled")?, device.gate()?);
/// queue.hold(&gate)?;
/// assert!(!queue.is_done()?);
/// gate.open();
/// queue.synchronize()?;
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Gate<B: Backend>(pub(crate) Arc<GateCore<B>>);

impl<B: Backend> Gate<B> {
    /// Opens the gate for good.
    pub fn open(&self) {
        self.0.open();
    }
}

impl<B: Backend> Clone for Gate<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Backend> fmt::Debug for Gate<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gate").finish_non_exhaustive()
    }
}
