//! Kernels from PTX, a cubin and CUDA C.

use gpu_stream_core::{Bare, Device, Error, GpuCode, Grid, In, InOut, KernelDef, Result};
use gpu_stream_cuda::Cuda;

use crate::support::{Outcome, PTX, Test, assert_adds, cubin_of, load_add, read, tests};

const SOURCE: &str = include_str!("kernels.cu");

pub const TESTS: &[Test] =
    tests![ptx_loads_and_runs, bare_pointers_and_mixed_scalars_arrive, bad_code_is_refused_with_its_cause,];

pub const CUBIN_TESTS: &[Test] = tests![a_cubin_loads_and_runs];

#[cfg(feature = "nvrtc")]
pub const NVRTC_TESTS: &[Test] = tests![cuda_c_loads_and_runs, a_compile_error_shows_the_log];
#[cfg(not(feature = "nvrtc"))]
pub const NVRTC_TESTS: &[Test] = tests![cuda_c_names_the_missing_feature];

/// Fails if this build would use NVRTC, and it is not there.
pub fn find_nvrtc(device: &Device<Cuda>) -> Result<()> {
    match load_add(device, GpuCode::cuda_c(SOURCE), "add") {
        Err(missing @ Error::Unavailable { .. }) if cfg!(feature = "nvrtc") => Err(missing),
        _ => Ok(()),
    }
}

fn assert_runs(device: &Device<Cuda>, code: GpuCode) -> Outcome {
    assert_adds(&device.queue("add")?, &load_add(device, code, "add")?)
}

#[track_caller]
fn assert_refused(device: &Device<Cuda>, code: GpuCode, entry: &str, cause: &str) {
    match load_add(device, code, entry) {
        Err(Error::BadKernel { kernel, log }) => assert!(kernel == "add" && log.contains(cause), "{kernel}: {log}"),
        other => panic!("expected `BadKernel` with {cause:?}, got {other:?}"),
    }
}

fn ptx_loads_and_runs() -> Outcome {
    let device = Device::open(0)?;
    // As NVRTC gives it, and as editors on Windows save it.
    let forms = [PTX.to_owned(), format!("{PTX}\0"), format!("\u{feff}{}", PTX.replace('\n', "\r\n"))];
    forms.into_iter().try_for_each(|ptx| assert_runs(&device, GpuCode::ptx(ptx)))
}

fn a_cubin_loads_and_runs() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let cubin = cubin_of(&device, PTX)?;
    assert!(cubin.starts_with(b"\x7fELF"));
    assert_runs(&device, GpuCode::cubin(cubin))
}

fn bare_pointers_and_mixed_scalars_arrive() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let mix = KernelDef::<(u8, Bare<In<u32>>, f64, Bare<InOut<u32>>)>::new("mix", |_, _| unreachable!())
        .check("neither slice is empty", |_, (_, source, _, target)| source > 0 && target > 0);
    // SAFETY: `mix` has these parameters, and touches the first element of each slice.
    let mix = device.load(&unsafe { mix.gpu(GpuCode::ptx(PTX), "mix") })?;
    let queue = device.queue("mix")?;
    let (source, mut target) = (queue.upload(&[0, 20])?, queue.zeros(2)?);
    queue.launch(&mix, Grid::new([1; 3], [1; 3]), (3, source.slice(1..)?, 100.5, target.slice_mut(1..)?))?;
    assert_eq!(read(&queue, &target)?, [0, 123]);
    Ok(())
}

fn bad_code_is_refused_with_its_cause() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    assert_refused(&device, GpuCode::ptx(PTX.replace("ret;", "nonesuch;")), "add", "line");
    assert_refused(&device, GpuCode::ptx(format!("{PTX}\0{PTX}")), "add", "NUL");
    assert_refused(&device, GpuCode::ptx(""), "add", "");
    assert_refused(&device, GpuCode::ptx(PTX), "nonesuch", "no entry point \"nonesuch\"");
    assert_refused(&device, GpuCode::ptx(PTX), "a\0dd", "no entry point");
    let cpu_only = device.load(&KernelDef::<()>::new("host", |_, ()| {}));
    assert!(matches!(&cpu_only, Err(Error::BadKernel { log, .. }) if log.contains("no body")), "{cpu_only:?}");
    assert_runs(&device, GpuCode::ptx(PTX))
}

#[cfg(feature = "nvrtc")]
fn cuda_c_loads_and_runs() -> Outcome {
    assert_runs(&Device::open(0)?, GpuCode::cuda_c(SOURCE))
}

#[cfg(feature = "nvrtc")]
fn a_compile_error_shows_the_log() -> Outcome {
    let device = Device::open(0)?;
    assert_refused(&device, GpuCode::cuda_c(SOURCE.replace("+= amount", "+= nonesuch")), "add", "nonesuch");
    assert_runs(&device, GpuCode::cuda_c(SOURCE))
}

#[cfg(not(feature = "nvrtc"))]
fn cuda_c_names_the_missing_feature() -> Outcome {
    let loaded = load_add(&Device::open(0)?, GpuCode::cuda_c(SOURCE), "add");
    assert!(matches!(&loaded, Err(Error::Unavailable { reason, .. }) if reason.contains("`nvrtc`")), "{loaded:?}");
    Ok(())
}
