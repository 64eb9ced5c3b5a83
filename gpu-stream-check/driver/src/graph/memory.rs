//! Memory that a node allocates. It keeps its addresses, and each launch makes it like new.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use super::memory_nodes::with_usage;
use crate::{
    abi::{Handle, Result, Status, require},
    device::{Capacity, Device},
    engine::{Command, OperationName, Run, Submitted, Work},
    lock,
    memory::{Allocation, Free, Location, MemoryKind, PeerAccess, table},
};

static BY_START: Mutex<BTreeMap<u64, Weak<GraphMemory>>> = Mutex::new(BTreeMap::new());

pub(crate) struct GraphMemory {
    pub(super) allocation: Arc<Allocation>,
    pub(super) location: Location,
    pub(super) accesses: Vec<PeerAccess>,
    /// The graph of the node that allocates it.
    owner: Handle,
    state: Mutex<State>,
}

/// As the calls so far leave it, whether or not their work has run.
#[derive(Default)]
struct State {
    /// Itself, as it outlives its graphs while it is allocated.
    allocated: Option<Arc<GraphMemory>>,
    last_free: Option<Submitted>,
    /// Those with a node that frees it.
    freeing_graphs: Vec<Handle>,
}

impl GraphMemory {
    pub(super) fn new(owner: Handle, bytes: u64, location: Location, accesses: Vec<PeerAccess>) -> Result<Arc<Self>> {
        let device = location.device()?.ordinal;
        require(bytes != 0)?;
        accesses.iter().try_for_each(|access| access.location.device().map(drop))?;
        if bytes > Capacity::TOTAL {
            return Err(Status::OUT_OF_MEMORY);
        }
        let kind = MemoryKind::Pooled { pool: Handle::NULL };
        let allocation = table::insert(Allocation::new(kind, bytes as usize, device, Handle::NULL)?);
        let memory = Arc::new(Self { allocation, location, accesses, owner, state: Mutex::default() });
        lock(&BY_START).insert(memory.address(), Arc::downgrade(&memory));
        Ok(memory)
    }

    pub(crate) fn starting_at(address: u64) -> Option<Arc<Self>> {
        lock(&BY_START).get(&address).and_then(Weak::upgrade)
    }

    pub(super) fn address(&self) -> u64 {
        self.allocation.addresses.start
    }

    pub(crate) fn is_shared_with(&self, device: &Device) -> bool {
        self.accesses.iter().any(|access| access.flags != 0 && access.location == Location::of(device.ordinal as i32))
    }

    pub(super) fn is_allocated(&self) -> bool {
        lock(&self.state).allocated.is_some()
    }

    /// Either its own graph frees it or others do, and none of them twice.
    pub(super) fn add_free_node(&self, graph: Handle) -> Result {
        let graphs = &mut lock(&self.state).freeing_graphs;
        require(graphs.iter().all(|other| *other != graph && *other != self.owner && graph != self.owner))?;
        graphs.push(graph);
        Ok(())
    }

    /// Frees it first if it is still allocated. `submit` may be given one more operation to follow.
    pub(super) fn submit_allocation(
        self: &Arc<Self>,
        submit: impl Fn(Command, Option<Submitted>) -> Submitted,
    ) -> Submitted {
        if self.is_allocated() {
            self.submit_free(|free| submit(free, None));
        }
        let mut state = lock(&self.state);
        state.allocated = Some(self.clone());
        with_usage(self.allocation.device, |usage| usage.add(self.allocation.len()));
        // A GPU would not let a free that is still pending take the new memory.
        submit(Allocate(self.clone()).into(), state.last_free.take())
    }

    pub(super) fn submit_free(self: &Arc<Self>, submit: impl FnOnce(Command) -> Submitted) -> Submitted {
        let free = submit(Release(self.clone()).into());
        self.note_free(&free);
        free
    }

    /// For a free that is not a node.
    pub(crate) fn free(self: &Arc<Self>, submit: impl FnOnce(Command) -> Result<Submitted>) -> Result {
        require(self.is_allocated())?;
        submit(Release(self.clone()).into()).map(|free| self.note_free(&free))
    }

    fn note_free(&self, free: &Submitted) {
        let mut state = lock(&self.state);
        state.last_free = Some(free.clone());
        if state.allocated.take().is_some() {
            with_usage(self.allocation.device, |usage| usage.remove(self.allocation.len()));
        }
    }
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        lock(&BY_START).remove(&self.address());
        let never_allocated = || Free { site: self.allocation.site, operation: None };
        table::retire(&self.allocation, self.allocation.freed().unwrap_or_else(never_allocated));
    }
}

struct Allocate(Arc<GraphMemory>);

impl Work for Allocate {
    fn name(&self) -> OperationName {
        OperationName::ALLOCATION
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        self.0.allocation.renew();
        run.allocate(&self.0.allocation);
        Ok(())
    }
}

struct Release(Arc<GraphMemory>);

impl Work for Release {
    fn name(&self) -> OperationName {
        OperationName::Other("the free")
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        let memory = self.0.clone();
        run.free(&self.0.allocation, move |operation| memory.allocation.mark_freed(operation.into()));
        Ok(())
    }
}
