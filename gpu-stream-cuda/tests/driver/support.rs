//! What the tests share.

use std::{ptr::null_mut, sync::Arc};

use cudarc::driver::{
    CudaContext,
    sys::{self, CUjitInputType},
};
use gpu_stream_core::{
    Backend, Buffer, Device, DeviceOptions, Error, GpuCode, Grid, InOut, Kernel, KernelDef, Queue, Result, Stream,
};
use gpu_stream_cuda::Cuda;

pub const PTX: &str = include_str!("kernels.ptx");

pub type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
pub type Add = (InOut<u32>, u32);

#[derive(Clone, Copy)]
pub struct Test {
    pub name: &'static str,
    pub run: fn() -> Outcome,
}

macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        &[$($crate::support::Test { name: concat!(module_path!(), "::", stringify!($test)), run: $test }),*]
    };
}
pub(crate) use tests;

/// The driver may load its own kernels at their first use, which would block behind a shut gate.
pub fn warm_device() -> Result<Device<Cuda>> {
    let device = Device::new(Cuda::open(0)?, DeviceOptions::default());
    let queue = device.queue("warm-up")?;
    let mut values = queue.zeros::<u32>(4)?;
    queue.fill(&mut values, 1)?;
    queue.copy(&values, &mut queue.zeros(4)?)?;
    queue.synchronize()?;
    Ok(device)
}

pub fn is_stand_in(device: &Device<Cuda>) -> bool {
    device.info().name.starts_with("gpu-stream-check")
}

/// A context as a cudarc program has it, and a device on it.
pub fn beside_cudarc() -> Outcome<(Arc<CudaContext>, Device<Cuda>)> {
    let context = CudaContext::new(0)?;
    Ok((context.clone(), device_on(&context)?))
}

/// A second context on the first GPU, made current.
pub fn other_context() -> Outcome<Arc<CudaContext>> {
    // Every driver has this version of the call, but not all bindings do.
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> sys::CUresult;
    let (card, mut context) = (cudarc::driver::result::device::get(0)?, null_mut());
    // SAFETY: the driver is loaded already, this is the symbol's type, and the new context has no other owner.
    unsafe {
        let driver = libloading::Library::new(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" })?;
        driver.get::<Create>("cuCtxCreate_v2")?(&mut context, 0, card).result()?;
        Ok(CudaContext::from_raw_context(0, card, context)?)
    }
}

pub fn device_on(context: &Arc<CudaContext>) -> Result<Device<Cuda>> {
    Ok(Device::new(Cuda::on_context(context.clone())?, DeviceOptions::default()))
}

/// `code` is some form of `kernels.cu`, or does not load.
pub fn load_add(device: &Device<Cuda>, code: GpuCode, entry: &str) -> Result<Kernel<Cuda, Add>> {
    let add = KernelDef::<Add>::new("add", |_, _| unreachable!("CUDA runs no CPU body"));
    // SAFETY: `add` has these parameters, and stays within the length.
    device.load(&unsafe { add.gpu(code, entry) })
}

/// What the driver's linker makes of `ptx`.
pub fn cubin_of(device: &Device<Cuda>, ptx: &str) -> Outcome<Vec<u8>> {
    device.backend().context().bind_to_thread()?;
    let (mut linker, mut image, mut size, mut ptx) = (null_mut(), null_mut(), 0, format!("{ptx}\0"));
    let (kind, len) = (CUjitInputType::CU_JIT_INPUT_PTX, ptx.len());
    // SAFETY: the pointers are valid, and the image is copied while the linker lives.
    unsafe {
        sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &mut linker).result()?;
        sys::cuLinkAddData_v2(linker, kind, ptx.as_mut_ptr().cast(), len, c"add".as_ptr(), 0, null_mut(), null_mut())
            .result()?;
        sys::cuLinkComplete(linker, &mut image, &mut size).result()?;
        let cubin = std::slice::from_raw_parts(image.cast::<u8>(), size).to_vec();
        sys::cuLinkDestroy(linker).result()?;
        Ok(cubin)
    }
}

/// Fails on a driver before CUDA 12.4, which does not tell a cubin's parameters. The driver must be loaded.
pub fn find_newer_driver() -> Result<()> {
    let mut version = 0;
    // SAFETY: the pointer is valid.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(Error::other)?;
    if version >= 12040 { Ok(()) } else { Err(Error::other("this test needs the driver for CUDA 12.4")) }
}

pub fn one_thread() -> Grid {
    Grid::new([1; 3], [1; 3])
}

pub fn assert_adds(queue: &Queue<Cuda>, add: &Kernel<Cuda, Add>) -> Outcome {
    let mut values = queue.upload(&[1, 2, 3])?;
    queue.launch(add, Grid::linear(3), (&mut values, 10))?;
    assert_eq!(read(queue, &values)?, [11, 12, 13]);
    Ok(())
}

pub fn read(queue: &Queue<Cuda>, buffer: &Buffer<Cuda, u32>) -> Result<Vec<u32>> {
    queue.download(buffer)?.synchronize()
}

/// Runs other work to its end, so that work which wrongly waits for nothing has had its turn.
pub fn give_others_a_turn(device: &Device<Cuda>) -> Result<()> {
    let queue = device.queue("bystander")?;
    let mut values = queue.zeros::<u32>(4)?;
    (0..20).try_for_each(|value| queue.fill(&mut values, value).and_then(|()| queue.synchronize()))
}

pub fn current_context() -> sys::CUcontext {
    let mut context = null_mut();
    // SAFETY: the pointer is valid.
    unsafe { sys::cuCtxGetCurrent(&mut context) }.result().unwrap();
    context
}
