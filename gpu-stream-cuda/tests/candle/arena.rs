//! Tensors of several types that are cast out of one buffer of bytes.

use gpu_stream_core::{Buffer, Grid, Pod, Queue, Result, bytemuck::cast_slice};
use gpu_stream_cuda::Cuda;
use half::{bf16, f16};

use crate::{
    indexing::{PICKED_LEN, PICKED_ROWS, launch_select, selected},
    kernels::{from_ptx, queue_and_function},
    support::{Outcome, Test, tests},
    tensor::{LEN, Strides, UNTOUCHED, assert_holds, contiguous, info, numbers, rounded},
};

pub const TESTS: &[Test] = tests![owned_parts_of_five_types_feed_each_other, a_cast_view_changes_only_its_bytes];

/// Takes the next part of `arena` that is aligned for `T`, and fills it with `values`.
fn place<T: Pod>(queue: &Queue<Cuda>, arena: &mut Buffer<Cuda, u8>, values: &[T]) -> Result<Buffer<Cuda, T>> {
    let address = arena.address().0 as usize;
    let mut part = arena.split_off(address.next_multiple_of(align_of::<T>()) - address)?;
    *arena = part.split_off(size_of_val(values))?;
    let mut part = part.cast()?;
    queue.upload_into(values, &mut part)?;
    Ok(part)
}

fn owned_parts_of_five_types_feed_each_other() -> Outcome {
    let (queue, select) = queue_and_function("indexing", "is_u32_f16")?;
    let (widen, narrow) = (from_ptx().function("cast", "cast_f16_f32")?, from_ptx().function("cast", "cast_f32_bf16")?);
    // `f16` holds these exactly, and `bf16` must round many of them.
    let values = Vec::from_iter(numbers(LEN, 1).iter().map(|x| 67.0 * x));
    let blank = [UNTOUCHED; PICKED_LEN];

    let mut arena = queue.zeros::<u8>(32 << 10)?;
    let table = place(&queue, &mut arena, &rounded::<f16>(&values))?;
    let info = place(&queue, &mut arena, &info(&[Strides::TRANSPOSED]))?;
    let mut picked = place(&queue, &mut arena, &rounded::<f16>(&blank))?;
    let ids = place(&queue, &mut arena, &PICKED_ROWS)?;
    let mut narrowed = place(&queue, &mut arena, &rounded::<bf16>(&blank))?;
    let mut widened = place(&queue, &mut arena, &blank)?;

    let grid = Grid::linear(PICKED_LEN);
    // SAFETY: the parts are as `launch_select` asks. A cast takes (count, rank, info, input, output), of its two types.
    unsafe {
        launch_select(&queue, &select, (&info, &ids), &table, &mut picked)?;
        queue.launch_with(&widen, grid, contiguous(PICKED_LEN).read(&picked).write(&mut widened))?;
        queue.launch_with(&narrow, grid, contiguous(PICKED_LEN).read(&widened).write(&mut narrowed))?;
    }

    let expected = selected(&Strides::TRANSPOSED.view(&values));
    assert_holds(&queue, &picked, expected.clone(), "the rows in f16")?;
    assert_holds(&queue, &widened, expected.clone(), "the rows in f32")?;
    assert_holds(&queue, &narrowed, expected, "the rows in bf16")?;
    Ok(assert_holds(&queue, &table, values, "the table")?)
}

fn a_cast_view_changes_only_its_bytes() -> Outcome {
    let (queue, widen) = queue_and_function("cast", "cast_bf16_f32")?;
    let (values, input_at, output_at) = (numbers(LEN, 2), 16, 4100);
    let mut image = vec![0xA5_u8; 10_000];
    image[input_at..][..2 * LEN].copy_from_slice(cast_slice(&rounded::<bf16>(&values)));

    let mut arena = queue.upload(&image)?;
    let (front, back) = arena.view_mut().split_at(output_at)?;
    let input = front.slice(input_at..input_at + 2 * LEN)?.cast::<bf16>()?;
    let output = back.narrow(..4 * LEN)?.cast::<f32>()?;
    let arguments = contiguous(LEN).read(input).write(output);
    // SAFETY: it takes (count, rank, info, input, output), and both views have `LEN` elements of its types.
    unsafe { queue.launch_with(&widen, Grid::linear(LEN), arguments) }?;

    image[output_at..][..4 * LEN].copy_from_slice(cast_slice(&values));
    let found = queue.download(&arena)?.synchronize()?;
    assert_eq!(found.iter().zip(&image).position(|(found, expected)| found != expected), None, "the first wrong byte");
    Ok(())
}
