//! T1 to T3: what a token covers, what it remembers, and what it holds.

use std::time::Duration;

use gpu_stream::TimingProblem;

use super::support::*;

register! {
    t1_a_token_covers_earlier_work_and_nothing_later<S, T>;
    t1_a_token_names_its_stream<S>;
    t1_a_token_covers_an_earlier_wait<S, T>;
    t1_a_token_covers_its_children<S, T>;
    t1_one_call_site_serves_device_host_and_finished_work;
    t2_being_done_is_not_being_synchronized<S, T>;
    t2_a_token_keeps_its_first_failure;
    t2_a_token_describes_itself;
    t2_a_timed_token_reports_its_time_once_it_is_done<S>;
    t2_timed_passes_on_its_closures_value_or_error;
    t3_guards_go_before_values_and_each_newest_first<S, T>;
    t3_nothing_is_released_before_the_children_are_done<S, T>;
    t3_a_synchronized_token_releases_at_once<S, T>;
    t3_a_dropped_token_releases_when_its_work_is_done<S, T>;
    t3_a_long_chain_of_kept_tokens_is_released_without_recursion;
    t3_a_drop_that_panics_does_not_stop_the_release;
    t3_a_held_lease_caps_the_work_in_flight<S, T>;
    t3_a_held_host_guard_refuses_until_the_token_is_done;
    t3_whoever_gets_a_held_lease_has_observed_its_work [strict];
}

fn t1_a_token_covers_earlier_work_and_nothing_later<B: Backend, S: Subject<B>, T: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    let early = rig.hold(&stream)?;
    stream.put(&rig.cells, 0, 7)?;
    let token = T::token(&stream, rig.reactor())?;
    let _late = rig.hold(&stream)?;
    let later = T::token(&stream, rig.reactor())?;
    rig.settle()?;
    assert!(!token.is_done()?);
    early.open();
    token.synchronize()?;
    assert_eq!((rig.cells.get(0)?, later.is_done()?), (7, false));
    Ok(())
}

fn t1_a_token_names_its_stream<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    assert_eq!(stream.token()?.stream(), Some(stream.id()));
    assert_eq!(Outside::token(&stream, rig.reactor())?.stream(), None);
    Ok(())
}

fn t1_a_token_covers_an_earlier_wait<B: Backend, S: Subject<B>, T: Implementation>(rig: &Rig<B>) -> Verdict {
    let [first, second] = rig.streams::<S, 2>(["first", "second"])?;
    T::token(&second, rig.reactor())?.synchronize()?;
    let gate = rig.hold(&first)?;
    first.put(&rig.cells, 0, 7)?;
    second.wait_for([&first])?;
    let token = T::token(&second, rig.reactor())?;
    rig.settle()?;
    assert!(!token.is_done()?);
    gate.open();
    token.synchronize()?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn t1_a_token_covers_its_children<B: Backend, S: Subject<B>, T: Implementation>(rig: &Rig<B>) -> Verdict {
    let [parent, child, grandchild] = rig.streams::<S, 3>(["parent", "child", "grandchild"])?;
    let gate = rig.hold(&grandchild)?;
    grandchild.put(&rig.cells, 0, 7)?;
    let token = T::token(&parent, rig.reactor())?
        .with_child(T::token(&child, rig.reactor())?.with_child(T::token(&grandchild, rig.reactor())?));
    rig.settle()?;
    assert!(!token.is_done()?);
    gate.open();
    token.synchronize()?;
    assert_eq!(rig.cells.get(0)?, 7);
    Ok(())
}

fn t1_one_call_site_serves_device_host_and_finished_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (release, released) = std::sync::mpsc::channel();
    let task = Token::spawn(move || released.recv().map_err(Error::other))?;
    assert_eq!((task.is_done()?, task.stream()), (false, None));
    release.send(()).unwrap();
    let tokens: [Box<dyn SyncToken>; 3] =
        [Box::new(rig.queue("device")?.token()?), Box::new(task), Box::new(Token::finished(Ok(())))];
    for mut token in tokens {
        block_on(&mut token)?;
        assert!(token.is_synchronized() && token.is_done()?);
    }
    Ok(())
}

