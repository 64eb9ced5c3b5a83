//! Runs the examples on the emulator, as a user would. Each checks its own result.

mod pipeline;
mod program;

use program::{example, failed, succeeded};

/// Gives what the example printed.
#[track_caller]
fn passes_its_check(name: &str) -> String {
    let stdout = succeeded(example(name).args(["--backend", "cpu"]).output().unwrap());
    assert!(stdout.starts_with("device: CPU emulator"), "{stdout}");
    assert!(stdout.lines().last().unwrap().starts_with("ok: "), "{stdout}");
    stdout
}

#[test]
fn fork_join_gives_the_same_gradients_with_aux_on_and_off() {
    let stdout = passes_its_check("fork_join");
    assert!(stdout.contains("aux On") && stdout.contains("aux Off"), "{stdout}");
}

#[test]
fn halo_gives_the_hosts_product() {
    assert!(passes_its_check("halo").contains("1 child"));
}

#[test]
fn offload_finds_the_known_longest_chain() {
    assert!(passes_its_check("offload").contains("starts at 77031, and takes 350 steps"));
}

#[test]
fn tasks_all_finish_within_the_copy_budget() {
    assert!(passes_its_check("tasks").contains("2560 tasks on 12 queues"));
}

#[test]
fn server_answers_right_and_leaks_nothing() {
    passes_its_check("server");
}

#[test]
fn graph_replays_what_the_launches_do() {
    passes_its_check("graph");
}

#[test]
fn find_race_reports_the_two_lines_that_race() {
    let stdout = passes_its_check("find_race");
    let source = include_str!("../../examples/find_race.rs");
    for call in ["compute.launch(", "copy.upload_into("] {
        let line = source.lines().position(|line| line.contains(call)).unwrap() + 1;
        assert!(stdout.contains(&format!("find_race.rs:{line}\n")), "{stdout}");
    }
    assert!(stdout.contains(r#"make "copy" wait for "compute" first"#), "{stdout}");
}

#[test]
fn an_unknown_backend_is_refused_by_name() {
    assert!(failed(example("graph").args(["--backend", "opencl"]).output().unwrap()).contains("opencl"));
}

#[test]
fn asking_for_cuda_without_a_gpu_never_falls_back() {
    let output = example("graph").args(["--backend", "cuda"]).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert!(output.stdout.is_empty());
    assert!(failed(output).contains("CUDA is not available"));
}
