//! Running a [`Program`](crate::program::Program). `README.md` beside this file says how.

mod barrier;
mod block;
mod calls;
mod collective;
mod executor;
mod fault;
mod grid;
mod memory;
mod observer;
mod order;
mod printf;
mod probe;
mod races;
mod schedule;
mod taint;
mod warp;

use grid::Grid;
use memory::Recorder;
use observer::Observer;
use schedule::lock;

use crate::{
    Kernel, Launch, Report,
    observation::{MemoryMap, Observation},
};

/// # Safety
/// - As for [`Kernel::run`].
pub(crate) unsafe fn run(kernel: &Kernel, launch: &Launch<'_>) -> Result<(), Box<Report>> {
    let workspace = grid::Workspace::default();
    // SAFETY: the caller's duty.
    schedule::run(&unsafe { Grid::new(kernel, launch, &workspace, None) }?)
}

/// # Safety
/// - As for [`Kernel::observe`].
pub(crate) unsafe fn observe(kernel: &Kernel, launch: &Launch<'_>, memory: &dyn MemoryMap) -> Observation {
    let (workspace, observer) = (grid::Workspace::default(), Observer::default());
    // SAFETY: the caller's duty.
    let grid = unsafe { Grid::new(kernel, launch, &workspace, Some((memory, &observer))) };
    let outcome = grid.and_then(|grid| schedule::run(&grid));
    let footprint = Recorder::merge(&lock(&observer.recorders), workspace.addresses());
    Observation { reports: std::mem::take(&mut lock(&observer.reports)), outcome, footprint }
}
