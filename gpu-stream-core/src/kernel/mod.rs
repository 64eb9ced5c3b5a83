//! Kernels: defined once, loaded for a device, and launched with typed arguments.

mod argument;
mod definition;
mod foreign;
mod grid;
mod param;

use std::{
    fmt,
    marker::PhantomData,
    sync::{Arc, Weak},
};

pub(crate) use argument::MOST_PARAMS;
pub use argument::{Argument, Arguments};
use argument::{Packed, check_signature};
use definition::Check;
pub use definition::{GpuCode, KernelDef};
pub use foreign::Foreign;
pub use grid::Grid;
pub use param::{AtomicElement, Bare, In, InOut, Param, RawSlice, Shared, Signature};

use crate::{Backend, Error, Queue, Result, backend::KernelLimits, device, order::OpName, queue::Command};

/// What the device keeps of a kernel.
pub(crate) struct Module<B: Backend> {
    pub(crate) function: B::Function,
}

/// A kernel with the signature `S`, loaded on one device. Clones are cheap.
pub struct Kernel<B: Backend, S> {
    module: Arc<Module<B>>,
    name: OpName,
    limits: KernelLimits,
    checks: Arc<[Check]>,
    /// For its identity alone.
    device: Weak<device::Shared<B>>,
    _signature: PhantomData<fn(S) -> S>,
}

impl<B: Backend, S: Signature> Kernel<B, S> {
    pub(crate) fn load(device: &Arc<device::Shared<B>>, definition: &KernelDef<S>) -> Result<Self> {
        check_signature::<S>()?;
        let (function, limits) = device.backend.load(&definition.code)?;
        let module = Arc::new(Module { function });
        device.modules.lock().push(module.clone());
        let (name, checks) = (OpName::Given(definition.code.name.clone()), definition.checks.as_slice().into());
        Ok(Self { module, name, limits, checks, device: Arc::downgrade(device), _signature: PhantomData })
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }
}

impl<B: Backend> Queue<B> {
    /// Launches `kernel`. In `arguments`, `&x` is a read or a shared access, and `&mut y` a write.
    #[track_caller]
    pub fn launch<'a, S: Signature>(
        &self,
        kernel: &Kernel<B, S>,
        grid: Grid,
        arguments: impl Arguments<'a, B, S>,
    ) -> Result<()> {
        if kernel.device.as_ptr() != Arc::as_ptr(self.shared()) {
            return Err(Error::WrongDevice { what: "kernel" });
        }
        grid.check(&kernel.limits)?;
        let mut packed = Packed::new();
        packed.fill(arguments, self.shared())?;
        if let Some(failed) = kernel.checks.iter().find(|check| !(check.holds)(&grid, &packed.words)) {
            return Err(Error::Rejected {
                kernel: kernel.name().to_owned(),
                requirement: failed.requirement.to_string(),
            });
        }
        let command = Command::Launch { module: &kernel.module, grid: &grid, words: &packed.words };
        // SAFETY: kernel and buffers are this device's, and the grid is within its limits. For a launch that
        // the checks accept, the definition promises that the body touches only these uses.
        unsafe { self.submit(self.site(&kernel.name), &packed.uses, command) }
    }
}

impl<B: Backend, S> Clone for Kernel<B, S> {
    fn clone(&self) -> Self {
        let (module, name, checks, device) =
            (self.module.clone(), self.name.clone(), self.checks.clone(), self.device.clone());
        Self { module, name, checks, device, ..*self }
    }
}

impl<B: Backend, S> fmt::Debug for Kernel<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name.as_str()).finish_non_exhaustive()
    }
}
