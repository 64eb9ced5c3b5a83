//! CUDA C with options, include paths and C++ names.

use std::path::Path;

use gpu_stream_core::{Access, Args, CompileOptions, Device, Error, GpuCode, Grid, InOut, KernelDef, Module, Result};
use gpu_stream_cuda::Cuda;

use crate::support::{Outcome, Test, assert_adds, one_thread, read, tests};

pub const TESTS: &[Test] = tests![
    options_and_include_paths_reach_the_compiler,
    templates_and_namespaces_are_found_by_their_names,
    each_set_of_options_gives_its_own_code,
    a_bad_option_header_or_name_is_refused_with_its_cause,
];
pub const HEADER_TESTS: &[Test] = tests![cooperative_groups_synchronize_the_grid];

const STORE: &str = r#"extern "C" __global__ void store(unsigned* out) { *out = VALUE; }"#;
const TEMPLATES: &str = "namespace ops {
    __device__ unsigned offset = 1;
    template <class T, int FACTOR> __global__ void scale(T* x, T term) { *x = *x * FACTOR + term + offset; }
}";

/// Fails if NVRTC would not find the toolkit's headers.
pub fn find_headers() -> Result<()> {
    match ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(std::env::var_os) {
        Some(toolkit) if Path::new(&toolkit).join("include/cooperative_groups.h").is_file() => Ok(()),
        _ => Err(Error::other("set CUDA_HOME to a CUDA toolkit")),
    }
}

fn compile(device: &Device<Cuda>, source: &str, options: CompileOptions) -> Result<Module<Cuda>> {
    // SAFETY: it is no cubin.
    unsafe { device.module(GpuCode::cuda_c_with(source.to_owned(), options)) }
}

fn options_and_include_paths_reach_the_compiler() -> Outcome {
    let (device, scratch) = (Device::<Cuda>::open(0)?, tempfile::tempdir()?);
    let folder = scratch.path().join("en-têtes et espaces");
    std::fs::create_dir(&folder)?;
    std::fs::write(folder.join("value.cuh"), "#define VALUE (BASE + 2)\r\n")?;
    let queue = device.queue("store")?;
    let with_header = CompileOptions::new().option("-DBASE=40").option("--std=c++17").include_path(folder);
    let (major, minor) = device.info().compute_capability;
    // With this one the compiler makes PTX, and no cubin.
    for options in [with_header.clone(), with_header.option(format!("-arch=compute_{major}{minor}"))] {
        let store = compile(&device, &format!("#include \"value.cuh\"\n{STORE}"), options)?.function("store")?;
        let mut out = queue.zeros(1)?;
        // SAFETY: it takes one pointer, and writes one element.
        unsafe { queue.launch_with(&store, one_thread(), Args::new().write(&mut out)) }?;
        assert_eq!(read(&queue, &out)?, [42]);
    }
    Ok(())
}

fn templates_and_namespaces_are_found_by_their_names() -> Outcome {
    let (device, names) = (Device::<Cuda>::open(0)?, ["ops::scale<unsigned, 2>", "ops::scale<unsigned, 10>"]);
    let module = compile(&device, TEMPLATES, CompileOptions::new().name(names[0]).name(names[1]).name("&ops::offset"))?;
    let (queue, mut offset) = (device.queue("scale")?, module.global::<u32>("ops::offset")?);
    let mut x = queue.upload(&[1_u32])?;
    queue.fill(&mut offset, 3)?;
    for name in names {
        let arguments = Args::new().write(&mut x).scalar(4_u32).declare(&offset, Access::Read);
        // SAFETY: these are its parameters, and it touches one element and the global.
        unsafe { queue.launch_with(&module.function(name)?, one_thread(), arguments) }?;
    }
    assert_eq!(read(&queue, &x)?, [(2 + 7) * 10 + 7]);
    let missing = module.function("ops::scale<unsigned, 3>");
    assert!(matches!(&missing, Err(Error::BadKernel { log, .. }) if log.contains("ops::scale")), "{missing:?}");
    Ok(())
}

fn each_set_of_options_gives_its_own_code() -> Outcome {
    let source =
        "template <class T> __global__ void add(T* x, size_t n, T by) { if (threadIdx.x < n) x[threadIdx.x] OP by; }";
    let device = Device::<Cuda>::open(0)?;
    let load = |operator| {
        let options = CompileOptions::new().option(format!("-DOP={operator}")).name("add<unsigned>");
        // SAFETY: it has these parameters, and stays within the length.
        device.load(&unsafe { KernelDef::from_gpu(GpuCode::cuda_c_with(source, options), "add<unsigned>") })
    };
    let (queue, multiply, add) = (device.queue("add")?, load("*=")?, load("+=")?);
    let mut x = queue.upload(&[2])?;
    queue.launch(&multiply, Grid::linear(1), (&mut x, 10))?;
    assert_eq!(read(&queue, &x)?, [20]);
    assert_adds(&queue, &add)
}

fn a_bad_option_header_or_name_is_refused_with_its_cause() -> Outcome {
    let (device, good) = (Device::<Cuda>::open(0)?, CompileOptions::new().option("-DVALUE=1"));
    for (source, options, cause) in [
        (STORE, good.clone().option("--no-such-option"), "--no-such-option"),
        (STORE, good.clone().option("-D\0"), "NUL"),
        (STORE, good.clone().name("nonesuch<int>"), "nonesuch"),
        (STORE, CompileOptions::new(), "VALUE"),
        ("#include \"nonesuch.cuh\"", good.clone().include_path("no such folder"), "nonesuch.cuh"),
    ] {
        let refusal = compile(&device, source, options);
        assert!(matches!(&refusal, Err(Error::BadKernel { log, .. }) if log.contains(cause)), "{cause}: {refusal:?}");
    }
    Ok(compile(&device, STORE, good)?.function("store").map(drop)?)
}

/// After the barrier each block reads what the next one wrote.
fn cooperative_groups_synchronize_the_grid() -> Outcome {
    let source = r#"#include <cooperative_groups.h>
        extern "C" __global__ void pass_on(unsigned* slots, size_t len) {
            auto grid = cooperative_groups::this_grid();
            if (threadIdx.x == 0) slots[blockIdx.x] = blockIdx.x + 1;
            grid.sync();
            unsigned next = slots[(blockIdx.x + 1) % len];
            grid.sync();
            if (threadIdx.x == 0) slots[blockIdx.x] = next;
        }"#;
    let device = Device::<Cuda>::open(0)?;
    // SAFETY: it has these parameters, and is launched with a block for each element.
    let pass_on = device.load(&unsafe { KernelDef::<(InOut<u32>,)>::from_gpu(GpuCode::cuda_c(source), "pass_on") })?;
    let blocks = device.resident_blocks(&pass_on, Grid::new([1; 3], [64, 1, 1]))?;
    let queue = device.queue("cooperative")?;
    let mut slots = queue.zeros(blocks as usize)?;
    queue.launch(&pass_on, Grid::new([blocks, 1, 1], [64, 1, 1]).cooperative(), (&mut slots,))?;
    assert!(read(&queue, &slots)?.into_iter().eq((2..=blocks).chain([1])));
    Ok(())
}
