//! A backend that runs nothing, and enters each call in a [`Ledger`].

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
};

use gpu_stream_core::{
    Access, Backend, Error, Event, EventKind, Grid, PriorityRange, Result, Stream, StreamId, StreamKind, StreamOptions,
    backend::{
        Address, ArgumentWords, Attempt, DeviceInfo, KernelCode, KernelLimits, LaunchContext, MemoryAccess, Region,
        Word,
    },
};
use loom::sync::{
    Notify,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::ledger::{Clock, Ledger, Touch};

/// The ledger is behind a lock that loom cannot see, so that the mock gives core no order that it forgot.
#[derive(Clone, Default)]
pub struct Driver {
    ledger: Arc<Mutex<Ledger>>,
    calls: Arc<AtomicUsize>,
    closed: Arc<Notify>,
}

impl Driver {
    /// A point at which loom may switch threads. It never does while the guard lives.
    pub fn call(&self) -> MutexGuard<'_, Ledger> {
        self.calls.fetch_add(1, Relaxed);
        self.ledger()
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Blocks until the backend is dropped. A leak keeps it alive, and so shows as a deadlock.
    pub fn wait_until_closed(&self) {
        while !self.ledger().is_closed {
            self.closed.wait();
        }
    }

    fn stream(&self, name: &str) -> Result<MockStream> {
        Ok(MockStream { id: StreamId::unique(), index: self.ledger().add_stream(name), driver: self.clone() })
    }

    fn event(&self) -> Result<MockEvent> {
        Ok(MockEvent { record: Mutex::default(), driver: self.clone() })
    }
}

pub struct MockEvent {
    record: Mutex<Clock>,
    driver: Driver,
}

impl Event for MockEvent {
    fn is_done(&self) -> Result<bool> {
        let mut ledger = self.driver.call();
        Ok(ledger.poll(*self.record.lock().unwrap()))
    }

    fn synchronize(&self) -> Result<()> {
        unreachable!("core polls")
    }
}

pub struct MockStream {
    id: StreamId,
    index: usize,
    driver: Driver,
}

impl MockStream {
    pub fn submit(&self, touches: &[Touch]) -> Result<()> {
        self.driver.call().submit(self.index, touches);
        Ok(())
    }
}

impl Stream for MockStream {
    type Event = MockEvent;

    fn id(&self) -> StreamId {
        self.id
    }

    fn ordinal(&self) -> usize {
        0
    }

    fn kind(&self) -> StreamKind {
        StreamKind::NonBlocking
    }

    fn priority(&self) -> i32 {
        0
    }

    fn sibling(&self) -> Result<Self> {
        self.driver.stream("sibling")
    }

    fn event(&self, _: EventKind) -> Result<MockEvent> {
        self.driver.event()
    }

    fn record(&self, event: &MockEvent) -> Result<()> {
        let ledger = self.driver.call();
        if ledger.is_broken(self.index) {
            return Err(Error::other("the stream is broken"));
        }
        *event.record.lock().unwrap() = ledger.clock(self.index);
        Ok(())
    }

    fn wait(&self, event: &MockEvent) -> Result<()> {
        let mut ledger = self.driver.call();
        ledger.wait(self.index, *event.record.lock().unwrap());
        Ok(())
    }

    fn is_done(&self) -> Result<bool> {
        let mut ledger = self.driver.call();
        let tail = ledger.clock(self.index);
        Ok(ledger.poll(tail))
    }

    fn synchronize(&self) -> Result<()> {
        unreachable!("no model exposes a raw stream")
    }
}

pub struct Mock {
    info: DeviceInfo,
    pub driver: Driver,
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.driver.ledger().is_closed = true;
        self.driver.closed.notify();
    }
}

// SAFETY: no operation touches memory, so there is no order to keep. The ledger keeps every block until it is dropped.
unsafe impl Backend for Mock {
    type Stream = MockStream;
    type Event = MockEvent;
    type Function = ();
    type Gate = Infallible;
    type Graph = Infallible;

    fn device_count() -> Result<usize> {
        Ok(1)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let info = DeviceInfo::new(ordinal, "mock".into(), usize::MAX, PriorityRange { least: 0, greatest: 0 });
        Ok(Self { info, driver: Driver::default() })
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn stream(&self, options: &StreamOptions) -> Result<MockStream> {
        self.driver.stream(&options.name)
    }

    fn event(&self, _: EventKind) -> Result<MockEvent> {
        self.driver.event()
    }

    fn gate(&self) -> Result<Infallible> {
        Err(Error::other("the mock has no gates"))
    }

    fn hold(&self, _: &MockStream, gate: &Infallible) -> Result<()> {
        match *gate {}
    }

    fn open_gate(&self, gate: &Infallible) {
        match *gate {}
    }

    fn alloc(&self, _: &MockStream, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.alloc_pinned(bytes, attempt)
    }

    unsafe fn free(&self, stream: Option<&MockStream>, address: Address, bytes: usize) {
        self.driver.call().free(stream.map(|stream| stream.index), address, bytes);
    }

    fn alloc_pinned(&self, bytes: usize, _: Attempt) -> Result<Address> {
        Ok(self.driver.ledger().alloc(bytes))
    }

    unsafe fn free_pinned(&self, address: Address, bytes: usize) {
        self.driver.call().free(None, address, bytes);
    }

    unsafe fn fill(&self, stream: &MockStream, address: Address, word: Word, count: usize) -> Result<()> {
        stream.submit(&[Touch::new(address, word.size() * count, Access::Write)])
    }

    unsafe fn copy(&self, stream: &MockStream, from: Region<'_, Self>, to: Region<'_, Self>, len: usize) -> Result<()> {
        stream.submit(&[Touch::new(from.address, len, Access::Read), Touch::new(to.address, len, Access::Write)])
    }

    fn load(&self, _: &KernelCode) -> Result<((), KernelLimits)> {
        Ok(((), KernelLimits::new(1024, 0)))
    }

    unsafe fn launch(&self, _: &MockStream, (): &(), _: &Grid, _: &[u64]) -> Result<()> {
        unreachable!("no model launches on a raw stream")
    }

    unsafe fn launch_with(
        &self,
        stream: &MockStream,
        (): &(),
        _: (&Grid, ArgumentWords<'_>),
        context: impl LaunchContext,
    ) -> Result<()> {
        let touch =
            |it: MemoryAccess| Touch::new(Address(it.extent.hull().start as u64), it.extent.hull().len(), it.access);
        stream.submit(&context.accesses().map(touch).collect::<Vec<_>>())
    }

    fn needs_description(&self, (): &()) -> bool {
        false
    }

    unsafe fn replay(&self, _: &MockStream, graph: &mut Infallible) -> Result<()> {
        match *graph {}
    }

    fn begin_host_access(&self, address: Address, bytes: usize, access: Access) -> Result<()> {
        self.driver.call().begin_host_access(Touch::new(address, bytes, access));
        Ok(())
    }

    fn end_host_access(&self, address: Address, bytes: usize, access: Access) {
        self.driver.call().end_host_access(&Touch::new(address, bytes, access));
    }
}
