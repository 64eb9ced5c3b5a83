use std::{sync::mpsc, time::Instant};

use gpu_stream_core::{Backlog, Completions, Job, Result, Stream, Watched};

use crate::script::{Script, far_future, is_scripted, manual_reactor, with_each_call_failing};

fn noting(script: &Script, name: &'static str) -> impl FnOnce(Result<()>) + Send + 'static {
    let script = script.clone();
    move |outcome| script.note(format!("{name} gets {}", if outcome.is_ok() { "success" } else { "the error" }))
}

#[test]
fn only_the_oldest_event_is_polled_and_callbacks_keep_their_order() {
    let script = Script::default();
    let stream = Watched::new(script.stream("s"), &manual_reactor());
    stream.notify(noting(&script, "first"));
    stream.notify(noting(&script, "second"));
    assert_eq!(script.take_log(), ["s makes Plain e1", "s records e1", "s makes Plain e2", "s records e2"]);

    script.finish("e2");
    assert_eq!(stream.reap(far_future()), Backlog::Remaining);
    assert_eq!(script.take_log(), ["poll e1"]);

    script.finish("e1");
    assert_eq!(stream.reap(far_future()), Backlog::Empty);
    assert_eq!(script.take_log_but_polls(), ["first gets success", "second gets success"]);
}

#[test]
fn the_event_of_a_callback_that_has_run_is_reused() {
    let script = Script::default();
    let stream = Watched::new(script.stream("s"), &manual_reactor());
    for _ in 0..2 {
        stream.notify(Result::unwrap);
        script.finish("e1");
        stream.reap(far_future());
    }
    assert_eq!(script.take_log_but_polls(), ["s makes Plain e1", "s records e1", "s records e1"]);
}

#[test]
fn an_event_of_the_callers_is_not_recorded_again() {
    let script = Script::default();
    let (stream, event) = (Watched::new(script.stream("s"), &manual_reactor()), script.event());
    stream.record(&event).unwrap();
    stream.notify_after(event, noting(&script, "it"));
    assert_eq!(stream.reap(far_future()), Backlog::Remaining);
    script.finish("e1");
    stream.reap(far_future());
    assert_eq!(script.take_log_but_polls(), ["s records e1", "it gets success"]);
}

#[test]
fn a_reap_past_its_deadline_finishes_exactly_one_entry() {
    let (script, reactor) = (Script::default(), manual_reactor());
    let stream = Watched::new(script.stream("s"), &reactor);
    stream.notify_after(script.event(), noting(&script, "first"));
    stream.notify_after(script.event(), noting(&script, "second"));
    assert_eq!(reactor.reap(Instant::now()), Backlog::Remaining);
    assert_eq!(script.take_log_but_polls(), ["first gets success"]);
    assert_eq!(reactor.reap(Instant::now()), Backlog::Empty);
}

#[test]
fn a_failure_at_any_call_goes_to_one_callback_and_all_run_once_in_order() {
    let failures = with_each_call_failing(|script| {
        let (reactor, (sender, receiver)) = (manual_reactor(), mpsc::channel());
        let stream = Watched::new(script.stream("s"), &reactor);
        for index in 0..3 {
            let sender = sender.clone();
            stream.notify(move |outcome| sender.send((index, is_scripted(&outcome))).unwrap());
        }
        reactor.reap(far_future());
        script.finish_all();
        assert_eq!(reactor.reap(far_future()), Backlog::Empty);
        let (order, failed): (Vec<_>, Vec<_>) = receiver.try_iter().unzip();
        assert_eq!(order, [0, 1, 2]);
        assert_eq!(failed.into_iter().filter(|failed| *failed).count(), usize::from(script.has_failed()));
    });
    assert!(failures >= 3 * 3, "each callback makes, records and polls an event");
}

#[test]
fn a_job_closes_once_after_all_fences_with_any_failure_among_them() {
    let failures = with_each_call_failing(|script| {
        let (reactor, (sender, receiver)) = (manual_reactor(), mpsc::channel());
        let [a, b] = ["a", "b"].map(|name| Watched::new(script.stream(name), &reactor));
        let job = Job::new(move |outcome| sender.send(outcome).unwrap());
        a.mark_start(&job);
        a.fence(&job);
        b.fence(&job);
        drop(job);
        reactor.reap(far_future());
        assert!(receiver.try_recv().is_err(), "it closed with a fence ahead");
        script.finish_all();
        reactor.reap(far_future());
        let [outcome] = &receiver.try_iter().collect::<Vec<_>>()[..] else { panic!("it must close exactly once") };
        assert_eq!(is_scripted(outcome), script.has_failed());
    });
    assert!(failures >= 3 * 3, "each marker and fence makes, records and polls an event");
}
