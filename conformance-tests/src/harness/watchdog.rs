//! Turns a law that hangs into a law that fails.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    time::Duration,
};

use gpu_stream::{Backend, Error};

use super::{Failure, Law, Setup, Verdict, rig::Gates};

/// Overrides the limit, as for a run under a sanitizer.
const LIMIT_VARIABLE: &str = "GPU_STREAM_LAW_SECONDS";
/// How long a law that hung has to end, once its gates are open.
const GRACE: Duration = Duration::from_secs(3);
/// After this many hangs the device is taken to be stuck, and the other laws are not waited for in turn.
const MOST_HANGS: usize = 8;

#[derive(Clone)]
pub(super) struct Watchdog {
    limit: Duration,
    hangs: Arc<AtomicUsize>,
}

impl Watchdog {
    pub(super) fn new(limit: Duration) -> Self {
        let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{LIMIT_VARIABLE} is not a whole number"));
        let limit = std::env::var(LIMIT_VARIABLE).map(parse).map_or(limit, Duration::from_secs);
        Self { limit, hangs: Arc::default() }
    }

    pub(super) fn run<B: Backend>(&self, law: Law<B>, setup: Setup<B>) -> Verdict {
        if self.hangs.load(Relaxed) >= MOST_HANGS {
            return Err(Failure(format!("not run, as {MOST_HANGS} laws have hung")));
        }
        let (limit, gates) = (self.limit.saturating_mul(law.patience), Gates::default());
        let ((sender, ended), its_gates) = (mpsc::channel(), gates.clone());
        let thread = std::thread::Builder::new().name(law.name.to_owned());
        thread.spawn(move || drop(sender.send(setup.check_with(&law, &its_gates)))).map_err(Error::other)?;
        match ended.recv_timeout(limit) {
            Ok(verdict) => verdict,
            Err(RecvTimeoutError::Disconnected) => Err(Failure("its set-up or teardown panicked".to_owned())),
            Err(RecvTimeoutError::Timeout) => {
                self.hangs.fetch_add(1, Relaxed);
                gates.open_all();
                let then = match ended.recv_timeout(GRACE) {
                    Ok(Ok(())) => "it ran to its end".to_owned(),
                    Ok(Err(failure)) => format!("it failed: {failure}"),
                    Err(_) => "it still hangs".to_owned(),
                };
                Err(Failure(format!("it hung for {limit:?}; with its gates opened, {then}")))
            }
        }
    }
}
