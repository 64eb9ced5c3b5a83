//! Gates as words of mapped host memory, which a stream waits on with `cuStreamWaitValue32`.
//!
//! A word only counts up, and each gate is one value of it. So a word can serve the next gate while a
//! stream has yet to pass the last one.

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU8, AtomicU32, AtomicUsize, Ordering},
    },
};

use cudarc::driver::sys::{self, CUstreamWaitValue_flags};
use gpu_stream_core::{Result, backend::Address};

use crate::{CudaStream, context::Context, driver::call, memory};

const WORDS_PER_PAGE: usize = 1024;

/// The states of a gate.
const SHUT: u8 = 0;
const HELD_AT: u8 = 1;
const OPEN: u8 = 2;

/// How many gates are in the state `HELD_AT`. All devices count together, as their streams can wait for each other.
static HOLDING_GATES: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn is_any_shut() -> bool {
    HOLDING_GATES.load(Ordering::SeqCst) > 0
}

/// A word of mapped memory that the host writes and a stream waits on.
#[derive(Clone, Copy)]
struct GateWord {
    host: Address,
    device: sys::CUdeviceptr,
    /// The value that opens the word's latest gate.
    opens_at: u32,
}

#[derive(Default)]
struct Pages {
    all: Vec<Address>,
    spare: Vec<GateWord>,
}

/// One device's gate words, which are reused.
pub(crate) struct Gates {
    pages: Mutex<Pages>,
    context: Arc<Context>,
}

/// The raw gate of the CUDA backend. Dropping it opens it.
pub struct CudaGate {
    word: GateWord,
    state: AtomicU8,
    gates: Arc<Gates>,
}

impl Gates {
    pub(crate) fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { pages: Mutex::default(), context: context.clone() })
    }

    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn gate(self: &Arc<Self>) -> Result<CudaGate> {
        loop {
            if let Some(word) = self.pages().spare.pop() {
                return Ok(CudaGate {
                    word: GateWord { opens_at: word.opens_at.wrapping_add(1), ..word },
                    state: AtomicU8::new(SHUT),
                    gates: self.clone(),
                });
            }
            self.add_page()?;
        }
    }

    fn add_page(&self) -> Result<()> {
        let (host, mut device) = (memory::alloc_pinned(&self.context, 4 * WORDS_PER_PAGE)?, 0);
        self.pages().all.push(host);
        // SAFETY: the page is new, mapped, and this large.
        unsafe {
            host.as_ptr::<u32>().write_bytes(0, WORDS_PER_PAGE);
            call!(self.context.enter_relaxed(), cuMemHostGetDevicePointer_v2(&mut device, host.as_ptr(), 0))?;
        }
        let word = |index| GateWord { host: host.offset(4 * index), device: device + 4 * index as u64, opens_at: 0 };
        self.pages().spare.extend((0..WORDS_PER_PAGE).map(word));
        Ok(())
    }
}

impl Drop for Gates {
    fn drop(&mut self) {
        // SAFETY: the pages are ours. All gates are open, and the free waits for the streams that have yet to see that.
        self.pages().all.iter().for_each(|page| unsafe { memory::free_pinned(&self.context, *page) });
    }
}

impl CudaGate {
    pub(crate) fn hold(&self, stream: &CudaStream) -> Result<()> {
        stream.context().owns(&self.gates.context, "gate")?;
        HOLDING_GATES.fetch_add(1, Ordering::SeqCst);
        if self.state.compare_exchange(SHUT, HELD_AT, Ordering::SeqCst, Ordering::SeqCst).is_err() {
            HOLDING_GATES.fetch_sub(1, Ordering::SeqCst);
        }
        // The driver compares cyclically, so the count may wrap.
        let at_least = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: the stream is alive, and the word outlives its work.
        unsafe {
            call!(
                stream.context().enter(),
                cuStreamWaitValue32_v2(stream.cu_stream(), self.word.device, self.word.opens_at, at_least)
            )
        }
    }

    pub(crate) fn open(&self) {
        // A fork has no such page, or shares it with its parent.
        if self.gates.context.driver.process.check().is_err() {
            return;
        }
        if self.state.swap(OPEN, Ordering::SeqCst) == HELD_AT {
            HOLDING_GATES.fetch_sub(1, Ordering::SeqCst);
        }
        // SAFETY: `gates` keeps the page, the word is aligned, and the host touches it only as an atomic.
        unsafe { AtomicU32::from_ptr(self.word.host.as_ptr()) }.store(self.word.opens_at, Ordering::SeqCst);
    }
}

impl Drop for CudaGate {
    fn drop(&mut self) {
        self.open();
        self.gates.pages().spare.push(self.word);
    }
}

impl fmt::Debug for CudaGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaGate").finish_non_exhaustive()
    }
}
