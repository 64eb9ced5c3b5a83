//! Programs in C and Python, and what the command makes of several processes.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{run, shell, tool};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command");
const ONE_RACE: [&str; 2] = ["race:", "gpu-stream-check:"];

/// A folder with the program `fills`, which was linked against the stand-in in a run that has ended.
fn built(flags: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut command = tool(&[]);
    command.args(["cc", "-o", "fills", &format!("{FOLDER}/fills.c"), "-lcuda"]).args(flags);
    run(command.current_dir(&folder)).exits_with(0);
    folder
}

/// How a finding shows the line that has that comment.
fn line(file: &str, name: &str) -> String {
    let (text, comment) = (fs::read_to_string(Path::new(FOLDER).join(file)).unwrap(), format!("Line: {name}."));
    format!("{file}:{}", 1 + text.lines().position(|line| line.ends_with(&comment)).unwrap())
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_c_program_gets_its_lines_and_is_quiet_once_fixed() {
    let folder = built(&["-g"]);
    let ended = run(tool(&["--json", "json"]).arg("./fills").current_dir(&folder));
    assert_eq!(ended.exits_with(86).headings(), ONE_RACE);
    for name in ["fill", "first", "second"] {
        ended.says(&line("fills.c", name));
    }
    let finding = &read_json(&folder.path().join("json"))["findings"][0];
    ended.says(&format!("race: {}", finding["message"].as_str().unwrap())).says(finding["fix"].as_str().unwrap());

    let ended = run(tool(&["--devices", "16"]).args(["./fills", "ordered"]).current_dir(&folder));
    assert_eq!((&*ended.exits_with(0).stdout, &*ended.stderr), ("devices: 16\n", ""));
}

#[test]
fn without_debug_info_a_site_is_a_function_or_an_offset() {
    let (named, stripped) = (built(&[]), built(&["-s"]));
    run(tool(&[]).arg("./fills").current_dir(&named))
        .exits_with(86)
        .says("at fill (fills+0x")
        .says("from main (fills+0x");
    run(tool(&[]).arg("./fills").current_dir(&stripped)).exits_with(86).says("at fills+0x");
}

#[test]
fn a_python_program_gets_its_lines() {
    let ended = run(tool(&[]).args(["python3", &format!("{FOLDER}/fills.py")]));
    assert_eq!(ended.exits_with(86).headings(), ["race:", "race:", "gpu-stream-check:"]);
    for name in ["fill", "first", "second", "third", "fourth"] {
        ended.says(&line("fills.py", name));
    }
}

#[test]
fn a_finding_of_several_silenced_processes_comes_once_on_a_line_of_its_own() {
    let script = r#"printf unfinished >&2
        for _ in 1 2 3; do env -i LD_LIBRARY_PATH="$LD_LIBRARY_PATH" ./fills 2>/dev/null & done; wait; exit 3"#;
    let folder = built(&["-g"]);
    let ended = run(shell(&[], script).current_dir(&folder));
    assert_eq!(ended.exits_with(86).headings(), ["unfinished", "race:", "gpu-stream-check:"]);
}

#[test]
fn a_finding_is_printed_while_the_command_runs() {
    let folder = built(&[]);
    let mut command = shell(&[], "./fills; timeout 20 cat || echo late >&2");
    command.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.find(|line| !line.is_empty()).unwrap().starts_with("race: "));
    assert_eq!(child.wait().unwrap().code(), Some(86));
}

#[test]
fn a_name_cannot_forge_a_finding() {
    let folder = built(&[]);
    let name = "./x\ndeadlock: \u{1b}[2J\rbarrier: \"";
    fs::rename(folder.path().join("fills"), folder.path().join(name)).unwrap();
    let ended = run(tool(&["--trace", "trace"]).arg(name).current_dir(&folder));
    ended.exits_with(86).says("\\u{1b}[2J\\rbarrier").says("build it with debug info");
    assert_eq!(ended.headings(), ["race:", "gpu-stream-check:", "gpu-stream-check:"]);
    assert_eq!(read_json(&folder.path().join("trace"))["traceEvents"][0]["args"]["name"], name[2..]);
}

#[test]
fn the_trace_has_each_operation_on_its_stream_in_each_process() {
    let folder = built(&["-g"]);
    run(shell(&["--trace", "trace"], "./fills ordered && ./fills ordered").current_dir(&folder)).exits_with(0);
    let trace = read_json(&folder.path().join("trace"));
    let events = trace["traceEvents"].as_array().unwrap();
    let is_a_fill =
        |event: &&Value| event["args"]["source"].as_str().is_some_and(|it| it.contains(&line("fills.c", "fill")));
    let fills: Vec<_> = events.iter().filter(is_a_fill).collect();
    assert_eq!(fills.len(), 4, "{trace:#}");
    for pair in fills.windows(2) {
        let [start, duration, next] = [&pair[0]["ts"], &pair[0]["dur"], &pair[1]["ts"]].map(|it| it.as_f64().unwrap());
        assert!(start + duration <= next, "{trace:#}");
    }
    for fill in &fills {
        let is_on_its_stream = |event: &&Value| event["pid"] == fill["pid"] && event["tid"] == fill["tid"];
        assert_eq!(fills.iter().copied().filter(is_on_its_stream).count(), 1);
        assert_eq!(events.iter().filter(is_on_its_stream).filter(|event| event["name"] == "thread_name").count(), 1);
    }
}

#[test]
fn the_library_alone_prints_for_itself() {
    let folder = built(&[]);
    run(shell(&[], r#"cp "${LD_LIBRARY_PATH%%:*}/libcuda.so.1" ."#).current_dir(&folder)).exits_with(0);
    let ended = run(Command::new(folder.path().join("fills")).env("LD_LIBRARY_PATH", folder.path()));
    assert_eq!(ended.exits_with(0).headings(), ["race:"]);
}

#[test]
fn a_library_that_wants_private_functions_is_named_unless_it_does_without() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"echo 'int cuGetExportTable(void **, const void *);
        int main(void) { void *table; return cuGetExportTable(&table, "sixteen bytes..") != 801 || table; }' |
        cc -x c - -o libcudart.so.12 -lcuda && cp libcudart.so.12 libnvrtc.so.12 && ./libnvrtc.so.12 && ./libcudart.so.12"#;
    let ended = run(shell(&[], script).current_dir(&folder));
    ended.exits_with(0).says("is not supported: \"libcudart.so.12\" called cuGetExportTable");
    assert_eq!(ended.headings(), ["gpu-stream-check:"]);
}
