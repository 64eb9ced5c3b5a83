//! Contexts, streams and memory that come as the driver's handles, and host memory that is mapped from a file.

use std::{ptr::null_mut, sync::Arc};

use cudarc::driver::{CudaContext, DevicePtr, result, sys};
use gpu_stream_core::{
    Device, DeviceOptions, Error, GpuCode, Grid, Stream, StreamKind,
    backend::{Address, poll_until},
};
use gpu_stream_cuda::{Cuda, CudarcDevice};

use crate::support::{
    Outcome, PTX, Test, assert_adds, beside_cudarc, current_context, give_others_a_turn, load_add, other_context, read,
    tests,
};

pub const TESTS: &[Test] = tests![
    a_raw_context_and_stream_are_used_and_outlive_the_device,
    a_raw_stream_keeps_its_order_and_its_kind,
    a_handle_that_does_not_fit_is_refused_with_its_owner,
    memory_of_the_plain_allocator_and_of_a_pool_can_be_borrowed,
    only_this_contexts_device_memory_can_be_borrowed,
    a_mapped_file_is_registered_where_it_is,
];

fn a_raw_context_and_stream_are_used_and_outlive_the_device() -> Outcome {
    let context = other_context()?;
    let (stream, owner) = (context.new_stream()?, Arc::new(()));
    let current = other_context()?;
    // SAFETY: both handles outlive the device.
    let (device, queue) = unsafe {
        let backend = Cuda::on_raw_context(context.cu_ctx().cast(), owner.clone()).map_err(Error::from)?;
        let device = Device::new(backend, DeviceOptions::default());
        let queue = device.queue_on_raw(stream.cu_stream().cast(), owner.clone(), "theirs").map_err(Error::from)?;
        (device, queue)
    };
    assert_adds(&queue, &load_add(&device, GpuCode::ptx(PTX), "add")?)?;
    assert_eq!((queue.raw()?.cu_stream(), Arc::strong_count(&owner)), (stream.cu_stream(), 3));
    drop(queue);
    device.trim()?;
    assert_eq!(Arc::strong_count(&owner), 2);
    drop(device);
    assert_eq!((Arc::strong_count(&owner), current_context()), (1, current.cu_ctx()));
    assert_eq!(stream.clone_dtoh(&stream.clone_htod(&[7_u32])?)?, [7]);
    Ok(())
}

fn a_raw_stream_keeps_its_order_and_its_kind() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let (stream, gate) = (context.new_stream()?, device.gate()?);
    // SAFETY: the first is kept by its owner, and the second is the default stream.
    let (queue, default) = unsafe {
        let queue = device.queue_on_raw(stream.cu_stream().cast(), stream.clone(), "theirs").map_err(Error::from)?;
        (queue, device.queue_on_raw(null_mut(), (), "default").map_err(Error::from)?)
    };
    assert_eq!((queue.kind(), default.kind()), (StreamKind::NonBlocking, StreamKind::LegacyDefault));
    queue.hold(&gate)?;
    let after = stream.record_event(None)?;
    give_others_a_turn(&device)?;
    assert!(!after.is_complete());
    gate.open();
    Ok(after.synchronize()?)
}

fn a_handle_that_does_not_fit_is_refused_with_its_owner() -> Outcome {
    let (device, stream) = (Device::<Cuda>::open(0)?, other_context()?.new_stream()?);
    // SAFETY: null is refused, and the stream is alive.
    let (no_context, elsewhere) = unsafe {
        (Cuda::on_raw_context(null_mut(), 1).unwrap_err(), device.queue_on_raw(stream.cu_stream().cast(), 2, "theirs"))
    };
    let elsewhere = elsewhere.unwrap_err();
    assert!(matches!(no_context.error, Error::Driver { .. }), "{no_context:?}");
    assert!(matches!(elsewhere.error, Error::WrongDevice { .. }), "{elsewhere:?}");
    assert_eq!((no_context.value, elsewhere.value), (1, 2));
    assert_adds(&device.queue("ours")?, &load_add(&device, GpuCode::ptx(PTX), "add")?)
}

/// Memory from `cuMemAlloc`, which its drop frees, as a DLPack tensor's deleter would.
struct Plain(sys::CUdeviceptr, Arc<CudaContext>);

