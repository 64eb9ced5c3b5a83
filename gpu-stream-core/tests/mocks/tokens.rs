use gpu_stream_core::{Backlog, Completions, FixedPool, Pool, Result, SyncToken, Watched};

use crate::script::{Script, far_future, is_scripted, manual_reactor, with_each_call_failing};

/// Notes its drop in the log.
struct Held(Script, &'static str);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.note(format!("{} is released", self.1));
    }
}

#[test]
fn a_token_records_once_and_stops_polling_when_it_has_an_outcome() {
    let script = Script::default();
    let token = Watched::new(script.stream("s"), &manual_reactor()).token().unwrap();
    assert!(!token.is_done().unwrap());
    assert_eq!(script.take_log(), ["s makes Plain e1", "s records e1", "poll e1"]);
    script.finish("e1");
    token.synchronize().unwrap();
    script.take_log();
    assert!(token.is_done().unwrap());
    token.synchronize().unwrap();
    assert_eq!(script.take_log(), [""; 0]);
}

#[test]
fn a_token_keeps_a_failure_though_its_event_recovers() {
    let script = Script::default();
    let token = Watched::new(script.stream("s"), &manual_reactor()).token().unwrap();
    script.fail_call(1);
    assert!(is_scripted(&token.is_done()));
    script.finish("e1");
    assert!(is_scripted(&token.is_done()) && is_scripted(&token.synchronize()));
}

#[test]
fn a_timed_token_records_on_both_sides_of_the_work() {
    let script = Script::default();
    let stream = Watched::new(script.stream("s"), &manual_reactor());
    let work = || {
        script.note("the work");
        Ok(())
    };
    drop(stream.timed(work).unwrap());
    let timing = ["s makes Timing e1", "s makes Timing e2", "s records e1", "the work", "s records e2"];
    assert_eq!(script.take_log(), [&timing[..], &["s makes Plain e3", "s records e3"]].concat());
}

#[test]
fn holds_go_after_the_last_child_guards_first_and_newest_first() {
    let (script, reactor) = (Script::default(), manual_reactor());
    let [parent, child] = ["a", "b"].map(|name| Watched::new(script.stream(name), &reactor).token().unwrap());
    let held = |name| Held(script.clone(), name);
    parent.keep(held("old value"));
    parent.hold_guard(held("old guard"));
    let token = parent.with_child(child);
    token.keep(held("new value"));
    token.hold_guard(held("new guard"));
    script.take_log();

    script.finish("e1");
    assert!(!token.is_done().unwrap());
    assert_eq!(script.take_log_but_polls(), [""; 0]);
    script.finish("e2");
    token.synchronize().unwrap();
    let released = ["new guard", "old guard", "new value", "old value"].map(|name| format!("{name} is released"));
    assert_eq!(script.take_log_but_polls(), released);
}

#[test]
fn a_dropped_token_releases_when_its_event_is_done() {
    let (script, reactor) = (Script::default(), manual_reactor());
    Watched::new(script.stream("s"), &reactor).token().unwrap().keep(Held(script.clone(), "value"));
    assert_eq!(reactor.reap(far_future()), Backlog::Remaining);
    assert_eq!(script.take_log_but_polls(), ["s makes Plain e1", "s records e1"]);
    script.finish("e1");
    assert_eq!(reactor.reap(far_future()), Backlog::Empty);
    assert_eq!(script.take_log_but_polls(), ["value is released"]);
}

#[test]
fn a_failure_at_any_call_loses_no_value_and_no_lease() {
    let failures = with_each_call_failing(|script| {
        let reactor = manual_reactor();
        let pool = FixedPool::new([()], &reactor);
        let [a, b] = ["a", "b"].map(|name| Watched::new(script.stream(name), &reactor));
        let run = || -> Result<()> {
            let token = a.timed(|| Ok(()))?.1.with_child(b.token()?);
            token.keep(Held(script.clone(), "value"));
            token.hold_lease(pool.acquire()?);
            assert_eq!(pool.available(), 0, "the lease came back before the child's end");
            script.finish_all();
            pollster::block_on(token)
        };
        let outcome = run();
        assert_eq!(reactor.reap(far_future()), Backlog::Empty);
        assert_eq!(pool.available(), 1);
        // A poll that fails after the token has its outcome does not change it.
        let log = script.take_log();
        let mut before_release = log.iter().take_while(|line| !line.ends_with("released"));
        assert_eq!(is_scripted(&outcome), before_release.any(|line| line.ends_with("fails")), "{log:?}");
    });
    assert!(failures >= 10, "four events are made and recorded, and two polled");
}
