//! What the files of laws share.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use gpu_stream::{Args, Foreign, Graph, RawArgs};
pub(super) use gpu_stream::{
    Error, EventKind, Pod, Result, StreamKind, StreamOptions, Token, View, backend::poll_until, bytemuck, prelude::*,
};
pub(super) use pollster::block_on;

pub(super) use crate::harness::{Law, Rig, Subject, Verdict, register};
pub(super) use crate::kernels::runs_cpu_bodies;
pub(super) use crate::outside::{Implementation, Library, Outside};

/// One row of a table of things to do with a queue.
pub(super) type Call<B> = fn(&Queue<B>) -> Result<()>;

/// Asserts that a call gave an error that matches a pattern.
macro_rules! assert_err {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result {
            Err($pattern) $(if $guard)? => {}
            Err(other) => panic!("expected {}, got {other:?}", stringify!($pattern $(if $guard)?)),
            Ok(_) => panic!("expected {}, got success", stringify!($pattern)),
        }
    };
}
pub(super) use assert_err;

/// A new plain event, recorded on `stream`.
pub(super) fn recorded<S: Stream>(stream: &S) -> Result<S::Event> {
    let event = stream.event(EventKind::Plain)?;
    stream.record(&event)?;
    Ok(event)
}

/// Downloads `source` on `queue`, and blocks for it.
#[track_caller]
pub(super) fn fetch<'a, B: Backend, T: Pod + Send>(
    queue: &Queue<B>,
    source: impl Into<View<'a, B, T>>,
) -> Result<Vec<T>> {
    queue.download(source)?.synchronize()
}

/// Buffers of four zeros that every queue may use at once.
pub(super) fn ready<B: Backend, const N: usize>(rig: &Rig<B>) -> Result<[Buffer<B, u32>; N]> {
    let queue = rig.queue("set-up")?;
    let buffers = (0..N).map(|_| queue.zeros(4)).collect::<Result<Vec<_>>>()?;
    queue.synchronize()?;
    Ok(buffers.try_into().expect("there are N"))
}

/// Its period is prime, so a slot in the wrong place shows. It is made by copies, which are fast in a debug build.
pub(super) fn pattern(bytes: usize) -> Vec<u8> {
    let mut pattern = (1..=251).collect::<Vec<u8>>().repeat(bytes.div_ceil(251));
    pattern.truncate(bytes);
    pattern
}

/// `assert_eq!` would print them.
#[track_caller]
pub(super) fn assert_same<T: Pod>(found: &[T], expected: &[T]) {
    let (found, expected): (&[u8], &[u8]) = (bytemuck::cast_slice(found), bytemuck::cast_slice(expected));
    let first_difference = || found.iter().zip(expected).position(|(found, expected)| found != expected);
    assert!(found == expected, "{} bytes for {}, differing at {:?}", found.len(), expected.len(), first_difference());
}

/// Lets `queue` fall a few hundred operations behind, each with an event of its own, and then catch up.
pub(super) fn fall_behind<B: Backend>(rig: &Rig<B>, queue: &Queue<B>) -> Result<()> {
    let gate = rig.hold(queue)?;
    (1..rig.backend().stream_depth().min(300)).try_for_each(|_| rig.kernels.delay(queue, 0))?;
    gate.open();
    queue.synchronize()
}

/// The graph of what `record` submits to two queues.
pub(super) fn graph_of<B: Backend>(
    rig: &Rig<B>,
    record: impl FnOnce(&Queue<B>, &Queue<B>) -> Verdict,
) -> Verdict<Graph<B>> {
    let recorder = rig.record_graph();
    record(&recorder.queue("left")?, &recorder.queue("right")?)?;
    Ok(recorder.finish()?)
}

/// Foreign work that touches nothing, whatever its list says.
#[track_caller]
pub(super) fn claim<B: Backend>(queue: &Queue<B>, arguments: Args<'_, B>) -> Result<()> {
    let nothing = Foreign::<RawArgs>::new("claim", |_| {}).on(|_: &B::Stream, _| Ok(()));
    // SAFETY: it touches nothing.
    unsafe { queue.submit_foreign_with(nothing, arguments) }
}

/// Polls once, with a waker that does nothing.
pub(super) fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs `work` on a thread that has never seen the device.
pub(super) fn on_new_thread<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| joined(scope.spawn(work)))
}

/// The thread's result, or its panic.
pub(super) fn joined<R>(thread: std::thread::ScopedJoinHandle<'_, R>) -> R {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What callbacks and drops did, in order. Clones are the same log.
pub(super) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send + 'static> Log<T> {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub(super) fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    /// A callback that logs its argument.
    pub(super) fn sink(&self) -> impl FnOnce(T) + Send + use<T> {
        let log = self.clone();
        move |entry| log.push(entry)
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Logs its name when it is dropped.
pub(super) struct Noted(pub(super) &'static str, pub(super) Log<&'static str>);

impl Drop for Noted {
    fn drop(&mut self) {
        self.1.push(self.0);
    }
}

/// Panics without printing.
pub(super) fn panic_quietly(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}
