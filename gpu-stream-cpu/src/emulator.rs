//! A machine with several emulated devices.

use std::{fmt, num::NonZeroUsize, sync::Arc, time::Duration};

use gpu_stream_core::{Error, Result, backend::Process};

use crate::{Cpu, device::DeviceState, memory::PinnedRegions, schedule::Scheduler};

/// When emulated work runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// As soon as it can, with streams in parallel.
    #[default]
    Parallel,
    /// Only while the host waits or polls, one piece at a time, in an order that the seed picks.
    Seeded(u64),
}

/// How to make an [`Emulator`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EmulatorOptions {
    /// When work runs.
    pub schedule: Schedule,
    /// How many devices there are; 4 by default.
    pub devices: usize,
    /// How many streams run at once, and how many threads a kernel's rayon jobs get: fewer if it starts beside four
    /// other streams or more, and at least two. By default as rayon picks.
    pub threads: Option<NonZeroUsize>,
    /// The bytes of device memory that each device has; 8 GiB by default. It may have as much pinned.
    ///
    /// The host commits a buffer of 1 MiB or more only where it is written, so this may be more than the host has.
    pub memory: usize,
    /// How long a host waits with nothing to run under a seeded schedule, before it gets
    /// [`Error::Deadlock`]; 2 seconds by default. Until then another thread may still open a gate.
    pub patience: Duration,
    /// What each device reports; `(9, 0)` by default.
    pub compute_capability: (u32, u32),
    /// What each device reports, which limits cooperative launches; 132 by default.
    pub multiprocessors: u32,
    /// The most bytes of shared memory that a launch can ask for. By default 227 KiB, as on the largest current cards.
    pub shared_memory_per_block: u32,
    /// Whether kernels and foreign work do nothing. They are still ordered and checked, and fills and copies still run.
    ///
    /// Modules, and kernels with no CPU body, then load too.
    pub skip_kernel_bodies: bool,
}

impl Default for EmulatorOptions {
    fn default() -> Self {
        let memory = usize::try_from(8_u64 << 30).unwrap_or(usize::MAX);
        Self {
            schedule: Schedule::Parallel,
            devices: 4,
            threads: None,
            memory,
            patience: Duration::from_secs(2),
            compute_capability: (9, 0),
            multiprocessors: 132,
            shared_memory_per_block: 227 << 10,
            skip_kernel_bodies: false,
        }
    }
}

impl EmulatorOptions {
    /// Sets when work runs.
    #[must_use]
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Sets the number of devices.
    #[must_use]
    pub fn devices(self, devices: usize) -> Self {
        Self { devices, ..self }
    }

    /// Sets the number of threads.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets each device's memory, in bytes.
    #[must_use]
    pub fn memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    /// Sets how long it takes to report a deadlock.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sets the compute capability.
    #[must_use]
    pub fn compute_capability(self, major: u32, minor: u32) -> Self {
        Self { compute_capability: (major, minor), ..self }
    }

    /// Sets the number of multiprocessors.
    #[must_use]
    pub fn multiprocessors(self, multiprocessors: u32) -> Self {
        Self { multiprocessors, ..self }
    }

    /// Sets the most shared memory that a block can have, in bytes.
    #[must_use]
    pub fn shared_memory_per_block(self, bytes: u32) -> Self {
        Self { shared_memory_per_block: bytes, ..self }
    }

    /// Makes kernels and foreign work [do nothing](field@Self::skip_kernel_bodies), to test the stream logic of a large model.
    #[must_use]
    pub fn skip_kernel_bodies(self) -> Self {
        Self { skip_kernel_bodies: true, ..self }
    }
}

impl From<Schedule> for EmulatorOptions {
    fn from(schedule: Schedule) -> Self {
        Self::default().schedule(schedule)
    }
}

/// Emulated devices under one schedule. Clones are the same machine.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*, cpu::{Emulator, EmulatorOptions, Schedule}};
/// let emulator = Emulator::new(EmulatorOptions::default().devices(2).schedule(Schedule::Seeded(7)))?;
/// let [first, second] = [emulator.open(0)?, emulator.open(1)?].map(|backend| Device::new(backend, Waits::Auto));
/// let (x, queue) = (first.queue("source")?.upload(&[1, 2])?, second.queue("target")?);
/// let mut y = queue.zeros::<i32>(2)?;
/// queue.copy(&x, &mut y)?;
/// assert_eq!(queue.download(&y)?.synchronize()?, [1, 2]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Emulator(Arc<Machine>);

/// Dropped with the last [`Emulator`] or [`Cpu`], after which no kernel can be launched.
struct Machine {
    devices: Vec<Arc<DeviceState>>,
    scheduler: Arc<Scheduler>,
    pinned_regions: PinnedRegions,
    process: Process,
}

impl Drop for Machine {
    fn drop(&mut self) {
        // A ready stream and its scheduler keep each other alive, and with them the devices' memory and threads.
        while self.process.check().is_ok() && self.scheduler.step() {}
    }
}

impl Emulator {
    /// A new machine, from [`EmulatorOptions`] or from a [`Schedule`].
    pub fn new(options: impl Into<EmulatorOptions>) -> Result<Self> {
        let options = options.into();
        let (scheduler, shut_gates) = (Scheduler::new(&options)?, Arc::default());
        let device = |ordinal| DeviceState::new(ordinal, &options, &scheduler, &shut_gates);
        let devices = (0..options.devices).map(device).collect();
        Ok(Self(Arc::new(Machine {
            devices,
            scheduler,
            pinned_regions: PinnedRegions::default(),
            process: Process::current(),
        })))
    }

    pub(crate) fn devices(&self) -> &[Arc<DeviceState>] {
        &self.0.devices
    }

    pub(crate) fn pinned_regions(&self) -> &PinnedRegions {
        &self.0.pinned_regions
    }

    /// The backend of one device, to give to [`Device::new`](gpu_stream_core::Device::new).
    pub fn open(&self, ordinal: usize) -> Result<Cpu> {
        let device = self.devices().get(ordinal).ok_or(Error::NoSuchDevice { ordinal, count: self.devices().len() })?;
        Ok(Cpu { device: device.clone(), emulator: self.clone() })
    }
}

impl fmt::Debug for Emulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emulator").field("devices", &self.devices().len()).finish_non_exhaustive()
    }
}
