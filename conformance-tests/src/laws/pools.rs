//! P1 and P2: a pool loses nothing, and serves its waiters in order.

use std::{collections::BTreeSet, sync::Mutex, task::Poll, time::Duration};

use gpu_stream::{Acquire, Lease, backend::contain};

use super::support::*;

register! {
    p1_a_lease_returns_once_through_moves_and_panics<S, P>;
    p1_a_cancelled_acquire_loses_nothing<S, P>;
    p1_a_lease_is_exclusive<S, P> [unseeded];
    p1_a_lease_outlives_its_pool<S, P>;
    p1_pools_of_queues_events_and_pinned_memory_count_their_leases;
    p2_try_and_timed_acquires_give_up_on_an_exhausted_pool<S, P>;
    p2_blocking_and_timed_acquires_get_a_returned_lease<S, P> [unseeded];
    p2_waiters_are_served_in_order<S, P>;
    p2_a_waiter_is_not_work_of_the_reactor<S, P>;
    p2_a_pool_of_capacity_zero_is_empty_and_refuses_at_once<S, P>;
    p2_an_idle_stream_is_lent_before_a_busy_one<S, P>;
}

fn pool<B: Backend, S: Subject<B>, P: Implementation>(rig: &Rig<B>, capacity: usize) -> Result<impl Pool<Item = S>> {
    let streams = (0..capacity).map(|_| rig.stream("pooled")).collect::<Result<Vec<S>>>()?;
    Ok(P::stream_pool(streams, rig.reactor()))
}

/// An acquire that has joined the line.
fn in_line<T: Send + 'static>(pool: &impl Pool<Item = T>) -> Acquire<T> {
    let mut acquire = pool.acquire_async();
    assert!(poll_once(&mut acquire).is_pending());
    acquire
}

#[track_caller]
fn served<T: Send + 'static>(acquire: &mut Acquire<T>) -> Result<Lease<T>> {
    let Poll::Ready(lease) = poll_once(acquire) else { panic!("the waiter was not served") };
    lease
}

fn p1_a_lease_returns_once_through_moves_and_panics<B: Backend, S: Subject<B>, P: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let pool = pool::<B, S, P>(rig, 3)?;
    let mut leases = [pool.acquire()?, pool.acquire()?];
    assert_eq!((pool.capacity(), pool.available()), (3, 1));
    leases[0] = pool.acquire()?;
    assert_eq!(pool.available(), 1);
    let [sent, unwound] = leases;
    on_new_thread(move || drop(sent));
    assert_eq!(pool.available(), 2);
    let panicked = contain(move || {
        let _lease = unwound;
        panic_quietly("with a lease")
    });
    assert_eq!((panicked.is_err(), pool.available()), (true, 3));
    Ok(())
}

fn p1_a_cancelled_acquire_loses_nothing<B: Backend, S: Subject<B>, P: Implementation>(rig: &Rig<B>) -> Verdict {
    let pool = pool::<B, S, P>(rig, 1)?;
    let lease = pool.acquire()?;
    let [before_its_turn, at_its_turn, mut patient, last] = [(); 4].map(|()| in_line(&pool));
    drop((pool.acquire_async(), before_its_turn, lease, at_its_turn));
    drop(served(&mut patient)?);
    drop(last);
    assert_eq!((pool.available(), rig.counters().held_leases), (1, 0));
    Ok(())
}

fn p1_a_lease_is_exclusive<B: Backend, S: Subject<B>, P: Implementation>(rig: &Rig<B>) -> Verdict {
    let (pool, lent) = (pool::<B, S, P>(rig, 2)?, Mutex::new(BTreeSet::new()));
    let work = || {
        (0..25).try_for_each(|_| {
            let lease = pool.acquire()?;
            let mut now = lent.lock().unwrap();
            assert!(now.insert(lease.id()) && now.len() <= 2, "lent at once: {now:?}");
            drop(now);
            lease.token()?.synchronize()?;
            lent.lock().unwrap().remove(&lease.id());
            Result::<()>::Ok(())
        })
    };
    std::thread::scope(|scope| [(); 5].map(|()| scope.spawn(work)).into_iter().try_for_each(joined))?;
    assert_eq!(pool.available(), 2);
    Ok(())
}

fn p1_a_lease_outlives_its_pool<B: Backend, S: Subject<B>, P: Implementation>(rig: &Rig<B>) -> Verdict {
    let lease = pool::<B, S, P>(rig, 1)?.acquire()?;
    lease.put(&rig.cells, 0, 7)?;
    lease.synchronize()?;
    drop(lease);
    assert_eq!((rig.cells.get(0)?, rig.counters().held_leases), (7, 0));
    Ok(())
}

