//! What the driver says of a pointer.

use super::{
    Allocation, MemoryKind,
    copy::{DEVICE, HOST},
    device_memory::live,
    location::NO_DEVICE,
};
use crate::{
    abi::{Handle, In, Out, Result, Status, export, require},
    context::Context,
    kernel::can_reach,
    lock, report,
};

export! {
    cuPointerGetAttribute(value: Out<u64>, id: u32, address: u64) => of_allocation(&*live(address)?, id, address)?.ok_or(Status::INVALID_VALUE)?.give(&value);
    cuPointerGetAttributes(count: u32, ids: In<u32>, values: In<Out<u64>>, address: u64) => give_all(count as usize, &ids, &values, address);
    cuPointerSetAttribute(value: In<u32>, id: u32, address: u64) => set(address, id, value.get()?);
}

/// `CUpointer_attribute`.
const CONTEXT: u32 = 1;
const MEMORY_TYPE: u32 = 2;
const DEVICE_POINTER: u32 = 3;
const HOST_POINTER: u32 = 4;
const P2P_TOKENS: u32 = 5;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_MANAGED: u32 = 8;
const DEVICE_ORDINAL: u32 = 9;
const IS_LEGACY_IPC_CAPABLE: u32 = 10;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const MAPPED: u32 = 13;
const ALLOWED_HANDLE_TYPES: u32 = 14;
const IS_RDMA_CAPABLE: u32 = 15;
const ACCESS_FLAGS: u32 = 16;
const POOL: u32 = 17;
const MAPPING_SIZE: u32 = 18;
const MAPPING_START: u32 = 19;
const MEMORY_BLOCK_ID: u32 = 20;
const IS_DECOMPRESS_CAPABLE: u32 = 21;

enum Value {
    Narrow(u32),
    Wide(u64),
}

impl Value {
    fn give(self, out: &Out<u64>) -> Result {
        match self {
            Self::Narrow(value) => out.cast().set(value),
            Self::Wide(value) => out.set(value),
        }
    }
}

/// `None` for a pointer that it does not have.
fn of_allocation(allocation: &Allocation, id: u32, address: u64) -> Result<Option<Value>> {
    use Value::{Narrow, Wide};
    let is_reachable = || Context::current().ok().is_none_or(|context| can_reach(&context, allocation));
    Ok(Some(match (id, &allocation.kind) {
        (CONTEXT, _) => Wide(allocation.context.0),
        (MEMORY_TYPE, MemoryKind::Pinned { .. } | MemoryKind::Registered { .. }) => Narrow(HOST),
        (MEMORY_TYPE, _) => Narrow(DEVICE),
        (DEVICE_POINTER, _) => return Ok(is_reachable().then_some(Wide(address))),
        (HOST_POINTER, _) => return Ok(allocation.is_visible_to_host().then_some(Wide(address))),
        (P2P_TOKENS, _) => return Err(report::unsupported("CU_POINTER_ATTRIBUTE_P2P_TOKENS")),
        (SYNC_MEMOPS, _) => Narrow(lock(&allocation.notes).syncs_operations.into()),
        (BUFFER_ID | MEMORY_BLOCK_ID, _) => Wide(allocation.number),
        (IS_MANAGED, _) => Narrow(allocation.is_managed().into()),
        (DEVICE_ORDINAL, _) => Narrow(allocation.device as u32),
        (RANGE_START | MAPPING_START, _) => Wide(allocation.addresses.start),
        (RANGE_SIZE | MAPPING_SIZE, _) => Wide(allocation.len()),
        (MAPPED, _) => Narrow(1),
        (ACCESS_FLAGS, _) if allocation.is_registered_read_only() => Narrow(1),
        (ACCESS_FLAGS, _) => Narrow(if is_reachable() { 3 } else { 0 }),
        (POOL, MemoryKind::Pooled { pool: Handle(pool) }) => Wide(*pool),
        _ => return default(id),
    }))
}

/// `None` where the program's variable is left as it is.
fn default(id: u32) -> Result<Option<Value>> {
    Ok(Some(match id {
        CONTEXT | DEVICE_POINTER | HOST_POINTER | BUFFER_ID | ALLOWED_HANDLE_TYPES | POOL..=MEMORY_BLOCK_ID => {
            Value::Wide(0)
        }
        MEMORY_TYPE | SYNC_MEMOPS | IS_MANAGED | MAPPED | ACCESS_FLAGS => Value::Narrow(0),
        IS_LEGACY_IPC_CAPABLE | IS_RDMA_CAPABLE | IS_DECOMPRESS_CAPABLE => Value::Narrow(0),
        DEVICE_ORDINAL => Value::Narrow(NO_DEVICE as u32),
        RANGE_START | RANGE_SIZE => return Ok(None),
        _ => return Err(Status::INVALID_VALUE),
    }))
}

/// Unlike the call for one attribute, it takes any pointer.
fn give_all(count: usize, ids: &In<u32>, values: &In<Out<u64>>, address: u64) -> Result {
    require(count != 0)?;
    let allocation = live(address);
    (0..count).try_for_each(|index| {
        let value = match (&allocation, ids.at(index)?) {
            (Ok(allocation), id) => of_allocation(allocation, id, address)?.or(default(id)?),
            (Err(_), HOST_POINTER) => Some(Value::Wide(address)),
            (Err(_), id) => default(id)?,
        };
        value.map_or(Ok(()), |value| value.give(&values.at(index)?))
    })
}

fn set(address: u64, id: u32, value: u32) -> Result {
    require(id == SYNC_MEMOPS)?;
    live(address).map(|allocation| lock(&allocation.notes).syncs_operations = value != 0)
}
