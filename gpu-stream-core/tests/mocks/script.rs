//! Mocked streams and events that write their calls in one log, any one of which can be made to fail.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use gpu_stream_core::{Drive, Error, EventKind, Reactor, ReactorOptions, Result, StreamId, StreamKind};

mockall::mock! {
    pub Event {
        pub fn name(&self) -> String;
    }

    impl gpu_stream_core::Event for Event {
        fn is_done(&self) -> Result<bool>;
        fn synchronize(&self) -> Result<()>;
    }
}

mockall::mock! {
    pub Stream {
        pub fn name(&self) -> &'static str;
    }

    impl gpu_stream_core::Stream for Stream {
        type Event = MockEvent;

        fn id(&self) -> StreamId;
        fn ordinal(&self) -> usize;
        fn kind(&self) -> StreamKind;
        fn priority(&self) -> i32;
        fn sibling(&self) -> Result<Self>;
        fn event(&self, kind: EventKind) -> Result<MockEvent>;
        fn record(&self, event: &MockEvent) -> Result<()>;
        fn wait(&self, event: &MockEvent) -> Result<()>;
        fn is_done(&self) -> Result<bool>;
        fn synchronize(&self) -> Result<()>;
        fn begin_lease(&mut self);
    }
}

#[derive(Default)]
struct State {
    log: Vec<String>,
    calls: usize,
    failing_call: Option<usize>,
    events: usize,
    /// Events that were recorded and are not done, and streams that are not idle.
    busy: BTreeSet<String>,
}

/// Each mock keeps a clone, so the count of clones shows whether all mocks were dropped.
#[derive(Clone, Default)]
pub struct Script(Arc<Mutex<State>>);

impl Script {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Writes a line in the log.
    pub fn note(&self, line: impl Into<String>) {
        self.state().log.push(line.into());
    }

    fn call(&self, line: String) -> Result<()> {
        let mut state = self.state();
        state.calls += 1;
        let fails = state.failing_call == Some(state.calls);
        state.log.push(if fails { format!("{line} fails") } else { line });
        if fails { Err(Error::Driver { call: "mock", code: 1, message: "scripted".into() }) } else { Ok(()) }
    }

    fn poll(&self, name: &str) -> Result<bool> {
        self.call(format!("poll {name}")).map(|()| !self.state().busy.contains(name))
    }

    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.state().log)
    }

    /// The log without the polls, whose number nothing promises.
    pub fn take_log_but_polls(&self) -> Vec<String> {
        self.take_log().into_iter().filter(|line| !line.starts_with("poll")).collect()
    }

    pub fn make_busy(&self, name: &str) {
        self.state().busy.insert(name.to_owned());
    }

    pub fn finish(&self, name: &str) {
        assert!(self.state().busy.remove(name), "{name} is not busy");
    }

    pub fn finish_all(&self) {
        self.state().busy.clear();
    }

    /// Makes the `nth` call from now fail; the next one is the first.
    pub fn fail_call(&self, nth: usize) {
        let mut state = self.state();
        state.failing_call = Some(state.calls + nth);
    }

    pub fn has_failed(&self) -> bool {
        let state = self.state();
        state.failing_call.is_some_and(|call| call <= state.calls)
    }

    /// Events are called `e1`, `e2` and so on.
    pub fn event(&self) -> MockEvent {
        self.state().events += 1;
        let (name, script, mut event) = (format!("e{}", self.state().events), self.clone(), MockEvent::new());
        event.expect_name().return_const(name.clone());
        event.expect_is_done().returning(move || script.poll(&name));
        event
    }

    /// It has no `synchronize`: a call that blocks fails the test.
    pub fn stream(&self, name: &'static str) -> MockStream {
        let mut stream = MockStream::new();
        stream.expect_name().return_const(name);
        stream.expect_id().return_const(StreamId::unique());
        let script = self.clone();
        stream
            .expect_sibling()
            .returning(move || script.call(format!("{name} makes aux")).map(|()| script.stream("aux")));
        let script = self.clone();
        stream.expect_event().returning(move |kind| {
            let event = script.event();
            script.call(format!("{name} makes {kind:?} {}", event.name())).map(|()| event)
        });
        let script = self.clone();
        stream.expect_record().returning(move |event| {
            script.call(format!("{name} records {}", event.name())).map(|()| script.make_busy(&event.name()))
        });
        let script = self.clone();
        stream.expect_wait().returning(move |event| script.call(format!("{name} waits for {}", event.name())));
        let script = self.clone();
        stream.expect_is_done().returning(move || script.poll(name));
        let script = self.clone();
        stream.expect_begin_lease().returning(move || script.note(format!("{name} is leased")));
        stream
    }
}

/// Runs `scenario` with its first call failing, then with its second, and so on until none does. No run may
/// leak a mock. Gives the number of runs in which a call failed.
pub fn with_each_call_failing(scenario: impl Fn(&Script)) -> usize {
    let fails = |nth: &usize| {
        let script = Script::default();
        script.fail_call(*nth);
        scenario(&script);
        assert_eq!(Arc::strong_count(&script.0), 1, "a mock is leaked if call {nth} fails: {:?}", script.take_log());
        script.has_failed()
    };
    (1..).take_while(fails).count()
}

pub fn is_scripted<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(Error::Driver { call: "mock", .. }))
}

/// With no worker, every call is made on the test's thread and in one order.
pub fn manual_reactor() -> Reactor {
    Reactor::new(ReactorOptions::default().drive(Drive::Manual))
}

pub fn far_future() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}
