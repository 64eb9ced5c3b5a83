//! The model's numbers, and what batches do with its steps.

use gpt2::{Config, Folder, Generation, Model, Request};
use gpu_stream::{
    Counters, DeviceOptions,
    cpu::{Check, Checks, Cpu, Emulator, EmulatorOptions, explore},
    prelude::*,
};
use gpu_stream_cuda::Cuda;
use serde_json::json;

use crate::{reference, tiny::Tiny};

fn load<B: Backend>(device: &Device<B>, tiny: &Tiny) -> (Queue<B>, Config, Model<B>) {
    let (saved, queue) = (tiny.save(), device.queue("test").unwrap());
    let Folder { config, checkpoint, .. } = Folder::open(saved.path()).unwrap();
    let model = Model::load(&queue, &config, &checkpoint).unwrap();
    (queue, config, model)
}

/// The logits and the choice after each of `tokens`.
fn run<B: Backend>(device: &Device<B>, tiny: &Tiny, tokens: &[u32], is_batched: bool) -> Vec<(Vec<f32>, u32)> {
    let (queue, config, model) = load(device, tiny);
    let (mut request, mut chosen) = (Request::new(&queue, &config, tokens.len()).unwrap(), queue.zeros(1).unwrap());
    let after = |token: &u32| {
        let mut step = |queue: &Queue<B>| {
            model.feed(queue, &mut request, *token)?;
            model.choose(queue, &mut request, chosen.view_mut())
        };
        if is_batched { queue.batch(step) } else { step(&queue) }?;
        Ok((queue.download(request.logits())?.synchronize()?, queue.download(&chosen)?.synchronize()?[0]))
    };
    tokens.iter().map(after).collect::<gpu_stream::Result<_>>().unwrap()
}

fn generate<B: Backend>(device: &Device<B>, tiny: &Tiny, prompts: &[Vec<u32>], new: usize) -> Vec<Vec<u32>> {
    let (queue, _, model) = load(device, tiny);
    let mut generation = Generation::new(&model, &queue, prompts, new).unwrap();
    while !generation.is_done() {
        generation.step().unwrap();
    }
    generation.tokens().map(Vec::from).collect()
}

fn some_tokens(count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..count).map(|_| random.u32(..257)).collect()
}

fn logits_equal_the_references<B: Backend>(device: &Device<B>) {
    let other_settings = json!({
        "n_inner": 40, "tie_word_embeddings": false, "layer_norm_epsilon": 0.01,
        "scale_attn_weights": false, "scale_attn_by_inverse_layer_idx": true,
    });
    let cases = [
        (json!({}), 12),
        (other_settings, 6),
        // More positions than attention has threads.
        (json!({"n_positions": 270, "n_embd": 8, "n_head": 1, "n_layer": 1}), 270),
        // Several warps in a norm, threads that are in no group, and more logits than threads.
        (json!({"n_embd": 160, "n_inner": 300, "n_layer": 1, "vocab_size": 1100}), 28),
        // The largest head.
        (json!({"n_embd": 256, "n_inner": 8, "n_head": 1, "n_layer": 1}), 10),
    ];
    for (changes, count) in cases {
        let (tiny, tokens) = (Tiny::with(changes.clone()), some_tokens(count));
        let (found, expected) = (run(device, &tiny, &tokens, true), reference::logits(&tiny, &tokens));
        for (position, ((logits, chosen), expected)) in found.iter().zip(expected).enumerate() {
            // Logits are near 1. A key or a value may round to the neighbouring f16.
            let is_close = |(found, expected): (&f32, &f64)| (f64::from(*found) - expected).abs() < 2e-3;
            assert!(
                logits.iter().zip(&expected).all(is_close),
                "{changes} at {position}: {logits:?}, not {expected:?}"
            );
            assert!(logits.iter().all(|logit| *logit <= logits[*chosen as usize]), "{changes} at {position}");
        }
    }
}

