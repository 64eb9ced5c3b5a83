//! Each device's primary context.

use super::{Context, configuration::valid_flags};
use crate::{
    abi::{Handle, Out, Result, Status, export},
    device, lock,
};

export! {
    cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) => context.set_with(|| retain(device));
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2 (device: i32) => release(device);
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2 (device: i32) => reset(device);
    cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2 (device: i32, flags: u32) => set_flags(device, flags);
    cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, is_active: Out<i32>) => get_state(device, &flags, &is_active);
}

/// It is *active* while its handle names a context.
pub(crate) struct PrimaryContext {
    handle: Handle,
    retains: usize,
    /// Those that it gets when it becomes active.
    flags: u32,
}

impl Default for PrimaryContext {
    fn default() -> Self {
        Self { handle: Handle::unique(), retains: 0, flags: 0 }
    }
}

impl PrimaryContext {
    fn deactivate(&mut self) {
        Context::get(self.handle).iter().for_each(|context| context.close());
        self.flags = 0;
    }
}

pub(super) fn is_primary(handle: Handle) -> bool {
    device_of(handle).is_some()
}

/// Of a primary context, even if that is not active.
pub(super) fn device_of(handle: Handle) -> Option<usize> {
    device::all().iter().position(|device| lock(&device.primary).handle == handle)
}

fn retain(device: i32) -> Result<Handle> {
    let device = device::get(device)?;
    let mut primary = lock(&device.primary);
    Context::get(primary.handle).or_else(|_| Context::open(primary.handle, device, primary.flags))?;
    primary.retains += 1;
    Ok(primary.handle)
}

fn release(device: i32) -> Result {
    let mut primary = lock(&device::get(device)?.primary);
    primary.retains = primary.retains.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
    if primary.retains == 0 {
        primary.deactivate();
    }
    Ok(())
}

fn reset(device: i32) -> Result {
    device::get(device).map(|device| lock(&device.primary).deactivate())
}

fn set_flags(device: i32, flags: u32) -> Result {
    let mut primary = lock(&device::get(device)?.primary);
    primary.flags = valid_flags(flags)?;
    Context::get(primary.handle).iter().for_each(|context| lock(&context.configuration).flags = flags);
    Ok(())
}

fn get_state(device: i32, flags: &Out<u32>, is_active: &Out<i32>) -> Result {
    let primary = lock(&device::get(device)?.primary);
    let context = Context::get(primary.handle);
    flags.set(context.as_ref().map_or(primary.flags, |context| lock(&context.configuration).flags))?;
    is_active.set(context.is_ok().into())
}
