//! Running a program on a thread of its own, under a watchdog.

use std::{
    panic::resume_unwind,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use gpu_stream::{Backend, Device, Error, Gate};

use super::{
    Outcome, Program,
    interpreter::{Interpreter, Stop},
    script::Script,
};
use crate::kernels::{AddBodies, NO_MORE_BODIES};

/// A line that takes longer is stuck.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// How often the watchdog looks.
const TICK: Duration = Duration::from_millis(10);

/// What a run found.
#[derive(Clone, Debug)]
pub struct Report {
    /// How the program ended.
    pub outcome: Outcome,
    /// Unless the outcome is `ok`: the line that ended the program, and why.
    pub detail: Option<(usize, String)>,
    /// What became of the work that the program left behind.
    pub ending: Ending,
}

/// What became of a program's remaining work, once its gates were open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It has finished, and the device is gone.
    Drained,
    /// It outlasted [`PATIENCE`], as a long `delay` does. A thread keeps the device until it ends.
    StillRunning,
}

/// An error of the library that is no outcome, such as a lack of memory or a fault.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct RunError {
    /// The line that got the error; `None` before the first and after the last.
    pub line: Option<usize>,
    /// The error.
    pub error: Error,
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self { line: None, error }
    }
}

type Verdict = Result<(Outcome, Option<(usize, String)>), RunError>;

/// What the program's thread and the watchdog share.
pub(super) struct Watch<B: Backend>(Mutex<Progress<B>>);

struct Progress<B: Backend> {
    /// The line that runs now, and since when.
    running: Option<(usize, Instant)>,
    has_given_up: bool,
    gates: Vec<Gate<B>>,
}

impl<B: Backend> Watch<B> {
    fn progress(&self) -> MutexGuard<'_, Progress<B>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add_gate(&self, gate: Gate<B>) {
        self.progress().gates.push(gate);
    }

    pub(super) fn open_gates(&self) {
        let gates = std::mem::take(&mut self.progress().gates);
        gates.iter().for_each(Gate::open);
    }

    pub(super) fn begin_line(&self, line: usize) {
        self.progress().running = Some((line, Instant::now()));
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.progress().has_given_up
    }

    /// Gives up on the running line if it is overdue, and says so.
    fn check(&self, patience: impl Fn(usize) -> Duration) -> Option<Verdict> {
        let mut progress = self.progress();
        let (line, _) = progress.running.filter(|(line, since)| since.elapsed() >= patience(*line))?;
        progress.has_given_up = true;
        Some(Ok((Outcome::Stuck(line), Some((line, format!("it did not return within {:?}", patience(line)))))))
    }
}

/// Runs `program` on a fresh `device`. Then opens its gates, and waits for the work that remains.
pub fn run<B: Backend>(program: &Program, device: Device<B>) -> Result<Report, RunError> {
    run_with_patience(program, device, |_| PATIENCE)
}

/// Like [`run`], with a time limit for each line number.
pub fn run_with_patience<B: Backend>(
    program: &Program,
    device: Device<B>,
    patience: impl Fn(usize) -> Duration,
) -> Result<Report, RunError> {
    run_with_bodies(&program.into(), device, NO_MORE_BODIES, patience)
}

pub(super) fn run_with_bodies<B: Backend>(
    script: &Script,
    device: Device<B>,
    add_bodies: AddBodies,
    patience: impl Fn(usize) -> Duration,
) -> Result<Report, RunError> {
    let watch = Arc::new(Watch(Mutex::new(Progress { running: None, has_given_up: false, gates: Vec::new() })));
    let (sender, verdicts) = mpsc::channel();
    let (script, shared) = (script.clone(), watch.clone());
    let host = thread::Builder::new().name("litmus".to_owned());
    let host =
        host.spawn(move || run_and_drain(&script, device, add_bodies, &shared, &sender)).map_err(Error::other)?;
    let verdict = loop {
        match verdicts.recv_timeout(TICK) {
            Ok(verdict) => break Some(verdict),
            Err(RecvTimeoutError::Disconnected) => break None,
            Err(RecvTimeoutError::Timeout) => {
                if let Some(stuck) = watch.check(&patience) {
                    watch.open_gates();
                    break Some(stuck);
                }
            }
        }
    };
    // The channel closes when the thread ends.
    let drained = match verdicts.recv_timeout(PATIENCE) {
        Err(RecvTimeoutError::Timeout) => Ok(Ending::StillRunning),
        _ => host.join().unwrap_or_else(|panic| resume_unwind(panic)).map(|()| Ending::Drained),
    };
    match verdict {
        Some(verdict) => verdict.and_then(|(outcome, detail)| Ok(Report { outcome, detail, ending: drained? })),
        None => Err(drained.expect_err("only a thread that failed ends without a verdict").into()),
    }
}

/// Sends one verdict, unless the watchdog has given its own or the set-up fails.
fn run_and_drain<B: Backend>(
    script: &Script,
    device: Device<B>,
    add_bodies: AddBodies,
    watch: &Arc<Watch<B>>,
    verdicts: &Sender<Verdict>,
) -> Result<(), Error> {
    let mut interpreter = Interpreter::new(device, add_bodies, watch.clone())?;
    let verdict = interpreter.run(&mut script.lines()).err().map(|(line, stop)| judge(line, stop));
    watch.progress().running = None;
    if !watch.has_given_up() {
        let ran_to_the_end = || Ok((Outcome::Ok { waits: interpreter.device().counters().waits_added }, None));
        verdicts.send(verdict.unwrap_or_else(ran_to_the_end)).map_err(|_| Error::other("the watchdog is gone"))?;
    }
    watch.open_gates();
    interpreter.device().synchronize()
}

fn judge(line: usize, stop: Stop) -> Verdict {
    let (outcome, why) = match stop {
        Stop::Race(earlier, race) => {
            let (buffer, fix) = (race.buffer.as_deref().unwrap_or_default(), race.fix());
            let why = format!("{} of {buffer}[{:?}] on line {earlier}: {fix}", race.hazard, race.elements);
            (Outcome::Race { earlier, refused: line }, why)
        }
        Stop::Wrong(why) => (Outcome::Wrong(line), why),
        Stop::Stuck(why) => (Outcome::Stuck(line), why),
        Stop::Failed(error) => return Err(RunError { line: Some(line), error }),
    };
    Ok((outcome, Some((line, why))))
}
