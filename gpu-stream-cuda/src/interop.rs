//! Working beside cudarc: its streams as queues, and its slices as buffers.

use std::{ffi::c_void, panic::AssertUnwindSafe, sync::Arc};

use cudarc::driver::{self as safe, CudaSlice, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, SyncOnDrop, sys};
use gpu_stream_core::{
    Buffer, Device, Error, Pod, Queue, RawSlice, Refused, Result, Stream, StreamOptions,
    backend::{Address, contain, lend},
};

use crate::{Cuda, CudaStream, context::DeferredError};

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Device<super::Cuda> {}
    impl Sealed for super::Queue<super::Cuda> {}
}

/// What a CUDA [`Device`] offers to a cudarc program. Make one with `Device::new(Cuda::on_context(context)?, options)`.
pub trait CudarcDevice: sealed::Sealed {
    /// A queue on a stream of cudarc's, of this device's context. While the stream is being captured, the queue
    /// refuses work.
    ///
    /// Work that cudarc puts there is in the stream's order, and covered by later tokens and synchronizes.
    fn queue_on_cudarc(&self, stream: Arc<safe::CudaStream>, options: impl Into<StreamOptions>) -> Result<Queue<Cuda>>;

    /// [`queue_on_cudarc`](Self::queue_on_cudarc) for a `CUstream` from anywhere, such as another version of cudarc, or
    /// cust. Null is the legacy default stream.
    ///
    /// The stream is never destroyed here. `owner` is dropped some time after the queue, at the latest by
    /// [`Device::trim`] or with the device; for the default stream, which needs none, at once. That may be inside any call, so its drop may not use this library.
    ///
    /// # Safety
    /// - `stream` stays valid while `owner` lives, and no clone of [`CudaStream::cudarc`] is used after that.
    unsafe fn queue_on_raw<O: Send + 'static>(
        &self,
        stream: *mut c_void,
        owner: O,
        options: impl Into<StreamOptions>,
    ) -> Result<Queue<Cuda>, Refused<O>>;
}

impl CudarcDevice for Device<Cuda> {
    fn queue_on_cudarc(&self, stream: Arc<safe::CudaStream>, options: impl Into<StreamOptions>) -> Result<Queue<Cuda>> {
        queue_on(self, CudaStream::on_cudarc(&self.backend().context, stream)?, options.into())
    }

    unsafe fn queue_on_raw<O: Send + 'static>(
        &self,
        stream: *mut c_void,
        owner: O,
        options: impl Into<StreamOptions>,
    ) -> Result<Queue<Cuda>, Refused<O>> {
        lend(owner, |owner| {
            let owner = Box::new(AssertUnwindSafe(owner.clone()));
            // SAFETY: the caller's duty.
            queue_on(
                self,
                unsafe { CudaStream::on_raw(&self.backend().context, stream.cast(), owner) }?,
                options.into(),
            )
        })
    }
}

/// `stream` is of the device's context.
fn queue_on(device: &Device<Cuda>, stream: CudaStream, options: StreamOptions) -> Result<Queue<Cuda>> {
    stream.name_for_profilers(&options.name);
    // SAFETY: the stream is of this context, and its kind is the driver's answer. The backend asks the driver about
    // a capture.
    unsafe { device.queue_on(stream, options) }
}

/// What a CUDA [`Queue`] offers to a cudarc program. For its stream see [`Queue::raw`] and [`CudaStream::cudarc`].
pub trait CudarcQueue: sealed::Sealed {
    /// Takes over a slice, without a copy. The queue waits for cudarc's work on it, and this counts as a write here.
    ///
    /// That is all work on the slice's own stream, and what cudarc tracks: its last write and its last read. If it
    /// was read on several other streams, join those first, as cudarc itself would need.
    #[track_caller]
    fn import<T: Pod>(&self, slice: CudaSlice<T>) -> Result<Buffer<Cuda, T>, Refused<CudaSlice<T>>>;

    /// Gives a whole buffer to cudarc, without a copy. This counts as a write here, which cudarc's tracking then sees.
    ///
    /// The slice is on this queue's stream. Streams of the device's own [context](Cuda::context) wait for it as usual.
    #[track_caller]
    fn export<T: Pod + DeviceRepr>(&self, buffer: Buffer<Cuda, T>) -> Result<CudaSlice<T>, Refused<Buffer<Cuda, T>>>;
}

