//! GPT-2 with greedy decoding, on CUDA or on the emulator.
//!
//! Start at [`Model::feed`], which is plain code on one queue, and at [`Generation::step`], which puts it in a batch.

pub mod bench;
mod config;
mod error;
mod files;
mod generation;
mod kernels;
mod model;
mod product;
mod random;
mod request;
mod weights;

pub use config::Config;
pub use error::{Error, Result};
pub use files::{Checkpoint, Folder, Tokenizer};
pub use generation::Generation;
pub use model::Model;
pub use random::RandomTensors;
pub use request::Request;
pub use weights::Tensors;
