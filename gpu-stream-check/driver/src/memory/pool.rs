//! Pools. They only keep accounts: each allocation gets new addresses, so that a late use of an old one is found.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock, Mutex},
};

use super::location::Location;
use crate::{
    abi::{Handle, Handles, In, Out, Result, Status, export, require},
    device::{self, Device, Reservation},
    engine::Submitted,
    lock, report,
};

export! {
    cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: i32) => pool.set(DevicePools::of(device::get(device)?).default.handle);
    cuDeviceGetMemPool(pool: Out<Handle>, device: i32) => pool.set(Pool::current(device::get(device)?).handle);
    cuDeviceSetMemPool(device: i32, pool: Handle) => make_current(device::get(device)?, pool);
    cuMemGetDefaultMemPool(pool: Out<Handle>, location: In<Location>, kind: u32) =>
        pool.set(DevicePools::of(device_for(location.get()?, kind)?).default.handle);
    cuMemGetMemPool(pool: Out<Handle>, location: In<Location>, kind: u32) => pool.set(Pool::current(device_for(location.get()?, kind)?).handle);
    cuMemSetMemPool(location: In<Location>, kind: u32, pool: Handle) => make_current(device_for(location.get()?, kind)?, pool);
    cuMemPoolCreate(pool: Out<Handle>, properties: In<Properties>) => pool.set_with(|| create(properties.get()?));
    cuMemPoolDestroy(pool: Handle) => destroy(&Pool::get(pool)?);
    cuMemPoolGetAttribute(pool: Handle, id: u32, value: Out<u64>) => Pool::get(pool)?.with_state(|state| state.give(id, &value));
    cuMemPoolSetAttribute(pool: Handle, id: u32, value: In<u64>) => Pool::get(pool)?.with_state(|state| state.set(id, &value));
    cuMemPoolTrimTo(pool: Handle, bytes: u64) => Pool::get(pool).map(|pool| pool.with_state(|state| state.trim_to(bytes)));
    cuMemPoolSetAccess(pool: Handle, accesses: In<PeerAccess>, count: usize) => Pool::get(pool)?.set_access(&accesses.to_vec(count)?);
    cuMemPoolGetAccess(flags: Out<u32>, pool: Handle, location: In<Location>) =>
        flags.set(if Pool::get(pool)?.is_accessible_from(location.get()?.device()?) { READ_WRITE } else { NO_ACCESS });
}

/// A pool takes memory from its device in units of this.
const CHUNK_BYTES: u64 = 32 << 20;

/// `CUmemAllocationType`.
pub(crate) const PINNED: u32 = 1;
const MANAGED: u32 = 2;

/// `CUmemAccess_flags`.
const NO_ACCESS: u32 = 0;
const READ_WRITE: u32 = 3;

/// `CUmemPool_attribute`. The first three are policies for reuse.
const LAST_POLICY: u32 = 3;
const RELEASE_THRESHOLD: u32 = 4;
const RESERVED: u32 = 5;
const MOST_RESERVED: u32 = 6;
const USED: u32 = 7;
const MOST_USED: u32 = 8;

/// The start of `CUmemPoolProps`.
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    _security: u64,
    /// Zero for no limit.
    most_bytes: u64,
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(crate) struct PeerAccess {
    pub(crate) location: Location,
    pub(crate) flags: u32,
}

static POOLS: Handles<Pool> = Handles::new(Status::INVALID_VALUE);

struct DevicePools {
    default: Arc<Pool>,
    current: Mutex<Arc<Pool>>,
}

impl DevicePools {
    fn of(device: &Device) -> &'static Self {
        static ALL: LazyLock<Vec<DevicePools>> = LazyLock::new(|| {
            let defaults = device::all().iter().map(|device| Pool::new(device, u64::MAX));
            defaults.map(|default| DevicePools { current: Mutex::new(default.clone()), default }).collect()
        });
        &ALL[device.ordinal]
    }
}

/// It lasts until it is destroyed and its allocations are freed.
pub(super) struct Pool {
    pub(super) handle: Handle,
    pub(super) device: &'static Device,
    most_bytes: u64,
    state: Mutex<State>,
}

struct State {
    policies: [bool; LAST_POLICY as usize],
    release_threshold: u64,
    reserved: Reservation,
    most_reserved: u64,
    used: u64,
    most_used: u64,
    /// Unused memory is released once the host knows that this has run.
    last_free: Option<Submitted>,
    peers: BTreeSet<usize>,
}

impl Pool {
    fn new(device: &'static Device, most_bytes: u64) -> Arc<Self> {
        let state = State {
            policies: [true; LAST_POLICY as usize],
            release_threshold: 0,
            reserved: device.capacity.reservation(),
            most_reserved: 0,
            used: 0,
            most_used: 0,
            last_free: None,
            peers: BTreeSet::new(),
        };
        let pool = Arc::new(Self { handle: Handle::unique(), device, most_bytes, state: Mutex::new(state) });
        POOLS.insert(pool.handle, pool.clone());
        pool
    }

    pub(super) fn get(handle: Handle) -> Result<Arc<Self>> {
        POOLS.get(handle)
    }

    pub(super) fn current(device: &Device) -> Arc<Self> {
        lock(&DevicePools::of(device).current).clone()
    }

