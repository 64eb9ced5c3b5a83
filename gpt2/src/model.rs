//! The forward pass. It is plain code on one queue, and runs the same inside a batch and outside one.

use std::fmt;

use gpu_stream::{Result, ViewMut, prelude::*};

use crate::{
    Config, Request, Tensors,
    kernels::{Kernels, argmax_grid, attend_grid, norm_grid},
    product::Blas,
    request::Cache,
    weights::{Linear, Norm, Weights},
};

/// A GPT-2 on a device.
pub struct Model<B: Backend> {
    pub(crate) config: Config,
    pub(crate) weights: Weights<B>,
    kernels: Kernels<B>,
    blas: Blas,
}

impl<B: Backend> Model<B> {
    /// Loads the kernels, and uploads the weights.
    pub fn load(queue: &Queue<B>, config: &Config, tensors: &dyn Tensors) -> crate::Result<Self> {
        config.check().map_err(gpu_stream::Error::other)?;
        let (kernels, blas) = (Kernels::load(&queue.device())?, Blas::new(queue)?);
        Ok(Self { config: config.clone(), weights: Weights::upload(queue, config, tensors)?, kernels, blas })
    }

    /// Takes the request's next token through all layers.
    pub fn feed(&self, queue: &Queue<B>, request: &mut Request<B>, token: u32) -> Result<()> {
        let Self { config, weights, kernels, blas } = self;
        let Request { position, capacity, caches, hidden, normed, qkv, mixed, inner, update, workspace, .. } = request;
        let (width, head_size, epsilon) = (config.n_embd as u32, config.head_size() as u32, config.layer_norm_epsilon);
        let mut multiply = |linear: &Linear<B>, input: &_, output: &mut _| {
            blas.multiply(queue, &linear.matrix, input, output, workspace)
        };

        // These two ranges and `position` are all that changes from one token to the next. A batch patches them.
        let row = |index: usize| index * config.n_embd..(index + 1) * config.n_embd;
        let of_token = weights.of_tokens.values.slice(row(token as usize))?;
        let of_position = weights.of_positions.slice(row(*position))?;
        let Norm { gain, shift } = &weights.first_norm;
        let arguments = (of_token, of_position, gain, shift, &mut *hidden, &mut *normed, width, epsilon);
        queue.launch(&kernels.embed_norm, norm_grid(width), arguments)?;

        let mut add_norm = |update: &Buffer<B, f32>, of: &Linear<B>, norm: &Norm<B>, normed: &mut Buffer<B, f32>| {
            let arguments = (update, &of.bias, &norm.gain, &norm.shift, &mut *hidden, normed, width, epsilon);
            queue.launch(&kernels.add_norm, norm_grid(width), arguments)
        };
        for (layer, Cache { keys, values }) in weights.layers.iter().zip(caches) {
            multiply(&layer.qkv, normed, qkv)?;
            let (grid, scale) = (attend_grid(config.n_head as u32, *capacity as u32), layer.attention_scale);
            let arguments = (&*qkv, &layer.qkv.bias, keys, values, &mut *mixed, head_size, *position as u32, scale);
            queue.launch(&kernels.attend, grid, arguments)?;
            multiply(&layer.attention_out, mixed, update)?;
            add_norm(update, &layer.attention_out, &layer.middle_norm, normed)?;

            multiply(&layer.up, normed, inner)?;
            queue.launch(&kernels.bias_gelu, Grid::linear(inner.len()), (&layer.up.bias, &mut *inner))?;
            multiply(&layer.down, inner, update)?;
            add_norm(update, &layer.down, &layer.next_norm, normed)?;
        }
        *position += 1;
        Ok(())
    }

    /// Writes to `token` the one that is most likely to follow those that were fed.
    pub fn choose(&self, queue: &Queue<B>, request: &mut Request<B>, token: ViewMut<'_, B, u32>) -> Result<()> {
        let Request { normed, logits, workspace, .. } = request;
        self.blas.multiply(queue, self.weights.head(), normed, logits, workspace)?;
        queue.launch(&self.kernels.argmax, argmax_grid(), (&*logits, token))
    }
}

impl<B: Backend> fmt::Debug for Model<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("config", &self.config).finish_non_exhaustive()
    }
}
