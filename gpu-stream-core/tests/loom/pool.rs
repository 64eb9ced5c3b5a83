//! A pool's hand-over.

use gpu_stream_core::{FixedPool, Pool, Reactor};
use loom::{future::block_on, thread};

use crate::{model, poll_once};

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
