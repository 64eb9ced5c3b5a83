//! What a launch is checked against, on its way to a queue.

use std::{borrow::Cow, sync::Arc};

use super::{Args, Arguments, Function, Kernel, Packed, Signature};
use crate::{
    api::{Device, Queue},
    backend::{ArgumentWords, Backend},
    base::{Error, Grid, Result},
    engine::{BufferAccess, Command, DeviceCore},
};

impl<B: Backend, S: Signature> Kernel<B, S> {
    #[inline]
    fn check_grid(&self, device: &Arc<DeviceCore<B>>, grid: &Grid) -> Result<()> {
        if self.device.as_ptr() != Arc::as_ptr(device) {
            return Err(Error::WrongDevice { what: "kernel" });
        }
        self.function.limits.check(grid)
    }

    #[inline(never)]
    fn check_cooperative(&self, device: &DeviceCore<B>, grid: &Grid) -> Result<()> {
        let max = device.backend.resident_blocks(&self.function.loaded.0, grid)?.into();
        match grid.blocks.iter().map(|blocks| u64::from(*blocks)).product() {
            found if found > max => {
                Err(Error::BadGrid { what: "the number of blocks of a cooperative launch", found, min: 1, max })
            }
            _ => Ok(()),
        }
    }
}

impl<B: Backend> Device<B> {
    /// How many blocks of `kernel`, with the threads and shared memory of `grid`, can run at once. A
    /// [cooperative](Grid::cooperative) launch can have that many.
    pub fn resident_blocks<S: Signature>(&self, kernel: &Kernel<B, S>, grid: Grid) -> Result<u32> {
        let grid = Grid { blocks: [1; 3], ..grid };
        kernel.check_grid(&self.0, &grid)?;
        self.0.backend.resident_blocks(&kernel.function.loaded.0, &grid)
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
        kernel.check_grid(self.device_core(), &grid)?;
        let mut packed = Packed::new();
        packed.fill(arguments, self.device_core())?;
        let words = ArgumentWords { words: &packed.words, slots: &kernel.slots };
        // SAFETY: for a launch that the checks accept, the definition promises that the body touches only these accesses.
        unsafe { self.submit_launch(kernel, grid, words, &packed.accesses) }
    }

    /// Launches `function` with a list of arguments. It is ordered and checked by the accesses in that list.
    ///
    /// Where the function's parameters are known, a list with another count or other sizes is [`Error::BadKernel`]. They
    /// are known for PTX, and for other code on a driver for CUDA 12.4 or later.
    ///
    /// # Safety
    /// - The arguments have the types that the function takes, and with this grid it touches only valid memory.
    /// - Of this library's memory, it touches only what the list passes or declares, and only as it says.
    #[track_caller]
    pub unsafe fn launch_with(&self, function: &Function<B>, grid: Grid, arguments: Args<'_, B>) -> Result<()> {
        function.check_grid(self.device_core(), &grid)?;
        arguments.check(self.device_core())?;
        function.check_parameters(&arguments.0.slots)?;
        let words = ArgumentWords { words: &arguments.0.words, slots: &arguments.0.slots };
        // SAFETY: the caller's duty.
        unsafe { self.submit_launch(function, grid, words, &arguments.0.accesses) }
    }

    /// # Safety
    /// - Kernel and buffers are this device's, the grid is within its limits, and the words are its arguments.
    /// - If its checks accept them, it touches only `accesses`.
    #[inline(always)]
    #[track_caller]
    unsafe fn submit_launch<S: Signature>(
        &self,
        kernel: &Kernel<B, S>,
        grid: Grid,
        ArgumentWords { words, slots }: ArgumentWords<'_>,
        accesses: &[BufferAccess<'_, B>],
    ) -> Result<()> {
        if grid.is_cooperative {
            kernel.check_cooperative(self.device_core(), &grid)?;
        }
        if let Some(failed) = kernel.checks.iter().find(|check| !(check.holds)(&grid, words)) {
            return Err(Error::Rejected {
                kernel: kernel.name().to_owned(),
                requirement: failed.requirement.to_string(),
            });
        }
        let command = Command::Launch {
            kernel: Cow::Borrowed(&kernel.function.loaded),
            grid,
            words: words.into(),
            slots: slots.into(),
        };
        // SAFETY: the caller's duty.
        unsafe { self.submit(self.site(&kernel.name), accesses, command) }
    }
}
