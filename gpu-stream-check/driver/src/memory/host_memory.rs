//! Pinned and registered memory. All of it is mapped on every device, at the host's address.

use std::sync::Mutex;

use super::{
    Allocation, MemoryKind,
    device_memory::{allocate, free_after_all_work, live, live_starting_at, synchronize_users},
    region::is_mapped,
    table,
};
use crate::{
    abi::{Out, Result, Status, export, require},
    context::Context,
    lock, report,
};

export! {
    cuMemAllocHost_v2(address: Out<u64>, bytes: u64) => address.set_with(|| allocate_pinned(bytes, 0));
    cuMemHostAlloc(address: Out<u64>, bytes: u64, flags: u32) => address.set_with(|| allocate_pinned(bytes, flags));
    cuMemFreeHost(address: u64) => free_pinned(address);
    cuMemHostRegister | cuMemHostRegister_v2 (address: u64, bytes: u64, flags: u32) => register(address, bytes, flags);
    cuMemHostUnregister(address: u64) => unregister(address);
    cuMemHostGetFlags(flags: Out<u32>, address: u64) => flags.set_with(|| flags_of(address));
    cuMemHostGetDevicePointer_v2(on_device: Out<u64>, address: u64, flags: u32) => on_device.set_with(|| device_address(address, flags));
}

/// Pages are committed only when they are written, so the host itself would refuse almost no size.
const MOST_PINNED_BYTES: u64 = 256 << 30;

const PORTABLE: u32 = 1;
const DEVICE_MAP: u32 = 2;
/// For pinning only.
const WRITE_COMBINED: u32 = 4;
/// For registering only.
const IO_MEMORY: u32 = 4;
pub(super) const READ_ONLY: u32 = 8;

fn allocate_pinned(bytes: u64, flags: u32) -> Result<u64> {
    let context = Context::current()?;
    require(flags & !(PORTABLE | DEVICE_MAP | WRITE_COMBINED) == 0)?;
    match bytes {
        0 => Ok(0),
        1..=MOST_PINNED_BYTES => Ok(allocate(&context, MemoryKind::Pinned { flags }, bytes)?.addresses.start),
        _ => Err(Status::OUT_OF_MEMORY),
    }
}

fn free_pinned(address: u64) -> Result {
    if address == 0 {
        return Ok(());
    }
    let allocation = live_starting_at(address)?;
    require(matches!(allocation.kind, MemoryKind::Pinned { .. }))?;
    free_after_all_work(&allocation)
}

fn register(address: u64, bytes: u64, flags: u32) -> Result {
    /// Of two threads that register the same bytes, one is refused.
    static REGISTERING: Mutex<()> = Mutex::new(());
    let context = Context::current()?;
    let addresses = address..address.saturating_add(bytes);
    require(flags & !(PORTABLE | DEVICE_MAP | IO_MEMORY | READ_ONLY) == 0 && bytes != 0 && is_mapped(&addresses))?;
    if flags & IO_MEMORY != 0 {
        return Err(report::unsupported("CU_MEMHOSTREGISTER_IOMEMORY"));
    }
    let _alone = lock(&REGISTERING);
    match table::overlapping(addresses.clone()).map(|other| other.kind.clone()) {
        Some(MemoryKind::Registered { .. }) => Err(Status::HOST_MEMORY_ALREADY_REGISTERED),
        Some(_) => Err(Status::INVALID_VALUE),
        None => {
            let (kind, owner) = (MemoryKind::Registered { flags }, (context.device.ordinal, context.handle));
            // SAFETY: the addresses are the program's, and it must keep them until it unregisters them.
            table::insert(unsafe { Allocation::lent(kind, addresses, owner, ()) });
            Ok(())
        }
    }
}

fn unregister(address: u64) -> Result {
    require(address != 0)?;
    let allocation = live(address).or(Err(Status::HOST_MEMORY_NOT_REGISTERED))?;
    require(matches!(allocation.kind, MemoryKind::Registered { .. }) && allocation.addresses.start == address)?;
    synchronize_users(&allocation)?;
    allocation.request_free().map(|()| table::remove(&allocation))
}

fn flags_of(address: u64) -> Result<u32> {
    Context::current()?;
    match live(address)?.kind {
        MemoryKind::Pinned { flags } => Ok(flags & WRITE_COMBINED | DEVICE_MAP),
        MemoryKind::Registered { flags } => Ok(flags & PORTABLE | DEVICE_MAP),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn device_address(address: u64, flags: u32) -> Result<u64> {
    require(flags == 0).and(flags_of(address)).map(|_| address)
}
