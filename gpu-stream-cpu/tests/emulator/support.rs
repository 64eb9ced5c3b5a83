//! Devices and kernels for the tests.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use gpu_stream_core::{Device, Error, Grid, KernelDef, Queue, Result, Waits};
use gpu_stream_cpu::{Cpu, Emulator, EmulatorOptions, Schedule};

/// Only a test that is failing waits this long.
const TOO_LONG: Duration = Duration::from_secs(60);

pub fn threads(count: usize) -> EmulatorOptions {
    EmulatorOptions::default().threads(NonZeroUsize::new(count).unwrap())
}

/// With one host thread, a deadlock is certain at once.
pub fn seed(seed: u64) -> EmulatorOptions {
    EmulatorOptions::from(Schedule::Seeded(seed)).patience(Duration::ZERO)
}

/// The parallel schedule, and a seed of each policy.
pub fn schedules() -> [EmulatorOptions; 4] {
    [threads(2), seed(0), seed(1), seed(2)]
}

pub fn devices<const N: usize>(options: EmulatorOptions) -> [Device<Cpu>; N] {
    let emulator = Emulator::new(options).unwrap();
    std::array::from_fn(|ordinal| Device::new(emulator.open(ordinal).unwrap(), Waits::Auto))
}

pub fn device(options: EmulatorOptions) -> Device<Cpu> {
    let [device] = devices(options);
    device
}

/// Launches `body` as a kernel called "body" that touches no buffer.
pub fn launch(queue: &Queue<Cpu>, body: impl Fn() + Send + Sync + 'static) -> Result<()> {
    let kernel = queue.device().load(&KernelDef::<()>::new("body", move |_, ()| body()))?;
    queue.launch(&kernel, Grid::linear(1), ())
}

#[track_caller]
pub fn assert_fault<T: std::fmt::Debug>(result: Result<T>, part_of_cause: &str) {
    assert!(matches!(&result, Err(Error::Fault { cause }) if cause.contains(part_of_cause)), "{result:?}");
}

/// What has happened, in order. Clones are the same log.
#[derive(Clone, Default)]
pub struct Log(Arc<(Mutex<Vec<String>>, Condvar)>);

impl Log {
    pub fn note(&self, entry: impl ToString) {
        self.0.0.lock().unwrap().push(entry.to_string());
        self.0.1.notify_all();
    }

    /// A closure that notes `entry` when it is called.
    pub fn noting(&self, entry: impl ToString) -> impl Fn() + Send + Sync + 'static {
        let (log, entry) = (self.clone(), entry.to_string());
        move || log.note(&entry)
    }

    pub fn entries(&self) -> Vec<String> {
        self.0.0.lock().unwrap().clone()
    }

    /// Blocks until there are `count` entries.
    pub fn wait_for(&self, count: usize) {
        let (entries, changed) = &*self.0;
        let wait = changed.wait_timeout_while(entries.lock().unwrap(), TOO_LONG, |entries| entries.len() < count);
        let timed_out = wait.unwrap().1.timed_out();
        assert!(!timed_out, "expected {count} entries in {:?}", self.entries());
    }
}
