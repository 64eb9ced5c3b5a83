//! Plain, pitched and managed memory, and freeing from the host.

use std::sync::Arc;

use super::{Allocation, Free, MemoryKind, pool, stream_ordered, table};
use crate::{
    abi::{Out, Result, Status, export, require},
    context::Context,
    device::Capacity,
    lock,
    report::CallSite,
};

export! {
    cuMemAlloc_v2(address: Out<u64>, bytes: u64) => address.set_with(|| allocate_plain(bytes));
    cuMemAllocPitch_v2(address: Out<u64>, pitch: Out<u64>, width: u64, height: u64, element_bytes: u32) =>
        address.set_with(|| allocate_pitched(&pitch, width, height, element_bytes));
    cuMemAllocManaged(address: Out<u64>, bytes: u64, flags: u32) => address.set_with(|| allocate_managed(bytes, flags));
    cuMemFree_v2(address: u64) => free(address);
    cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) => give_capacity(&free, &total);
    cuMemGetAddressRange_v2(start: Out<u64>, bytes: Out<u64>, address: u64) => give_range(address, &start, &bytes);
}

const PITCH_UNIT: u64 = 512;
/// `CUmemAttach_flags`.
pub(super) const ATTACH_GLOBAL: u32 = 1;
pub(super) const ATTACH_HOST: u32 = 2;

/// Adds new memory of `context` to the table.
pub(super) fn allocate(context: &Context, kind: MemoryKind, bytes: u64) -> Result<Arc<Allocation>> {
    require(bytes != 0)?;
    Allocation::new(kind, bytes as usize, context.device.ordinal, context.handle).map(table::insert)
}

fn allocate_plain(bytes: u64) -> Result<u64> {
    let context = Context::current()?;
    let mut reservation = context.device.capacity.reservation();
    reservation.grow_to(bytes).or_else(|_| {
        pool::reclaim_unused();
        reservation.grow_to(bytes)
    })?;
    let allocation = allocate(&context, MemoryKind::Device, bytes)?;
    lock(&allocation.notes).reservation = Some(reservation);
    Ok(allocation.addresses.start)
}

fn allocate_pitched(pitch: &Out<u64>, width: u64, height: u64, element_bytes: u32) -> Result<u64> {
    require(matches!(element_bytes, 4 | 8 | 16) && !pitch.is_null())?;
    let row = width.checked_next_multiple_of(PITCH_UNIT).ok_or(Status::OUT_OF_MEMORY)?;
    let address = allocate_plain(row.saturating_mul(height))?;
    pitch.set(row).map(|()| address)
}

fn allocate_managed(bytes: u64, flags: u32) -> Result<u64> {
    let context = Context::current()?;
    require(matches!(flags, ATTACH_GLOBAL | ATTACH_HOST))?;
    let allocation = allocate(&context, MemoryKind::Managed, bytes)?;
    lock(&allocation.notes).syncs_operations = true;
    Ok(allocation.addresses.start)
}

/// The allocation that has `address`, unless the program has given it up.
pub(super) fn live(address: u64) -> Result<Arc<Allocation>> {
    table::find(address).filter(|it| !it.is_free_requested()).ok_or(Status::INVALID_VALUE)
}

pub(super) fn live_starting_at(address: u64) -> Result<Arc<Allocation>> {
    live(address).and_then(|allocation| require(allocation.addresses.start == address).map(|()| allocation))
}

fn free(address: u64) -> Result {
    if address == 0 {
        return Ok(());
    }
    let allocation = live_starting_at(address)?;
    match allocation.kind {
        MemoryKind::Device | MemoryKind::Managed => free_after_all_work(&allocation),
        MemoryKind::Pooled { .. } => stream_ordered::free_now(allocation),
        _ => Err(Status::INVALID_VALUE),
    }
}

pub(super) fn free_after_all_work(allocation: &Allocation) -> Result {
    synchronize_users(allocation)?;
    allocation.request_free()?;
    table::retire(allocation, Free { site: CallSite::capture(), operation: None });
    Ok(())
}

/// Synchronizes the context of `allocation`, and the others that may be using it.
pub(super) fn synchronize_users(allocation: &Allocation) -> Result {
    let is_user = |context: &Arc<Context>| {
        context.handle == allocation.context
            || allocation.is_visible_to_host() && context.device.ordinal != allocation.device
            || context.has_peer(allocation.context)
            || lock(&allocation.notes).other_users.contains(&context.handle)
    };
    Context::all().into_iter().filter(is_user).try_for_each(|context| {
        // Another device's fault is not this call's to report.
        context
            .synchronize()
            .or_else(|fault| if context.device.ordinal == allocation.device { Err(fault) } else { Ok(()) })
    })
}

fn give_capacity(free: &Out<u64>, total: &Out<u64>) -> Result {
    let context = Context::current()?;
    pool::release_unused();
    free.set_if_wanted(context.device.capacity.free());
    total.set_if_wanted(Capacity::TOTAL);
    Ok(())
}

fn give_range(address: u64, start: &Out<u64>, bytes: &Out<u64>) -> Result {
    Context::current()?;
    let allocation = live(address).or(Err(Status::NOT_FOUND))?;
    start.set_if_wanted(allocation.addresses.start);
    bytes.set_if_wanted(allocation.len());
    Ok(())
}
