//! A CPU emulator of GPU streams, for [gpu-stream](https://docs.rs/gpu-stream).
//!
//! It is really asynchronous, and orders no more strongly than CUDA. Streams run in parallel on rayon, or
//! one piece at a time in an order that a seed picks: see [`explore`]. A stream that waits holds no thread.
//!
//! It runs a kernel's PTX, and checks each access that it makes: see [`Checks`] and [`Report`]. Of a kernel that also has
//! a Rust body it runs that, unless [`Bodies`] says otherwise. With the feature `nvrtc` it compiles CUDA C.

mod backend;
mod device;
mod emulator;
mod event;
mod explore;
mod function;
mod gate;
mod injection;
mod memory;
mod options;
mod ptx;
mod runner;
mod schedule;
mod storage;
mod stream;
#[doc(hidden)]
pub mod tasks;
mod tripwire;
mod unwritten;
mod work;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backend::Cpu;
pub use emulator::Emulator;
pub use event::CpuEvent;
pub use explore::{Explorer, Failure, Outcome, SEED_VARIABLE, explore};
pub use function::CpuFunction;
pub use gate::CpuGate;
pub use gpu_stream_ptx::{
    AccessKind, Check, Checks, MemoryAccess, Origin, Problem, Report, SourceLine, Space, ThreadAt,
};
pub use options::{EmulatorOptions, Schedule};
pub use ptx::{Bodies, Mismatch};
pub use stream::CpuStream;

/// A [`Pool`](gpu_stream_core::Pool) of raw emulated streams, or of anything else.
pub type CpuPool<T = CpuStream> = gpu_stream_core::FixedPool<T>;

/// The [`SyncToken`](gpu_stream_core::SyncToken) of emulated work. Raw streams give one through
/// [`Watched`](gpu_stream_core::Watched).
pub type CpuToken = gpu_stream_core::Token;

/// Kernels' panics are caught before they can leave an update half made, so poison means nothing here.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
