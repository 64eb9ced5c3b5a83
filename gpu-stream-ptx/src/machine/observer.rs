//! What an observed launch gathers: its footprint, and the reports that do not stop it.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
};

use super::{
    executor::Executor,
    fault::{Fault, Outcome},
    grid::Grid,
    memory::Recorder,
    schedule::lock,
};
use crate::{Check, Report, registers::LANES};

#[derive(Default)]
pub(super) struct Observer {
    /// The bit of each check that has a report.
    reported: AtomicU8,
    has_reported_overrun: AtomicBool,
    pub(super) reports: Mutex<Vec<Report>>,
    /// Those that no host thread is using.
    #[allow(clippy::vec_box, reason = "a block takes one for each turn")]
    pub(super) recorders: Mutex<Vec<Box<Recorder>>>,
}

impl Grid<'_> {
    /// Whether `check` is on, and has found nothing yet.
    #[inline(always)]
    pub(super) fn seeks(&self, check: Check) -> bool {
        self.launch.checks.has(check) && !self.has_reported(check)
    }

    #[inline(always)]
    pub(super) fn has_reported(&self, check: Check) -> bool {
        self.observer.is_some_and(|observer| observer.reported.load(Relaxed) & check.bit() != 0)
    }

    /// An observed launch keeps the first report of `check`, and goes on. Any other stops with it.
    #[cold]
    pub(super) fn found<E>(
        &self,
        check: Check,
        error: impl FnOnce() -> E,
        into_report: impl FnOnce(E) -> Box<Report>,
    ) -> Result<(), E> {
        let Some(observer) = self.observer else { return Err(error()) };
        if !self.has_reported(check) && observer.reported.fetch_or(check.bit(), Relaxed) & check.bit() == 0 {
            let report = into_report(error());
            lock(&observer.reports).push(*report);
        }
        Ok(())
    }

    /// Of a load of unwritten shared memory. After a race, that is the likely cause.
    pub(super) fn found_early_load(&self, early_load: Option<Box<Report>>) -> Result<(), Box<Report>> {
        match early_load {
            Some(report) if !self.has_reported(Check::SharedRace) => {
                self.found(Check::Uninitialised, || report, |report| report)
            }
            _ => Ok(()),
        }
    }
}

impl Executor<'_, '_> {
    /// As [`Grid::found`].
    #[cold]
    pub(super) fn found(&self, check: Check, fault: impl FnOnce() -> Box<Fault>) -> Outcome {
        self.grid.found(check, fault, |fault| self.report_of(*fault))
    }

    /// An access to padding, after which an observed launch goes on.
    #[cold]
    pub(super) fn found_overrun(&self, fault: impl FnOnce() -> Box<Fault>) {
        if let Some(observer) = self.grid.observer.filter(|it| !it.has_reported_overrun.swap(true, Relaxed)) {
            lock(&observer.reports).push(*self.report_of(*fault()));
        }
    }

    /// For a fault that does not reach the warp.
    pub(super) fn report_of(&self, fault: Fault) -> Box<Report> {
        let thread = self.grid.thread_near(self.block.index, LANES * self.warp + fault.lane, self.group);
        fault.into_report(self.grid, thread)
    }
}
