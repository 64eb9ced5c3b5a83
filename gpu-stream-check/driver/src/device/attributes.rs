//! What a device says that it is and can do: what an H100 says, but for the features that the stand-in lacks.

use super::{Device, get, limits::*};
use crate::abi::{Out, Result, Status, export};

export! {
    cuDeviceGetAttribute(value: Out<i32>, id: u32, device: i32) => value.set_with(|| attribute(get(device)?, id));
    cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) =>
        get(device).and_then(|_| major.set(CAPABILITY.0 as i32)).and_then(|()| minor.set(CAPABILITY.1 as i32));
    cuDeviceGetProperties(properties: Out<i32>, device: i32) => write_properties(get(device)?, &properties);
    cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) => can.set((get(device)?.ordinal != get(peer)?.ordinal).into());
    cuDeviceGetP2PAttribute(value: Out<i32>, id: u32, source: i32, target: i32) => value.set_with(|| link_attribute(id, source, target));
    cuDeviceGetExecAffinitySupport(is_supported: Out<i32>, _kind: u32, device: i32) => get(device).and_then(|_| is_supported.set(0));
}

/// The last `CUdevice_attribute` of CUDA 13.0.
const LAST_ATTRIBUTE: u32 = 147;

fn attribute(device: &Device, id: u32) -> Result<i32> {
    Ok(match id {
        1 => MOST_BLOCK_THREADS as i32,
        2..=4 => MOST_THREADS[id as usize - 2] as i32,
        5..=7 => MOST_BLOCKS[id as usize - 5] as i32,
        8 => DEFAULT_SHARED_BYTES as i32,
        9 => MOST_CONSTANT_BYTES as i32,
        10 => WARP_THREADS as i32,
        11 => i32::MAX,      // pitch
        12 | 82 => 64 << 10, // registers of a block, and of a multiprocessor
        13 => 1_980_000,     // clock, in kHz
        14 | 30 => 512,      // alignment of textures and surfaces
        16 => MULTIPROCESSORS as i32,
        33 => device.identity.pci_bus(),
        36 => 2_619_000, // memory clock, in kHz
        37 => 5120,      // bits of the memory bus
        38 => 50 << 20,  // L2 cache
        39 => (RESIDENT_WARPS * WARP_THREADS) as i32,
        40 => 3,  // copy engines
        51 => 32, // alignment of a texture's pitch
        75 => CAPABILITY.0 as i32,
        76 => CAPABILITY.1 as i32,
        81 => RESIDENT_SHARED_BYTES as i32,
        85 => device.identity.index(), // its board
        87 => 2,                       // speed of single precision, over that of double
        97 => MOST_SHARED_BYTES as i32,
        106 => RESIDENT_BLOCKS as i32,
        108 => 32_768_000, // persisting L2
        109 => 128 << 20,  // window of an access policy
        111 => RESERVED_SHARED_BYTES as i32,
        126 => 4,                     // domains of memory synchronization
        131 => -1,                    // its NUMA node
        15 | 31 | 78 | 90 | 95 => 1, // overlapping copies, concurrent kernels, priorities, preemption, cooperative launches
        32 | 79 | 80 => 1,           // ECC, and L1 for global and local memory
        19 | 41 | 91 | 99 | 113 => 1, // mapped memory, unified addresses, and registering: at the same address, read-only
        83 | 89 | 115 => 1,           // managed memory, concurrent access to it, and pools
        122 | 123 => 1,               // waits on memory: of 64 bits, and with NOR
        // No textures, surfaces, clusters, tensor maps, virtual memory, IPC, RDMA or access to pageable memory.
        _ if (1..=LAST_ATTRIBUTE).contains(&id) => 0,
        _ => return Err(Status::INVALID_VALUE),
    })
}

/// Each field of a `CUdevprop` is an attribute.
fn write_properties(device: &Device, properties: &Out<i32>) -> Result {
    (1..=14).try_for_each(|id| properties.set_at(id as usize - 1, attribute(device, id)?))
}

fn link_attribute(id: u32, source: i32, target: i32) -> Result<i32> {
    if get(source)?.ordinal == get(target)?.ordinal {
        return Err(Status::INVALID_DEVICE);
    }
    match id {
        2 | 3 => Ok(1),     // access, and atomics
        1 | 4 | 5 => Ok(0), // rank, arrays, and only some atomics
        _ => Err(Status::INVALID_VALUE),
    }
}
