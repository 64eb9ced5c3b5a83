//! Candle's modules, loaded once for all tests.

use std::{collections::BTreeMap, sync::OnceLock};

use gpu_stream_core::{Backend, Device, Function, GpuCode, Module, Queue, Result, Waits};
use gpu_stream_cuda::Cuda;

use crate::{
    nvcc::{Compiled, Nvcc},
    support::Outcome,
};

/// It is never dropped: an unload waits for the whole GPU, and so for the gate of a later test.
static LOADED: OnceLock<Loaded> = OnceLock::new();

struct Loaded {
    files: Vec<(&'static str, Compiled)>,
    from_ptx: Kernels,
    strict_from_cubins: Kernels,
}

/// A device with a module for each source file.
pub struct Kernels {
    pub device: Device<Cuda>,
    modules: BTreeMap<&'static str, Module<Cuda>>,
}

impl Kernels {
    fn load(files: &[(&'static str, Compiled)], waits: Waits, code: fn(&Compiled) -> GpuCode) -> Result<Self> {
        let (device, mut modules) = (Device::new(Cuda::open(0)?, waits), BTreeMap::new());
        for (file, compiled) in files {
            // SAFETY: nvcc made the code.
            modules.insert(*file, unsafe { device.module(code(compiled)) }?);
        }
        Ok(Self { device, modules })
    }

    /// The first call for a name may wait for the whole GPU, so make none behind a shut gate.
    pub fn function(&self, file: &str, name: &str) -> Result<Function<Cuda>> {
        self.modules[file].function(name)
    }
}

/// The other functions here need this to have succeeded.
pub fn load(nvcc: &Nvcc) -> Outcome {
    let files = nvcc.compile_all()?;
    let from_ptx = Kernels::load(&files, Waits::Auto, |file| GpuCode::ptx(file.ptx.clone()))?;
    let strict_from_cubins = Kernels::load(&files, Waits::Strict, |file| GpuCode::cubin(file.cubin.clone()))?;
    LOADED.get_or_init(|| Loaded { files, from_ptx, strict_from_cubins });
    Ok(())
}

fn loaded() -> &'static Loaded {
    LOADED.get().expect("each test starts with the load")
}

pub fn files() -> &'static [(&'static str, Compiled)] {
    &loaded().files
}

/// Under [`Waits::Auto`].
pub fn from_ptx() -> &'static Kernels {
    &loaded().from_ptx
}

/// Modules belong to one device, and cubins spare this second one the driver's compiler.
pub fn strict_from_cubins() -> &'static Kernels {
    &loaded().strict_from_cubins
}

/// A new queue, and a function from PTX to launch on it.
pub fn queue_and_function(file: &str, name: &str) -> Result<(Queue<Cuda>, Function<Cuda>)> {
    Ok((from_ptx().device.queue(name)?, from_ptx().function(file, name)?))
}
