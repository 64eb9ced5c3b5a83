//! Allocating and freeing in a stream's order.

use std::sync::Arc;

use super::{
    Allocation, Free, Location, MemoryKind,
    device_memory::live_starting_at,
    pool::{self, Pool},
    table,
};
use crate::{
    abi::{Handle, Out, Result, Status, export},
    context::Context,
    engine::{Command, OperationName, Origin, Run, StreamLabel, Submitted, Timeline, Work},
    graph::{self, GraphMemory, capture},
    lock,
    stream::Stream,
};

export! {
    cuMemAllocAsync | cuMemAllocAsync_ptsz (address: Out<u64>, bytes: u64, stream: Handle) => {
        let stream = Stream::get(stream)?;
        address.set_with(|| allocate(&stream, Pool::current(stream.context.device), bytes))
    };
    cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz (address: Out<u64>, bytes: u64, pool: Handle, stream: Handle) =>
        address.set_with(|| allocate(&*Stream::get(stream)?, Pool::get(pool)?, bytes));
    cuMemFreeAsync | cuMemFreeAsync_ptsz (address: u64, stream: Handle) => free(&*Stream::get(stream)?, address);
}

struct Allocate(Arc<Allocation>);

impl Work for Allocate {
    fn name(&self) -> OperationName {
        OperationName::ALLOCATION
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        run.allocate(&self.0);
        Ok(())
    }
}

struct Release {
    allocation: Arc<Allocation>,
    is_by_host: bool,
}

impl Work for Release {
    fn name(&self) -> OperationName {
        OperationName::Other("the free")
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        let (allocation, is_by_host) = (self.allocation.clone(), self.is_by_host);
        run.free(&self.allocation, move |operation| {
            let free = Free { site: operation.origin.site, operation: (!is_by_host).then(|| operation.clone()) };
            table::retire_by(operation, &allocation, free);
        });
        Ok(())
    }
}

fn allocate(stream: &Stream, pool: Arc<Pool>, bytes: u64) -> Result<u64> {
    if bytes == 0 {
        return Ok(0);
    }
    if capture::is_active(stream) {
        return graph::capture_allocation(stream, bytes, Location::of(pool.device.ordinal as i32), pool.accesses());
    }
    capture::refuse_unsafe_use(stream)?;
    let allocation =
        Allocation::new(MemoryKind::Pooled { pool: pool.handle }, bytes as usize, pool.device.ordinal, Handle::NULL)?;
    pool.take(bytes).or_else(|_| {
        pool::reclaim_unused();
        pool.take(bytes)
    })?;
    lock(&allocation.notes).pool = Some(pool);
    let allocation = table::insert(allocation);
    stream.submit_now(Allocate(allocation.clone())).map(|_| allocation.addresses.start)
}

fn free(stream: &Stream, address: u64) -> Result {
    if address == 0 {
        return Ok(());
    }
    if capture::is_active(stream) {
        return graph::capture_free(stream, address);
    }
    capture::refuse_unsafe_use(stream)?;
    if let Some(memory) = GraphMemory::starting_at(address) {
        return memory.free(|free| stream.submit_now(free));
    }
    let allocation = live_starting_at(address)?;
    match allocation.kind {
        MemoryKind::Device | MemoryKind::Pooled { .. } => {
            release(allocation, |allocation| stream.submit_now(Release { allocation, is_by_host: false }))
        }
        MemoryKind::Managed => Err(Status::NOT_SUPPORTED),
        _ => Err(Status::INVALID_VALUE),
    }
}

/// `cuMemFree` of pooled memory waits for nothing. So it is checked as an operation that follows only what the host knows.
pub(super) fn free_now(allocation: Arc<Allocation>) -> Result {
    let context = Context::current()?;
    let label = Arc::new(StreamLabel { name: "the host".to_owned(), device: allocation.device });
    let run_now = |command: Command| {
        let origin = Origin::of(&command);
        let submitted = Timeline::new(&context.fault).submit(command, (origin, &label), []);
        submitted.synchronize().map(|()| submitted)
    };
    match GraphMemory::starting_at(allocation.addresses.start) {
        Some(memory) => memory.free(run_now),
        None => release(allocation, |allocation| run_now(Release { allocation, is_by_host: true }.into())),
    }
}

fn release(allocation: Arc<Allocation>, submit: impl FnOnce(Arc<Allocation>) -> Result<Submitted>) -> Result {
    allocation.request_free()?;
    // Later work may have its share of the device, though it will get other addresses.
    lock(&allocation.notes).reservation = None;
    let (pool, bytes) = (lock(&allocation.notes).pool.clone(), allocation.len());
    let submitted = submit(allocation)?;
    pool.into_iter().for_each(|pool| pool.give_back(bytes, submitted.clone()));
    Ok(())
}
