//! The command's options and output.

use serde_json::json;

use crate::{
    reference,
    tiny::{START, Tiny, assert_refused, printed},
};

/// A model that says only letters, so that its text needs no escapes.
fn of_letters() -> Tiny {
    let mut tiny = Tiny::with(json!({"tie_word_embeddings": false}));
    let rows = tiny.values("lm_head.weight").chunks_mut(24).enumerate();
    rows.filter(|(token, _)| !(*token as u8).is_ascii_alphabetic()).for_each(|(_, row)| row.fill(0.0));
    tiny
}

fn continuation(tiny: &Tiny, prompt: &[u32], new: usize) -> String {
    reference::generate(tiny, prompt, new)[prompt.len()..].iter().map(|token| *token as u8 as char).collect()
}

fn tokens(text: &str) -> Vec<u32> {
    text.bytes().map(u32::from).collect()
}

#[test]
fn each_request_prints_one_line() {
    let (tiny, prompt) = (of_letters(), "Grüße\n世界\\\u{1b}");
    let line = format!("Grüße\\n世界\\\\\\u{{1b}}{}\n", continuation(&tiny, &tokens(prompt), 5));
    assert_eq!(printed(tiny.save().path(), &["--tokens", "5", prompt]), line);
    assert_eq!(
        printed(tiny.save().path(), &["--backend", "cpu", "--requests", "3", "--tokens", "5", prompt]),
        line.repeat(3)
    );
}

#[test]
fn an_empty_prompt_starts_a_document() {
    let mut tiny = of_letters();
    assert_eq!(printed(tiny.save().path(), &["--tokens", "4", ""]), continuation(&tiny, &[START], 4) + "\n");
    for unusable in [json!(null), json!(50256)] {
        tiny.config["bos_token_id"] = unusable;
        assert_refused(tiny.save().path(), &[""], &["empty", "bos_token_id"]);
    }
}

#[test]
fn the_end_token_ends_the_text() {
    let mut tiny = of_letters();
    let text = continuation(&tiny, &tokens("ab"), 8);
    let end = text.chars().find(|letter| !text.starts_with(*letter)).unwrap();
    tiny.config["eos_token_id"] = u32::from(end).into();
    assert_eq!(
        printed(tiny.save().path(), &["--tokens", "8", "ab"]),
        format!("ab{}\n", text.split(end).next().unwrap())
    );
}

#[test]
fn counts_are_held_to_their_limits() {
    let saved = of_letters().save();
    let (folder, prompt) = (saved.path(), "x".repeat(62));
    assert_eq!(printed(folder, &["--tokens", "0", "ab"]), "ab\n");
    assert_eq!(printed(folder, &["--tokens", "2", &prompt]).trim_end().len(), 64);
    assert_refused(folder, &["--tokens", "3", &prompt], &["62 in the prompt", "context is 64"]);
    assert_refused(folder, &["--tokens", "0", &"x".repeat(100_000)], &["context is 64"]);
    assert_refused(folder, &["--tokens", &usize::MAX.to_string(), "ab"], &["context is 64"]);
    for count in ["0", "257", "99999999999999999999"] {
        assert_refused(folder, &["--requests", count, "ab"], &["--requests"]);
    }
}

#[test]
fn options_that_do_not_go_together_are_refused() {
    let saved = Tiny::new().save();
    assert_refused(saved.path(), &[], &["PROMPT"]);
    for option in ["--random", "--bench", "--json"] {
        assert_refused(saved.path(), &[option, "ab"], &[option]);
    }
}

#[test]
#[ignore = "needs distilgpt2, which `scripts/check-gpt2` downloads"]
fn distilgpt2_knows_about_france() {
    let folder = std::env::var("DISTILGPT2").expect("DISTILGPT2 names the model's folder");
    let text = printed(folder.as_ref(), &["--tokens", "7", "The capital of France is"]);
    assert_eq!(text, "The capital of France is the capital of the French Republic.\n");
}
