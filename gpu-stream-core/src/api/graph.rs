//! Work over several queues that is recorded once and replayed as one operation.

use std::{fmt, sync::Arc};

use super::Queue;
use crate::{
    backend::Backend,
    base::{OpName, Result, StreamOptions},
    engine::{GraphCore, RecorderCore},
};

/// Recorded work. Make one with [`Device::record_graph`](crate::Device::record_graph), and run it with [`Queue::replay`].
///
/// It keeps its buffers and kernels alive. Dropping it does not block, and replays in flight complete.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let queue = device.queue("main")?;
/// let (mut x, mut y) = (queue.zeros::<u32>(2)?, queue.zeros::<u32>(2)?);
///
/// let recorder = device.record_graph();
/// recorder.queue("first")?.fill(&mut x, 5)?;
/// recorder.queue("second")?.copy(&x, &mut y)?;
/// let graph = recorder.finish()?;
///
/// queue.replay(&graph)?;
/// assert_eq!(queue.download(&y)?.synchronize()?, [5, 5]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
pub struct Graph<B: Backend>(GraphCore<B>);

/// Records a [`Graph`]. Its queues are ordinary [`Queue`]s, so one function can submit work or record it.
///
/// Launches, fills, copies, plain records and waits can be recorded. Anything else is refused by name.
pub struct Recorder<B: Backend>(pub(super) Arc<RecorderCore<B>>);

impl<B: Backend> Recorder<B> {
    /// A queue whose work goes into the graph, from a name or from [`StreamOptions`].
    pub fn queue(&self, options: impl Into<StreamOptions>) -> Result<Queue<B>> {
        self.0.queue(options.into()).map(Queue::recording)
    }

    /// Ends the recording, and builds the graph. Its queues need not be joined.
    pub fn finish(self) -> Result<Graph<B>> {
        self.0.finish().map(Graph)
    }
}

impl<B: Backend> Drop for Recorder<B> {
    fn drop(&mut self) {
        self.0.discard();
    }
}

impl<B: Backend> fmt::Debug for Recorder<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").finish_non_exhaustive()
    }
}

impl<B: Backend> Queue<B> {
    /// Runs `graph`. It is ordered, checked and budgeted like one operation with all the graph's accesses.
    ///
    /// Replays of one graph do not overlap, even on different queues.
    #[track_caller]
    pub fn replay(&self, graph: &Graph<B>) -> Result<()> {
        graph.0.replay(self.direct("a replay")?, self.site(&OpName::Builtin("replay")))
    }
}

impl<B: Backend> fmt::Debug for Graph<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("operations", &self.0.operation_count()).finish_non_exhaustive()
    }
}
