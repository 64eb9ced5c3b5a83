//! What it costs to move data.

use std::{ptr::null_mut, time::Duration};

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype};
use gpu_stream::{Error, Result, prelude::*};

use super::{
    Ours,
    bare::{self, Bare, cu},
    one_thread,
};
use crate::measure::{Bench, time_each};

const BYTES: usize = 1 << 30;
const LEN: usize = BYTES / size_of::<f32>();

pub fn run(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    if bench.wants("overlap") {
        overlap(bench, ours, bare)?;
    }
    if bench.wants("upload") || bench.wants("download") {
        pageable(bench, ours)?;
    }
    if bench.wants("upload-4mib") {
        weights(bench, ours)?;
    }
    frames(bench, ours)?;
    pinned(bench, ours, bare)
}

fn overlap(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const CHUNK: usize = 16 << 20;
    let (input, memory, output) = (bare::alloc_pinned(BYTES), bare::alloc(BYTES), bare::alloc_pinned(BYTES));
    let ([up, compute, down], event) = ([(); 3].map(|()| bare::stream()), bare::event());
    let upload_time = || {
        time_each(BYTES / CHUNK, || {
            cu!(cuMemcpyHtoDAsync_v2(*memory, *input, BYTES, up.handle()));
            up.synchronize()
        })
    };
    let cycles = bare.cycles_for(Duration::from_secs_f64(upload_time()?.min(upload_time()?)))?;
    let by_hand = || {
        for at in (0..BYTES).step_by(CHUNK) {
            cu!(cuMemcpyHtoDAsync_v2(*memory + at as u64, input.wrapping_byte_add(at), CHUNK, up.handle()));
            up.record(*event);
            compute.wait(*event);
            bare.launch_busy(*compute, cycles);
            compute.record(*event);
            down.wait(*event);
            cu!(cuMemcpyDtoHAsync_v2(output.wrapping_byte_add(at), *memory + at as u64, CHUNK, down.handle()));
        }
        down.synchronize()
    };

    let (queues, chunk) = (ours.queues(3)?, CHUNK / size_of::<f32>());
    let (mut from, mut to) = (ours.device.pinned::<f32>(LEN)?, ours.device.pinned::<f32>(LEN)?);
    from.write()?.fill(1.0);
    let mut buffer = queues[0].zeros::<f32>(LEN)?;
    let mut tracked = || {
        for ((from, mut part), to) in
            from.view().chunks(chunk)?.zip(buffer.view_mut().chunks(chunk)?).zip(to.view_mut().chunks(chunk)?)
        {
            queues[0].copy(from, &mut part)?;
            queues[1].launch(&ours.busy, one_thread(), (&mut part, cycles))?;
            queues[2].copy(&part, to)?;
        }
        queues[2].synchronize()
    };
    bench.versus("overlap", || time_each(1, &mut tracked), || time_each(1, by_hand))
}

fn pageable(bench: &Bench, ours: &Ours) -> Result<()> {
    let (queue, memory, stream) = (ours.device.queue("bench")?, bare::alloc(BYTES), bare::stream());
    let values: Vec<_> = (0..LEN as u32).collect();
    let mut buffer = queue.upload(&values)?;
    let mut upload = || queue.upload_into(&values, &mut buffer).and_then(|()| queue.synchronize());
    let driver_upload = || {
        cu!(cuMemcpyHtoDAsync_v2(*memory, values.as_ptr().cast(), BYTES, stream.handle()));
        stream.synchronize()
    };
    bench.versus("upload", || time_each(1, &mut upload), || time_each(1, driver_upload))?;

    // The warm-up rounds map both targets' pages.
    let (mut ours_got, mut driver_got) = (vec![0_u32; LEN], vec![0_u32; LEN]);
    let mut driver_download = || {
        cu!(cuMemcpyDtoHAsync_v2(driver_got.as_mut_ptr().cast(), *memory, BYTES, stream.handle()));
        stream.synchronize()
    };
    bench.versus(
        "download",
        || time_each(1, || queue.download_into(&buffer, &mut ours_got)),
        || time_each(1, &mut driver_download),
    )?;
    assert!(!bench.wants("download") || ours_got == values, "the values did not survive the round trip");
    Ok(())
}

