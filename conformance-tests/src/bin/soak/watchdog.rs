//! Turns a hang into a failure.

use std::{
    sync::mpsc::{self, RecvTimeoutError, Sender},
    time::Duration,
};

/// Ends the process unless it is dropped in time.
pub struct Watchdog {
    _disarms_on_drop: Sender<()>,
}

impl Watchdog {
    pub fn start(scenario: &str, limit: Duration) -> Self {
        let (sender, receiver) = mpsc::channel();
        let scenario = scenario.to_owned();
        std::thread::spawn(move || {
            if receiver.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                eprintln!("soak: {scenario} hangs: it has not ended after {} s", limit.as_secs());
                // A normal exit runs the driver's teardown, which could hang too.
                std::process::abort();
            }
        });
        Self { _disarms_on_drop: sender }
    }
}
