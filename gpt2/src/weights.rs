//! The weights on the device, and their names in a checkpoint.

use gpu_stream::prelude::*;

use crate::{
    Config, Result,
    product::{Layout, Matrix},
};

/// Where weights come from.
pub trait Tensors {
    /// The tensor `name`, such as `h.0.ln_1.weight`, row by row. It must have this shape.
    fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>>;
}

pub struct Weights<B: Backend> {
    pub of_tokens: Matrix<B>,
    pub of_positions: Buffer<B, f32>,
    pub first_norm: Norm<B>,
    pub layers: Vec<Layer<B>>,
    /// Most models use the tokens' embeddings for it.
    own_head: Option<Matrix<B>>,
}

pub struct Layer<B: Backend> {
    pub qkv: Linear<B>,
    pub attention_scale: f32,
    pub attention_out: Linear<B>,
    pub middle_norm: Norm<B>,
    pub up: Linear<B>,
    pub down: Linear<B>,
    /// The next layer's first norm, or the final one. It is fused with this layer's last addition.
    pub next_norm: Norm<B>,
}

pub struct Linear<B: Backend> {
    pub matrix: Matrix<B>,
    pub bias: Buffer<B, f32>,
}

pub struct Norm<B: Backend> {
    pub gain: Buffer<B, f32>,
    pub shift: Buffer<B, f32>,
}

impl<B: Backend> Weights<B> {
    pub fn upload(queue: &Queue<B>, config: &Config, tensors: &dyn Tensors) -> Result<Self> {
        let (width, inner) = (config.n_embd, config.inner());
        let upload = |name: &str, shape: &[usize]| Result::Ok(queue.upload(&tensors.read(name, shape)?)?.named(name));
        let norm = |name: &str| {
            let part = |part| upload(&format!("{name}.{part}"), &[width]);
            Result::Ok(Norm { gain: part("weight")?, shift: part("bias")? })
        };
        let linear = |name: &str, inputs, outputs, layout| {
            let weight = format!("{name}.weight");
            let saved = tensors.read(&weight, &[inputs, outputs])?;
            let values = match layout {
                Layout::RowForEachInput => saved,
                Layout::RowForEachOutput => transpose(&saved, outputs),
            };
            let matrix = Matrix { values: queue.upload(&values)?.named(weight), layout };
            Result::Ok(Linear { matrix, bias: upload(&format!("{name}.bias"), &[outputs])? })
        };
        // Each has the layout that suits cuBLAS at a width of 768, as measured on an H200.
        let layer = |index: usize| {
            let next_norm = if index + 1 < config.n_layer { &format!("h.{}.ln_1", index + 1) } else { "ln_f" };
            Ok(Layer {
                qkv: linear(&format!("h.{index}.attn.c_attn"), width, 3 * width, Layout::RowForEachInput)?,
                attention_scale: config.attention_scale(index),
                attention_out: linear(&format!("h.{index}.attn.c_proj"), width, width, Layout::RowForEachOutput)?,
                middle_norm: norm(&format!("h.{index}.ln_2"))?,
                up: linear(&format!("h.{index}.mlp.c_fc"), width, inner, Layout::RowForEachOutput)?,
                down: linear(&format!("h.{index}.mlp.c_proj"), inner, width, Layout::RowForEachOutput)?,
                next_norm: norm(next_norm)?,
            })
        };
        let for_each_token = |name| {
            Result::Ok(Matrix { values: upload(name, &[config.vocab_size, width])?, layout: Layout::RowForEachOutput })
        };
        Ok(Self {
            of_tokens: for_each_token("wte.weight")?,
            of_positions: upload("wpe.weight", &[config.n_positions, width])?,
            first_norm: norm("h.0.ln_1")?,
            layers: (0..config.n_layer).map(layer).collect::<Result<_>>()?,
            own_head: (!config.tie_word_embeddings).then(|| for_each_token("lm_head.weight")).transpose()?,
        })
    }

    /// The matrix that gives the logits.
    pub fn head(&self) -> &Matrix<B> {
        self.own_head.as_ref().unwrap_or(&self.of_tokens)
    }
}

fn transpose(matrix: &[f32], columns: usize) -> Vec<f32> {
    let matrix = ndarray::ArrayView2::from_shape((matrix.len() / columns, columns), matrix).expect("it has whole rows");
    matrix.t().as_standard_layout().into_owned().into_raw_vec_and_offset().0
}
