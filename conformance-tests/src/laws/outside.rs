//! T1 to T4 and P1 where the library's tokens meet a user's own tokens and pools.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use super::support::*;
use crate::outside::Request;

register! {
    t1_a_users_token_is_awaited_with_its_parent<S>;
    t1_users_tokens_finish_in_any_order;
    t2_the_failure_or_panic_of_a_users_token_is_the_outcome;
    t3_a_users_token_is_synchronized_before_the_parent_releases;
    t3_a_users_pool_passes_on_what_a_token_observed [strict];
    t3_a_users_token_and_pool_need_no_worker [manual];
    t4_a_users_token_is_not_dropped_before_it_is_done;
    t3_a_users_token_is_called_by_one_thread_at_a_time [unseeded];
    t2_without_a_worker_only_the_program_calls_a_users_token [manual];
    f1_a_fault_reaches_the_waiters_of_a_users_pool;
    p1_each_queue_lease_of_a_users_pool_is_a_new_queue [strict];
    c1_a_callback_may_not_block_on_a_users_token;
}

/// A request, and what finishes it. It keeps `kept` until it is dropped.
fn request(kept: impl Send + Sync + 'static) -> (Request, impl FnOnce()) {
    let is_done = Arc::new(AtomicBool::new(false));
    let flag = is_done.clone();
    let test = move || {
        let _kept = &kept;
        Ok(is_done.load(SeqCst))
    };
    (Request::new(test), move || flag.store(true, SeqCst))
}

fn t1_a_users_token_is_awaited_with_its_parent<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("parent")?;
    for (value, stream_ends_first) in [(7, true), (8, false)] {
        let (gate, (request, finish)) = (rig.hold(&stream)?, request(()));
        stream.put(&rig.cells, 0, value)?;
        let mut both = stream.token()?.with_child(Token::wrap(request, rig.reactor()));
        let mut ends: Vec<Box<dyn FnOnce()>> = vec![Box::new(|| gate.open()), Box::new(finish)];
        ends.rotate_left(usize::from(!stream_ends_first));
        for end in ends {
            rig.settle()?;
            assert!(poll_once(&mut both).is_pending() && !both.is_done()?);
            end();
        }
        block_on(&mut both)?;
        assert_eq!((rig.cells.get(0)?, both.is_synchronized()), (value, true));
    }
    Ok(())
}

fn t1_users_tokens_finish_in_any_order<B: Backend>(rig: &Rig<B>) -> Verdict {
    let pool = Library::pool(vec!["early", "late"], rig.reactor());
    let [(early, finish_early), (late, finish_late)] = [request(()), request(())];
    for request in [early, late] {
        Token::wrap(request, rig.reactor()).hold_lease(pool.acquire()?);
    }
    finish_late();
    let first_back = pool.acquire()?;
    assert_eq!((*first_back, pool.available()), ("late", 0));
    finish_early();
    assert_eq!(*pool.acquire()?, "early");
    Ok(())
}

fn t2_the_failure_or_panic_of_a_users_token_is_the_outcome<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("fine")?;
    let with = |test: fn() -> Result<bool>| {
        queue.token().map(|token| token.with_child(Token::wrap(Request::new(test), rig.reactor())))
    };
    let (mut failed, mut panicked) = (with(|| Err(Error::other("lost rank")))?, with(|| panic_quietly("in a poll"))?);
    for outcome in [failed.synchronize(), failed.is_done().map(drop), block_on(&mut failed)] {
        assert_err!(outcome, Error::Other(error) if error.to_string() == "lost rank");
    }
    for outcome in [block_on(&mut panicked), panicked.is_done().map(drop), panicked.synchronize()] {
        assert_err!(outcome, Error::Panicked { message } if message == "in a poll");
    }
    Ok(())
}

fn t3_a_users_token_is_synchronized_before_the_parent_releases<B: Backend>(rig: &Rig<B>) -> Verdict {
    /// Done from the start, but it releases only when it is synchronized.
    struct Unreleased(Log<&'static str>);

    impl SyncToken for Unreleased {
        fn is_done(&self) -> Result<bool> {
            Ok(true)
        }

        fn synchronize(&self) -> Result<()> {
            self.0.push("child's");
            Ok(())
        }

        fn is_synchronized(&self) -> bool {
            !self.0.entries().is_empty()
        }

        fn poll_done(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<()>> {
            self.synchronize().into()
        }
    }

    let log = Log::new();
    let child: Box<dyn SyncToken> = Box::new(Unreleased(log.clone()));
    let token = rig.queue("parent")?.token()?.with_child(Token::wrap(child, rig.reactor()));
    token.keep(Noted("parent's", log.clone()));
    token.synchronize()?;
    assert_eq!(log.entries(), ["child's", "parent's"]);
    Ok(())
}

fn t3_a_users_pool_passes_on_what_a_token_observed<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("copy")?, ready(rig)?);
    let pool = Outside::pool(vec![rig.pinned::<u32>(1)?], rig.reactor());
    for at in 0..4 {
        let mut staging = pool.acquire()?;
        staging.write()?[0] = at as u32 + 1;
        queue.copy(&staging, x.slice_mut(at..=at)?)?;
        queue.token()?.hold_lease(staging);
    }
    assert_eq!(fetch(&queue, &x)?, [1, 2, 3, 4]);
    // A lease that no token held tells the next holder nothing.
    queue.copy(&pool.acquire()?, x.slice_mut(..1)?)?;
    assert_err!(pool.acquire()?.write(), Error::Race(_));
    Ok(())
}

