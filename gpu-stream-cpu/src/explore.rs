//! Running a test under many seeded schedules.

use std::fmt;

use gpu_stream_core::{Backend, Device, DeviceOptions, Error, Result, backend::contain};

use crate::{Cpu, Emulator, EmulatorOptions, Schedule};

/// The environment variable that makes [`explore`] run one seed in place of those it was given.
pub const SEED_VARIABLE: &str = "GPU_STREAM_SEED";

/// Runs `test` on a fresh device for each seed. See [`Explorer`] for options.
///
/// # Panics
/// At the first seed that fails, with that seed and how to replay it.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*};
/// gpu_stream::cpu::explore(0..100, |device| {
///     let x = device.queue("first")?.upload(&[1, 2, 3])?;
///     assert_eq!(device.queue("second")?.download(&x)?.synchronize()?, [1, 2, 3]);
///     Ok(())
/// });
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[track_caller]
pub fn explore<R: Outcome>(seeds: impl IntoIterator<Item = u64>, test: impl FnMut(&Device<Cpu>) -> R) {
    Explorer::new().run(seeds, test);
}

mod sealed {
    pub trait Outcome {
        fn into_result(self) -> super::Result<()>;
    }
}

/// What a test may return: nothing, or a [`Result`].
pub trait Outcome: sealed::Outcome {}

impl Outcome for () {}
impl sealed::Outcome for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl Outcome for Result<()> {}
impl sealed::Outcome for Result<()> {
    fn into_result(self) -> Result<()> {
        self
    }
}

/// The first seed under which a test failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The seed; `None` if [`SEED_VARIABLE`] does not hold one.
    pub seed: Option<u64>,
    /// The test's error; its panic or a callback's; a fault or deadlock in the work it left; or a leak.
    pub error: Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seed {
            Some(seed) => write!(f, "seed {seed} failed: {}\nreplay it with {SEED_VARIABLE}={seed}", self.error),
            None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

#[derive(Clone, Copy, Debug, Default)]
enum Leaks {
    #[default]
    Allowed,
    Denied,
}

/// [`explore`] with options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Explorer {
    device: DeviceOptions,
    emulator: EmulatorOptions,
    leaks: Leaks,
}

impl Explorer {
    /// The defaults, which are [`explore`]'s.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the device's options, as in `device(Waits::Strict)`.
    pub fn device(self, options: impl Into<DeviceOptions>) -> Self {
        Self { device: options.into(), ..self }
    }

    /// Sets the emulator's options, all but the schedule.
    pub fn emulator(self, emulator: EmulatorOptions) -> Self {
        Self { emulator, ..self }
    }

    /// Makes it a failure if leases, events or memory are still held when the test and its work have ended.
    pub fn deny_leaks(self) -> Self {
        Self { leaks: Leaks::Denied, ..self }
    }

    /// Runs `test` on a fresh device for each seed, or for the one in [`SEED_VARIABLE`].
    ///
    /// # Panics
    /// At the first seed that fails, with that seed and how to replay it.
    #[track_caller]
    pub fn run<R: Outcome>(&self, seeds: impl IntoIterator<Item = u64>, test: impl FnMut(&Device<Cpu>) -> R) {
        if let Err(failure) = self.try_run(seeds, test) {
            panic!("{failure}");
        }
    }

    /// Like [`run`](Self::run), but gives the failure.
    pub fn try_run<R: Outcome>(
        &self,
        seeds: impl IntoIterator<Item = u64>,
        mut test: impl FnMut(&Device<Cpu>) -> R,
    ) -> Result<(), Failure> {
        let mut run = |seed| self.run_seed(seed, &mut test).map_err(|error| Failure { seed: Some(seed), error });
        match std::env::var_os(SEED_VARIABLE).filter(|value| !value.is_empty()) {
            None => seeds.into_iter().try_for_each(run),
            Some(value) => run(value.to_string_lossy().trim().parse().map_err(|_| Failure {
                seed: None,
                error: Error::other(format!("{SEED_VARIABLE} must be a whole number, and is {value:?}")),
            })?),
        }
    }

    fn run_seed<R: Outcome>(&self, seed: u64, test: &mut impl FnMut(&Device<Cpu>) -> R) -> Result<()> {
        let emulator = Emulator::new(self.emulator.clone().schedule(Schedule::Seeded(seed)))?;
        let device = Device::new(emulator.open(0)?, self.device.clone());
        contain(|| test(&device).into_result())??;
        // A fault that showed during the test was the test's to judge.
        let has_faulted = device.backend().check().is_err();
        device.reactor().synchronize()?;
        if !has_faulted {
            device.synchronize()?;
        }
        // A stream that is left ready, as after a last wait, would keep the emulator for good.
        while device.backend().stepper().is_some_and(|stepper| stepper.step()) {}
        if let Some(panic) = device.reactor().take_panics().into_iter().next() {
            return Err(panic);
        }
        match self.leaks {
            Leaks::Allowed => Ok(()),
            Leaks::Denied => report_leaks(&device),
        }
    }
}

fn report_leaks(device: &Device<Cpu>) -> Result<()> {
    let counters = device.counters();
    let held = [
        ("leases", counters.held_leases),
        ("events", counters.held_events),
        ("bytes of device memory", counters.device_bytes),
        ("bytes of pinned memory", counters.pinned_bytes),
    ];
    let held: Vec<_> =
        held.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")).collect();
    if held.is_empty() { Ok(()) } else { Err(Error::other(format!("still held at the end: {}", held.join(", ")))) }
}
