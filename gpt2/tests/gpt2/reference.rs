//! GPT-2 as its paper has it, in f64: a whole text at once, with no cache, no fusion and none of the package's code.

use half::f16;

use crate::tiny::Tiny;

type Vector = Vec<f64>;

/// The logits after each of `tokens`.
pub fn logits(model: &Tiny, tokens: &[u32]) -> Vec<Vector> {
    let size = |key: &str| model.config[key].as_u64().unwrap() as usize;
    let (width, head_size) = (size("n_embd"), size("n_embd") / size("n_head"));
    let embed = |(position, token): (usize, &u32)| {
        let row = |name, index| tensor(model, name).chunks(width).nth(index).unwrap();
        row("wte.weight", *token as usize)
            .iter()
            .zip(row("wpe.weight", position))
            .map(|(a, b)| *a as f64 + *b as f64)
            .collect()
    };
    let mut hidden: Vec<Vector> = tokens.iter().enumerate().map(embed).collect();

    for layer in 0..size("n_layer") {
        let linear = |name: &str, x: &[f64]| linear(model, &format!("h.{layer}.{name}"), x);
        let norm = |name: &str, x: &[f64]| norm(model, &format!("h.{layer}.{name}"), x);
        let mut qkv: Vec<_> = hidden.iter().map(|x| linear("attn.c_attn", &norm("ln_1", x))).collect();
        // The keys and values are f16.
        qkv.iter_mut().flat_map(|qkv| &mut qkv[width..]).for_each(|x| *x = f16::from_f64(*x).into());
        let mut divisor = if model.config["scale_attn_weights"] == false { 1.0 } else { (head_size as f64).sqrt() };
        if model.config["scale_attn_by_inverse_layer_idx"] == true {
            divisor *= layer as f64 + 1.0;
        }
        for (position, x) in hidden.iter_mut().enumerate() {
            add(x, &linear("attn.c_proj", &attend(&qkv[..=position], head_size, divisor)));
            let inner: Vector = linear("mlp.c_fc", &norm("ln_2", x)).into_iter().map(gelu).collect();
            add(x, &linear("mlp.c_proj", &inner));
        }
    }
    let head =
        tensor(model, if model.config["tie_word_embeddings"] == false { "lm_head.weight" } else { "wte.weight" });
    let logits =
        |x: Vector| head.chunks(width).map(|row| row.iter().zip(&x).map(|(a, b)| *a as f64 * b).sum()).collect();
    hidden.iter().map(|x| logits(norm(model, "ln_f", x))).collect()
}

/// `prompt`, and the `new` tokens that greedy decoding adds.
pub fn generate(model: &Tiny, prompt: &[u32], new: usize) -> Vec<u32> {
    let mut tokens = prompt.to_vec();
    for _ in 0..new {
        let last = logits(model, &tokens).pop().unwrap();
        tokens.push((0..last.len()).max_by(|a, b| last[*a].total_cmp(&last[*b])).unwrap() as u32);
    }
    tokens
}

/// What the last position gets.
fn attend(qkv: &[Vector], head_size: usize, divisor: f64) -> Vector {
    let (query, width) = (&qkv[qkv.len() - 1], qkv[0].len() / 3);
    let mut mixed = Vec::new();
    for head in (0..width).step_by(head_size).map(|start| start..start + head_size) {
        let score = |past: &Vector| head.clone().map(|at| query[at] * past[width + at]).sum::<f64>() / divisor;
        let weights: Vector = qkv.iter().map(|past| score(past).exp()).collect();
        let total: f64 = weights.iter().sum();
        mixed.extend(head.map(|at| {
            qkv.iter().zip(&weights).map(|(past, weight)| weight / total * past[2 * width + at]).sum::<f64>()
        }));
    }
    mixed
}

fn tensor<'a>(model: &'a Tiny, name: &str) -> &'a [f32] {
    &model.tensors[name].1
}

fn linear(model: &Tiny, name: &str, x: &[f64]) -> Vector {
    let mut y: Vector = tensor(model, &format!("{name}.bias")).iter().map(|bias| *bias as f64).collect();
    for (row, x) in tensor(model, &format!("{name}.weight")).chunks(y.len()).zip(x) {
        y.iter_mut().zip(row).for_each(|(y, weight)| *y += x * *weight as f64);
    }
    y
}

fn norm(model: &Tiny, name: &str, x: &[f64]) -> Vector {
    let mean = x.iter().sum::<f64>() / x.len() as f64;
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
    let deviation = (variance + model.config["layer_norm_epsilon"].as_f64().unwrap()).sqrt();
    let (gain, shift) = (tensor(model, &format!("{name}.weight")), tensor(model, &format!("{name}.bias")));
    (0..x.len()).map(|at| (x[at] - mean) / deviation * gain[at] as f64 + shift[at] as f64).collect()
}

fn gelu(x: f64) -> f64 {
    x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

fn add(x: &mut [f64], update: &[f64]) {
    x.iter_mut().zip(update).for_each(|(x, update)| *x += update);
}
