//! The devices that the program sees.

mod attributes;
mod capacity;
mod identity;
pub(crate) mod limits;

use std::sync::{LazyLock, Mutex};

pub(crate) use capacity::{Capacity, Reservation};
use identity::Identity;

use crate::{
    abi::{Out, Result, Status, export},
    context::PrimaryContext,
    engine::DeviceFault,
    report::settings,
};

export! {
    cuDeviceGetCount(count: Out<i32>) => count.set(all().len() as i32);
    cuDeviceGet(device: Out<i32>, ordinal: i32) => device.set_with(|| get(ordinal).map(|_| ordinal));
    cuDeviceTotalMem(bytes: Out<u32>, device: i32) => bytes.set_with(|| get(device).map(|_| u32::MAX));
    cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) => bytes.set_with(|| get(device).map(|_| Capacity::TOTAL));
}

export! {
    before_init:
    cuDriverGetVersion(version: Out<i32>) => version.set(DRIVER_VERSION);
}

/// CUDA 13.0.
pub(crate) const DRIVER_VERSION: i32 = 13_000;

pub(crate) struct Device {
    pub(crate) ordinal: usize,
    pub(crate) fault: DeviceFault,
    pub(crate) primary: Mutex<PrimaryContext>,
    pub(crate) capacity: Capacity,
    identity: Identity,
}

/// All devices, or why `cuInit` fails.
pub(crate) fn visible() -> Result<&'static [Device]> {
    static DEVICES: LazyLock<Result<Vec<Device>>> = LazyLock::new(|| {
        let installed = Vec::from_iter((0..settings().devices).map(Identity));
        let chosen = match std::env::var_os("CUDA_VISIBLE_DEVICES") {
            Some(list) => choose(&list.to_string_lossy(), &installed)?,
            None => installed,
        };
        let device = |(ordinal, identity)| Device {
            ordinal,
            fault: DeviceFault::default(),
            primary: Mutex::default(),
            capacity: Capacity::default(),
            identity,
        };
        Ok(chosen.into_iter().enumerate().map(device).collect())
    });
    DEVICES.as_deref().map_err(|status| *status)
}

pub(crate) fn all() -> &'static [Device] {
    visible().unwrap_or_default()
}

/// The list ends at the first entry that names no device.
fn choose(list: &str, installed: &[Identity]) -> Result<Vec<Identity>> {
    let mut chosen = Vec::new();
    for &identity in list.split(',').map_while(|entry| installed.iter().find(|it| it.is_named_by(entry.trim()))) {
        if chosen.contains(&identity) {
            return Err(Status::INVALID_DEVICE);
        }
        chosen.push(identity);
    }
    if chosen.is_empty() { Err(Status::NO_DEVICE) } else { Ok(chosen) }
}

/// A `CUdevice` is its ordinal.
pub(crate) fn get(device: i32) -> Result<&'static Device> {
    usize::try_from(device).ok().and_then(|ordinal| all().get(ordinal)).ok_or(Status::INVALID_DEVICE)
}
