//! Emulated devices, and a kernel that notes when it runs.

use std::sync::{Arc, Mutex};

use gpu_stream::{
    Args, DeviceOptions, Function, RawArgs, Result,
    cpu::{Cpu, Emulator, EmulatorOptions, Schedule},
    prelude::*,
};

/// Enough runs of one shape that the last ones come from the cache.
pub const RUNS: u32 = 5;

/// Three seeds in a row try each policy.
pub const SCHEDULES: [Schedule; 4] =
    [Schedule::Parallel, Schedule::Seeded(0), Schedule::Seeded(1), Schedule::Seeded(2)];

/// The queue "compute" of a new emulator.
pub fn queue_on(emulator: impl Into<EmulatorOptions>) -> Result<Queue<Cpu>> {
    Device::new(Emulator::new(emulator)?.open(0)?, DeviceOptions::default()).queue("compute")
}

pub fn fetch(queue: &Queue<Cpu>, buffer: &Buffer<Cpu, u32>) -> Result<Vec<u32>> {
    queue.download(buffer)?.synchronize()
}

/// A kernel that logs its first argument, and leaves its memory alone.
pub struct Marker {
    function: Function<Cpu>,
    pub log: Arc<Mutex<Vec<u32>>>,
}

impl Marker {
    pub fn load(device: &Device<Cpu>) -> Result<Self> {
        let log = Arc::<Mutex<Vec<u32>>>::default();
        let its_log = log.clone();
        let mark =
            KernelDef::<RawArgs>::new("mark", move |_, raw| its_log.lock().unwrap().push(raw.scalar(0).unwrap()));
        Ok(Self { function: device.load(&mark)?, log })
    }

    /// `accesses` gets a list that has the mark.
    pub fn launch<'a>(
        &self,
        queue: &Queue<Cpu>,
        mark: u32,
        accesses: impl FnOnce(Args<'a, Cpu>) -> Args<'a, Cpu>,
    ) -> Result<()> {
        // SAFETY: the body touches no memory.
        unsafe { queue.launch_with(&self.function, Grid::linear(1), accesses(Args::new().scalar(mark))) }
    }

    /// The marks since the last call, in the order in which they ran.
    pub fn take(&self, queue: &Queue<Cpu>) -> Result<Vec<u32>> {
        queue.synchronize().map(|()| std::mem::take(&mut *self.log.lock().unwrap()))
    }
}