    /// Gives it as the last synchronize has left it.
    fn with_state<R>(&self, edit: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *lock(&self.state);
        if state.last_free.as_ref().is_none_or(Submitted::is_known_to_host) {
            state.last_free = None;
            state.trim_to(state.release_threshold);
        }
        edit(state)
    }

    pub(super) fn take(&self, bytes: u64) -> Result {
        self.with_state(|state| {
            let needed = whole_chunks(state.used.saturating_add(bytes));
            if needed > self.most_bytes {
                return Err(Status::OUT_OF_MEMORY);
            }
            state.reserved.grow_to(needed)?;
            state.used += bytes;
            (state.most_used, state.most_reserved) = (state.most_used.max(state.used), state.most_reserved.max(needed));
            Ok(())
        })
    }

    pub(super) fn give_back(&self, bytes: u64, free: Submitted) {
        self.with_state(|state| (state.used, state.last_free) = (state.used - bytes, Some(free)));
    }

    pub(super) fn is_accessible_from(&self, device: &Device) -> bool {
        device.ordinal == self.device.ordinal || lock(&self.state).peers.contains(&device.ordinal)
    }

    pub(super) fn accesses(&self) -> Vec<PeerAccess> {
        let access = |peer: &usize| PeerAccess { location: Location::of(*peer as i32), flags: READ_WRITE };
        lock(&self.state).peers.iter().map(access).collect()
    }

    fn set_access(&self, accesses: &[PeerAccess]) -> Result {
        let change = |&PeerAccess { location, flags }| match (location.device()?.ordinal, flags) {
            (own, NO_ACCESS) if own == self.device.ordinal => Err(Status::INVALID_DEVICE),
            (peer, NO_ACCESS | READ_WRITE) => Ok((peer, flags == READ_WRITE)),
            _ => Err(Status::INVALID_VALUE),
        };
        let changes = accesses.iter().map(change).collect::<Result<Vec<_>>>()?;
        let peers = &mut lock(&self.state).peers;
        for (peer, has_access) in changes {
            _ = if has_access { peers.insert(peer) } else { peers.remove(&peer) };
        }
        Ok(())
    }
}

impl State {
    fn trim_to(&mut self, bytes: u64) {
        self.reserved.shrink_to(whole_chunks(bytes.max(self.used)));
    }

    fn give(&self, id: u32, value: &Out<u64>) -> Result {
        value.set(match id {
            1..=LAST_POLICY => return value.cast().set(i32::from(self.policies[id as usize - 1])),
            RELEASE_THRESHOLD => self.release_threshold,
            RESERVED => self.reserved.bytes(),
            MOST_RESERVED => self.most_reserved,
            USED => self.used,
            MOST_USED => self.most_used,
            _ => return Err(Status::INVALID_VALUE),
        })
    }

    fn set(&mut self, id: u32, value: &In<u64>) -> Result {
        match id {
            1..=LAST_POLICY => self.policies[id as usize - 1] = value.cast::<i32>().get()? != 0,
            RELEASE_THRESHOLD => self.release_threshold = value.get()?,
            MOST_RESERVED if value.get()? == 0 => self.most_reserved = self.reserved.bytes(),
            MOST_USED if value.get()? == 0 => self.most_used = self.used,
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }
}

fn whole_chunks(bytes: u64) -> u64 {
    bytes.div_ceil(CHUNK_BYTES).saturating_mul(CHUNK_BYTES)
}

/// Brings the devices' free memory up to date.
pub(super) fn release_unused() {
    POOLS.all().iter().for_each(|pool| pool.with_state(|_| ()));
}

/// For an allocation that has run short: pools give up what is known to be unused, whatever their thresholds.
pub(super) fn reclaim_unused() {
    let reclaim = |state: &mut State| state.trim_to(if state.last_free.is_none() { 0 } else { u64::MAX });
    POOLS.all().iter().for_each(|pool| pool.with_state(reclaim));
}

fn device_for(location: Location, kind: u32) -> Result<&'static Device> {
    match kind {
        MANAGED => Err(report::unsupported("a pool of managed memory")),
        PINNED if location.is_host() => Err(report::unsupported("a pool of host memory")),
        PINNED => location.device().or(Err(Status::INVALID_VALUE)),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn create(Properties { kind, handle_types, location, most_bytes, .. }: Properties) -> Result<Handle> {
    let device = device_for(location, kind)?;
    if handle_types != 0 {
        return Err(report::unsupported("a pool that can be shared with other processes"));
    }
    Ok(Pool::new(device, if most_bytes == 0 { u64::MAX } else { whole_chunks(most_bytes) }).handle)
}

fn make_current(device: &Device, pool: Handle) -> Result {
    let pool = Pool::get(pool)?;
    require(pool.device.ordinal == device.ordinal).map(|()| *lock(&DevicePools::of(device).current) = pool)
}

fn destroy(pool: &Arc<Pool>) -> Result {
    let DevicePools { default, current } = DevicePools::of(pool.device);
    require(!Arc::ptr_eq(pool, default))?;
    let mut current = lock(current);
    if Arc::ptr_eq(pool, &current) {
        *current = default.clone();
    }
    POOLS.remove(pool.handle).map(drop)
}
