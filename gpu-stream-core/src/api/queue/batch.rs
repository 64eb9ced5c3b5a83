//! Ordinary calls that run at a graph's speed.

use std::panic::Location;

use super::{Mode, Queue};
use crate::{backend::Backend, base::Result};

impl<B: Backend> Queue<B> {
    /// Calls `work`, and submits what it puts on this queue as one graph, in which independent operations overlap.
    ///
    /// The closure runs every time, so scalars, ranges, grids and buffers may change. The values, the refusals and
    /// Strict's verdicts are those of the same calls made directly. The kernels, the kinds of operation and their
    /// dependencies are the batch's *shape*. A new shape is launched directly. Once it repeats it is cached as a graph,
    /// and later runs patch only what has changed. [`Counters`](crate::Counters) show which of these happens.
    ///
    /// Launches, fills, copies on the device or to and from its pinned memory, allocations, uploads of up to 2 MiB and [keyed](crate::Foreign::keyed)
    /// foreign work are deferred, if this thread submits them to this queue or a clone. Any other call submits them
    /// first, and so do whatever else needs them and the closure's end, on an error or a panic too. An error of the
    /// driver may come from the call that submits. A batch within a batch is a part of it.
    ///
    /// Only declared accesses order a batch's operations. Work on the [raw stream](Self::raw), `printf`, and globals that
    /// a kernel does not declare are not ordered with them.
    ///
    /// ```
    /// # use gpu_stream::{cpu::Cpu, prelude::*};
    /// # let device = Device::<Cpu>::open(0)?;
    /// let queue = device.queue("main")?;
    /// let mut history = queue.zeros::<u32>(8)?;
    /// for position in 0..8 {
    ///     queue.batch(|queue| {
    ///         let value = queue.upload(&[10 * position as u32])?;
    ///         queue.copy(&value, history.slice_mut(position..=position)?)
    ///     })?;
    /// }
    /// assert_eq!(queue.download(&history)?.synchronize()?, [0, 10, 20, 30, 40, 50, 60, 70]);
    /// assert_eq!(device.counters().batch_hits, 6);
    /// # gpu_stream::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn batch<R>(&self, work: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        match &self.mode {
            Mode::Direct(core) => core.batch(Location::caller(), || work(self)),
            Mode::Recording(_) => work(self),
        }
    }
}
