//! A small model's folder, which a test may change before it saves it.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{Command, Output},
};

use gpt2::{RandomTensors, Tensors};
use half::{bf16, f16};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Each byte is the token of its value, and this one follows them.
pub const START: u32 = 256;

#[derive(Clone)]
pub struct Tiny {
    pub config: Value,
    pub tokenizer: Value,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    pub dtype: Dtype,
}

impl Tiny {
    /// Its heads do not fill their last chunk.
    pub fn new() -> Self {
        Self::with(json!({}))
    }

    pub fn with(changes: Value) -> Self {
        let mut config = json!({
            "model_type": "gpt2", "vocab_size": 257, "n_positions": 64, "n_embd": 24, "n_layer": 2, "n_head": 2,
            "n_inner": null, "layer_norm_epsilon": 1e-5, "bos_token_id": START, "eos_token_id": null,
        });
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let tensor = |(name, shape): (String, Vec<usize>)| {
            let values = RandomTensors(1).read(&name, &shape).unwrap();
            (name, (shape, values))
        };
        Self {
            tensors: shapes(&config).into_iter().map(tensor).collect(),
            config,
            tokenizer: tokenizer(),
            dtype: Dtype::F32,
        }
    }

    pub fn values(&mut self, name: &str) -> &mut [f32] {
        &mut self.tensors.get_mut(name).unwrap().1
    }

    pub fn save(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        let encode = |value: &f32| match self.dtype {
            Dtype::F16 => f16::from_f32(*value).to_le_bytes().to_vec(),
            Dtype::BF16 => bf16::from_f32(*value).to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        let bytes: Vec<Vec<u8>> =
            self.tensors.values().map(|(_, values)| values.iter().flat_map(encode).collect()).collect();
        let views = self.tensors.iter().zip(&bytes);
        let views =
            views.map(|((name, (shape, _)), bytes)| (name, TensorView::new(self.dtype, shape.clone(), bytes).unwrap()));
        safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors")).unwrap();
        fs::write(folder.path().join("config.json"), self.config.to_string()).unwrap();
        fs::write(folder.path().join("tokenizer.json"), self.tokenizer.to_string()).unwrap();
        folder
    }
}

fn shapes(config: &Value) -> Vec<(String, Vec<usize>)> {
    let size = |key: &str| config[key].as_u64().map(|size| size as usize);
    let [tokens, positions, width, layers] =
        ["vocab_size", "n_positions", "n_embd", "n_layer"].map(|key| size(key).unwrap());
    let inner = size("n_inner").unwrap_or(4 * width);
    let mut shapes =
        vec![("wte.weight".to_owned(), vec![tokens, width]), ("wpe.weight".to_owned(), vec![positions, width])];
    if config["tie_word_embeddings"] == false {
        shapes.push(("lm_head.weight".to_owned(), vec![tokens, width]));
    }
    let mut add = |name: String, shape: &[usize]| {
        shapes.push((format!("{name}.weight"), shape.to_vec()));
        shapes.push((format!("{name}.bias"), vec![shape[shape.len() - 1]]));
    };
    for layer in 0..layers {
        add(format!("h.{layer}.ln_1"), &[width]);
        add(format!("h.{layer}.attn.c_attn"), &[width, 3 * width]);
        add(format!("h.{layer}.attn.c_proj"), &[width, width]);
        add(format!("h.{layer}.ln_2"), &[width]);
        add(format!("h.{layer}.mlp.c_fc"), &[width, inner]);
        add(format!("h.{layer}.mlp.c_proj"), &[inner, width]);
    }
    add("ln_f".to_owned(), &[width]);
    shapes
}

/// Byte-level BPE with no merges. Its files spell the bytes that are not printable with the characters from U+0100 on.
fn tokenizer() -> Value {
    let mut stand_ins = '\u{100}'..;
    let mut spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let mut vocab: BTreeMap<_, _> = (0..=u8::MAX).map(|byte| (spell(byte).to_string(), u32::from(byte))).collect();
    vocab.insert("<|endoftext|>".to_owned(), START);
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    json!({
        "version": "1.0", "truncation": null, "padding": null, "normalizer": null,
        "added_tokens": [{
            "id": START, "content": "<|endoftext|>", "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": true,
        }],
        "pre_tokenizer": byte_level, "post_processor": byte_level, "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}

pub fn run(folder: &Path, arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_gpt2")).arg("--model").arg(folder).args(arguments).output().unwrap()
}

/// The standard output of a run that must succeed.
#[track_caller]
pub fn printed(folder: &Path, arguments: &[&str]) -> String {
    let output = run(folder, arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts that a run ends with an error that has all `words`, and not with a panic.
#[track_caller]
pub fn assert_refused(folder: &Path, arguments: &[&str], words: &[&str]) {
    let output = run(folder, arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{words:?}: {output:?}");
    assert!(words.iter().all(|word| message.contains(word)) && !message.contains("panicked"), "{words:?}: {message}");
}