fn a_batch_changes_no_bit<B: Backend>(device: &Device<B>) {
    let (tiny, tokens) = (Tiny::new(), some_tokens(8));
    assert_eq!(run(device, &tiny, &tokens, true), run(device, &tiny, &tokens, false));
}

fn each_of_several_requests_gets_its_own_text<B: Backend>(device: &Device<B>) {
    let (tiny, prompts) = (Tiny::new(), [vec![1], vec![2, 3, 4], vec![5], vec![6, 7]]);
    let alone: Vec<_> = prompts.iter().map(|prompt| reference::generate(&tiny, prompt, 6)).collect();
    assert_eq!(generate(device, &tiny, &prompts, 6), alone);
}

fn steady_steps_are_hits<B: Backend>(device: &Device<B>) {
    let (queue, config, model) = load(device, &Tiny::new());
    let (requests, steps) = (3, 10);
    let mut generation = Generation::new(&model, &queue, &vec![vec![1]; requests], 4 + steps).unwrap();
    (0..4).for_each(|_| generation.step().unwrap());
    let before = device.counters();
    (0..steps).for_each(|_| generation.step().unwrap());
    let after = device.counters();

    assert_eq!(after.batch_hits - before.batch_hits, steps as u64);
    assert_eq!(after.batch_patches - before.batch_patches, (steps * requests * (1 + config.n_layer)) as u64);
    let slow_paths = |counters: Counters| [counters.batch_misses, counters.batch_rebuilds, counters.foreign_captures];
    assert_eq!(slow_paths(after), slow_paths(before));
}

#[test]
fn a_steady_step_patches_only_the_launches_with_a_position() {
    steady_steps_are_hits(&Device::<Cpu>::open(0).unwrap());
}

#[test]
fn logits_equal_the_references_with_all_checks_on() {
    let options = EmulatorOptions::default().checks(Checks::default().with(Check::GlobalRace));
    logits_equal_the_references(&Device::new(Emulator::new(options).unwrap().open(0).unwrap(), Waits::Strict));
}

#[test]
fn a_batch_changes_no_bit_under_seeds() {
    explore(0..3, a_batch_changes_no_bit);
}

#[test]
fn requests_are_independent_under_seeds() {
    explore(0..3, each_of_several_requests_gets_its_own_text);
}

#[test]
fn of_equal_logits_the_first_is_chosen() {
    // More logits than the block loads at once.
    let mut tiny = Tiny::with(json!({"vocab_size": 34_000, "tie_word_embeddings": false}));
    // Each logit is then the sum of its row of the head.
    tiny.values("ln_f.weight").fill(0.0);
    tiny.values("ln_f.bias").fill(1.0);
    for (best, first) in [(&[33_999, 33_000][..], 33_000), (&[70, 900, 1024 + 5, 1024 + 70], 70)] {
        best.iter().for_each(|token| tiny.values("lm_head.weight")[token * 24..][..24].fill(1.0));
        assert_eq!(generate(&Device::<Cpu>::open(0).unwrap(), &tiny, &[vec![1]], 1), [[1, first]]);
    }
}

#[test]
fn a_full_request_and_an_unknown_token_are_refused() {
    let (queue, config, model) = load(&Device::<Cpu>::open(0).unwrap(), &Tiny::new());
    let mut request = Request::new(&queue, &config, 1).unwrap();
    assert!(model.feed(&queue, &mut request, 257).is_err());
    model.feed(&queue, &mut request, 256).unwrap();
    assert!(matches!(model.feed(&queue, &mut request, 256), Err(gpu_stream::Error::Rejected { .. })));
}

#[test]
#[ignore = "needs a GPU and cuBLAS"]
fn on_cuda() {
    for options in [DeviceOptions::default(), DeviceOptions::default().check_foreign_keys(true)] {
        let device = Device::new(Cuda::open(0).unwrap(), options);
        logits_equal_the_references(&device);
        a_batch_changes_no_bit(&device);
        each_of_several_requests_gets_its_own_text(&device);
    }
    steady_steps_are_hits(&Device::<Cuda>::open(0).unwrap());
}
