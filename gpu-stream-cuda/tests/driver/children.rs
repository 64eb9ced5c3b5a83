//! Tests that need a process of their own, as they fault it, fork it or end it.

use std::process::Command;

use gpu_stream_core::{Backend, Completions, Device, Error, GpuCode, Grid, KernelDef, Stream, SyncToken};
use gpu_stream_cuda::Cuda;

use crate::{
    exit, sanitizer,
    support::{Outcome, PTX, Test, device_on, other_context, tests},
};

/// Names one of [`PROGRAMS`], which this program then runs in place of the tests.
pub const PROGRAM: &str = "GPU_STREAM_TEST_PROGRAM";

type Program = fn() -> Outcome;

pub const PROGRAMS: &[(&str, Program)] = &[
    ("report-open", report_open),
    ("outlive-the-driver", exit::outlive_the_driver),
    ("fault-elsewhere", fault_elsewhere),
    #[cfg(unix)]
    ("fork", fork),
    ("free-early", || sanitizer::free(sanitizer::When::UnderTheKernel)),
    ("free-in-time", || sanitizer::free(sanitizer::When::AfterTheKernel)),
];

pub const TESTS: &[Test] = tests![a_fault_elsewhere_lets_nobody_reuse_pinned_memory_in_flight];

#[cfg(unix)]
pub const FORK_TESTS: &[Test] = tests![a_fork_gets_an_error_that_names_it];
#[cfg(not(unix))]
pub const FORK_TESTS: &[Test] = &[];

pub const ANYWHERE: &[Test] = tests![with_no_driver_or_no_gpu_opening_is_a_clear_error];

#[cfg(target_os = "linux")]
pub const STUB_TESTS: &[Test] = tests![the_toolkits_stub_library_is_named];
#[cfg(not(target_os = "linux"))]
pub const STUB_TESTS: &[Test] = &[];

/// Runs one of [`PROGRAMS`], which must succeed, and gives what it printed.
pub fn run(program: &str, variables: &[(&str, &std::ffi::OsStr)]) -> Outcome<String> {
    let mut child = Command::new(std::env::current_exe()?);
    let output = child.env(PROGRAM, program).envs(variables.iter().copied()).output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

fn report_open() -> Outcome {
    for error in [Cuda::open(0).err(), Cuda::device_count().err()] {
        if let Some(error @ Error::Unavailable { .. }) = error {
            println!("{error}");
        }
    }
    Ok(())
}

fn with_no_driver_or_no_gpu_opening_is_a_clear_error() -> Outcome {
    let printed = run("report-open", &[("CUDA_VISIBLE_DEVICES", "-1".as_ref())])?;
    let causes = ["no NVIDIA driver was found", "the driver found no usable GPU"];
    let is_clear =
        |line: &&str| causes.iter().any(|cause| line.starts_with(&format!("CUDA is not available: {cause}")));
    assert_eq!(printed.lines().filter(is_clear).count(), 2, "{printed}");
    Ok(())
}

#[cfg(target_os = "linux")]
fn the_toolkits_stub_library_is_named() -> Outcome {
    // Like the toolkit's, it answers each call with CUDA_ERROR_STUB_LIBRARY.
    let functions = ["cuInit", "cuGetErrorString", "cuEventElapsedTime"];
    let folder = tempfile::tempdir()?;
    std::fs::write(
        folder.path().join("stub.c"),
        functions.map(|name| format!("int {name}() {{ return 34; }}\n")).concat(),
    )?;
    let built = Command::new("cc").args(["-shared", "-o", "libcuda.so", "stub.c"]).current_dir(&folder).status()?;
    assert!(built.success());
    std::os::unix::fs::symlink("libcuda.so", folder.path().join("libcuda.so.1"))?;
    let printed = run("report-open", &[("LD_LIBRARY_PATH", folder.path().as_os_str())])?;
    assert_eq!(printed.matches("is the toolkit's stub library").count(), 2, "{printed}");
    Ok(())
}

/// A trap in one context fails the calls of another, whose copy still runs when its gate opens.
fn fault_elsewhere() -> Outcome {
    let (faulty, healthy) = (Device::<Cuda>::open(0)?, device_on(&other_context()?)?);
    // SAFETY: it has no parameters, and touches nothing.
    let crash = faulty.load(&unsafe { KernelDef::<()>::new("crash", |_, ()| ()).gpu(GpuCode::ptx(PTX), "crash") })?;
    let (doomed, queue, gate) = (faulty.queue("doomed")?, healthy.queue("copy")?, healthy.gate()?);
    let (sevens, mut target) = (queue.upload(&[7_u32; 1 << 16])?, healthy.pinned::<u32>(1 << 16)?);
    queue.copy(&sevens, &mut target).and_then(|()| queue.synchronize())?;
    queue.hold(&gate)?;
    queue.copy(&sevens, &mut target)?;
    let (token, address) = (queue.token()?, target.address());
    assert!(doomed.launch(&crash, Grid::linear(1), ()).and_then(|()| doomed.synchronize()).is_err());
    assert!(matches!(token.synchronize(), Err(Error::Fault { .. })));
    drop(target);
    let fresh: Vec<_> = (0..4).map_while(|_| healthy.pinned::<u32>(1 << 16).ok()).collect();
    assert!(fresh.iter().all(|fresh| fresh.address() != address));
    gate.open();
    Ok(())
}

fn a_fault_elsewhere_lets_nobody_reuse_pinned_memory_in_flight() -> Outcome {
    run("fault-elsewhere", &[]).map(drop)
}

#[cfg(unix)]
fn fork() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let queue = device.queue("parent's")?;
    let (mut values, mut status) = (queue.upload(&[1_u32; 4])?, -1);
    // SAFETY: the child only makes calls that are refused, drops its handles, and exits.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcomes =
            [queue.fill(&mut values, 2), queue.synchronize(), device.queue("new").map(drop), Cuda::open(0).map(drop)];
        drop((values, queue, device));
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(outcomes.iter().any(|outcome| !matches!(outcome, Err(Error::Forked))).into()) };
    }
    // SAFETY: the pointer is valid.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!((status, queue.download(&values)?.synchronize()?), (0, vec![1; 4]));
    Ok(())
}

#[cfg(unix)]
fn a_fork_gets_an_error_that_names_it() -> Outcome {
    run("fork", &[]).map(drop)
}
