use gpu_stream_core::{Aux, AuxStream, Result, Stream, backend::contain, stream_sync};
use mockall::Sequence;

use crate::script::{MockEvent, MockStream, Script, is_scripted, with_each_call_failing};

const FORK: [&str; 2] = ["main records e1", "aux waits for e1"];
const JOIN: [&str; 2] = ["aux records e2", "main waits for e2"];

fn pair(script: &Script) -> AuxStream<MockStream> {
    let pair = AuxStream::new(script.stream("main"), Aux::On).unwrap();
    assert_eq!(script.take_log(), ["main makes aux", "main makes Plain e1", "main makes Plain e2"]);
    pair
}

#[test]
fn stream_sync_records_on_the_first_and_then_waits_on_the_second() {
    let (mut first, mut second, mut order) = (MockStream::new(), MockStream::new(), Sequence::new());
    first.expect_record().once().in_sequence(&mut order).returning(|_| Ok(()));
    second.expect_wait().once().in_sequence(&mut order).returning(|_| Ok(()));
    stream_sync(&first, &second, &MockEvent::new()).unwrap();
}

#[test]
fn stream_sync_does_not_wait_for_a_record_that_failed() {
    let script = Script::default();
    script.fail_call(1);
    assert!(is_scripted(&stream_sync(&script.stream("a"), &script.stream("b"), &script.event())));
    assert_eq!(script.take_log(), ["a records e1 fails"]);
}

#[test]
fn forks_and_joins_reuse_their_events() {
    let script = Script::default();
    let pair = pair(&script);
    for _ in 0..2 {
        pair.fork().unwrap();
        assert_eq!(script.take_log(), FORK);
        pair.join().unwrap();
        assert_eq!(script.take_log(), JOIN);
    }
}

#[test]
fn with_aux_off_the_primary_gets_no_call() {
    let mut primary = MockStream::new();
    primary.expect_name().return_const("main");
    let pair = AuxStream::new(primary, Aux::Off).unwrap();
    assert_eq!(pair.scope().unwrap().name(), "main");
}

#[test]
fn a_scope_joins_once_however_it_ends() {
    let script = Script::default();
    let pair = pair(&script);
    let endings: [&dyn Fn(); 3] = [&|| drop(pair.scope().unwrap()), &|| pair.scope().unwrap().join().unwrap(), &|| {
        let panics = || pair.scope().map(|_fork| panic!("in the scope"));
        contain(panics).unwrap_err();
    }];
    for ending in endings {
        ending();
        assert_eq!(script.take_log(), [FORK, JOIN].concat());
    }
}

#[test]
fn a_scope_whose_fork_failed_does_not_join() {
    let script = Script::default();
    let pair = pair(&script);
    script.fail_call(2);
    assert!(is_scripted(&pair.scope()));
    assert_eq!(script.take_log(), ["main records e1", "aux waits for e1 fails"]);
}

#[test]
fn a_join_that_fails_in_a_drop_is_reported_once_by_the_next_fork() {
    let script = Script::default();
    let pair = pair(&script);
    script.fail_call(4);
    drop(pair.scope().unwrap());
    assert!(is_scripted(&pair.fork()));
    pair.fork().unwrap();
}

#[test]
fn no_failure_of_a_fork_or_join_is_lost() {
    let failures = with_each_call_failing(|script| {
        let run = || -> Result<()> {
            let pair = AuxStream::new(script.stream("main"), Aux::On)?;
            drop(pair.scope()?);
            pair.scope()?.join()
        };
        assert_eq!(is_scripted(&run()), script.has_failed(), "{:?}", script.take_log());
    });
    assert_eq!(failures, 3 + 2 * (FORK.len() + JOIN.len()));
}

#[test]
fn wait_for_waits_for_each_other_stream_and_skips_itself() {
    let script = Script::default();
    let [a, b, c] = ["a", "b", "c"].map(|name| script.stream(name));
    b.wait_for([]).unwrap();
    b.wait_for([&a, &b, &c]).unwrap();
    let for_a = ["a makes Plain e1", "a records e1", "b waits for e1"];
    let for_c = ["c makes Plain e2", "c records e2", "b waits for e2"];
    assert_eq!(script.take_log(), [for_a, for_c].concat());
}

#[test]
fn wait_for_stops_at_the_first_failure() {
    let failures = with_each_call_failing(|script| {
        let [a, b, c] = ["a", "b", "c"].map(|name| script.stream(name));
        assert_eq!(is_scripted(&b.wait_for([&a, &c])), script.has_failed());
        assert_eq!(script.take_log().last().unwrap().ends_with("fails"), script.has_failed());
    });
    assert_eq!(failures, 6);
}