fn p1_pools_of_queues_events_and_pinned_memory_count_their_leases<B: Backend>(rig: &Rig<B>) -> Verdict {
    let pools = (rig.queue_pool(1, "pooled")?, rig.event_pool(2, EventKind::Timing)?, rig.pinned_pool::<u8>(3, 5)?);
    let counts = || [pools.0.available(), pools.1.available(), pools.2.available(), rig.counters().held_leases];
    let (queue, event, pinned) = (pools.0.acquire()?, pools.1.acquire()?, pools.2.acquire()?);
    queue.record(&event)?;
    assert_eq!((counts(), queue.name(), pinned.len()), ([0, 1, 2, 3], "pooled 0", 5));
    drop((queue, event, pinned));
    assert_eq!(counts(), [1, 2, 3, 0]);
    Ok(())
}

fn p2_try_and_timed_acquires_give_up_on_an_exhausted_pool<B: Backend, S: Subject<B>, P: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let pool = pool::<B, S, P>(rig, 1)?;
    let lease = pool.acquire_timeout(Duration::ZERO)?.expect("one is free");
    assert!(!pool.is_empty() && pool.try_acquire()?.is_none());
    assert!(pool.acquire_timeout(Duration::from_millis(1))?.is_none());
    drop(lease);
    assert!(pool.try_acquire()?.is_some(), "a waiter that gave up has left the line");
    Ok(())
}

fn p2_blocking_and_timed_acquires_get_a_returned_lease<B: Backend, S: Subject<B>, P: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let pool = pool::<B, S, P>(rig, 1)?;
    std::thread::scope(|scope| {
        let lease = pool.acquire()?;
        let waiters = [
            scope.spawn(|| pool.acquire().map(drop)),
            scope.spawn(|| pool.acquire_timeout(Duration::MAX).map(|lease| drop(lease.expect("it timed out")))),
            scope.spawn(|| block_on(pool.acquire_async()).map(drop)),
        ];
        rig.settle()?;
        assert!(waiters.iter().all(|waiter| !waiter.is_finished()));
        drop(lease);
        Ok(waiters.into_iter().try_for_each(joined)?)
    })
}

fn p2_waiters_are_served_in_order<B: Backend, S: Subject<B>, P: Implementation>(rig: &Rig<B>) -> Verdict {
    let pool = pool::<B, S, P>(rig, 1)?;
    let mut lease = pool.acquire()?;
    let mut line = [(); 3].map(|()| in_line(&pool));
    for turn in 0..line.len() {
        drop(lease);
        assert!(pool.try_acquire()?.is_none(), "a newcomer overtook the line");
        assert!(line[turn + 1..].iter_mut().rev().all(|later| poll_once(later).is_pending()));
        lease = served(&mut line[turn])?;
    }
    Ok(())
}

fn p2_a_waiter_is_not_work_of_the_reactor<B: Backend, S: Subject<B>, P: Implementation>(rig: &Rig<B>) -> Verdict {
    let pool = pool::<B, S, P>(rig, 1)?;
    let lease = pool.acquire()?;
    let mut waiter = in_line(&pool);
    assert!(!rig.reactor().has_work());
    rig.reactor().synchronize()?;
    drop(lease);
    Ok(served(&mut waiter).map(drop)?)
}

fn p2_a_pool_of_capacity_zero_is_empty_and_refuses_at_once<B: Backend, S: Subject<B>, P: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let pool = pool::<B, S, P>(rig, 0)?;
    assert!(pool.is_empty());
    assert_err!(pool.try_acquire(), Error::EmptyPool);
    assert_err!(pool.acquire(), Error::EmptyPool);
    assert_err!(pool.acquire_timeout(Duration::MAX), Error::EmptyPool);
    assert_err!(served(&mut pool.acquire_async()), Error::EmptyPool);
    Ok(())
}

fn p2_an_idle_stream_is_lent_before_a_busy_one<B: Backend, S: Subject<B>, P: Implementation>(rig: &Rig<B>) -> Verdict {
    let pool = pool::<B, S, P>(rig, 3)?;
    // They go back with a busy one at each end of the list.
    let leases = [pool.acquire()?, pool.acquire()?, pool.acquire()?];
    let _gates = [rig.hold(&*leases[0])?, rig.hold(&*leases[2])?];
    drop(leases);
    let (first, second) = (pool.acquire()?, pool.acquire()?);
    assert_eq!([first.peek()?, second.peek()?], [true, false]);
    Ok(())
}
