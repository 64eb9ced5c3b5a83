//! Kernels that pick or add along the middle dimension, by indices of three widths.

use gpu_stream_core::{Args, Buffer, Function, Grid, Pod, Queue, Result};
use gpu_stream_cuda::Cuda;

use crate::{
    kernels::queue_and_function,
    support::{Outcome, Test},
    tensor::{
        DIMS, Float, LEN, Strides, assert_holds, coordinates, info, numbers, scattered, tests_of_each_float, untouched,
        upload,
    },
};

pub const TESTS: &[Test] = tests_of_each_float![
    index_select_picks_rows_of_each_layout,
    gather_picks_elements,
    index_add_sums_rows,
    scatter_add_sums_elements,
];

const PLANES: usize = DIMS[0];
const ROWS: usize = DIMS[1];
const COLUMNS: usize = DIMS[2];

/// Some rows come twice or more, and one never.
pub const PICKED_ROWS: [u32; 9] = [6, 0, 3, 3, 1, 6, 5, 2, 3];
const PICKED_DIMS: [usize; 3] = [PLANES, PICKED_ROWS.len(), COLUMNS];
pub const PICKED_LEN: usize = PLANES * PICKED_ROWS.len() * COLUMNS;

/// Into how many rows the sums go. It is fewer than they come from, so indices must collide.
const SUMMED_ROWS: usize = 4;

/// The place of an element in a contiguous tensor with `rows` rows in each plane.
fn offset(rows: usize, [plane, row, column]: [usize; 3]) -> usize {
    (plane * rows + row) * COLUMNS + column
}

/// Adds the four sizes with which each of these kernels' parameters end.
fn with_sizes(list: Args<'_, Cuda>, input_rows: usize, output_rows: usize) -> Args<'_, Cuda> {
    list.scalar(PLANES).scalar(input_rows).scalar(output_rows).scalar(COLUMNS)
}

/// Copies the rows `ids` of each plane.
///
/// # Safety
/// - `select` is `is_u32_` for `T`, and `ids` holds [`PICKED_ROWS`].
/// - `info` holds a layout within `input`, and `output` has [`PICKED_LEN`] elements.
pub unsafe fn launch_select<T: Pod>(
    queue: &Queue<Cuda>,
    select: &Function<Cuda>,
    (info, ids): (&Buffer<Cuda, usize>, &Buffer<Cuda, u32>),
    input: &Buffer<Cuda, T>,
    output: &mut Buffer<Cuda, T>,
) -> Result<()> {
    let tensors = Args::new().scalar(PICKED_LEN).scalar(DIMS.len()).read(info).read(ids).read(input).write(output);
    // SAFETY: it takes (count, rank, info, ids, input, output, four sizes). The rest is the caller's duty.
    unsafe { queue.launch_with(select, Grid::linear(PICKED_LEN), with_sizes(tensors, ROWS, PICKED_ROWS.len())) }
}

/// What [`launch_select`] makes of a contiguous tensor.
pub fn selected(values: &[f32]) -> Vec<f32> {
    let pick = |[plane, row, column]: [usize; 3]| values[offset(ROWS, [plane, PICKED_ROWS[row] as usize, column])];
    coordinates(PICKED_DIMS).map(pick).collect()
}

fn index_select_picks_rows_of_each_layout<T: Float>() -> Outcome {
    let (queue, select) = queue_and_function("indexing", &format!("is_u32_{}", T::NAME))?;
    let values = numbers(LEN, 1);
    let (input, ids) = (upload::<T>(&queue, &values)?, queue.upload(&PICKED_ROWS)?);
    for strides in Strides::ALL {
        let (info, mut output) = (queue.upload(&info(&[strides]))?, untouched::<T>(&queue, PICKED_LEN)?);
        // SAFETY: all were made above as it asks.
        unsafe { launch_select(&queue, &select, (&info, &ids), &input, &mut output) }?;
        assert_holds(&queue, &output, selected(&strides.view(&values)), &format!("{strides:?}"))?;
    }
    Ok(())
}

fn gather_picks_elements<T: Float>() -> Outcome {
    let (queue, gather) = queue_and_function("indexing", &format!("gather_i64_{}", T::NAME))?;
    let (values, rows) = (numbers(LEN, 2), Vec::from_iter(scattered(PICKED_LEN, ROWS, 3)));
    let ids = queue.upload(&Vec::from_iter(rows.iter().map(|row| *row as i64)))?;
    let (input, mut output) = (upload::<T>(&queue, &values)?, untouched::<T>(&queue, PICKED_LEN)?);
    let tensors = Args::new().scalar(PICKED_LEN).read(&ids).read(&input).write(&mut output);
    // SAFETY: it takes (count, ids, input, output, four sizes), with a row of the input for each element of the output.
    unsafe { queue.launch_with(&gather, Grid::linear(PICKED_LEN), with_sizes(tensors, ROWS, PICKED_DIMS[1])) }?;

    let picked =
        coordinates(PICKED_DIMS).zip(rows).map(|([plane, _, column], row)| values[offset(ROWS, [plane, row, column])]);
    Ok(assert_holds(&queue, &output, picked, "the output")?)
}

fn index_add_sums_rows<T: Float>() -> Outcome {
    let (queue, add) = queue_and_function("indexing", &format!("ia_u8_{}", T::NAME))?;
    let rows: [u8; ROWS] = [3, 0, 3, 1, 0, 3, 1];
    let (values, mut sums) = (numbers(LEN, 4), numbers(PLANES * SUMMED_ROWS * COLUMNS, 5));
    let (ids, input, mut output) = (queue.upload(&rows)?, upload::<T>(&queue, &values)?, upload::<T>(&queue, &sums)?);
    let tensors = Args::new().read(&ids).scalar(rows.len()).read(&input).write(&mut output);
    // SAFETY: it takes (ids, their count, input, output, four sizes), with a row of the output for each of the input.
    unsafe { queue.launch_with(&add, Grid::linear(PLANES * COLUMNS), with_sizes(tensors, ROWS, SUMMED_ROWS)) }?;

    for ([plane, row, column], value) in coordinates(DIMS).zip(values) {
        sums[offset(SUMMED_ROWS, [plane, rows[row].into(), column])] += value;
    }
    Ok(assert_holds(&queue, &output, sums, "the sums")?)
}

fn scatter_add_sums_elements<T: Float>() -> Outcome {
    let (queue, add) = queue_and_function("indexing", &format!("sa_u32_{}", T::NAME))?;
    let rows = Vec::from_iter(scattered(LEN, SUMMED_ROWS, 6).map(|row| row as u32));
    let (values, mut sums) = (numbers(LEN, 7), numbers(PLANES * SUMMED_ROWS * COLUMNS, 8));
    let (ids, input, mut output) = (queue.upload(&rows)?, upload::<T>(&queue, &values)?, upload::<T>(&queue, &sums)?);
    // It adds without atomics, so this is a write and no shared access.
    let tensors = Args::new().read(&ids).read(&input).write(&mut output);
    // SAFETY: it takes (ids, input, output, four sizes), with a row of the output for each element of the input.
    unsafe { queue.launch_with(&add, Grid::linear(PLANES * COLUMNS), with_sizes(tensors, ROWS, SUMMED_ROWS)) }?;

    for (([plane, _, column], row), value) in coordinates(DIMS).zip(rows).zip(values) {
        sums[offset(SUMMED_ROWS, [plane, row as usize, column])] += value;
    }
    Ok(assert_holds(&queue, &output, sums, "the sums")?)
}
