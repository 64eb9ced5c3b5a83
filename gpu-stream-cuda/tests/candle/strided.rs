//! Kernels that find their elements through an array of dimensions and strides.

use gpu_stream_core::{Args, Grid};

use crate::{
    kernels::queue_and_function,
    support::{Outcome, Test},
    tensor::{
        DIMS, Float, LEN, Strides, UNTOUCHED, assert_holds, info, numbers, tests_of_each_float, untouched, upload,
    },
};

pub const TESTS: &[Test] = tests_of_each_float![
    a_unary_kernel_reads_each_layout,
    an_affine_kernel_takes_scalars_of_its_element_type,
    a_binary_kernel_reads_each_pair_of_layouts,
    a_copy_starts_at_its_slice,
    a_copy_goes_between_2d_regions,
    a_fill_writes_through_strides,
];

/// `None` is a null `info`, which stands for a contiguous tensor.
const LAYOUTS: [Option<Strides>; 4] =
    [None, Some(Strides::CONTIGUOUS), Some(Strides::TRANSPOSED), Some(Strides::BROADCAST)];

fn a_unary_kernel_reads_each_layout<T: Float>() -> Outcome {
    let (queue, square) = queue_and_function("unary", &format!("usqr_{}", T::NAME))?;
    let values = numbers(LEN, 1);
    let input = upload::<T>(&queue, &values)?;
    for layout in LAYOUTS {
        let info = layout.map(|strides| queue.upload(&info(&[strides]))).transpose()?;
        let mut output = untouched::<T>(&queue, LEN)?;
        let arguments = Args::new().scalar(LEN).scalar(DIMS.len()).read(info.as_ref()).read(&input).write(&mut output);
        // SAFETY: it takes (count, rank, info, input, output), and the layout stays within `LEN` elements.
        unsafe { queue.launch_with(&square, Grid::linear(LEN), arguments) }?;
        let seen = layout.unwrap_or(Strides::CONTIGUOUS).view(&values);
        assert_holds(&queue, &output, seen.iter().map(|x| x * x), &format!("{layout:?}"))?;
    }
    Ok(())
}

fn an_affine_kernel_takes_scalars_of_its_element_type<T: Float>() -> Outcome {
    let (queue, affine) = queue_and_function("affine", &format!("affine_{}", T::NAME))?;
    let values = numbers(LEN, 2);
    let input = upload::<T>(&queue, &values)?;
    for layout in LAYOUTS {
        let info = layout.map(|strides| queue.upload(&info(&[strides]))).transpose()?;
        let mut output = untouched::<T>(&queue, LEN)?;
        let tensors = Args::new().scalar(LEN).scalar(DIMS.len()).read(info.as_ref()).read(&input).write(&mut output);
        let arguments = tensors.scalar(T::ROUND(-3.0)).scalar(T::ROUND(7.0));
        // SAFETY: it takes (count, rank, info, input, output, factor, term), and the layout stays within `LEN` elements.
        unsafe { queue.launch_with(&affine, Grid::linear(LEN), arguments) }?;
        let seen = layout.unwrap_or(Strides::CONTIGUOUS).view(&values);
        assert_holds(&queue, &output, seen.iter().map(|x| 7.0 - 3.0 * x), &format!("{layout:?}"))?;
    }
    Ok(())
}

