//! The devices that the program sees.

use std::sync::{LazyLock, Mutex};

use crate::{
    abi::{Out, Result, Status, export},
    context::PrimaryContext,
    engine::DeviceFault,
    report::settings,
};

export! {
    cuDeviceGetCount(count: Out<i32>) => count.set(all().len() as i32);
    cuDeviceGet(device: Out<i32>, ordinal: i32) => device.set_with(|| get(ordinal).map(|_| ordinal));
}

export! {
    before_init:
    cuDriverGetVersion(version: Out<i32>) => version.set(13_000);
}

pub(crate) struct Device {
    pub(crate) ordinal: usize,
    pub(crate) fault: DeviceFault,
    pub(crate) primary: Mutex<PrimaryContext>,
}

pub(crate) fn all() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
        let device = |ordinal| Device { ordinal, fault: DeviceFault::default(), primary: Mutex::default() };
        (0..visible_count(&std::env::var("CUDA_VISIBLE_DEVICES").ok(), settings().devices)).map(device).collect()
    });
    &DEVICES
}

/// All devices are alike, so only their number matters. The list ends at the first entry that names none.
fn visible_count(list: &Option<String>, devices: usize) -> usize {
    let names_one = |entry: &&str| entry.trim().parse().is_ok_and(|ordinal: usize| ordinal < devices);
    list.as_ref().map_or(devices, |list| list.split(',').take_while(names_one).count().min(devices))
}

/// A `CUdevice` is its ordinal.
pub(crate) fn get(device: i32) -> Result<&'static Device> {
    usize::try_from(device).ok().and_then(|ordinal| all().get(ordinal)).ok_or(Status::INVALID_DEVICE)
}
