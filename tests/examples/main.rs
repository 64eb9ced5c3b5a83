//! Runs the examples on the emulator, as a user would. Each checks its own result.

mod pipeline;
mod program;

use program::{example, failed, succeeded};

/// Runs the example with its PTX, and with its Rust bodies. Gives what it printed then.
#[track_caller]
fn passes_its_check(name: &str) -> String {
    passes_with(name, &["--bodies", "gpu"]);
    passes_with(name, &[])
}

#[track_caller]
fn passes_with(name: &str, options: &[&str]) -> String {
    let stdout = succeeded(example(name).args(["--backend", "cpu"]).args(options).output().unwrap());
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
fn batch_puts_each_simulation_on_a_lane_of_its_own() {
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/batch.svg");
    passes_with("batch", &["--steps", "50", "--bodies", "compare", "--trace", file]);
    assert!(std::fs::read_to_string(file).unwrap().contains("1 queue on 6 lanes"));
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
fn find_bad_kernel_shows_three_reports_with_their_lines() {
    let stdout = passes_with("find_bad_kernel", &[]);
    let reports: Vec<_> = stdout.split("\n\n").filter(|part| part.contains("launched on")).collect();
    let line_of = |source: &str, text| source.lines().position(|line| line.contains(text)).unwrap() + 1;
    let expected = [
        (
            r#"out of bounds: kernel "bump_unguarded" read element 90 of "x""#,
            "threadIdx.x] += 1",
            "Grid::linear(x.len())",
        ),
        (r#"shared memory race: kernel "sum_unsynchronized""#, "+= sums[", "Grid::linear(BLOCK)"),
        (r#"uninitialised: kernel "bump" read element 768 of "counts""#, "x[i] += 1", "Grid::linear(LEN)"),
    ];
    assert_eq!(reports.len(), expected.len(), "{stdout}");
    for (report, (headline, statement, launch)) in reports.into_iter().zip(expected) {
        let in_kernel = line_of(include_str!("../../examples/kernels/find_bad_kernel.cu"), statement);
        let in_program = line_of(include_str!("../../examples/find_bad_kernel.rs"), launch);
        assert!(report.starts_with(headline), "{report}");
        assert!(report.contains(&format!("at examples/kernels/find_bad_kernel.cu:{in_kernel}\n")), "{report}");
        assert!(report.ends_with(&format!("find_bad_kernel.rs:{in_program}")), "{report}");
    }
}

#[test]
fn the_two_bodies_of_kernels_on_floats_agree() {
    for name in ["fork_join", "halo", "graph"] {
        passes_with(name, &["--bodies", "compare"]);
    }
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