fn a_binary_kernel_reads_each_pair_of_layouts<T: Float>() -> Outcome {
    let (queue, multiply) = queue_and_function("binary", &format!("bmul_{}", T::NAME))?;
    let (left_values, right_values) = (numbers(LEN, 3), numbers(LEN, 4));
    let (left, right) = (upload::<T>(&queue, &left_values)?, upload::<T>(&queue, &right_values)?);
    let pairs = Strides::ALL.into_iter().flat_map(|left| Strides::ALL.map(|right| Some([left, right])));
    for layouts in pairs.chain([None]) {
        let info = layouts.map(|pair| queue.upload(&info(&pair))).transpose()?;
        let mut output = untouched::<T>(&queue, LEN)?;
        let shape = Args::new().scalar(LEN).scalar(DIMS.len()).read(info.as_ref());
        // SAFETY: it takes (count, rank, info, left, right, output), and the layouts stay within `LEN` elements.
        unsafe { queue.launch_with(&multiply, Grid::linear(LEN), shape.read(&left).read(&right).write(&mut output)) }?;
        let [of_left, of_right] = layouts.unwrap_or([Strides::CONTIGUOUS; 2]);
        let products = of_left.view(&left_values).into_iter().zip(of_right.view(&right_values)).map(|(x, y)| x * y);
        assert_holds(&queue, &output, products, &format!("{layouts:?}"))?;
    }
    Ok(())
}

fn a_copy_starts_at_its_slice<T: Float>() -> Outcome {
    let (queue, copy) = queue_and_function("unary", &format!("ucopy_{}", T::NAME))?;
    let values = numbers(LEN + 8, 5);
    let storage = upload::<T>(&queue, &values)?;
    // Only the second start is aligned for vector loads.
    for (start, strides) in [3, 8].into_iter().flat_map(|start| Strides::ALL.map(|strides| (start, strides))) {
        let (info, mut output) = (queue.upload(&info(&[strides]))?, untouched::<T>(&queue, LEN)?);
        let shape = Args::new().scalar(LEN).scalar(DIMS.len()).read(&info);
        let arguments = shape.read(storage.slice(start..start + LEN)?).write(&mut output);
        // SAFETY: it takes (count, rank, info, input, output), and the layout stays within `LEN` elements.
        unsafe { queue.launch_with(&copy, Grid::linear(LEN), arguments) }?;
        assert_holds(&queue, &output, strides.view(&values[start..]), &format!("{strides:?} from {start}"))?;
    }
    Ok(())
}

fn a_copy_goes_between_2d_regions<T: Float>() -> Outcome {
    let (queue, copy) = queue_and_function("fill", &format!("copy2d_{}", T::NAME))?;
    let (width, height, from_pitch, to_pitch) = (19, 30, 23, 37);
    let values = numbers(height * from_pitch, 6);
    let (from, mut to) = (upload::<T>(&queue, &values)?, untouched::<T>(&queue, height * to_pitch)?);
    let regions =
        Args::new().read(from.pitched(width, height, from_pitch)?).write(to.pitched_mut(width, height, to_pitch)?);
    let arguments =
        [height, width, from_pitch, to_pitch].into_iter().fold(regions, |list, size| list.scalar(size as u32));
    // SAFETY: it takes (from, to, height, width, and both pitches), and each thread copies one element of the regions.
    unsafe { queue.launch_with(&copy, Grid::linear(width * height), arguments) }?;

    let mut expected = vec![UNTOUCHED; to.len()];
    for (to, from) in expected.chunks_mut(to_pitch).zip(values.chunks(from_pitch)) {
        to[..width].copy_from_slice(&from[..width]);
    }
    Ok(assert_holds(&queue, &to, expected, "the target")?)
}

fn a_fill_writes_through_strides<T: Float>() -> Outcome {
    let (queue, fill) = queue_and_function("fill", &format!("const_set_{}", T::NAME))?;
    let every_other = Strides(Strides::TRANSPOSED.0.map(|stride| 2 * stride));
    let (info, mut output) = (queue.upload(&info(&[every_other]))?, untouched::<T>(&queue, 2 * LEN)?);
    let arguments = Args::new().scalar(LEN).scalar(DIMS.len()).read(&info).scalar(T::ROUND(9.0)).write(&mut output);
    // SAFETY: it takes (count, rank, info, value, output), and the doubled strides stay within twice `LEN` elements.
    unsafe { queue.launch_with(&fill, Grid::linear(LEN), arguments) }?;
    Ok(assert_holds(&queue, &output, [9.0, UNTOUCHED].repeat(LEN), "the output")?)
}
