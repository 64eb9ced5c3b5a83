//! The emulator's streams and seeded schedules for work that brings its own memory and checks.
//!
//! This serves the stand-in driver of `gpu-stream-check`, and is not promised to stay.
#![allow(missing_debug_implementations)]

use std::{cell::Cell, sync::Arc};

use gpu_stream_core::{StreamOptions, backend::Stepper};

use crate::{
    CpuGate, Emulator, EmulatorOptions, Schedule,
    device::DeviceState,
    runner::{Item, Point, StreamState},
    work::Work,
};

pub(crate) struct Task(Cell<Option<Box<dyn FnOnce() + Send>>>);

impl Task {
    pub(crate) fn run(&self) {
        self.0.take().into_iter().for_each(|task| task());
    }
}

/// Runs one item of its streams for each [`step`](Self::step), in an order that a seed picks.
pub struct TaskScheduler(Emulator);

impl TaskScheduler {
    /// It starts no thread.
    pub fn new(seed: u64) -> Self {
        let options = EmulatorOptions::from(Schedule::Seeded(seed)).devices(1);
        Self(Emulator::new(options).expect("a seeded emulator with these options needs nothing that can fail"))
    }

    fn device(&self) -> &Arc<DeviceState> {
        &self.0.devices()[0]
    }

    /// A stream that follows no other unless it is told to.
    pub fn stream(&self) -> TaskStream {
        TaskStream(StreamState::new(self.device(), &StreamOptions::new("tasks")))
    }

    /// A gate that is shut until it is dropped.
    pub fn gate(&self) -> CpuGate {
        CpuGate::new(self.device())
    }

    /// Runs one item on this thread, and says whether any was ready. The host waits for `wanted`.
    pub fn step(&self, wanted: Option<&TaskPoint>) -> bool {
        let scheduler = &self.device().scheduler;
        wanted.into_iter().for_each(|point| scheduler.note_wanted(&point.0.stream));
        scheduler.seeded().is_some_and(|seeded| seeded.step())
    }
}

/// A stream of closures. It has no limit on its length.
pub struct TaskStream(Arc<StreamState>);

/// All that a stream had been given at some time.
#[derive(Clone)]
pub struct TaskPoint(Point);

impl TaskStream {
    fn push(&self, item: Item) {
        self.0.push(item).expect("tasks raise no fault, and a fork submits none");
    }

    /// Appends `task`, which must not panic.
    pub fn run(&self, task: impl FnOnce() + Send + 'static) {
        self.push(Item::Work(Work::Task(Task(Cell::new(Some(Box::new(task)))))));
    }

    /// Makes later items wait for `point`.
    pub fn wait(&self, point: &TaskPoint) {
        self.push(Item::Wait(point.0.clone()));
    }

    /// Appends `task`, which gets a shut gate. Later items wait until that is dropped.
    pub fn run_and_hold(&self, gate: CpuGate, task: impl FnOnce(CpuGate) + Send + 'static) {
        let hold = Item::Hold(gate.state.clone());
        self.run(move || task(gate));
        self.push(hold);
    }

    /// All of its items so far.
    pub fn tail(&self) -> TaskPoint {
        TaskPoint(self.0.tail())
    }
}