impl Plain {
    fn new(context: &Arc<CudaContext>, values: &[u32]) -> Outcome<Self> {
        context.bind_to_thread()?;
        // SAFETY: the memory is as large as `values`.
        let plain = unsafe {
            let plain = Self(result::malloc_sync(size_of_val(values))?, context.clone());
            result::memcpy_htod_sync(plain.0, values).map(|()| plain)?
        };
        Ok(context.synchronize().map(|()| plain)?)
    }
}

impl Drop for Plain {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and its work has finished.
        self.1.bind_to_thread().and_then(|()| unsafe { result::free_sync(self.0) }).unwrap();
    }
}

fn memory_of_the_plain_allocator_and_of_a_pool_can_be_borrowed() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let (add, stream) = (load_add(&device, GpuCode::ptx(PTX), "add")?, context.new_stream()?);
    let (plain, pooled) = (Plain::new(&context, &[1, 2, 3])?, Arc::new(stream.clone_htod(&[4_u32, 5, 6])?));
    let (queue, pooled_at) = (device.queue_on_cudarc(stream.clone(), "theirs")?, pooled.device_ptr(&stream).0);
    // SAFETY: each owner keeps three elements, and the queue's stream follows their uploads.
    let borrowed = unsafe {
        let plain = queue.borrow_raw::<u32, _>(Address(plain.0 + 4), 2, plain).map_err(Error::from)?;
        [plain, queue.borrow_raw(Address(pooled_at), 3, pooled.clone()).map_err(Error::from)?]
    };
    for (mut buffer, sums) in borrowed.into_iter().zip([&[12, 13][..], &[14, 15, 16]]) {
        queue.launch(&add, Grid::linear(3), (&mut buffer, 10))?;
        assert_eq!(read(&device.queue("ours")?, &buffer)?, sums);
    }
    poll_until(|| Ok(Arc::strong_count(&pooled) == 1))?;
    assert_eq!(stream.clone_dtoh(&*pooled)?, [14, 15, 16]);
    Ok(())
}

fn only_this_contexts_device_memory_can_be_borrowed() -> Outcome {
    let (context, device) = beside_cudarc()?;
    let (queue, stream, pinned) = (device.queue("borrow")?, context.new_stream()?, device.pinned::<u32>(4)?);
    let (own, elsewhere, ordinary) =
        (Plain::new(&context, &[0; 4])?, Plain::new(&other_context()?, &[0; 4])?, [0_u32; 4]);
    // SAFETY: it is never read.
    let managed = unsafe { context.alloc_unified::<u32>(4, true) }?;
    for (address, len, cause) in [
        (Address::of(ordinary.as_ptr().cast_mut()), 4, "not device memory"),
        (pinned.address(), 4, "not device memory"),
        (Address(managed.device_ptr(&stream).0), 4, "managed"),
        (Address(elsewhere.0), 4, "another context"),
        (Address(own.0), 5, "past the end"),
    ] {
        // SAFETY: each is refused before anything touches it.
        let refusal = unsafe { queue.borrow_raw::<u32, _>(address, len, ()) }.map_err(Error::from);
        assert!(matches!(&refusal, Err(Error::BadMemory { reason }) if reason.contains(cause)), "{cause}: {refusal:?}");
    }
    assert_adds(&queue, &load_add(&device, GpuCode::ptx(PTX), "add")?)
}

fn a_mapped_file_is_registered_where_it_is() -> Outcome {
    let (device, file) = (Device::<Cuda>::open(0)?, tempfile::NamedTempFile::new()?);
    let contents = Vec::from_iter((0..300_001_u32).map(|index| (index % 251) as u8));
    std::fs::write(&file, &contents)?;
    // SAFETY: nobody else has the file.
    let (weights, private) = unsafe {
        let file = std::fs::File::open(&file)?;
        (memmap2::Mmap::map(&file)?, memmap2::MmapOptions::new().map_copy(&file)?)
    };
    let weights = device.register_read_only(weights).map_err(Error::from)?;
    let (mut private, queue) = (device.register(private).map_err(Error::from)?, device.queue("copy")?);
    // As a tensor of a safetensors file, it starts at an odd place.
    let mut tensor = queue.zeros::<u8>(contents.len() - 3)?;
    queue.copy(weights.slice(3..)?, &mut tensor)?;
    queue.copy(&tensor, private.slice_mut(..tensor.len())?)?;
    assert!(private.read()?[..tensor.len()] == contents[3..]);
    Ok(())
}
