//! What the library knows of each entry point's parameters, and the lists that it refuses.

use gpu_stream_core::{Args, Error, Function, Grid, Queue, Result, Stream};
use gpu_stream_cuda::Cuda;
use half::f16;

use crate::{
    kernels::{Kernels, files, from_ptx, queue_and_function, strict_from_cubins},
    support::{Outcome, Test, tests},
    tensor::{LEN, assert_holds, contiguous, numbers, upload},
};

pub const TESTS: &[Test] = tests![
    a_wrong_list_is_refused_with_both_lists,
    a_wrong_name_is_refused_with_those_like_it,
    every_entry_point_takes_the_sizes_in_its_ptx,
];
pub const REFLECTION_TESTS: &[Test] = tests![the_driver_finds_the_same_sizes_in_the_cubins];

#[track_caller]
fn assert_mismatch(outcome: Result<()>, name: &str, taken: &[usize], given: &[usize]) {
    let Err(Error::BadKernel { kernel, log }) = outcome else { panic!("{name} with {given:?} gave {outcome:?}") };
    assert_eq!(kernel, name);
    for (side, sizes) in [("the code takes", taken), ("the list gives", given)] {
        let line = format!("{side} {}, of {sizes:?} bytes", sizes.len());
        assert!(log.contains(&line), "the report on {name} lacks {line:?}: {log}");
    }
}

fn a_wrong_list_is_refused_with_both_lists() -> Outcome {
    let (queue, affine) = queue_and_function("affine", "affine_f16")?;
    let values = numbers(LEN, 1);
    let mut tensor = upload::<f16>(&queue, &values)?;
    // The term is missing, or both scalars are as wide as an `f32`.
    for scalars in [&[2][..], &[4, 4]] {
        let tensors = contiguous(LEN).null().write(&mut tensor);
        // SAFETY: the parameters of PTX are known, so this list is refused.
        let outcome = unsafe { queue.launch_with(&affine, Grid::linear(LEN), with_zeros(tensors, scalars)) };
        assert_mismatch(outcome, "affine_f16", &[8, 8, 8, 8, 8, 2, 2], &[&[8; 5], scalars].concat());
    }
    Ok(assert_holds(&queue, &tensor, values, "the tensor")?)
}

fn a_wrong_name_is_refused_with_those_like_it() -> Outcome {
    let outcome = from_ptx().function("indexing", "gather_u16_bf16");
    let Err(Error::BadKernel { log, .. }) = outcome else { panic!("it gave {outcome:?}") };
    assert!(log.contains("\"gather_u32_bf16\""), "{log}");
    Ok(())
}

fn every_entry_point_takes_the_sizes_in_its_ptx() -> Outcome {
    assert_takes_the_declared_sizes(from_ptx())
}

fn the_driver_finds_the_same_sizes_in_the_cubins() -> Outcome {
    assert_takes_the_declared_sizes(strict_from_cubins())
}

fn assert_takes_the_declared_sizes(kernels: &Kernels) -> Outcome {
    let queue = kernels.device.queue("every entry point")?;
    for (file, compiled) in files() {
        let entries = declared_entries(&compiled.ptx);
        assert!(!entries.is_empty(), "{file} has no entry point");
        for (name, sizes) in entries {
            let function = kernels.function(file, name)?;
            // A function whose parameters are unknown would take any list. This refusal shows what is known.
            let too_many = [&sizes[..], &[8]].concat();
            assert_mismatch(launch_on_nothing(&queue, &function, &too_many), name, &sizes, &too_many);
            launch_on_nothing(&queue, &function, &sizes)
                .and_then(|()| queue.synchronize())
                .map_err(|error| format!("{name}: {error}"))?;
        }
    }
    Ok(())
}

/// `sizes` starts with those of the function's parameters.
fn launch_on_nothing(queue: &Queue<Cuda>, function: &Function<Cuda>, sizes: &[usize]) -> Result<()> {
    // SAFETY: with all its counts zero, no kernel of these files follows a pointer.
    unsafe { queue.launch_with(function, Grid::linear(1), with_zeros(Args::new(), sizes)) }
}

fn with_zeros<'a>(list: Args<'a, Cuda>, sizes: &[usize]) -> Args<'a, Cuda> {
    sizes.iter().fold(list, |list, size| list.bytes(&vec![0; *size]))
}

/// A second reading, apart from the library's. It knows only the forms that nvcc writes for these files.
fn declared_entries(ptx: &str) -> Vec<(&str, Vec<usize>)> {
    let size = |parameter: &str| match parameter.trim_end().strip_suffix(']') {
        Some(bytes) => bytes.rsplit('[').next()?.parse().ok(),
        None => parameter.split_whitespace().nth(1)?.get(2..)?.parse().ok().map(|bits: usize| bits / 8),
    };
    let entries = ptx.split(".entry ").skip(1).map(|text| {
        let (name, parameters) = text.split_once(')')?.0.split_once('(')?;
        Some((name, parameters.split(',').map(size).collect::<Option<_>>()?))
    });
    entries.collect::<Option<_>>().expect("nvcc wrote an entry point in another form")
}