/// Each upload has a source and a target of its own, so that no cache holds them.
fn weights(bench: &Bench, ours: &Ours) -> Result<()> {
    const COUNT: usize = 64;
    const SIZE: usize = 4 << 20;
    let (queue, memory, stream) = (ours.device.queue("bench")?, bare::alloc(COUNT * SIZE), bare::stream());
    let tensors: Vec<_> = (0..COUNT).map(|index| vec![index as u8 + 1; SIZE]).collect();
    let mut buffers: Vec<_> = (0..COUNT).map(|_| queue.zeros::<u8>(SIZE)).collect::<Result<_>>()?;
    let mut upload = || {
        tensors.iter().zip(&mut buffers).try_for_each(|(tensor, buffer)| queue.upload_into(tensor, buffer))?;
        queue.synchronize()
    };
    let driver_upload = || {
        for (tensor, target) in tensors.iter().zip((*memory..).step_by(SIZE)) {
            cu!(cuMemcpyHtoDAsync_v2(target, tensor.as_ptr().cast(), SIZE, stream.handle()));
        }
        stream.synchronize()
    };
    bench.versus("upload-4mib", || time_each(COUNT, &mut upload), || time_each(COUNT, driver_upload))
}

/// A 1080p plane of bytes, into rows that are padded as a decoder's are. Each copy is waited for.
fn frames(bench: &Bench, ours: &Ours) -> Result<()> {
    const COUNT: usize = 50;
    const WIDTH: usize = 1920;
    const HEIGHT: usize = 1080;
    const PITCH: usize = 2048;
    let (queue, frame) = (ours.device.queue("bench")?, ours.device.pinned::<u8>(WIDTH * HEIGHT)?);
    let mut image = queue.zeros::<u8>(PITCH * HEIGHT)?;
    let mut tracked = || {
        (0..COUNT).try_for_each(|_| {
            queue.copy_2d(frame.pitched(WIDTH, HEIGHT, WIDTH)?, image.pitched_mut(WIDTH, HEIGHT, PITCH)?)?;
            queue.synchronize()
        })
    };
    let (source, target, stream) = (bare::alloc_pinned(WIDTH * HEIGHT), bare::alloc(PITCH * HEIGHT), bare::stream());
    let copy = CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
        srcHost: *source,
        srcDevice: 0,
        srcArray: null_mut(),
        srcPitch: WIDTH,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstHost: null_mut(),
        dstDevice: *target,
        dstArray: null_mut(),
        dstPitch: PITCH,
        WidthInBytes: WIDTH,
        Height: HEIGHT,
    };
    let by_hand = || {
        (0..COUNT).try_for_each(|_| {
            cu!(cuMemcpy2DAsync_v2(&copy, stream.handle()));
            stream.synchronize()
        })
    };
    bench.versus("copy-2d", || time_each(COUNT, &mut tracked), || time_each(COUNT, by_hand))
}

fn pinned(bench: &Bench, ours: &Ours, bare: &Bare) -> Result<()> {
    const COUNT: usize = 20;
    const SIZE: usize = 1 << 20;
    let cached = || (0..COUNT).try_for_each(|_| ours.device.pinned::<u8>(SIZE).map(drop));
    // SAFETY: the uninitialised memory is never read.
    let get = || unsafe { bare.context.alloc_pinned::<u8>(SIZE) }.map_err(Error::other);
    let cudarc = || (0..COUNT).try_for_each(|_| get().map(drop));
    bench.versus("pinned", || time_each(COUNT, cached), || time_each(COUNT, cudarc))
}
