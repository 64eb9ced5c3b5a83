//! Kernels: defined once, loaded for a device, and launched with typed arguments.

mod argument;
mod definition;
mod foreign;
mod param;

use std::{
    borrow::Cow,
    fmt,
    marker::PhantomData,
    sync::{Arc, Weak},
};

pub use argument::{Argument, Arguments};
use argument::{Packed, check_signature};
use definition::Check;
pub use definition::KernelDef;
pub use foreign::Foreign;
pub use param::{AtomicElement, Bare, In, InOut, Param, RawSlice, Shared, Signature};

use super::Queue;
use crate::{
    backend::{Backend, KernelLimits},
    base::{Error, Grid, OpName, Result},
    engine::{Command, DeviceCore, LoadedKernel},
};

/// A kernel with the signature `S`, loaded on one device. Clones are cheap.
pub struct Kernel<B: Backend, S> {
    loaded: LoadedKernel<B>,
    name: OpName,
    limits: KernelLimits,
    checks: Arc<[Check]>,
    /// For its identity alone.
    device: Weak<DeviceCore<B>>,
    _signature: PhantomData<fn(S) -> S>,
}

impl<B: Backend, S: Signature> Kernel<B, S> {
    pub(crate) fn load(device: &Arc<DeviceCore<B>>, definition: &KernelDef<S>) -> Result<Self> {
        check_signature::<S>()?;
        let (loaded, limits) = device.load(&definition.code)?;
        let (name, checks) = (OpName::Given(definition.code.name.clone()), definition.checks.as_slice().into());
        Ok(Self { loaded, name, limits, checks, device: Arc::downgrade(device), _signature: PhantomData })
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
        if kernel.device.as_ptr() != Arc::as_ptr(self.device_core()) {
            return Err(Error::WrongDevice { what: "kernel" });
        }
        kernel.limits.check(&grid)?;
        let mut packed = Packed::new();
        packed.fill(arguments, self.device_core())?;
        if let Some(failed) = kernel.checks.iter().find(|check| !(check.holds)(&grid, &packed.words)) {
            return Err(Error::Rejected {
                kernel: kernel.name().to_owned(),
                requirement: failed.requirement.to_string(),
            });
        }
        let command =
            Command::Launch { kernel: Cow::Borrowed(&kernel.loaded), grid, words: Cow::Borrowed(&packed.words) };
        // SAFETY: kernel and buffers are this device's, and the grid is within its limits. For a launch that
        // the checks accept, the definition promises that the body touches only these accesses.
        unsafe { self.submit(self.site(&kernel.name), &packed.accesses, command) }
    }
}

impl<B: Backend, S> Clone for Kernel<B, S> {
    fn clone(&self) -> Self {
        let (loaded, name, checks, device) =
            (self.loaded.clone(), self.name.clone(), self.checks.clone(), self.device.clone());
        Self { loaded, name, checks, device, ..*self }
    }
}

impl<B: Backend, S> fmt::Debug for Kernel<B, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.name.as_str()).finish_non_exhaustive()
    }
}
