//! Kernels as the emulator loads them.

use std::sync::Arc;

use gpu_stream_core::{
    Error, Grid, Result,
    backend::{Address, DeviceInfo, EntryPoint, HostBody, KernelCode, KernelLimits, LoadedModule, ParamKind},
};

use crate::Cpu;

/// What one multiprocessor holds at once, on the largest current cards.
const RESIDENT_THREADS: u32 = 2048;
const RESIDENT_BLOCKS: u32 = 32;
/// CUDA keeps this much shared memory of each block for itself.
const RESERVED_SHARED_MEMORY: u32 = 1024;

const NO_GPU_CODE: &str =
    "the emulator runs no GPU code: give the kernel a CPU body, or use `EmulatorOptions::skip_kernel_bodies`";

/// A kernel's CPU body, ready to launch.
#[derive(Debug)]
pub struct CpuFunction(pub(crate) Arc<Body>);

#[derive(Debug)]
pub(crate) struct Body {
    pub(crate) name: Arc<str>,
    /// Empty for a run-time list.
    pub(crate) params: &'static [ParamKind],
    /// `None` if it is skipped.
    pub(crate) host: Option<HostBody>,
}

pub(crate) fn refuse_gpu_code(kernel: &str) -> Error {
    Error::BadKernel { kernel: kernel.to_owned(), log: NO_GPU_CODE.to_owned() }
}

pub(crate) fn limits(info: &DeviceInfo) -> KernelLimits {
    KernelLimits::new(1024, info.shared_memory_per_block)
}

/// As many as if the kernel needed no registers, so that the emulator refuses no launch that such a card would take.
pub(crate) fn resident_blocks(info: &DeviceInfo, grid: &Grid) -> u32 {
    let by_threads = RESIDENT_THREADS / grid.threads.iter().product::<u32>().next_multiple_of(32).max(32);
    let [of_multiprocessor, of_block] =
        [info.shared_memory_per_block, grid.shared_memory].map(|bytes| bytes.saturating_add(RESERVED_SHARED_MEMORY));
    by_threads.min(of_multiprocessor / of_block).min(RESIDENT_BLOCKS).saturating_mul(info.multiprocessors)
}

impl CpuFunction {
    pub(crate) fn new(code: &KernelCode, is_skipped: bool) -> Self {
        let host = (!is_skipped).then(|| code.host.clone());
        Self(Arc::new(Body { name: code.name.clone(), params: code.params, host }))
    }
}

/// GPU code on an emulator that skips kernel bodies. Core holds the names and parameters of PTX to its text.
pub(crate) struct SkippedModule(pub(crate) KernelLimits);

impl LoadedModule<Cpu> for SkippedModule {
    fn function(&self, name: &str) -> Result<Option<EntryPoint<Cpu>>> {
        let function = CpuFunction(Arc::new(Body { name: name.into(), params: &[], host: None }));
        Ok(Some(EntryPoint { function, limits: self.0, parameter_sizes: None }))
    }

    fn function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn global(&self, _name: &str) -> Result<Option<(Address, usize)>> {
        Err(Error::Unavailable { what: "a module's global", reason: "the emulator runs no GPU code".to_owned() })
    }
}
