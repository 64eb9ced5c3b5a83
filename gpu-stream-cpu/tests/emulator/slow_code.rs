//! The user's slow code holds up only what must come after it.

use std::{
    sync::{Mutex, mpsc},
    task::{Context, Poll, Waker},
    thread,
};

use gpu_stream_core::{Completions, Device, FixedPool, Lease, Pool, Pooled, Result, SyncToken, Token};
use gpu_stream_cpu::Cpu;

use crate::support::{Log, device, threads};

/// Code that notes "began", and lasts until the sender is dropped.
fn slow(log: &Log) -> (impl Fn() + Send + Sync + 'static, mpsc::Sender<()>) {
    let ((end, ended), began) = (mpsc::channel(), log.noting("began"));
    let ended = Mutex::new(ended);
    (move || _ = (began(), ended.lock().unwrap().recv()), end)
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Runs `test` on a thread of its own, so that a hang is a failure.
fn assert_ends(test: impl FnOnce() -> Result<()> + Send + 'static) {
    let ended = Log::default();
    let note = OnDrop(ended.noting("ended"));
    let test = thread::spawn(move || (test(), drop(note)).0);
    ended.wait_for(1);
    test.join().unwrap().unwrap();
}

/// Gives `equip` a token whose work ends only after that, so that the reactor is the one to release it.
fn watched(device: &Device<Cpu>, equip: impl FnOnce(&Token)) -> Result<Token> {
    let (queue, gate) = (device.queue("held")?, device.gate()?);
    queue.hold(&gate)?;
    let token = queue.token()?;
    equip(&token);
    gate.open();
    Ok(token)
}

/// The lease of a token that keeps a value comes back, after that value's drop.
fn assert_lease_returns(device: &Device<Cpu>) -> Result<()> {
    let (pool, log) = (FixedPool::new([()], device.reactor()), Log::default());
    let lease = pool.acquire()?;
    let _token = watched(device, |token| {
        token.keep(OnDrop(log.noting("value")));
        token.hold_lease(lease);
    })?;
    let _lease = pollster::block_on(pool.acquire_async())?;
    assert_eq!(log.entries(), ["value"]);
    Ok(())
}

#[test]
fn a_slow_callback_delays_no_lease_of_a_token_that_keeps_a_value() {
    assert_ends(|| {
        let (device, log) = (device(threads(2)), Log::default());
        let (callback, _end) = slow(&log);
        device.queue("other")?.notify(move |_| callback());
        log.wait_for(1);
        assert_lease_returns(&device)
    });
}

#[test]
fn a_slow_drop_delays_no_callback_and_counts_as_the_reactors_work() {
    assert_ends(|| {
        let (device, log) = (device(threads(2)), Log::default());
        let ((value, end), dropped) = (slow(&log), log.noting("dropped"));
        // The lease is there to have the token watched while its work is held.
        let lease = FixedPool::new([()], device.reactor()).acquire()?;
        let _token = watched(&device, |token| {
            token.keep((OnDrop(value), OnDrop(dropped)));
            token.hold_lease(lease);
        })?;
        log.wait_for(1);
        device.queue("other")?.synchronize_callbacks()?;
        assert!(device.reactor().has_work() && device.reactor().has_thread());
        drop(end);
        device.reactor().synchronize()?;
        assert_eq!(log.entries(), ["began", "dropped"]);
        Ok(())
    });
}

/// Done from the start. Its `synchronize` calls the closure.
struct Finishing<F>(F);

impl<F: Fn() + Send + Sync> SyncToken for Finishing<F> {
    fn is_done(&self) -> Result<bool> {
        Ok(true)
    }

    fn synchronize(&self) -> Result<()> {
        self.0();
        Ok(())
    }

    fn is_synchronized(&self) -> bool {
        false
    }

    fn poll_done(&mut self, _: &mut Context<'_>) -> Poll<Result<()>> {
        self.synchronize().into()
    }
}

fn is_pending(token: &mut Token) -> Result<bool> {
    Ok(token.poll_done(&mut Context::from_waker(Waker::noop())).is_pending() && !token.is_done()?)
}

#[test]
fn a_wrapped_tokens_slow_synchronize_delays_no_other_token_and_no_poll() {
    assert_ends(|| {
        let (device, log) = (device(threads(2)), Log::default());
        let (synchronize, end) = slow(&log);
        let mut wrapped = Token::wrap(Finishing(synchronize), device.reactor());
        wrapped.hold_lease(FixedPool::new([()], device.reactor()).acquire()?);
        log.wait_for(1);
        assert_lease_returns(&device)?;
        assert!(is_pending(&mut wrapped)?);
        drop(end);
        pollster::block_on(wrapped)
    });
}

#[test]
fn a_merge_does_not_wait_for_a_release_but_the_merged_token_does() {
    let sides: [fn(Token, Token) -> Token; 2] = [Token::with_child, |other, releasing| releasing.with_child(other)];
    let waits: [fn(Token) -> Result<()>; 2] = [pollster::block_on, |token| token.synchronize()];
    for (merge, wait) in sides.into_iter().flat_map(|merge| waits.map(|wait| (merge, wait))) {
        assert_ends(move || {
            let (device, log) = (device(threads(2)), Log::default());
            let (pool, (value, end)) = (FixedPool::new([()], device.reactor()), slow(&log));
            let lease = pool.acquire()?;
            let releasing = watched(&device, |token| {
                token.keep((OnDrop(value), OnDrop(log.noting("first"))));
                token.hold_lease(lease);
            })?;
            log.wait_for(1);
            let mut merged = merge(Token::finished(Ok(())), releasing);
            merged.keep(OnDrop(log.noting("second")));
            assert!(is_pending(&mut merged)?);
            drop(end);
            wait(merged)?;
            assert_eq!(log.entries(), ["began", "first", "second"]);
            assert_eq!(pool.available(), 1);
            Ok(())
        });
    }
}

#[test]
fn a_token_that_was_merged_during_a_leases_return_keeps_its_drops_off_that_thread() {
    assert_ends(|| {
        let (device, log) = (device(threads(2)), Log::default());
        let ((give_back, end_return), (value, _end_drop)) = (slow(&log), slow(&log));
        let returning = watched(&device, |token| token.hold_lease(Lease::new(Pooled::new(()), move |_| give_back())))?;
        log.wait_for(1);
        Token::finished(Ok(())).with_child(returning).keep(OnDrop(value));
        drop(end_return);
        log.wait_for(2);
        let pool = FixedPool::new([()], device.reactor());
        let lease = pool.acquire()?;
        let _token = watched(&device, |token| token.hold_lease(lease))?;
        pool.acquire().map(drop)
    });
}
