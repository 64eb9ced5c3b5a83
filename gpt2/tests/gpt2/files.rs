//! Files as other tools save them, and damaged ones.

use std::fs;

use half::{bf16, f16};
use safetensors::Dtype;
use serde_json::json;

use crate::tiny::{Tiny, assert_refused, printed};

const FILES: [&str; 3] = ["config.json", "model.safetensors", "tokenizer.json"];
const ARGUMENTS: &[&str] = &["--tokens", "6", "Hello"];

fn changed(change: impl FnOnce(&mut Tiny)) -> Tiny {
    let mut tiny = Tiny::new();
    change(&mut tiny);
    tiny
}

fn text_of(tiny: &Tiny) -> String {
    printed(tiny.save().path(), ARGUMENTS)
}

#[test]
fn other_ways_to_save_give_the_same_text() {
    let expected = text_of(&Tiny::new());
    let prefixed = changed(|tiny| {
        tiny.tensors =
            tiny.tensors.iter().map(|(name, tensor)| (format!("transformer.{name}"), tensor.clone())).collect();
        tiny.tensors.insert("transformer.h.0.attn.masked_bias".to_owned(), (vec![], vec![f32::NEG_INFINITY]));
    });
    let only_the_head = changed(|tiny| {
        let tied = tiny.tensors.remove("wte.weight").unwrap();
        tiny.tensors.insert("lm_head.weight".to_owned(), tied);
    });
    let after_training = changed(|tiny| {
        tiny.tokenizer["truncation"] =
            json!({"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0});
        tiny.tokenizer["padding"] = json!({
            "strategy": {"Fixed": 16}, "direction": "Right", "pad_to_multiple_of": null,
            "pad_id": 256, "pad_type_id": 0, "pad_token": "<|endoftext|>",
        });
    });
    for tiny in [prefixed, only_the_head, after_training] {
        assert_eq!(text_of(&tiny), expected);
    }

    let edited = Tiny::new().save();
    for path in ["config.json", "tokenizer.json"].map(|name| edited.path().join(name)) {
        fs::write(&path, format!("\u{feff}{}\r\n", fs::read_to_string(&path).unwrap())).unwrap();
    }
    assert_eq!(printed(edited.path(), ARGUMENTS), expected);
}

#[test]
fn weights_of_16_bits_give_the_text_of_their_values() {
    let check = |dtype, round: fn(f32) -> f32| {
        let mut tiny = Tiny::new();
        tiny.tensors.values_mut().flat_map(|(_, values)| values).for_each(|value| *value = round(*value));
        assert_eq!(text_of(&tiny), text_of(&Tiny { dtype, ..tiny }));
    };
    check(Dtype::F16, |value| f16::from_f32(value).into());
    check(Dtype::BF16, |value| bf16::from_f32(value).into());
}

#[test]
fn a_missing_or_damaged_file_is_named() {
    for name in FILES {
        let saved = Tiny::new().save();
        let path = saved.path().join(name);
        let whole = fs::read(&path).unwrap();
        let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 352824413\n";
        let cases: [(&[u8], &str); 8] = [
            (b"", "empty"),
            (pointer, "Git LFS"),
            (&whole[..5], ""),
            (&whole[..whole.len() / 2], ""),
            (&whole[..whole.len() - 1], ""),
            (&[0xff; 64], ""),
            (b"<!DOCTYPE html><html>Not found</html>", ""),
            (b"[]", ""),
        ];
        for (bytes, cause) in cases {
            fs::write(&path, bytes).unwrap();
            assert_refused(saved.path(), ARGUMENTS, &[name, cause]);
        }
        fs::remove_file(&path).unwrap();
        assert_refused(saved.path(), ARGUMENTS, &[name]);
        fs::create_dir(&path).unwrap();
        assert_refused(saved.path(), ARGUMENTS, &[name, "not a regular file"]);
    }
}

#[test]
fn a_bad_tensor_is_named() {
    let name = "h.1.mlp.c_fc.weight";
    let cases = [
        (changed(|tiny| drop(tiny.tensors.remove(name))), [name, "missing"]),
        (changed(|tiny| tiny.tensors.get_mut(name).unwrap().0.reverse()), [name, "[96, 24]"]),
        (changed(|tiny| tiny.values(name)[7] = f32::NAN), [name, "NaN"]),
        (changed(|tiny| tiny.dtype = Dtype::I32), ["wte.weight", "I32"]),
        (changed(|tiny| tiny.values("h.0.attn.c_attn.bias").fill(1e6)), ["overflowed", "f16"]),
    ];
    for (tiny, [tensor, cause]) in cases {
        assert_refused(tiny.save().path(), ARGUMENTS, &["model.safetensors", tensor, cause]);
    }
}

#[test]
fn a_config_that_does_not_fit_is_named() {
    let cases = [
        ("model_type", json!("llama"), "llama"),
        ("activation_function", json!("relu"), "relu"),
        ("layer_norm_epsilon", json!(-1), "layer_norm_epsilon"),
        ("n_embd", json!(48), "[257, 48]"),
        ("n_embd", json!(u64::MAX), "n_embd"),
        ("n_embd", json!("24"), "invalid type"),
        ("n_head", json!(0), "n_head"),
        ("n_head", json!(5), "no multiple"),
        ("n_inner", json!(50), "c_fc"),
        ("n_layer", json!(0), "n_layer"),
        ("n_layer", json!(1), "more layers"),
        ("n_layer", json!(1_000_000), "missing"),
        ("n_positions", json!(128), "wpe.weight"),
        ("vocab_size", json!(300), "wte.weight"),
        ("tie_word_embeddings", json!(false), "lm_head.weight"),
    ];
    for (key, value, cause) in cases {
        assert_refused(changed(|tiny| tiny.config[key] = value).save().path(), ARGUMENTS, &["config.json", cause]);
    }
}

#[test]
fn a_tokenizer_that_does_not_fit_is_named() {
    let cases = [
        (changed(|tiny| tiny.tokenizer = json!({})), ""),
        (changed(|tiny| tiny.tokenizer["model"]["vocab"] = json!({})), ""),
        (changed(|tiny| tiny.tokenizer["model"]["merges"] = json!(["no such"])), ""),
        (changed(|tiny| tiny.tokenizer["model"]["vocab"]["H"] = json!(u32::MAX)), "token 4294967295"),
        (changed(|tiny| drop(tiny.tokenizer["model"]["vocab"].as_object_mut().unwrap().remove("H"))), ""),
        (Tiny::with(json!({"vocab_size": 5000})), "lacks token"),
    ];
    for (tiny, cause) in cases {
        assert_refused(tiny.save().path(), ARGUMENTS, &["tokenizer.json", cause]);
    }

    let with_a_pad_token = changed(|tiny| {
        let mut pad = tiny.tokenizer["added_tokens"][0].clone();
        (pad["id"], pad["content"]) = (json!(257), json!("[PAD]"));
        tiny.tokenizer["added_tokens"].as_array_mut().unwrap().push(pad);
    });
    assert_eq!(text_of(&with_a_pad_token), text_of(&Tiny::new()));
    assert_refused(with_a_pad_token.save().path(), &["a[PAD]"], &["tokenizer.json", "token 257"]);
}
