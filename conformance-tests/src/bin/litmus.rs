//! Runs litmus programs, and prints an outcome for each. `docs/litmus.md` is the manual.

use std::{
    collections::HashSet,
    env,
    fmt::Display,
    fs::File,
    io::{self, Read, Write},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::{CommandFactory, Parser, ValueEnum, error::ErrorKind};
use conformance_tests::litmus::{self, Action, Ending, LARGEST_FILE, Program, Statement};
use gpu_stream::{
    Backend, BackendKind, Device, Error, Place, Result, Waits,
    cpu::{Cpu, Emulator, EmulatorOptions, Schedule},
    with_backend,
};

/// Emulated memory is the host's, so a program gets this much of each kind rather than take the machine down.
const EMULATED_MEMORY: usize = 4 << 30;

/// The most streams whose delays overlap in the emulator.
const MOST_SLEEPERS: usize = 64;

/// Runs litmus programs, and prints `FILE: OUTCOME` for each.
#[derive(Parser)]
#[command(name = "litmus")]
struct Arguments {
    /// Where to run: cpu or cuda
    #[arg(long, default_value_t)]
    backend: BackendKind,
    /// Whether the library adds the waits that are missing, or refuses the line
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    waits: Mode,
    /// Use the emulator's seeded schedule with this seed, not the parallel one
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The programs
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Auto,
    Strict,
}

/// The exit status is the worst of all files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Ran = 0,
    Failed = 1,
    BadFile = 2,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let status = match (arguments.backend, arguments.seed) {
        (BackendKind::Cpu, seed) => Ok(run_files(&arguments, |program| emulator_for(program, seed))),
        (_, Some(_)) => Arguments::command().error(ErrorKind::ArgumentConflict, "--seed needs --backend cpu").exit(),
        (kind, None) => {
            // A stream that is held at a gate also holds those that share its hardware queue.
            if env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_none() {
                // SAFETY: this is the only thread so far.
                unsafe { env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "32") };
            }
            // The anchor keeps the driver's context, which is slow to make, from one file to the next.
            with_backend!(kind, B => B::open(0).map(|_anchor| run_files(&arguments, |_| B::open(0))))
        }
    };
    let status = status.unwrap_or_else(|error: Error| {
        tell(Path::new("litmus"), None, error);
        Status::Failed
    });
    ExitCode::from(status as u8)
}

fn emulator_for(program: &Program, seed: Option<u64>) -> Result<Cpu> {
    // A delay keeps its thread, and must not hold up other streams however few cores there are.
    let sleepers = program.lines().iter().filter_map(|line| match &line.statement {
        Statement::On(stream, Action::Delay { .. }) => Some(stream),
        _ => None,
    });
    let threads = NonZeroUsize::MIN.saturating_add(1 + sleepers.collect::<HashSet<_>>().len().min(MOST_SLEEPERS));
    let options = EmulatorOptions::from(seed.map_or(Schedule::Parallel, Schedule::Seeded));
    // Only the program opens gates, so a deadlock is certain at once.
    let cpu = Emulator::new(options.threads(threads).memory(EMULATED_MEMORY).patience(Duration::ZERO))?.open(0)?;
    cpu.cap_memory(Place::Pinned, EMULATED_MEMORY);
    Ok(cpu)
}

fn run_files<B: Backend>(arguments: &Arguments, open: impl Fn(&Program) -> Result<B>) -> Status {
    let waits = match arguments.waits {
        Mode::Auto => Waits::Auto,
        Mode::Strict => Waits::Strict,
    };
    let open = |program: &Program| Ok(Device::new(open(program)?, waits));
    let statuses = arguments.files.iter().map(|path| load(path).map_or(Status::BadFile, |it| run(path, &it, open)));
    statuses.fold(Status::Ran, Status::max)
}

fn load(path: &Path) -> Option<Program> {
    // One byte more than the limit shows that a file is over it, even one without an end.
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| tell(path, None, format_args!("cannot be read: {error}"))).ok()?;
    Program::parse(bytes).map_err(|error| tell(path, Some(error.line), error.problem)).ok()
}

fn run<B: Backend>(path: &Path, program: &Program, open: impl Fn(&Program) -> Result<Device<B>>) -> Status {
    let report = match open(program).map_err(Into::into).and_then(|device| litmus::run(program, device)) {
        Ok(report) => report,
        Err(failure) => {
            tell(path, failure.line, &failure);
            return if matches!(failure.error, Error::OutOfMemory { .. }) { Status::BadFile } else { Status::Failed };
        }
    };
    report.detail.into_iter().for_each(|(line, why)| tell(path, Some(line), why));
    if report.ending == Ending::StillRunning {
        tell(path, None, "its work is still running, and is left behind");
    }
    match writeln!(io::stdout(), "{}: {}", path.display(), report.outcome) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            tell(path, None, format_args!("the outcome cannot be printed: {error}"));
            Status::Failed
        }
        _ => Status::Ran,
    }
}

/// Writes `FILE:LINE: message` to standard error, if that is still open.
fn tell(path: &Path, line: Option<usize>, message: impl Display) {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    let _ = writeln!(io::stderr(), "{}{line}: {message}", path.display());
}
