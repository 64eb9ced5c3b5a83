//! What every scenario works with.

use std::{
    any::{Any, TypeId},
    fmt::Debug,
    time::{Duration, Instant},
};

use conformance_tests::kernels::Kernels;
use gpu_stream::{
    BackendKind, Error, Result,
    cpu::{Cpu, Emulator, EmulatorOptions},
    prelude::*,
};

/// The elements of most buffers. The load is on the library, so the kernels have little to do.
pub const LEN: usize = 32;

/// How long other threads get to finish their part of a teardown.
const PATIENCE: Duration = Duration::from_secs(10);

pub fn kind_of<B: Backend>() -> BackendKind {
    if TypeId::of::<B>() == TypeId::of::<Cpu>() { BackendKind::Cpu } else { BackendKind::Cuda }
}

/// A device whose memory may be used up, which for the emulator means a small one.
fn open_backend<B: Backend>() -> Result<B> {
    let mut backend = B::open(0)?;
    if let Some(cpu) = (&mut backend as &mut dyn Any).downcast_mut::<Cpu>() {
        *cpu = Emulator::new(EmulatorOptions::default().memory(64 << 20))?.open(0)?;
    }
    Ok(backend)
}

pub struct Rig<B: Backend> {
    pub device: Device<B>,
    pub kernels: Kernels<B>,
}

impl<B: Backend> Rig<B> {
    pub fn open(waits: Waits) -> Result<Self> {
        let device = Device::new(open_backend()?, waits);
        Ok(Self { kernels: Kernels::load(&device)?, device })
    }

    /// [`weights`] on the device, ready for every queue.
    pub fn upload_weights(&self) -> Result<Buffer<B, u32>> {
        let queue = self.device.queue("weights")?;
        let buffer = queue.upload(&weights(1))?.named("weights");
        queue.synchronize().map(|()| buffer)
    }

    /// The wait that a program needs under Strict. Under Auto it is left to the library.
    pub fn order(&self, earlier: &Queue<B>, later: &Queue<B>) -> Result<()> {
        if self.device.waits() == Waits::Strict { later.wait_for([earlier]) } else { Ok(()) }
    }

    /// Once a scenario has dropped what it made, the device must hold nothing of it.
    pub fn expect_nothing_held(&self) -> Result<()> {
        self.device.reactor().synchronize()?;
        if let Some(panic) = self.device.reactor().take_panics().pop() {
            return Err(panic);
        }
        eventually(|| {
            self.device.trim()?;
            let counters = self.device.counters();
            let held = [counters.queues, counters.live_events, counters.held_events, counters.held_leases];
            expect("the queues, events, user's events and leases that are left", held, [0; 4])?;
            let bytes = [counters.device_bytes, counters.pinned_bytes, counters.pinned_bytes_cached];
            expect("the device, pinned and cached bytes that are left", bytes, [0; 3])?;
            expect(
                "the graphs and bytes that batches keep",
                [counters.batch_graphs, counters.batch_bytes_cached],
                [0; 2],
            )?;
            expect("whether the worker still runs", self.device.reactor().has_thread(), false)
        })
    }
}

/// What a buffer of zeros holds after the weights were added to it so many `times`.
pub fn weights(times: u64) -> Vec<u32> {
    (0..LEN as u32).map(|index| (2 * index + 1).wrapping_mul(times as u32)).collect()
}

pub fn expect<T: PartialEq + Debug>(what: &str, found: T, wanted: T) -> Result<()> {
    if found == wanted { Ok(()) } else { Err(Error::other(format!("{what}: found {found:?}, expected {wanted:?}"))) }
}

/// Repeats `check` until it passes, or gives its last error.
pub fn eventually<T>(mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match check() {
            Err(_) if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(5)),
            outcome => return outcome,
        }
    }
}
