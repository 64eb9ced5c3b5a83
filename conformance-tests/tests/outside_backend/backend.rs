//! The device: each call becomes a step on a stream's thread.

use std::{convert::Infallible, sync::Arc};

use gpu_stream::{
    Backend, Error, EventKind, Grid, Place, PriorityRange, Result, StreamKind, StreamOptions,
    backend::{Address, Attempt, DeviceInfo, KernelCode, KernelLimits, Region, Word},
};

use crate::{
    context::Context,
    event::{ThreadEvent, ThreadGate},
    kernels::Routine,
    memory,
    stream::ThreadStream,
};

/// Two, so that the laws between devices run.
const DEVICES: usize = 2;
const PRIORITIES: PriorityRange = PriorityRange { least: 0, greatest: -5 };

pub struct Threads {
    info: DeviceInfo,
    context: Arc<Context>,
    default_stream: ThreadStream,
}

// SAFETY: a stream's thread runs its steps in order, each after the signals that it was given, and setting a signal
// publishes the writes before it. `Context` reports a fault only once no work runs, and runs none afterwards. Memory
// comes from the global allocator, and nothing fails once a step is pushed.
unsafe impl Backend for Threads {
    type Stream = ThreadStream;
    type Event = ThreadEvent;
    type Function = Routine;
    type Gate = ThreadGate;
    /// With no `capture`, core submits a graph's operations again for each replay.
    type Graph = Infallible;

    fn device_count() -> Result<usize> {
        Ok(DEVICES)
    }

    fn open(ordinal: usize) -> Result<Self> {
        if ordinal >= DEVICES {
            return Err(Error::NoSuchDevice { ordinal, count: DEVICES });
        }
        let context = Arc::new(Context::new(ordinal));
        let default_stream = ThreadStream::new(&context, StreamKind::LegacyDefault, PRIORITIES.least)?;
        let info = DeviceInfo::new(ordinal, "threads".into(), memory::CAPACITY, PRIORITIES);
        Ok(Self { info, context, default_stream })
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn check(&self) -> Result<()> {
        self.context.check()
    }

    fn stream(&self, options: &StreamOptions) -> Result<ThreadStream> {
        match options.kind {
            StreamKind::LegacyDefault => Ok(self.default_stream.clone()),
            kind => ThreadStream::new(&self.context, kind, PRIORITIES.resolve(options.priority)),
        }
    }

    fn event(&self, kind: EventKind) -> Result<ThreadEvent> {
        Ok(ThreadEvent::new(&self.context, kind))
    }

    fn gate(&self) -> Result<ThreadGate> {
        Ok(ThreadGate::default())
    }

    fn hold(&self, stream: &ThreadStream, gate: &ThreadGate) -> Result<()> {
        self.context.gates.lock().unwrap().push(gate.0.clone());
        stream.push(Some(gate.0.clone()), || ());
        Ok(())
    }

    fn open_gate(&self, gate: &ThreadGate) {
        gate.open();
    }

    fn alloc(&self, _: &ThreadStream, bytes: usize, _: Attempt) -> Result<Address> {
        memory::allocate(Place::Device, bytes)
    }

    unsafe fn free(&self, stream: Option<&ThreadStream>, address: Address, bytes: usize) {
        // SAFETY: the allocation is live, and every access has finished by the time that this runs.
        let free = move || unsafe { memory::free(address, bytes) };
        match stream {
            Some(stream) => drop(stream.push(None, free)),
            None => free(),
        }
    }

    fn alloc_pinned(&self, bytes: usize, _: Attempt) -> Result<Address> {
        memory::allocate(Place::Pinned, bytes)
    }

    unsafe fn free_pinned(&self, address: Address, bytes: usize) {
        // SAFETY: the allocation is live, and every access has finished.
        unsafe { memory::free(address, bytes) }
    }

    unsafe fn fill(&self, stream: &ThreadStream, address: Address, word: Word, count: usize) -> Result<()> {
        // SAFETY: the caller keeps the range allocated, and orders conflicting accesses.
        stream.submit(move || unsafe { memory::fill(address, word, count) })
    }

    unsafe fn copy(&self, stream: &ThreadStream, from: Region<Self>, to: Region<Self>, bytes: usize) -> Result<()> {
        let (from, to) = (from.address, to.address);
        // SAFETY: as for `fill`; and the ranges are disjoint.
        stream.submit(move || unsafe { from.as_ptr::<u8>().copy_to_nonoverlapping(to.as_ptr(), bytes) })
    }

    fn load(&self, code: &KernelCode) -> Result<(Routine, KernelLimits)> {
        let missing = || Error::BadKernel { kernel: code.name.to_string(), log: "it has no `Routine`".into() };
        // A routine has no use for the grid, but the laws ask for the limits of any CUDA card.
        Ok((*code.backend_code().ok_or_else(missing)?, KernelLimits::new(1024, 48 << 10)))
    }

    unsafe fn launch(&self, stream: &ThreadStream, routine: &Routine, _: &Grid, words: &[u64]) -> Result<()> {
        let (Routine(body), words) = (*routine, words.to_vec());
        // SAFETY: the words are those of a launch of this routine's kernel, and the caller orders conflicting accesses.
        stream.submit(move || unsafe { body(&words) })
    }

    unsafe fn replay(&self, _: &ThreadStream, graph: &mut Infallible) -> Result<()> {
        match *graph {}
    }

    /// The channel has no limit of its own. This keeps the host from running ahead without bound.
    fn stream_depth(&self) -> usize {
        1000
    }

    fn is_any_gate_shut(&self) -> bool {
        self.context.may_be_held()
    }
}