fn t2_being_done_is_not_being_synchronized<B: Backend, S: Subject<B>, T: Implementation>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("only")?;
    let token = T::token(&stream, rig.reactor())?;
    stream.synchronize()?;
    assert!(token.is_done()? && !token.is_synchronized());
    let _gate = rig.hold(&stream)?;
    for _ in 0..2 {
        token.synchronize()?;
        assert!(token.is_done()? && token.is_synchronized());
    }
    Ok(())
}

fn t2_a_token_keeps_its_first_failure<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (first, second) = (Token::spawn(|| panic_quietly("first"))?, Token::spawn(|| Err(Error::other("second")))?);
    let mut token = rig.queue("fine")?.token()?.with_child(first).with_child(second);
    for outcome in [token.synchronize(), token.is_done().map(drop), block_on(&mut token), token.synchronize()] {
        assert_err!(outcome, Error::Panicked { message } if message == "first");
    }
    Ok(())
}

fn t2_a_token_describes_itself<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("only")?;
    let gate = rig.hold(&queue)?;
    let token = queue.token()?.with_child(queue.token()?);
    token.keep(1);
    assert_eq!(token.to_string(), format!("token for {}: running, 1 child, holds 1", queue.id()));
    gate.open();
    token.synchronize()?;
    assert_eq!(token.to_string(), format!("token for {}: synchronized, 1 child", queue.id()));
    Ok(())
}

fn t2_a_timed_token_reports_its_time_once_it_is_done<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let stream = rig.stream::<S>("timed")?;
    assert_err!(stream.token()?.elapsed(), Error::NoElapsedTime(TimingProblem::Untimed));
    let gate = rig.hold(&stream)?;
    let ((), token) = stream.timed(|| stream.put(&rig.cells, 0, 7))?;
    assert_err!(token.elapsed(), Error::NoElapsedTime(TimingProblem::Pending));
    gate.open();
    token.synchronize()?;
    assert_eq!(token.elapsed()?, token.elapsed()?);
    assert_eq!(Token::finished(Ok(())).elapsed()?, Duration::ZERO);
    Ok(())
}

fn t2_timed_passes_on_its_closures_value_or_error<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("timed")?;
    let (x, token) = queue.timed(|| queue.upload(&[7_u32]))?;
    token.synchronize()?;
    assert_eq!(fetch(&queue, &x)?, [7]);
    assert_err!(queue.timed(|| x.slice(..2)), Error::BadRange { .. });
    Ok(())
}

fn t3_guards_go_before_values_and_each_newest_first<B: Backend, S: Subject<B>, T: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let (stream, log) = (rig.stream::<S>("only")?, Log::new());
    let gate = rig.hold(&stream)?;
    let token = T::token(&stream, rig.reactor())?;
    token.keep(Noted("old value", log.clone()));
    token.hold_guard(Noted("old guard", log.clone()));
    token.keep(Noted("new value", log.clone()));
    token.hold_guard(Noted("new guard", log.clone()));
    rig.settle()?;
    assert!(!token.is_done()? && log.entries().is_empty());
    gate.open();
    token.synchronize()?;
    assert_eq!(log.entries(), ["new guard", "old guard", "new value", "old value"]);
    Ok(())
}

fn t3_nothing_is_released_before_the_children_are_done<B: Backend, S: Subject<B>, T: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let ([parent, child], log) = (rig.streams::<S, 2>(["parent", "child"])?, Log::new());
    let gate = rig.hold(&child)?;
    let (token, child_token) = (T::token(&parent, rig.reactor())?, T::token(&child, rig.reactor())?);
    token.keep(Noted("parent's", log.clone()));
    child_token.keep(Noted("child's", log.clone()));
    let token = token.with_child(child_token);
    parent.synchronize()?;
    assert!(!token.is_done()? && log.entries().is_empty());
    gate.open();
    token.synchronize()?;
    assert_eq!(log.entries(), ["child's", "parent's"]);
    Ok(())
}

