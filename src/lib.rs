//! Multi-stream GPU code, written once. It runs on CUDA, and on a CPU emulator with the same semantics.

mod select;
#[cfg(feature = "trace")]
pub mod trace;

pub use gpu_stream_core::*;
#[doc(inline)]
pub use gpu_stream_cpu as cpu;
pub use select::BackendKind;

cfg_if::cfg_if! {
    if #[cfg(feature = "cuda")] {
        #[doc(inline)]
        pub use gpu_stream_cuda as cuda;
    }
}

/// The traits, and the types that nearly every program names.
pub mod prelude {
    #[cfg(feature = "cuda")]
    pub use crate::cuda::{CudarcDevice, CudarcQueue};
    pub use crate::{
        Backend, Buffer, Completions, Device, Event, GpuCode, Grid, In, InOut, Kernel, KernelDef, Pinned, Pool, Queue,
        Shared, Stream, StreamOptions, SyncToken, Token, Waits,
    };
}
