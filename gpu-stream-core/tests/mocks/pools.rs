use gpu_stream_core::{FixedPool, Pool, backend::contain};

use crate::script::{MockStream, Script, manual_reactor, with_each_call_failing};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn pool(script: &Script) -> FixedPool<MockStream> {
    FixedPool::of_streams(NAMES.map(|name| script.stream(name)), &manual_reactor())
}

#[test]
fn streams_are_polled_in_turn_until_one_is_idle() {
    let script = Script::default();
    script.make_busy("a");
    assert_eq!(pool(&script).acquire().unwrap().name(), "b");
    assert_eq!(script.take_log(), ["poll a", "poll b", "b is leased"]);
}

#[test]
fn a_busy_stream_is_lent_if_none_is_idle() {
    let script = Script::default();
    NAMES.iter().for_each(|name| script.make_busy(name));
    let name = pool(&script).try_acquire().unwrap().expect("all three are free").name();
    assert_eq!(script.take_log_but_polls(), [format!("{name} is leased")]);
}

#[test]
fn returning_a_stream_makes_no_call() {
    let script = Script::default();
    let pool = pool(&script);
    let lease = pool.acquire().unwrap();
    script.take_log();
    drop(lease);
    assert_eq!((script.take_log().len(), pool.available()), (0, 3));
}

#[test]
fn a_poll_that_fails_loses_no_stream_and_lends_none_twice() {
    let failures = with_each_call_failing(|script| {
        NAMES.iter().for_each(|name| script.make_busy(name));
        let pool = pool(script);
        let leases = NAMES.map(|_| pool.acquire().unwrap());
        let mut names = leases.each_ref().map(|lease| lease.name());
        names.sort_unstable();
        assert_eq!(names, NAMES);
        assert!(pool.try_acquire().unwrap().is_none());
        drop(leases);
        assert_eq!(pool.available(), 3);
    });
    assert!(failures >= 3);
}

#[test]
fn a_stream_that_panics_as_it_is_lent_stays_in_the_pool() {
    let mut stream = MockStream::new();
    stream.expect_begin_lease().once().returning(|| panic!("in begin_lease"));
    let pool = FixedPool::of_streams([stream], &manual_reactor());
    assert!(contain(|| pool.acquire()).is_err());
    assert_eq!(pool.available(), 1);
}
