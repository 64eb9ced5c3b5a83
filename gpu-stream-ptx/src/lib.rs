//! Runs PTX kernels on the CPU, and checks every access that they make.
//!
//! It knows nothing of streams. Most programs use it through the emulator of [gpu-stream](https://docs.rs/gpu-stream), whose
//! `docs/kernels.md` says what is supported and what is checked.
//!
//! ```
//! use gpu_stream_ptx::{Launch, Module, Problem, Region};
//!
//! let module = Module::load(
//!     ".version 8.0 .target sm_80 .address_size 64
//!     .entry count(.param .u64 out) {
//!         .reg .u32 index; .reg .u64 pointer;
//!         ld.param.u64 pointer, [out]; mov.u32 index, %tid.x; mad.wide.u32 pointer, index, 4, pointer;
//!         st.u32 [pointer], index;
//!     }",
//! )?;
//! let (count, mut out) = (module.kernel("count")?.expect("it has that kernel"), [0_u32; 4]);
//! let address = out.as_mut_ptr().expose_provenance() as u64;
//! let (arguments, memory) = ([&address.to_ne_bytes()[..]], [Region::writable("out", address, 16)]);
//!
//! // SAFETY: the region is `out`, which nothing else uses meanwhile.
//! let run = |threads| unsafe { count.run(&Launch::new([1; 3], [threads, 1, 1], &arguments, &memory)) };
//! run(4)?;
//! assert_eq!(run(5).unwrap_err().problem, Problem::OutOfBounds);
//! assert_eq!(out, [0, 1, 2, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod alu;
mod checks;
mod dataflow;
mod decode;
mod error;
mod form;
mod launch;
mod limits;
mod machine;
mod module;
#[doc(hidden)]
pub mod observation;
mod program;
mod registers;
mod report;
mod simd;
mod syntax;
mod variables;
mod written;

pub use checks::{Check, Checks};
pub use error::{LoadError, LoadErrorKind};
pub use launch::{Launch, Progress, Region};
pub use module::{Kernel, Module};
pub use report::{AccessKind, MemoryAccess, Origin, Problem, Report, SourceLine, Space, ThreadAt};
pub use written::WrittenBytes;
