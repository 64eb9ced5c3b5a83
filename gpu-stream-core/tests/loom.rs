//! The worker's wake-up, a token's completion and a pool's hand-over, on the real code and in every interleaving
//! with up to three preemptions.
//!
//! `scripts/check-loom` runs them.
//!
//! A lost wake-up shows as a deadlock. Loom has no time: a worker that sleeps is woken only by a push, and an
//! idle one exits at once.

#![cfg(gpu_stream_loom)]

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use gpu_stream_core::{
    Completions, Drive, Event, EventKind, FixedPool, Pool, Reactor, ReactorOptions, Result, Stream, StreamId,
    StreamKind, SyncToken, Token, Watched,
};
use loom::{
    future::block_on,
    sync::{
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
        mpsc::{self, Receiver},
    },
    thread,
};

/// `LOOM_MAX_PREEMPTIONS` searches deeper.
fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(scenario);
}

/// A stream whose events are done when the closure says so. It serves as its own event.
#[derive(Clone)]
struct Fake(StreamId, Arc<dyn Fn() -> bool + Send + Sync>);

impl Fake {
    fn done_when(is_done: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(StreamId::unique(), Arc::new(is_done))
    }

    fn done() -> Self {
        Self::done_when(|| true)
    }

    /// For a token, whose first polls are its own: the worker then finds the work done, and need not nap.
    fn done_after_polls(count: usize) -> Self {
        let polls = AtomicUsize::new(0);
        Self::done_when(move || polls.fetch_add(1, SeqCst) >= count)
    }
}

impl Event for Fake {
    fn is_done(&self) -> Result<bool> {
        Ok(self.1())
    }

    fn synchronize(&self) -> Result<()> {
        unreachable!("no model blocks on the device")
    }
}

impl Stream for Fake {
    type Event = Self;

    fn id(&self) -> StreamId {
        self.0
    }

    fn ordinal(&self) -> usize {
        0
    }

    fn kind(&self) -> StreamKind {
        StreamKind::NonBlocking
    }

    fn priority(&self) -> i32 {
        0
    }

    fn sibling(&self) -> Result<Self> {
        Ok(Self(StreamId::unique(), self.1.clone()))
    }

    fn event(&self, _: EventKind) -> Result<Self> {
        Ok(self.clone())
    }

    fn record(&self, _: &Self) -> Result<()> {
        Ok(())
    }

    fn wait(&self, _: &Self) -> Result<()> {
        Ok(())
    }

    fn is_done(&self) -> Result<bool> {
        Event::is_done(self)
    }

    fn synchronize(&self) -> Result<()> {
        Event::synchronize(self)
    }
}

/// Gives `stream` a callback, which sends its outcome.
fn notified(stream: &Watched<Fake>) -> Receiver<Result<()>> {
    let (sender, receiver) = mpsc::channel();
    stream.notify_after(stream.stream().clone(), move |outcome| sender.send(outcome).unwrap());
    receiver
}

fn expect_callback(receiver: Receiver<Result<()>>) {
    receiver.recv().unwrap().unwrap();
}

fn far_future() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}

