//! The suite's kernels, each with a CPU body and PTX.

use std::{sync::atomic::Ordering, time::Duration};

use gpu_stream::{Result, Shared, View, ViewMut, prelude::*};

const PTX: &str = include_str!("../kernels/kernels.ptx");

/// All the suite's kernels, loaded on one device.
#[derive(Debug)]
pub struct Kernels<B: Backend> {
    /// `target += source`, wrapping.
    pub add: Kernel<B, (In<u32>, InOut<u32>)>,
    /// Adds the scalar to each element, atomically.
    pub bump: Kernel<B, (Shared<u32>, u32)>,
    /// Takes at least this many microseconds, and touches nothing.
    pub delay: Kernel<B, (u64,)>,
    /// Faults the device.
    pub trap: Kernel<B, ()>,
}

/// The suite's kernels before they are loaded. Each has a CPU body and PTX, and a backend can add its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Definitions {
    /// `target[i] += source[i]`, wrapping, for each element. The slices are equally long.
    pub add: KernelDef<(In<u32>, InOut<u32>)>,
    /// Adds the scalar to each element, atomically and wrapping.
    pub bump: KernelDef<(Shared<u32>, u32)>,
    /// Takes at least this many microseconds, and touches nothing.
    pub delay: KernelDef<(u64,)>,
    /// Faults the device.
    pub trap: KernelDef<()>,
}

/// Gives the suite's kernels a backend's [own kind of code](KernelDef::backend_code).
pub type AddBodies = fn(Definitions) -> Definitions;

/// The [`AddBodies`] of a backend that runs PTX or CPU bodies.
pub(crate) const NO_MORE_BODIES: AddBodies = std::convert::identity;

impl Definitions {
    /// Under a seeded schedule `delay` does not sleep, as time orders nothing there.
    fn new(is_seeded: bool) -> Self {
        let add = KernelDef::<(In<u32>, InOut<u32>)>::new("add", |_, (source, target)| {
            target.iter_mut().zip(source).for_each(|(target, source)| *target = target.wrapping_add(*source));
        })
        .check("both slices are equally long", |_, (source, target)| source == target);
        let bump = KernelDef::<(Shared<u32>, u32)>::new("bump", |_, (counts, amount)| {
            for count in counts {
                count.fetch_add(amount, Ordering::Relaxed);
            }
        });
        let delay = KernelDef::<(u64,)>::new("delay", move |_, (micros,)| {
            if !is_seeded {
                std::thread::sleep(Duration::from_micros(micros));
            }
        });
        // Unlike `panic!`, this does not print.
        let trap = KernelDef::<()>::new("trap", |_, ()| std::panic::resume_unwind(Box::new("trap")));
        let ptx = || GpuCode::ptx(PTX);
        // SAFETY: the signatures are those in `kernels.cu`, and each body stays within the length that it is
        // given, which for `add` the check makes that of both slices.
        unsafe {
            Self {
                add: add.gpu(ptx(), "add"),
                bump: bump.gpu(ptx(), "bump"),
                delay: delay.gpu(ptx(), "delay"),
                trap: trap.gpu(ptx(), "trap"),
            }
        }
    }
}

/// Whether kernels run their CPU bodies on `device`. No gate may be shut.
pub(crate) fn runs_cpu_bodies<B: Backend>(device: &Device<B>) -> bool {
    device.load(&KernelDef::<()>::new("no GPU body", |_, ()| {})).is_ok()
}

impl<B: Backend> Kernels<B> {
    /// Loads them all. On CUDA no gate may be shut meanwhile.
    pub fn load(device: &Device<B>) -> Result<Self> {
        Self::load_with(device, NO_MORE_BODIES)
    }

    /// [`load`](Self::load) for a backend with its own kind of kernel code.
    pub fn load_with(device: &Device<B>, add_bodies: AddBodies) -> Result<Self> {
        let Definitions { add, bump, delay, trap } = add_bodies(Definitions::new(device.backend().stepper().is_some()));
        Ok(Self {
            add: device.load(&add)?,
            bump: device.load(&bump)?,
            delay: device.load(&delay)?,
            trap: device.load(&trap)?,
        })
    }

    /// Launches `add` on `queue`.
    #[track_caller]
    pub fn add<'a>(
        &self,
        queue: &Queue<B>,
        source: impl Into<View<'a, B, u32>>,
        target: impl Into<ViewMut<'a, B, u32>>,
    ) -> Result<()> {
        let target = target.into();
        queue.launch(&self.add, Grid::linear(target.len()), (source, target))
    }

    /// Launches `delay` on `queue`.
    #[track_caller]
    pub fn delay(&self, queue: &Queue<B>, micros: u64) -> Result<()> {
        queue.launch(&self.delay, Grid::new([1; 3], [1; 3]), (micros,))
    }
}