fn t3_a_users_token_and_pool_need_no_worker<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, pool) = (rig.queue("only")?, Outside::pool(vec![()], rig.reactor()));
    for _ in 0..3 {
        let (request, finish) = request(());
        queue.token()?.with_child(Token::wrap(request, rig.reactor())).hold_lease(pool.acquire()?);
        rig.settle()?;
        assert!(pool.acquire_timeout(std::time::Duration::ZERO)?.is_none());
        finish();
    }
    drop(block_on(pool.acquire_async())?);
    assert!(!rig.reactor().has_thread());
    Ok(())
}

fn t4_a_users_token_is_not_dropped_before_it_is_done<B: Backend>(rig: &Rig<B>) -> Verdict {
    let log = Log::new();
    let (request, finish) = request(Noted("request", log.clone()));
    let token = Token::wrap(request, rig.reactor());
    assert_eq!(token.to_string(), "token for external work: running");
    drop(token);
    rig.settle()?;
    assert!(log.entries().is_empty());
    finish();
    rig.reactor().synchronize()?;
    assert_eq!(log.entries(), ["request"]);
    Ok(())
}

fn t3_a_users_token_is_called_by_one_thread_at_a_time<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (log, polls, is_inside) = (Log::new(), AtomicUsize::new(0), AtomicBool::new(false));
    let kept = Noted("request", log.clone());
    let test = move || {
        let _kept = &kept;
        assert!(!is_inside.swap(true, SeqCst), "two threads poll at once");
        std::thread::yield_now();
        is_inside.store(false, SeqCst);
        Ok(polls.fetch_add(1, SeqCst) >= 300)
    };
    let token = Token::wrap(Request::new(test), rig.reactor());
    token.keep(Noted("value", log.clone()));
    let synchronize = || token.synchronize().map(|()| assert_eq!(log.entries(), ["request", "value"]));
    std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(synchronize)).into_iter().try_for_each(joined))?;
    Ok(())
}

fn t2_without_a_worker_only_the_program_calls_a_users_token<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (callers, (release, released)) = (Log::new(), std::sync::mpsc::channel());
    let log = callers.clone();
    let test = move || {
        log.push(std::thread::current().id());
        Ok(true)
    };
    let task = Token::spawn(move || released.recv().map_err(Error::other))?;
    let mut token = task.with_child(Token::wrap(Request::new(test), rig.reactor()));
    assert!(poll_once(&mut token).is_pending());
    release.send(()).unwrap();
    poll_until(|| Ok(rig.reactor().has_work()))?;
    assert!(token.to_string().contains("running") && callers.entries().is_empty());
    block_on(token)?;
    assert_eq!(callers.entries(), [std::thread::current().id()]);
    Ok(())
}

fn f1_a_fault_reaches_the_waiters_of_a_users_pool<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, pool) = (rig.queue("doomed")?, Outside::pool(vec![()], rig.reactor()));
    let (_never_returned, mut waiter) = (pool.acquire()?, pool.acquire_async());
    assert!(poll_once(&mut waiter).is_pending());
    let _ = queue.launch(&rig.kernels.trap, Grid::new([1; 3], [1; 3]), ());
    assert_err!(block_on(waiter), Error::Fault { .. });
    assert_err!(pool.acquire(), Error::Fault { .. });
    Ok(())
}

fn p1_each_queue_lease_of_a_users_pool_is_a_new_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (pool, [mut x]) = (Outside::stream_pool(vec![rig.queue("pooled")?], rig.reactor()), ready(rig)?);
    pool.acquire()?.fill(&mut x, 1)?;
    assert_err!(pool.acquire()?.fill(&mut x, 2), Error::Race(_));
    Ok(())
}

fn c1_a_callback_may_not_block_on_a_users_token<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, (request, finish), log) = (rig.queue("only")?, request(()), Log::new());
    let (token, sink) = (Token::wrap(request, rig.reactor()), log.sink());
    queue.notify(move |_| sink(token.synchronize()));
    queue.synchronize_callbacks()?;
    finish();
    assert_err!(&log.entries()[0], Error::WouldHang { .. });
    Ok(())
}
