//! A download whose result is collected later.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use bytemuck::Pod;

use super::Queue;
use crate::{
    api::{Buffer, Device, View},
    backend::Backend,
    base::{Awaited, Error, OpName, Result, locks::Mutex},
    engine::{DeviceCore, DownloadSlot},
    sync::{Completions, Token},
    traits::SyncToken,
};

/// The values of a buffer, on their way to the host. Synchronize it, or await it on any executor.
///
/// Dropping or forgetting it neither blocks nor frees memory early.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// # let device = Device::<Cpu>::open(0)?;
/// let queue = device.queue("copy")?;
/// let mut x = queue.upload(&[1, 2, 3])?;
/// let before = queue.download(&x)?;
/// queue.fill(&mut x, 0)?;
/// assert_eq!(pollster::block_on(before)?, [1, 2, 3]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[must_use = "a download does nothing for you unless it is synchronized or awaited"]
pub struct Download<B: Backend, T> {
    /// What the current stage waits for.
    token: Token,
    stage: Stage<B, T>,
    len: usize,
}

enum Stage<B: Backend, T> {
    /// The slots that have yet to be copied into the values, and the device whose staging threads help.
    Slots(VecDeque<DownloadSlot<B>>, Vec<T>, Weak<DeviceCore<B>>),
    Snapshot(Buffer<B, T>),
    /// A thread is downloading the snapshot.
    Draining(Arc<Mutex<Vec<T>>>),
    Taken,
}

impl<B: Backend> Queue<B> {
    /// Starts to copy `source`, as it is at this point of the order, into a new `Vec`.
    ///
    /// It blocks only as an allocation may, for a full stream, or for a copy budget without room: await
    /// [`room_for`](Self::room_for) first.
    /// Above 16 MiB it takes device memory for a snapshot, or failing that, as much pinned memory.
    #[track_caller]
    pub fn download<'a, T: Pod + Send>(&self, source: impl Into<View<'a, B, T>>) -> Result<Download<B, T>> {
        let source = source.into();
        let (len, source) = (source.len(), source.span.into());
        let core = self.for_transfer("a download", source)?;
        let site = self.site(&OpName::Builtin("download"));
        let stage = match core.snapshot(site, source)? {
            Some(snapshot) => Stage::Snapshot(Buffer::whole(snapshot)),
            None => Stage::Slots(core.download_slots(site, source)?, Vec::new(), Arc::downgrade(core.device())),
        };
        Ok(Download { token: self.token()?, stage, len })
    }
}

fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len)
        .map_err(|()| Error::other(std::io::Error::from(std::io::ErrorKind::OutOfMemory)))
}

/// Uses a queue of its own, as the first may have stalled since.
fn drain<B: Backend, T: Pod>(snapshot: &Buffer<B, T>) -> Result<Vec<T>> {
    let mut values = zeroed(snapshot.len())?;
    let queue = Device(snapshot.span().allocation.device.clone()).queue("download")?;
    let site = queue.site(&OpName::Builtin("download"));
    let target = (bytemuck::cast_slice_mut(&mut values), snapshot.span().bytes);
    queue.direct("a download")?.download_unchanging(site, snapshot.span().into(), target)?;
    Ok(values)
}

impl<B: Backend, T: Pod + Send> Download<B, T> {
    /// Whether the device has reached the download, so that collecting it waits for no earlier work.
    pub fn is_done(&self) -> Result<bool> {
        Ok(matches!(self.stage, Stage::Draining(_)) || self.token.is_done()?)
    }

    /// Blocks until the values are here.
    pub fn synchronize(mut self) -> Result<Vec<T>> {
        self.token.synchronize()?;
        loop {
            if let Some(values) = self.collect_some()? {
                return Ok(values);
            }
        }
    }

    /// Does the next piece of the host's work, once the token is done.
    fn collect_some(&mut self) -> Result<Option<Vec<T>>> {
        match std::mem::replace(&mut self.stage, Stage::Taken) {
            Stage::Slots(mut slots, mut values, device) => {
                if values.len() != self.len {
                    values = zeroed(self.len)?;
                }
                if let Some(slot) = slots.pop_front() {
                    slot.collect(device.upgrade().as_deref(), bytemuck::cast_slice_mut(&mut values))?;
                }
                if slots.is_empty() {
                    return Ok(Some(values));
                }
                self.stage = Stage::Slots(slots, values, device);
                Ok(None)
            }
            Stage::Snapshot(snapshot) => drain(&snapshot).map(Some),
            Stage::Draining(values) => Ok(Some(std::mem::take(&mut *values.lock()))),
            Stage::Taken => Err(Error::other("this download has given its result already")),
        }
    }
}

impl<B: Backend, T> Unpin for Download<B, T> {}

/// Each poll copies at most one slot; a snapshot is left to a thread.
impl<B: Backend, T: Pod + Send> Future for Download<B, T> {
    type Output = Result<Vec<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        ready!(this.token.poll_done(context))?;
        match std::mem::replace(&mut this.stage, Stage::Taken) {
            Stage::Snapshot(snapshot) if snapshot.span().allocation.device.reactor_core().allows_threads() => {
                let values = Arc::new(Mutex::new(Vec::new()));
                let target = values.clone();
                this.token = Token::spawn_awaiting(Awaited::Device, move || {
                    drain(&snapshot).map(|values| *target.lock() = values)
                })?;
                this.stage = Stage::Draining(values);
            }
            stage => {
                this.stage = stage;
                if let Some(values) = this.collect_some()? {
                    return Poll::Ready(Ok(values));
                }
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<B: Backend, T> fmt::Debug for Download<B, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("len", &self.len).field("token", &self.token).finish_non_exhaustive()
    }
}
