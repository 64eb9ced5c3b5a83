//! A backend that runs nothing and allocates nothing for an operation, so that what is counted is core's.

use std::{
    alloc::Layout,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use gpu_stream_core::{
    Backend, Event, EventKind, Grid, PriorityRange, Result, Stream, StreamId, StreamKind, StreamOptions,
    backend::{ALIGNMENT, Address, Attempt, DeviceInfo, KernelCode, KernelLimits, Region, Word},
};

/// An event is done this many ticks after its record, so that there is always work in flight to wait for.
const LAG: u64 = 100;

pub struct Null {
    info: DeviceInfo,
    time: Time,
}

/// Each record and each poll is a tick.
#[derive(Clone, Default)]
struct Time(Arc<AtomicU64>);

impl Time {
    fn tick(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }

    fn stream(&self) -> Result<NullStream> {
        Ok(NullStream { id: StreamId::unique(), time: self.clone() })
    }

    fn event(&self) -> Result<NullEvent> {
        Ok(NullEvent { done_at: AtomicU64::new(0), time: self.clone() })
    }
}

pub struct NullEvent {
    done_at: AtomicU64,
    time: Time,
}

impl Event for NullEvent {
    fn is_done(&self) -> Result<bool> {
        Ok(self.time.tick() >= self.done_at.load(Relaxed))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

pub struct NullStream {
    id: StreamId,
    time: Time,
}

impl Stream for NullStream {
    type Event = NullEvent;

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
        self.time.stream()
    }

    fn event(&self, _: EventKind) -> Result<NullEvent> {
        self.time.event()
    }

    fn record(&self, event: &NullEvent) -> Result<()> {
        event.done_at.store(self.time.tick() + LAG, Relaxed);
        Ok(())
    }

    fn wait(&self, _: &NullEvent) -> Result<()> {
        Ok(())
    }

    fn is_done(&self) -> Result<bool> {
        Ok(true)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, ALIGNMENT).unwrap()
}

// SAFETY: no operation touches memory, so there is no order to keep, and the tests read none of it.
// Allocations come from the global allocator.
unsafe impl Backend for Null {
    type Stream = NullStream;
    type Event = NullEvent;
    type Function = ();
    type Gate = ();
    type Graph = ();

    fn device_count() -> Result<usize> {
        Ok(1)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let info = DeviceInfo::new(ordinal, "null".into(), usize::MAX, PriorityRange { least: 0, greatest: 0 });
        Ok(Self { info, time: Time::default() })
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn stream(&self, _: &StreamOptions) -> Result<NullStream> {
        self.time.stream()
    }

    fn event(&self, _: EventKind) -> Result<NullEvent> {
        self.time.event()
    }

    fn gate(&self) -> Result<()> {
        Ok(())
    }

    fn hold(&self, _: &NullStream, (): &()) -> Result<()> {
        Ok(())
    }

    fn open_gate(&self, (): &()) {}

    fn alloc(&self, _: &NullStream, bytes: usize, attempt: Attempt) -> Result<Address> {
        self.alloc_pinned(bytes, attempt)
    }

    unsafe fn free(&self, _: Option<&NullStream>, address: Address, bytes: usize) {
        // SAFETY: both kinds of memory are allocated alike.
        unsafe { self.free_pinned(address, bytes) };
    }

    fn alloc_pinned(&self, bytes: usize, _: Attempt) -> Result<Address> {
        assert!(bytes > 0);
        // SAFETY: the size is not zero.
        let pointer = unsafe { std::alloc::alloc_zeroed(layout(bytes)) };
        assert!(!pointer.is_null());
        Ok(Address::of(pointer))
    }

    unsafe fn free_pinned(&self, address: Address, bytes: usize) {
        // SAFETY: `alloc_pinned` got this address for this layout.
        unsafe { std::alloc::dealloc(address.as_ptr(), layout(bytes)) };
    }

    unsafe fn fill(&self, _: &NullStream, _: Address, _: Word, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: &NullStream, _: Region<'_, Self>, _: Region<'_, Self>, _: usize) -> Result<()> {
        Ok(())
    }

    fn load(&self, _: &KernelCode) -> Result<((), KernelLimits)> {
        Ok(((), KernelLimits::new(1024, 0)))
    }

    unsafe fn launch(&self, _: &NullStream, (): &(), _: &Grid, _: &[u64]) -> Result<()> {
        Ok(())
    }

    unsafe fn replay(&self, _: &NullStream, (): &mut ()) -> Result<()> {
        Ok(())
    }
}
