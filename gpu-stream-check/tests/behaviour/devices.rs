//! Devices and their attributes.

use std::ffi::{CStr, c_char};

use crate::support::*;

pub const TESTS: &[Test] = tests![
    device_describes_itself,
    two_devices_differ_and_are_peers.with_two_devices(),
    no_device_is_visible.with_variable("CUDA_VISIBLE_DEVICES", ""),
    negative_ordinal_hides_every_device.with_variable("CUDA_VISIBLE_DEVICES", "-1,0"),
    list_of_visible_devices_ends_at_a_bad_entry.with_variable("CUDA_VISIBLE_DEVICES", "0,99,1"),
    repeated_visible_device_is_refused.with_variable("CUDA_VISIBLE_DEVICES", "0,0"),
    second_device_alone_is_visible.with_two_devices().with_variable("CUDA_VISIBLE_DEVICES", "1"),
    absent_features_are_not_claimed.on_stand_in_only(),
];

use CUdevice_attribute::*;

unsafe fn attribute(attribute: CUdevice_attribute) -> i32 {
    get!(|value| cuDeviceGetAttribute(value, attribute, 0))
}

unsafe fn bus_id(device: CUdevice) -> [c_char; 16] {
    get!(|text: [c_char; 16]| cuDeviceGetPCIBusId(text.cast(), 16, device))
}

unsafe fn device_describes_itself() {
    ok!(cuInit(0));
    let count = get!(|count| cuDeviceGetCount(count));
    expect_eq!(get!(|device| cuDeviceGet(device, 0)), 0);
    for bad in [-1, count] {
        expect!(cuDeviceGet(&mut 0, bad), CUDA_ERROR_INVALID_DEVICE);
        expect!(cuDeviceTotalMem_v2(&mut 0, bad), CUDA_ERROR_INVALID_DEVICE);
        expect!(cuDeviceGetAttribute(&mut 0, CU_DEVICE_ATTRIBUTE_WARP_SIZE, bad), CUDA_ERROR_INVALID_DEVICE);
    }
    // The first version of the call has 32 bits.
    expect_eq!(get!(|bytes: u32| by_name!(cuDeviceTotalMem(bytes, 0))), u32::MAX);
    expect!(cuDeviceGetCount(null_mut()), CUDA_ERROR_INVALID_VALUE);
    for bad in [0, 9999] {
        expect!(by_name!(cuDeviceGetAttribute(&mut 0, bad, 0)), CUDA_ERROR_INVALID_VALUE);
    }
    let launch_limits =
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10].map(|id| get!(|value: i32| by_name!(cuDeviceGetAttribute(value, id, 0))));
    expect_eq!(launch_limits, [1024, 1024, 1024, 64, i32::MAX, 65535, 65535, 49152, 65536, 32]);
    expect_eq!(attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING), 1);
    expect_eq!(attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED), 1);
    let (mut major, mut minor) = (0, 0);
    ok!(cuDeviceComputeCapability(&mut major, &mut minor, 0));
    expect_eq!(major, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    expect_eq!(minor, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    let properties = get!(|properties| cuDeviceGetProperties(properties, 0));
    expect_eq!((properties.maxThreadsDim, properties.SIMDWidth, properties.textureAlign), ([1024, 1024, 64], 32, 512));

    let mut name = [1; 8];
    ok!(cuDeviceGetName(name.as_mut_ptr(), 4, 0));
    expect_eq!(name[3..], [0, 1, 1, 1, 1]);

    let [domain, bus, slot] =
        [CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID]
            .map(|id| attribute(id));
    expect_eq!(CStr::from_ptr(bus_id(0).as_ptr()).to_string_lossy(), format!("{domain:04X}:{bus:02X}:{slot:02X}.0"));
    for text in [format!("{domain:08x}:{bus:x}:{slot:x}.0\0"), format!("{domain:x}:{bus:X}:{slot:x}\0")] {
        expect_eq!(get!(|device| cuDeviceGetByPCIBusId(device, text.as_ptr().cast())), 0, "{text:?}");
    }
    expect!(cuDeviceGetByPCIBusId(&mut 0, c"7777:77:17.0".as_ptr()), CUDA_ERROR_INVALID_DEVICE);
    expect!(cuDeviceGetByPCIBusId(&mut 0, c"text".as_ptr()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuDeviceGetPCIBusId(name.as_mut_ptr(), 4, 0), CUDA_ERROR_INVALID_VALUE);
    expect!(by_name!(cuDeviceGetP2PAttribute(&mut 0, 2, 0, 0)), CUDA_ERROR_INVALID_DEVICE);
}

unsafe fn two_devices_differ_and_are_peers() {
    ok!(cuInit(0));
    expect_that!(get!(|uuid| cuDeviceGetUuid_v2(uuid, 0)).bytes != get!(|uuid| cuDeviceGetUuid_v2(uuid, 1)).bytes);
    expect_eq!(get!(|device| cuDeviceGetByPCIBusId(device, bus_id(1).as_ptr())), 1);
    expect_eq!(get!(|has_access: i32| by_name!(cuDeviceGetP2PAttribute(has_access, 2, 0, 1))), 1);
    expect!(by_name!(cuDeviceGetP2PAttribute(&mut 0, 99, 0, 1)), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn no_device_is_visible() {
    expect!(cuInit(0), CUDA_ERROR_NO_DEVICE);
    expect!(cuDeviceGetCount(&mut 0), CUDA_ERROR_NOT_INITIALIZED);
}

unsafe fn negative_ordinal_hides_every_device() {
    expect!(cuInit(0), CUDA_ERROR_NO_DEVICE);
}

unsafe fn list_of_visible_devices_ends_at_a_bad_entry() {
    ok!(cuInit(0));
    expect_eq!(get!(|count| cuDeviceGetCount(count)), 1);
}

unsafe fn repeated_visible_device_is_refused() {
    expect!(cuInit(0), CUDA_ERROR_INVALID_DEVICE);
}

unsafe fn second_device_alone_is_visible() {
    context();
    expect_eq!(get!(|count| cuDeviceGetCount(count)), 1);
    expect_eq!(get!(|device| cuCtxGetDevice(device)), 0);
}

unsafe fn absent_features_are_not_claimed() {
    ok!(cuInit(0));
    for feature in [
        CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH,
        CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
        CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
        CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
        CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
        CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED,
    ] {
        expect_eq!(attribute(feature), 0, "{feature:?}");
    }
}
