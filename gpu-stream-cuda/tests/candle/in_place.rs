//! Kernels whose output is their input.
//!
//! The vectorized ones, such as `ucopy_bf16`, read through a null input and fault. So these tests give one only to others.

use gpu_stream_core::{Args, Grid};

use crate::{
    kernels::queue_and_function,
    support::{Outcome, Test},
    tensor::{DIMS, Float, LEN, Strides, assert_holds, contiguous, info, numbers, tests_of_each_float, upload},
};

pub const TESTS: &[Test] = tests_of_each_float![
    a_null_input_means_the_output,
    a_null_input_changes_only_its_slice,
    one_buffer_is_both_operands_and_the_output,
    a_broadcast_bias_is_added_in_place,
];

fn a_null_input_means_the_output<T: Float>() -> Outcome {
    let (queue, square) = queue_and_function("unary", &format!("usqr_{}", T::NAME))?;
    let values = numbers(LEN, 1);
    let mut tensor = upload::<T>(&queue, &values)?;
    let arguments = contiguous(LEN).null().write(&mut tensor);
    // SAFETY: it takes (count, rank, info, input, output), and with those two null it touches `LEN` elements of the last.
    unsafe { queue.launch_with(&square, Grid::linear(LEN), arguments) }?;
    Ok(assert_holds(&queue, &tensor, values.iter().map(|x| x * x), "the tensor")?)
}

fn a_null_input_changes_only_its_slice<T: Float>() -> Outcome {
    let (queue, affine) = queue_and_function("affine", &format!("affine_{}", T::NAME))?;
    let (mut values, part) = (numbers(LEN, 2), 101..902);
    let mut tensor = upload::<T>(&queue, &values)?;
    let tensors = contiguous(part.len()).null().write(tensor.slice_mut(part.clone())?);
    let arguments = tensors.scalar(T::ROUND(2.0)).scalar(T::ROUND(100.0));
    // SAFETY: it takes (count, rank, info, input, output, factor, term), and touches `count` elements of the output.
    unsafe { queue.launch_with(&affine, Grid::linear(part.len()), arguments) }?;
    values[part].iter_mut().for_each(|x| *x = 2.0 * *x + 100.0);
    Ok(assert_holds(&queue, &tensor, values, "the tensor")?)
}

fn one_buffer_is_both_operands_and_the_output<T: Float>() -> Outcome {
    let (queue, add) = queue_and_function("binary", &format!("badd_{}", T::NAME))?;
    let values = numbers(LEN, 3);
    let mut tensor = upload::<T>(&queue, &values)?;
    let address = tensor.address();
    for _ in 0..3 {
        let arguments = contiguous(LEN).scalar(address).scalar(address).write(&mut tensor);
        // SAFETY: it takes (count, rank, info, left, right, output). The write covers the reads of the same elements.
        unsafe { queue.launch_with(&add, Grid::linear(LEN), arguments) }?;
    }
    Ok(assert_holds(&queue, &tensor, values.iter().map(|x| 8.0 * x), "the tensor")?)
}

fn a_broadcast_bias_is_added_in_place<T: Float>() -> Outcome {
    let (queue, add) = queue_and_function("binary", &format!("badd_{}", T::NAME))?;
    let (values, bias_values) = (numbers(LEN, 4), numbers(DIMS[2], 5));
    let (mut tensor, bias) = (upload::<T>(&queue, &values)?, upload::<T>(&queue, &bias_values)?);
    let info = queue.upload(&info(&[Strides::CONTIGUOUS, Strides([0, 0, 1])]))?;
    let shape = Args::new().scalar(LEN).scalar(DIMS.len()).read(&info);
    let arguments = shape.scalar(tensor.address()).read(&bias).write(&mut tensor);
    // SAFETY: it takes (count, rank, info, left, right, output), and reads one row of `right`. The write covers `left`.
    unsafe { queue.launch_with(&add, Grid::linear(LEN), arguments) }?;
    let sums = values.iter().zip(bias_values.iter().cycle()).map(|(x, bias)| x + bias);
    Ok(assert_holds(&queue, &tensor, sums, "the tensor")?)
}
