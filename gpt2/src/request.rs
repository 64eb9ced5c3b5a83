//! The device memory of one text.

use std::fmt;

use gpu_stream::{Result, prelude::*};

use crate::{Config, kernels::Chunk, product::WORKSPACE_BYTES};

/// One text's KV cache and scratch memory. Requests share only what they read, so a batch runs them side by side.
pub struct Request<B: Backend> {
    /// How many tokens the model has been fed.
    pub(crate) position: usize,
    pub(crate) capacity: usize,
    /// One for each layer.
    pub(crate) caches: Vec<Cache<B>>,
    /// The residual stream.
    pub(crate) hidden: Buffer<B, f32>,
    pub(crate) normed: Buffer<B, f32>,
    pub(crate) qkv: Buffer<B, f32>,
    /// What attention gives.
    pub(crate) mixed: Buffer<B, f32>,
    pub(crate) inner: Buffer<B, f32>,
    /// What is about to be added to the residual stream.
    pub(crate) update: Buffer<B, f32>,
    pub(crate) logits: Buffer<B, f32>,
    /// cuBLAS may write it, so requests that shared one would have to take turns.
    pub(crate) workspace: Buffer<B, u8>,
}

pub struct Cache<B: Backend> {
    pub keys: Buffer<B, Chunk>,
    pub values: Buffer<B, Chunk>,
}

impl<B: Backend> Request<B> {
    /// A request with room for `capacity` tokens.
    pub fn new(queue: &Queue<B>, config: &Config, capacity: usize) -> Result<Self> {
        let floats = |name: &str, len| queue.zeros(len).map(|buffer| buffer.named(name));
        let chunks = |name: &str| queue.zeros(config.cache_chunks(capacity)).map(|buffer| buffer.named(name));
        let cache = |_| Ok(Cache { keys: chunks("keys")?, values: chunks("values")? });
        Ok(Self {
            position: 0,
            capacity,
            caches: (0..config.n_layer).map(cache).collect::<Result<_>>()?,
            hidden: floats("hidden", config.n_embd)?,
            normed: floats("normed", config.n_embd)?,
            qkv: floats("qkv", 3 * config.n_embd)?,
            mixed: floats("mixed", config.n_embd)?,
            inner: floats("inner", config.inner())?,
            update: floats("update", config.n_embd)?,
            logits: floats("logits", config.vocab_size)?,
            workspace: queue.zeros(WORKSPACE_BYTES)?.named("workspace"),
        })
    }

    /// The logits of the last [choice](crate::Model::choose).
    pub fn logits(&self) -> &Buffer<B, f32> {
        &self.logits
    }
}

impl<B: Backend> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("position", &self.position).finish_non_exhaustive()
    }
}
