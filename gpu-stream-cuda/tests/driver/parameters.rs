//! The driver's side of argument lists: what it tells of a cubin, and how long a list it takes.

use gpu_stream_core::{Args, Bare, Device, Error, GpuCode, Grid, In, InOut, KernelDef, LayoutProblem};
use gpu_stream_cuda::Cuda;

use crate::support::{Outcome, PTX, Test, cubin_of, load_add, one_thread, read, tests};

pub const TESTS: &[Test] = tests![a_list_of_many_arguments_arrives];
/// They need the driver for CUDA 12.4.
pub const NEWER_DRIVER_TESTS: &[Test] = tests![the_largest_struct_arrives];
/// So does this one.
pub const CUBIN_TESTS: &[Test] = tests![a_cubin_refuses_what_it_does_not_take];

fn a_cubin_refuses_what_it_does_not_take() -> Outcome {
    let device = Device::<Cuda>::open(0)?;
    let (queue, cubin) = (device.queue("add")?, GpuCode::cubin(cubin_of(&device, PTX)?));
    let assert_names = |refusal: Error, parts: &[&str]| {
        let Error::BadKernel { log, .. } = &refusal else { panic!("it gave {refusal:?}") };
        assert!(parts.iter().all(|part| log.contains(part)), "{parts:?} are not all in {log}");
    };
    // SAFETY: it is refused, as its first `Bare` is forgotten.
    let forgotten = unsafe { KernelDef::<(u8, In<u32>, f64, Bare<InOut<u32>>)>::from_gpu(cubin.clone(), "mix") };
    assert_names(device.load(&forgotten).unwrap_err(), &["[1, 8, 8, 8]", "[1, 8, 8, 8, 8]"]);
    assert_names(load_add(&device, cubin.clone(), "ad").unwrap_err(), &["\"ad\"", "\"add\""]);

    // SAFETY: the driver's linker made it.
    let (add, mut x) = (unsafe { device.module(cubin) }?.function("add")?, queue.upload(&[1_u32])?);
    // SAFETY: the first list is refused, and the second has its parameters.
    unsafe {
        let too_wide = Args::new().write(&mut x).scalar(1_usize).scalar(5_u64);
        assert_names(queue.launch_with(&add, Grid::linear(1), too_wide).unwrap_err(), &["[8, 8, 4]", "[8, 8, 8]"]);
        queue.launch_with(&add, Grid::linear(1), Args::new().write(&mut x).scalar(1_usize).scalar(5_u32))?;
    }
    assert_eq!(read(&queue, &x)?, [6]);
    Ok(())
}

/// A kernel `pick(unsigned* out, PARAMETERS)` that stores the `u32` at each of `places`.
fn picker(version: &str, parameters: &[String], places: &[String]) -> GpuCode {
    let copy = |(index, place)| format!("ld.param.u32 %value, [{place}];\nst.u32 [%out+{}], %value;\n", 4 * index);
    GpuCode::ptx(format!(
        ".version {version}\n.target sm_70\n.address_size 64\n.visible .entry pick(.param .u64 out, {}) {{\n\
         .reg .u64 %out;\n.reg .u32 %value;\nld.param.u64 %out, [out];\n{}ret;\n}}\n",
        parameters.join(", "),
        String::from_iter(places.iter().enumerate().map(copy)),
    ))
}

/// They fill the 4 KiB that every driver takes.
fn a_list_of_many_arguments_arrives() -> Outcome {
    let (device, values) = (Device::<Cuda>::open(0)?, Vec::from_iter(1000..2022_u32));
    let names = Vec::from_iter(values.iter().map(|value| format!("p{value}")));
    let code = picker("6.0", &Vec::from_iter(names.iter().map(|name| format!(".param .u32 {name}"))), &names);
    // SAFETY: it is PTX.
    let (pick, queue) = (unsafe { device.module(code) }?.function("pick")?, device.queue("pick")?);
    let mut out = queue.zeros(values.len())?;
    let arguments = values.iter().fold(Args::new().write(&mut out), |list, value| list.scalar(*value));
    // SAFETY: these are its parameters, and it writes an element for each scalar.
    unsafe { queue.launch_with(&pick, one_thread(), arguments) }?;
    assert_eq!(read(&queue, &out)?, values);
    Ok(())
}

fn the_largest_struct_arrives() -> Outcome {
    const BYTES: usize = 32_764 - 8;
    let device = Device::<Cuda>::open(0)?;
    let places = [0, BYTES - 4].map(|offset| format!("table+{offset}"));
    let code = picker("8.1", &[format!(".param .align 4 .b8 table[{BYTES}]")], &places);
    // SAFETY: it is PTX.
    let (pick, queue) = (unsafe { device.module(code) }?.function("pick")?, device.queue("pick")?);
    let (table, mut out) = (Vec::from_iter(1..=BYTES as u32 / 4), queue.zeros(2)?);
    let table: &[u8] = gpu_stream_core::bytemuck::cast_slice(&table);
    // SAFETY: the first list is refused. The second has its parameters, and it writes two elements.
    unsafe {
        let too_long = queue.launch_with(&pick, one_thread(), Args::new().write(&mut out).bytes(table).scalar(0_u8));
        assert!(matches!(too_long, Err(Error::BadLayout(LayoutProblem::TooManyParameterBytes))), "{too_long:?}");
        queue.launch_with(&pick, one_thread(), Args::new().write(&mut out).bytes(table))?;
    }
    assert_eq!(read(&queue, &out)?, [1, BYTES as u32 / 4]);
    Ok(())
}