/// Polls with a waker that does nothing, so a later poll must replace it.
fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Counts its drops.
struct Held(Arc<AtomicUsize>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn keep_counted(token: &Token) -> Arc<AtomicUsize> {
    let drops = Arc::new(AtomicUsize::new(0));
    token.keep(Held(drops.clone()));
    drops
}

mod worker {
    use super::*;

    #[test]
    fn a_push_is_served_though_the_thread_is_exiting() {
        model(|| {
            let stream = Watched::new(Fake::done(), &Reactor::default());
            expect_callback(notified(&stream));
            expect_callback(notified(&stream));
        });
    }

    #[test]
    fn two_pushes_at_once_are_both_served() {
        model(|| {
            let reactor = Reactor::default();
            let [first, second] = [(); 2].map(|()| Watched::new(Fake::done(), &reactor));
            let other = thread::spawn(move || expect_callback(notified(&second)));
            expect_callback(notified(&first));
            other.join().unwrap();
        });
    }

    #[test]
    fn a_push_wakes_a_thread_that_naps_for_another_stream() {
        model(|| {
            let (reactor, is_done) = (Reactor::default(), Arc::new(AtomicBool::new(false)));
            let flag = is_done.clone();
            let slow = Watched::new(Fake::done_when(move || flag.load(SeqCst)), &reactor);
            let slow_callback = notified(&slow);
            Watched::new(Fake::done(), &reactor).notify_after(Fake::done(), move |_| is_done.store(true, SeqCst));
            expect_callback(slow_callback);
        });
    }

    #[test]
    fn a_push_is_served_after_the_program_has_reaped_beside_the_thread() {
        model(|| {
            let stream = Watched::new(Fake::done(), &Reactor::default());
            let first = notified(&stream);
            stream.reap(far_future());
            let second = notified(&stream);
            [first, second].into_iter().for_each(expect_callback);
        });
    }

    #[test]
    fn a_thread_takes_over_when_the_last_handle_of_a_manual_reactor_goes() {
        model(|| {
            let reactor = Reactor::new(ReactorOptions::default().drive(Drive::Manual));
            let stream = Watched::new(Fake::done(), &reactor);
            let other = thread::spawn(move || drop(reactor));
            let callback = notified(&stream);
            drop(stream);
            expect_callback(callback);
            other.join().unwrap();
        });
    }
}

mod token {
    use super::*;

    fn expect_wake_up_after_release(mut token: Token) {
        let drops = keep_counted(&token);
        let outcome = match poll_once(&mut token) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => block_on(&mut token),
        };
        outcome.unwrap();
        assert_eq!(drops.load(SeqCst), 1);
    }

    #[test]
    fn the_end_of_stream_work_wakes_the_latest_waker() {
        for polls in 1..=2 {
            model(move || {
                let stream = Watched::new(Fake::done_after_polls(polls), &Reactor::default());
                expect_wake_up_after_release(stream.token().unwrap());
            });
        }
    }

    #[test]
    fn the_end_of_a_host_task_wakes_the_latest_waker() {
        model(|| expect_wake_up_after_release(Token::spawn(|| Ok(())).unwrap()));
    }

    #[test]
    fn the_end_of_the_last_child_wakes_the_latest_waker() {
        model(|| {
            let [parent, child] = [(); 2].map(|()| Token::spawn(|| Ok(())).unwrap());
            expect_wake_up_after_release(parent.with_child(child));
        });
    }

    #[test]
    fn a_token_that_is_cancelled_as_it_completes_returns_its_lease() {
        model(|| {
            let pool = FixedPool::new([()], &Reactor::default());
            let mut token = Token::spawn(|| Ok(())).unwrap();
            let _ = poll_once(&mut token);
            token.hold_lease(pool.try_acquire().unwrap().unwrap());
            drop(token);
            drop(block_on(pool.acquire_async()).unwrap());
            assert_eq!(pool.available(), 1);
        });
    }

    #[test]
    fn no_thread_sees_a_token_done_before_its_values_are_released() {
        model(|| {
            let token = Arc::new(Token::finished(Ok(())));
            let drops = keep_counted(&token);
            let check = move || assert!(!token.is_done().unwrap() || drops.load(SeqCst) == 1);
            let other = thread::spawn(check.clone());
            check();
            other.join().unwrap();
        });
    }
}

mod pool {
    use super::*;

    #[test]
    fn a_returned_item_wakes_the_waiter() {
        model(|| {
            let pool = FixedPool::new([7], &Reactor::default());
            let lease = pool.try_acquire().unwrap().unwrap();
            let returner = thread::spawn(move || drop(lease));
            assert_eq!(*block_on(pool.acquire_async()).unwrap(), 7);
            returner.join().unwrap();
            assert_eq!(pool.available(), 1);
        });
    }

    #[test]
    fn an_item_given_to_a_waiter_that_is_cancelled_goes_to_the_next() {
        model(|| {
            let pool = FixedPool::new([7], &Reactor::default());
            let (lease, mut cancelled) = (pool.try_acquire().unwrap().unwrap(), pool.acquire_async());
            assert!(poll_once(&mut cancelled).is_pending());
            let others = [thread::spawn(move || drop(lease)), thread::spawn(move || drop(cancelled))];
            let lease = block_on(pool.acquire_async()).unwrap();
            others.into_iter().for_each(|other| other.join().unwrap());
            assert_eq!((*lease, pool.available()), (7, 0));
            drop(lease);
            assert_eq!(pool.available(), 1);
        });
    }

    #[test]
    fn nobody_overtakes_a_waiter() {
        model(|| {
            let pool = FixedPool::new([7], &Reactor::default());
            let (lease, mut waiter) = (pool.try_acquire().unwrap().unwrap(), pool.acquire_async());
            assert!(poll_once(&mut waiter).is_pending());
            let returner = thread::spawn(move || drop(lease));
            assert!(pool.try_acquire().unwrap().is_none());
            assert_eq!(*block_on(waiter).unwrap(), 7);
            returner.join().unwrap();
        });
    }
}