fn t3_a_synchronized_token_releases_at_once<B: Backend, S: Subject<B>, T: Implementation>(rig: &Rig<B>) -> Verdict {
    let (token, log) = (T::token(&rig.stream::<S>("only")?, rig.reactor())?, Log::new());
    token.synchronize()?;
    token.keep(Noted("value", log.clone()));
    token.hold_guard(Noted("guard", log.clone()));
    assert_eq!(log.entries(), ["value", "guard"]);
    Ok(())
}

fn t3_a_dropped_token_releases_when_its_work_is_done<B: Backend, S: Subject<B>, T: Implementation>(
    rig: &Rig<B>,
) -> Verdict {
    let (stream, log) = (rig.stream::<S>("only")?, Log::new());
    let gate = rig.hold(&stream)?;
    T::token(&stream, rig.reactor())?.keep(Noted("value", log.clone()));
    rig.settle()?;
    assert!(log.entries().is_empty());
    gate.open();
    rig.reactor().synchronize()?;
    assert_eq!(log.entries(), ["value"]);
    Ok(())
}

fn t3_a_long_chain_of_kept_tokens_is_released_without_recursion<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("chained")?;
    for (are_links_pending, is_synchronized) in [(false, false), (false, true), (true, false)] {
        let (log, mut newest) = (Log::new(), queue.token()?);
        newest.keep(Noted("oldest", log.clone()));
        queue.synchronize()?;
        let early = are_links_pending.then(|| rig.hold(&queue)).transpose()?;
        // A frame for each would overflow any thread's stack.
        for _ in 0..10_000 {
            let token = queue.token()?;
            token.keep(newest);
            newest = token;
        }
        let (late, last) = (rig.hold(&queue)?, queue.token()?);
        last.keep(newest);
        let last = is_synchronized.then_some(last);
        assert!(log.entries().is_empty());
        drop((early, late));
        last.iter().try_for_each(Token::synchronize)?;
        rig.reactor().synchronize()?;
        assert_eq!(log.entries(), ["oldest"]);
    }
    Ok(())
}

fn t3_a_drop_that_panics_does_not_stop_the_release<B: Backend>(rig: &Rig<B>) -> Verdict {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic_quietly("in a drop");
        }
    }
    let (token, log) = (rig.queue("only")?.token()?, Log::new());
    token.keep(Noted("value", log.clone()));
    token.keep(Bomb);
    token.synchronize()?;
    assert_eq!(log.entries(), ["value"]);
    Ok(())
}

fn t3_a_held_lease_caps_the_work_in_flight<B: Backend, S: Subject<B>, T: Implementation>(rig: &Rig<B>) -> Verdict {
    let (stream, slots) = (rig.stream::<S>("only")?, T::pool(vec![(); 2], rig.reactor()));
    let early = rig.hold(&stream)?;
    let never_asked = T::token(&stream, rig.reactor())?;
    never_asked.hold_lease(slots.acquire()?);
    let _late = rig.hold(&stream)?;
    T::token(&stream, rig.reactor())?.hold_lease(slots.acquire()?);
    rig.settle()?;
    assert!(slots.try_acquire()?.is_none());
    early.open();
    let _first = slots.acquire()?;
    assert!(slots.try_acquire()?.is_none());
    Ok(())
}

fn t3_a_held_host_guard_refuses_until_the_token_is_done<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host) = (rig.queue("only")?, rig.pinned::<u32>(4)?);
    let gate = rig.hold(&queue)?;
    let token = queue.token()?;
    token.hold_guard(host.read()?.into_owned());
    assert_err!(host.write(), Error::Guarded { .. });
    gate.open();
    token.synchronize()?;
    Ok(host.write().map(drop)?)
}

fn t3_whoever_gets_a_held_lease_has_observed_its_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, pool, [mut x]) = (rig.queue("copy")?, rig.pinned_pool::<u32>(1, 1)?, ready(rig)?);
    for at in 0..4 {
        let mut staging = pool.acquire()?;
        staging.write()?[0] = at as u32 + 1;
        queue.copy(&*staging, x.slice_mut(at..=at)?)?;
        queue.token()?.hold_lease(staging);
    }
    assert_eq!(fetch(&queue, &x)?, [1, 2, 3, 4]);
    Ok(())
}
