//! A token's completion.

use std::{sync::Arc, task::Poll};

use gpu_stream_core::{Completions, FixedPool, Pool, Reactor, SyncToken, Token, Watched};
use loom::{
    future::block_on,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
};

use crate::{fake::Fake, model, poll_once};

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
fn a_token_that_is_merged_as_it_releases_holds_back_its_parent() {
    model(|| {
        let (pool, child) = (FixedPool::new([()], &Reactor::default()), Token::spawn(|| Ok(())).unwrap());
        let drops = keep_counted(&child);
        child.hold_lease(pool.try_acquire().unwrap().unwrap());
        block_on(Token::finished(Ok(())).with_child(child)).unwrap();
        assert_eq!((drops.load(SeqCst), pool.available()), (1, 1));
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
