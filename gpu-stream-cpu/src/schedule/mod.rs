//! Who runs the streams that are ready.

mod kernel_pool;
mod lazy;
mod parallel;
mod ranked;
mod seeded;
mod uniform;

use std::sync::Arc;

use gpu_stream_core::{
    Error, Idle, Result,
    backend::{Backoff, Stepper, permit_blocking, poll_until},
};
use parallel::Parallel;
pub(crate) use seeded::Seeded;

use crate::{
    EmulatorOptions, Schedule,
    device::DeviceState,
    runner::{Point, StreamState},
};

/// Takes the streams that are ready to run. All devices of an emulator share one.
pub(crate) enum Scheduler {
    Parallel(Parallel),
    Seeded(Arc<Seeded>),
}

impl Scheduler {
    pub(crate) fn new(options: &EmulatorOptions) -> Result<Arc<Self>> {
        Ok(Arc::new(match options.schedule {
            Schedule::Parallel => Self::Parallel(Parallel::new(options.threads)?),
            Schedule::Seeded(seed) => Self::Seeded(Seeded::new(seed, options)),
        }))
    }

    pub(crate) fn seeded(&self) -> Option<&Arc<Seeded>> {
        match self {
            Self::Parallel(_) => None,
            Self::Seeded(seeded) => Some(seeded),
        }
    }

    pub(crate) fn stepper(&self) -> Option<Arc<dyn Stepper>> {
        self.seeded().map(|seeded| seeded.clone() as _)
    }

    pub(crate) fn add_device(&self, device: &Arc<DeviceState>) {
        self.seeded().into_iter().for_each(|seeded| seeded.add_device(device));
    }

    pub(crate) fn add_ready(&self, stream: Arc<StreamState>) {
        match self {
            Self::Parallel(parallel) => parallel.add_ready(stream),
            Self::Seeded(seeded) => seeded.add_ready(stream),
        }
    }

    #[inline]
    pub(crate) fn note_activity(&self) {
        self.seeded().into_iter().for_each(|seeded| seeded.note_activity());
    }

    /// The host has asked about `stream`, and it is not done.
    pub(crate) fn note_wanted(&self, stream: &Arc<StreamState>) {
        self.seeded().into_iter().for_each(|seeded| seeded.note_wanted(stream));
    }

    /// Runs one item of a seeded schedule on this thread, and says whether it did.
    ///
    /// Not in a kernel's body or a host step: the item would run inside that one, and might need its threads.
    pub(crate) fn step(&self) -> bool {
        self.seeded().is_some_and(|seeded| permit_blocking("running other work").is_ok() && seeded.step())
    }

    /// Polls on the program's behalf: a seeded schedule advances, so a loop of polls ends.
    pub(crate) fn poll(&self, peek: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let is_done = peek()?;
        if !is_done {
            self.step();
        }
        Ok(is_done)
    }

    pub(crate) fn block(&self, point: &Point) -> Result<()> {
        if point.peek()? {
            return Ok(());
        }
        permit_blocking("synchronizing a raw stream or event")?;
        let Some(seeded) = self.seeded() else { return poll_until(|| point.peek()) };
        let mut stalled = None;
        while !point.peek()? {
            if seeded.run_host_step() || seeded.step() {
                stalled = None;
                continue;
            }
            let (since, backoff) =
                stalled.get_or_insert_with(|| (std::time::Instant::now(), Backoff::new(Idle::Sleep)));
            if !seeded.is_host_code_running()
                && let Some(streams) = seeded.deadlock(since.elapsed())
                // Host code may have ended since the last look.
                && !seeded.run_host_step()
                && !point.peek()?
            {
                let report = format!("the host is waiting for {:?}, and nothing can run\n{streams}", point.stream.name);
                return Err(Error::Deadlock { report });
            }
            backoff.pause();
        }
        Ok(())
    }

    /// Holds a submitter back until `point`, or until a fault.
    pub(crate) fn throttle(&self, point: &Point) -> Result<()> {
        if self.seeded().is_none() {
            return poll_until(|| point.peek());
        }
        // The stream may wait for a host step, which this thread cannot run from here.
        while !point.peek()? && self.step() {}
        Ok(())
    }
}