impl CudarcQueue for Queue<Cuda> {
    fn import<T: Pod>(&self, mut slice: CudaSlice<T>) -> Result<Buffer<Cuda, T>, Refused<CudaSlice<T>>> {
        let adopted = match self.raw().and_then(|raw| follow(raw, &mut slice)) {
            // SAFETY: a slice owns its allocation, which `cuMemFreeAsync` frees as cudarc would, and the stream
            // now follows its work. cudarc hands out uninitialised slices only from `unsafe` calls.
            Ok(address) => unsafe { self.adopt_raw(address, slice.len()) },
            Err(error) => Err(error),
        };
        match adopted {
            Ok(buffer) => {
                // cudarc makes the slice's context current, which must not replace the thread's.
                let device = self.device();
                let _entered = device.backend().context.enter_relaxed();
                if buffer.is_empty() {
                    drop(slice);
                } else {
                    slice.leak();
                }
                Ok(buffer)
            }
            Err(error) => Err(Refused::new(error, slice)),
        }
    }

    fn export<T: Pod + DeviceRepr>(&self, buffer: Buffer<Cuda, T>) -> Result<CudaSlice<T>, Refused<Buffer<Cuda, T>>> {
        let (len, address) = (buffer.len(), buffer.address());
        let wrapped = self.raw().and_then(|raw| {
            let entered = (raw.context().enter_relaxed()?, DeferredError::set_aside(raw.cudarc().context()));
            // SAFETY: the slice is used only once the buffer is released, and is leaked otherwise. A null
            // pointer is cudarc's empty slice.
            let upgrade = || unsafe { raw.cudarc().upgrade_device_ptr::<T>(if len == 0 { 0 } else { address.0 }, len) };
            // It comes first because cudarc panics if it can make no event, and a refusal must lose nothing.
            raw.peek().and_then(|_| contain(upgrade)).map(|slice| (raw, slice, entered))
        });
        let (raw, mut slice, _entered) = match wrapped {
            Ok(wrapped) => wrapped,
            Err(error) => return Err(Refused::new(error, buffer)),
        };
        if let Err(refused) = self.release_raw(buffer) {
            slice.leak();
            return Err(refused);
        }
        // This records the slice's write event, which cudarc's other streams wait for.
        drop(slice.device_ptr_mut(raw.cudarc()));
        Ok(slice)
    }
}

/// Orders `stream` after all of cudarc's work on `slice`.
fn follow<T>(stream: &CudaStream, slice: &mut CudaSlice<T>) -> Result<Address> {
    if slice.context().cu_ctx() != stream.context().handle() {
        return Err(Error::WrongDevice { what: "slice" });
    }
    stream.check_not_capturing()?;
    let owner = slice.context().clone();
    stream.context().with_cudarc("cuStreamWaitEvent", |_| {
        let _deferred = DeferredError::set_aside(&owner);
        // cudarc waits for a slice's events only while the slice's own handle to the context has made a stream. Streams of
        // other handles record them all the same. Unlike `new_stream`, a fork does not synchronize the context.
        let _fork = (owner.is_event_tracking() && !owner.is_in_multi_stream_mode())
            .then(|| slice.stream().fork())
            .transpose()?;
        // Its own stream covers the allocation, and all work if tracking is off; its events cover other streams.
        stream.cudarc().join(slice.stream())?;
        let (address, record) = slice.device_ptr_mut(stream.cudarc());
        // Giving up the slice makes its own stream wait for its events, so a record would stall that behind ours.
        std::mem::forget(record);
        slice.context().check_err().map(|()| Address(address))
    })
}

/// An argument of [foreign work](gpu_stream_core::Foreign), as cudarc's cuBLAS, cuDNN and NCCL take it.
#[derive(Debug)]
pub struct ForeignSlice<'a, T> {
    slice: RawSlice<T>,
    stream: &'a CudaStream,
}

impl CudaStream {
    /// Lets cudarc's libraries use `slice` on this stream. It adds no wait: the queue has ordered the work.
    pub fn slice<T>(&self, slice: RawSlice<T>) -> ForeignSlice<'_, T> {
        ForeignSlice { slice, stream: self }
    }
}

impl<T> DeviceSlice<T> for ForeignSlice<'_, T> {
    fn len(&self) -> usize {
        self.slice.len()
    }

    fn stream(&self) -> &Arc<safe::CudaStream> {
        self.stream.cudarc()
    }
}

impl<T> DevicePtr<T> for ForeignSlice<'_, T> {
    fn device_ptr<'a>(&'a self, _stream: &'a safe::CudaStream) -> (sys::CUdeviceptr, SyncOnDrop<'a>) {
        (self.slice.address().0, SyncOnDrop::Record(None))
    }
}

impl<T> DevicePtrMut<T> for ForeignSlice<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a safe::CudaStream) -> (sys::CUdeviceptr, SyncOnDrop<'a>) {
        self.device_ptr(stream)
    }
}
