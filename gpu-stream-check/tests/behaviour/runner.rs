//! Runs each test in a process of its own, on the stand-in and on the real driver.

use std::{
    env,
    process::{Command, ExitCode},
};

use cudarc::driver::{CudaContext, sys};
use libtest_mimic::{Arguments, Failed, Trial};

/// Names the one test that a child process runs.
const TEST_VARIABLE: &str = "GPU_STREAM_BEHAVIOUR_TEST";
/// Is set where that process runs under the command.
const STAND_IN_VARIABLE: &str = "GPU_STREAM_BEHAVIOUR_STAND_IN";
/// A child's last line of output. The exit status cannot say this, as a finding replaces it.
const PASSED: &str = "passed";
const FINDING_STATUS: i32 = 86;
const TIMEOUT_SECONDS: &str = "30";
/// The tests mostly wait, but a GPU is very slow with many processes.
const TESTS_AT_ONCE: usize = 4;

/// Lists tests, each with its options: `tests![first, second.with_two_devices()]`.
macro_rules! tests {
    ($($run:ident $(.$option:ident($($argument:expr),*))*),* $(,)?) => {
        &[$($crate::runner::Test::new(concat!(module_path!(), "::", stringify!($run)), $run)$(.$option($($argument),*))*),*]
    };
}

#[derive(Clone, Copy)]
pub struct Test {
    path: &'static str,
    run: unsafe fn(),
    devices: i32,
    finding: Option<&'static str>,
    variable: Option<(&'static str, &'static str)>,
    runs_on_gpu: bool,
}

impl Test {
    pub const fn new(path: &'static str, run: unsafe fn()) -> Self {
        Self { path, run, devices: 1, finding: None, variable: None, runs_on_gpu: true }
    }

    pub const fn with_two_devices(self) -> Self {
        Self { devices: 2, ..self }
    }

    /// The command must report a finding of this kind.
    pub const fn with_finding(self, kind: &'static str) -> Self {
        Self { finding: Some(kind), ..self }
    }

    pub const fn with_variable(self, name: &'static str, value: &'static str) -> Self {
        Self { variable: Some((name, value)), ..self }
    }

    /// For what is undefined on a GPU, or is not supported by the stand-in.
    pub const fn on_stand_in_only(self) -> Self {
        Self { runs_on_gpu: false, ..self }
    }

    fn name(&self) -> &'static str {
        self.path.trim_start_matches("behaviour::")
    }

    fn run_on_stand_in(&self) -> Result<(), Failed> {
        let check = env::var_os("GPU_STREAM_CHECK").unwrap_or(env!("CARGO_BIN_EXE_gpu-stream-check").into());
        let mut command = with_timeout();
        command.arg(check).args(["--devices", &self.devices.to_string(), "--"]);
        self.run_child(command.env(STAND_IN_VARIABLE, "1").env_remove("CUDA_VISIBLE_DEVICES"), self.finding)
    }

    fn run_on_gpu(&self) -> Result<(), Failed> {
        // At once, so that a run that is cut short still tells what it found.
        self.run_child(&mut with_timeout(), None)
            .inspect_err(|failure| eprintln!("gpu::{}:\n{}", self.name(), failure.message().unwrap_or_default()))
    }

    fn run_child(&self, command: &mut Command, finding: Option<&str>) -> Result<(), Failed> {
        let output = command.arg(env::current_exe()?).env(TEST_VARIABLE, self.name()).envs(self.variable).output()?;
        let (progress, messages) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        let last_line = progress.lines().last().unwrap_or("its start");
        let ended_as_expected = match finding {
            Some(kind) => {
                output.status.code() == Some(FINDING_STATUS) && messages.lines().any(|line| line.starts_with(kind))
            }
            None => output.status.success(),
        };
        if last_line == PASSED && ended_as_expected {
            return Ok(());
        }
        Err(format!("{messages}{} after {last_line}; expected finding: {finding:?}", output.status).into())
    }
}

fn with_timeout() -> Command {
    let mut command = Command::new("timeout");
    command.args(["--verbose", "--kill-after=2", TIMEOUT_SECONDS]);
    command
}

pub fn is_on_stand_in() -> bool {
    env::var_os(STAND_IN_VARIABLE).is_some()
}

pub fn main(tests: &[Test]) -> ExitCode {
    if let Ok(name) = env::var(TEST_VARIABLE) {
        return run_here(tests.iter().find(|test| test.name() == name).expect("there is no such test"));
    }
    // SAFETY: this only loads the driver.
    let has_driver = unsafe { sys::is_culib_present() };
    // While this context lives, the GPU stays initialised for the children.
    let context = has_driver.then(|| CudaContext::new(0).ok()).flatten();
    let gpu = context.filter(|context| context.name().is_ok_and(|name| !name.contains("stand-in")));
    let gpu_count = gpu.as_ref().and_then(|_| CudaContext::device_count().ok()).unwrap_or(0);
    let is_gpu_required = env::var_os("GPU_STREAM_REQUIRE_CUDA").is_some_and(|value| value == "1");

    let on_stand_in = tests.iter().map(|&test| {
        Trial::test(format!("stand_in::{}", test.name()), move || test.run_on_stand_in())
            .with_ignored_flag(!cfg!(target_os = "linux"))
    });
    let on_gpu = tests.iter().filter(|test| test.runs_on_gpu).map(|&test| {
        let has_devices = gpu_count >= test.devices;
        let run = move || if has_devices { test.run_on_gpu() } else { Err("there are too few GPUs".into()) };
        Trial::test(format!("gpu::{}", test.name()), run)
            .with_ignored_flag(!(has_devices || is_gpu_required && test.devices == 1))
    });
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(TESTS_AT_ONCE);
    libtest_mimic::run(&arguments, on_stand_in.chain(on_gpu).collect()).exit_code()
}

fn run_here(test: &Test) -> ExitCode {
    // SAFETY: the test has the process, and so the driver, to itself.
    unsafe { (test.run)() };
    if crate::expect::has_mismatch() {
        return ExitCode::FAILURE;
    }
    println!("{PASSED}");
    ExitCode::SUCCESS
}
