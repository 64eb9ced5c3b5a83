//! What it costs to run kernels as a cudarc program does: from a module, with a list, into a new output.

use std::fmt::Write;

use cudarc::driver::{LaunchConfig, PushKernelArg};
use gpu_stream::{Args, Error, Result, prelude::*};

use super::{
    Ours, PTX, TwoInputsOneOutput,
    bare::{self, Bare, SMALL},
    one_thread,
};
use crate::measure::{Bench, time_each};

/// Launches in a round.
const COUNT: usize = 2000;

pub fn run(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    [launch_args, alloc_launch, load_module].into_iter().try_for_each(|row| row(bench, ours, bare))
}

fn launch_args(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    let (queue, [a, b, mut out]) = (ours.device.queue("bench")?, ours.buffers()?);
    // SAFETY: it is PTX.
    let empty = unsafe { ours.device.module(GpuCode::ptx(PTX)) }?.function("empty")?;
    let mut with_lists = || {
        for _ in 0..COUNT {
            let arguments = Args::new().read(&a).scalar(SMALL).read(&b).scalar(SMALL).write(&mut out).scalar(SMALL);
            // SAFETY: these are the kernel's parameters, and it touches nothing.
            unsafe { queue.launch_with(&empty, one_thread(), arguments) }?;
        }
        queue.synchronize()
    };
    let stream = bare::stream();
    let by_hand = || {
        (0..COUNT).for_each(|_| bare.launch_empty(*stream));
        stream.synchronize()
    };
    bench.versus("launch-args", || time_each(COUNT, &mut with_lists), || time_each(COUNT, by_hand))
}

fn alloc_launch(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const LEN: usize = 1 << 18;
    let (queue, [a, b]) = (ours.device.queue("bench")?, ours.buffers()?);
    let tracked = || {
        // SAFETY: the output is never read.
        (0..COUNT).try_for_each(|_| ours.launch(&queue, &a, &b, &mut unsafe { queue.uninit(LEN) }?))?;
        queue.synchronize()
    };
    let stream = bare.context.new_stream().map_err(Error::other)?;
    let function =
        bare.context.load_module(PTX.into()).and_then(|module| module.load_function("empty")).map_err(Error::other)?;
    let zeros = || stream.alloc_zeros::<f32>(SMALL).map_err(Error::other);
    let (x, y) = (zeros()?, zeros()?);
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    let cudarc = || {
        for _ in 0..COUNT {
            // SAFETY: the output is never read. These are the kernel's parameters, and it touches nothing.
            unsafe {
                let mut out = stream.alloc::<f32>(LEN)?;
                stream
                    .launch_builder(&function)
                    .arg(&x)
                    .arg(&SMALL)
                    .arg(&y)
                    .arg(&SMALL)
                    .arg(&mut out)
                    .arg(&LEN)
                    .launch(config)?;
            }
        }
        stream.synchronize()
    };
    bench.versus("alloc-launch", || time_each(COUNT, tracked), || time_each(COUNT, || cudarc().map_err(Error::other)))
}

/// PTX with a kernel for each name. Each has the parameters of `empty`, and stores a number of its own.
fn ptx_with(names: &[String]) -> String {
    let parameters =
        ["a", "a_len", "b", "b_len", "out", "out_len"].map(|name| format!(".param .u64 {name}")).join(", ");
    let mut ptx = ".version 6.0\n.target sm_50\n.address_size 64\n".to_owned();
    for (number, name) in names.iter().enumerate() {
        let body = format!(".reg .u64 %out;\nld.param.u64 %out, [out];\nst.u32 [%out], {number};\nret;");
        writeln!(ptx, ".visible .entry {name}({parameters})\n{{\n{body}\n}}").expect("a string takes any text");
    }
    ptx
}

/// Typed kernels, which have to find the module that they share. Unloading is not timed.
fn load_module(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    let names: Vec<_> = (0..100).map(|number| format!("kernel_{number}")).collect();
    let ptx: &'static str = ptx_with(&names).leak();
    // SAFETY: these are its parameters, and it is never launched.
    let load =
        |name: &str| ours.device.load(&unsafe { KernelDef::<TwoInputsOneOutput>::from_gpu(GpuCode::ptx(ptx), name) });
    let typed = || {
        let mut kernels = Vec::new();
        let time = time_each(1, || names.iter().try_for_each(|name| load(name).map(|kernel| kernels.push(kernel))));
        drop(kernels);
        ours.device.trim().and(time)
    };
    let cudarc = || {
        let mut functions = Vec::new();
        time_each(1, || {
            let module = bare.context.load_module(ptx.into()).map_err(Error::other)?;
            let load = |name: &String| module.load_function(name).map(|function| functions.push(function));
            names.iter().try_for_each(load).map_err(Error::other)
        })
    };
    bench.versus("load-module", typed, cudarc)
}
