use std::sync::Arc;

use gpu_stream_core::{CopyBudget, Error, Result, Stream};

use crate::script::{MockEvent, MockStream, Script, with_each_call_failing};

type Budget = CopyBudget<Arc<MockEvent>>;

/// What the user of a raw stream does around a copy.
fn copy(budget: &Budget, stream: &MockStream, bytes: usize) -> Result<()> {
    let admission = budget.try_admit(bytes)?;
    let event = stream.event(Default::default())?;
    stream.record(&event)?;
    admission.until(Arc::new(event));
    Ok(())
}

#[test]
fn room_comes_back_in_order_and_only_the_oldest_copy_is_polled() {
    let (script, budget) = (Script::default(), Budget::new(100));
    let stream = script.stream("s");
    [60, 40].into_iter().for_each(|bytes| copy(&budget, &stream, bytes).unwrap());
    script.take_log();
    assert!(matches!(budget.try_admit(1), Err(Error::OverBudget { bytes: 1, in_flight: 100, budget: 100, .. })));
    assert_eq!(script.take_log(), ["poll e1"]);
    script.finish("e1");
    assert_eq!(budget.in_flight(), 40);
    assert_eq!(script.take_log(), ["poll e1", "poll e2"]);
}

#[test]
fn the_blocker_is_the_first_copy_whose_end_makes_room() {
    let (script, budget) = (Script::default(), Budget::new(100));
    let stream = script.stream("s");
    [30, 30, 30].into_iter().for_each(|bytes| copy(&budget, &stream, bytes).unwrap());
    let blockers = [10, 40, 41, 1000].map(|bytes| budget.blocker(bytes).map(|event| event.name()));
    assert_eq!(blockers.each_ref().map(Option::as_deref), [None, Some("e1"), Some("e2"), Some("e3")]);
}

#[test]
fn an_oversize_copy_is_admitted_only_alone() {
    let (script, budget) = (Script::default(), Budget::new(100));
    copy(&budget, &script.stream("s"), usize::MAX).unwrap();
    assert!(!budget.has_room(1) && !budget.has_room(usize::MAX));
    script.finish("e1");
    assert!(budget.has_room(usize::MAX));
}

#[test]
fn bytes_return_to_zero_after_a_failure_at_any_call() {
    let failures = with_each_call_failing(|script| {
        let (budget, stream) = (Budget::new(100), script.stream("s"));
        let submitted = (0..3).filter(|_| copy(&budget, &stream, 30).is_ok()).count();
        let in_flight = budget.in_flight();
        let failed_polls =
            script.take_log().iter().filter(|line| line.starts_with("poll") && line.ends_with("fails")).count();
        assert_eq!(in_flight, 30 * (submitted - failed_polls));
        script.finish_all();
        assert_eq!(budget.in_flight(), 0);
    });
    assert!(failures >= 3 * 3, "each copy makes, records and polls an event");
}
