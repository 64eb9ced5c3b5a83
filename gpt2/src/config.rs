//! A model's sizes and settings.

use serde::Deserialize;

use crate::{
    Error,
    kernels::{MOST_HEAD_SIZE, MOST_WIDTH},
};

/// Attention keeps a score for each position in shared memory.
const MOST_CONTEXT: usize = 1 << 15;
/// cuBLAS counts in 32 bits.
const MOST_ROWS: usize = 1 << 24;
/// These all name the GELU that is approximated with tanh.
const ACTIVATIONS: [&str; 3] = ["gelu_new", "gelu_pytorch_tanh", "gelu_fast"];

/// What matters of `config.json`, by its names there. As in Transformers, a missing key has GPT-2's value.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "Transformers' `GPT2Config` defines them")]
pub struct Config {
    pub model_type: String,
    pub vocab_size: usize,
    pub n_positions: usize,
    pub n_embd: usize,
    pub n_layer: usize,
    pub n_head: usize,
    pub n_inner: Option<usize>,
    pub activation_function: String,
    pub layer_norm_epsilon: f32,
    pub scale_attn_weights: bool,
    pub scale_attn_by_inverse_layer_idx: bool,
    pub tie_word_embeddings: bool,
    pub bos_token_id: Option<u32>,
    pub eos_token_id: Option<u32>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: "gpt2".to_owned(),
            vocab_size: 50257,
            n_positions: 1024,
            n_embd: 768,
            n_layer: 12,
            n_head: 12,
            n_inner: None,
            activation_function: ACTIVATIONS[0].to_owned(),
            layer_norm_epsilon: 1e-5,
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
            bos_token_id: Some(50256),
            eos_token_id: Some(50256),
        }
    }
}

impl Config {
    /// distilgpt2's sizes, with no token that ends the text.
    pub fn for_random_weights() -> Self {
        Self { n_layer: 6, eos_token_id: None, ..Self::default() }
    }

    /// The tokens that a prompt and its continuation have together, if the model can generate that.
    pub fn length_of_text(&self, prompt: usize, new: usize) -> Result<usize, Error> {
        match prompt.checked_add(new) {
            _ if prompt == 0 => Err(Error::EmptyPrompt),
            Some(length) if length <= self.n_positions => Ok(length),
            _ => Err(Error::BeyondContext { prompt, new, context: self.n_positions }),
        }
    }

    pub(crate) fn head_size(&self) -> usize {
        self.n_embd / self.n_head
    }

    /// The width inside the feed-forward network.
    pub(crate) fn inner(&self) -> usize {
        self.n_inner.unwrap_or(4 * self.n_embd)
    }

    /// The length of one layer's keys, or of its values.
    pub(crate) fn cache_chunks(&self, positions: usize) -> usize {
        positions * self.n_head * self.head_size().div_ceil(8)
    }

    pub(crate) fn attention_scale(&self, layer: usize) -> f32 {
        let by_size = if self.scale_attn_weights { (self.head_size() as f32).sqrt() } else { 1.0 };
        let by_layer = if self.scale_attn_by_inverse_layer_idx { layer as f32 + 1.0 } else { 1.0 };
        1.0 / (by_size * by_layer)
    }

    /// Says what the kernels cannot run.
    pub(crate) fn check(&self) -> Result<(), String> {
        let within = |name: &str, value: usize, most: usize| match value {
            1.. if value <= most => Ok(()),
            _ => Err(format!("{name} is {value}, and must be from 1 to {most}")),
        };
        if self.model_type != "gpt2" {
            return Err(format!("`model_type` is {:?}, not \"gpt2\"", self.model_type));
        }
        if !ACTIVATIONS.contains(&self.activation_function.as_str()) {
            return Err(format!("`activation_function` is {:?}, not one of {ACTIVATIONS:?}", self.activation_function));
        }
        if !(0.0..1.0).contains(&self.layer_norm_epsilon) {
            return Err(format!("`layer_norm_epsilon` is {}, and must be from 0 to 1", self.layer_norm_epsilon));
        }
        within("`vocab_size`", self.vocab_size, MOST_ROWS)?;
        within("`n_positions`", self.n_positions, MOST_CONTEXT)?;
        within("`n_embd`", self.n_embd, MOST_WIDTH)?;
        within("`n_inner`", self.inner(), MOST_ROWS)?;
        within("`n_layer`", self.n_layer, MOST_ROWS)?;
        within("`n_head`", self.n_head, self.n_embd)?;
        if !self.n_embd.is_multiple_of(self.n_head) {
            return Err(format!("`n_embd` is {}, which is no multiple of `n_head`, {}", self.n_embd, self.n_head));
        }
        within("`n_embd` / `n_head`", self.head_size(), MOST_HEAD_SIZE)
    }
}
