//! Nodes that allocate or free, and how much memory they have on each device.

use std::{collections::BTreeMap, sync::Mutex};

use super::{
    GraphMemory, capture,
    nodes::{add, read_task},
    task::Task,
};
use crate::{
    abi::{Handle, In, Out, Result, Status, export, require},
    device, lock,
    memory::{Location, PINNED, PeerAccess},
    stream::Stream,
};

export! {
    cuGraphAddMemAllocNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, parameters: Out<AllocationParameters>) => {
        let mut allocation = parameters.get()?;
        add(&node, graph, (&after, count), allocation.allocate(graph)?)?;
        parameters.set(allocation)
    };
    cuGraphMemAllocNodeGetParams(node: Handle, parameters: Out<AllocationParameters<*const PeerAccess>>) =>
        read_task!(node, Task::Allocate(memory) => parameters.set(AllocationParameters::of(memory)));
    cuGraphAddMemFreeNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, address: u64) =>
        add(&node, graph, (&after, count), freeing(address)?);
    cuGraphMemFreeNodeGetParams(node: Handle, address: Out<u64>) => read_task!(node, Task::Free(memory) => address.set(memory.address()));

    cuDeviceGetGraphMemAttribute(device: i32, id: u32, bytes: Out<u64>) => with_usage(device::get(device)?.ordinal, |usage| {
        let counts = [usage.held, usage.most_held[0], usage.held, usage.most_held[1]];
        bytes.set(*counts.get(id as usize).ok_or(Status::INVALID_VALUE)?)
    });
    cuDeviceSetGraphMemAttribute(device: i32, id: u32, bytes: In<u64>) => with_usage(device::get(device)?.ordinal, |usage| {
        require(matches!(id, MOST_USED | MOST_RESERVED) && bytes.get()? == 0)?;
        usage.most_held[usize::from(id == MOST_RESERVED)] = usage.held;
        Ok(())
    });
    cuDeviceGraphMemTrim(device: i32) => device::get(device).map(|device| with_usage(device.ordinal, |usage| usage.held = usage.allocated));
}

/// Values of `CUgraphMem_attribute`.
const MOST_USED: u32 = 1;
const MOST_RESERVED: u32 = 3;

#[derive(Default)]
pub(super) struct Usage {
    allocated: u64,
    /// What is freed stays with the graphs until a trim.
    held: u64,
    /// As used and as reserved, which are reset apart.
    most_held: [u64; 2],
}

impl Usage {
    pub(super) fn add(&mut self, bytes: u64) {
        self.allocated += bytes;
        self.held = self.held.max(self.allocated);
        self.most_held = self.most_held.map(|most| most.max(self.held));
    }

    pub(super) fn remove(&mut self, bytes: u64) {
        self.allocated -= bytes;
    }
}

pub(super) fn with_usage<T>(device: usize, using: impl FnOnce(&mut Usage) -> T) -> T {
    static BY_DEVICE: Mutex<BTreeMap<usize, Usage>> = Mutex::new(BTreeMap::new());
    using(lock(&BY_DEVICE).entry(device).or_default())
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
pub(super) struct AllocationParameters<Pointer = In<PeerAccess>> {
    kind: u32,
    handle_types: u32,
    location: Location,
    _rest_of_pool: [u64; 9],
    accesses: Pointer,
    access_count: usize,
    bytes: u64,
    address: u64,
}

impl AllocationParameters {
    /// Fills in the address.
    pub(super) fn allocate(&mut self, graph: Handle) -> Result<Task> {
        require(self.kind == PINNED && self.handle_types == 0)?;
        let memory = GraphMemory::new(graph, self.bytes, self.location, self.accesses.to_vec(self.access_count)?)?;
        self.address = memory.address();
        Ok(Task::Allocate(memory))
    }
}

impl AllocationParameters<*const PeerAccess> {
    fn of(memory: &GraphMemory) -> Self {
        Self {
            kind: PINNED,
            handle_types: 0,
            location: memory.location,
            _rest_of_pool: [0; 9],
            accesses: if memory.accesses.is_empty() { std::ptr::null() } else { memory.accesses.as_ptr() },
            access_count: memory.accesses.len(),
            bytes: memory.allocation.len(),
            address: memory.address(),
        }
    }
}

pub(super) fn freeing(address: u64) -> Result<Task> {
    GraphMemory::starting_at(address).map(Task::Free).ok_or(Status::INVALID_VALUE)
}

/// Gives the address. The memory is not the pool's, and only has its location and accesses.
pub(crate) fn capture_allocation(
    stream: &Stream,
    bytes: u64,
    location: Location,
    accesses: Vec<PeerAccess>,
) -> Result<u64> {
    let memory = GraphMemory::new(capture::graph_of(stream)?, bytes, location, accesses)?;
    capture::add_task(stream, Task::Allocate(memory.clone())).map(|()| memory.address())
}

pub(crate) fn capture_free(stream: &Stream, address: u64) -> Result {
    capture::add_task(stream, freeing(address)?)
}
