//! cuBLAS as keyed foreign work must call it: with the stream, and then the workspace, set on each call.

use cudarc::cublas::{result, sys};
use gpu_stream_core::{Device, Error, Result, backend::Address};
use gpu_stream_cuda::{Cuda, CudaStream};

pub const WORKSPACE_BYTES: usize = 4 << 20;

pub fn find() -> Result<()> {
    // SAFETY: loading cuBLAS runs nothing that needs more of us.
    if unsafe { sys::is_culib_present() } { Ok(()) } else { Err(Error::other("this test needs cuBLAS")) }
}

/// A matrix of `side` by `side`, times one of `side` by `columns`, times `factor`.
#[derive(Clone, Copy)]
pub struct Product {
    pub side: usize,
    pub columns: usize,
    pub factor: f32,
}

pub struct Blas(sys::cublasHandle_t);

impl Blas {
    pub fn new(device: &Device<Cuda>) -> Result<Self> {
        device.backend().context().bind_to_thread().map_err(Error::other)?;
        result::create_handle().map(Self).map_err(Error::other)
    }

    /// # Safety
    /// - The addresses are those of the two factors, the result and a workspace, which nothing else uses meanwhile.
    pub unsafe fn multiply(&self, stream: &CudaStream, product: Product, addresses: [Address; 4]) -> Result<()> {
        let (side, columns, plain) = (product.side as i32, product.columns as i32, sys::cublasOperation_t::CUBLAS_OP_N);
        let [a, b, c, workspace] = addresses.map(Address::as_ptr::<f32>);
        // SAFETY: the caller's duty.
        unsafe {
            result::set_stream(self.0, stream.cu_stream().cast())
                .and_then(|()| sys::cublasSetWorkspace_v2(self.0, workspace.cast(), WORKSPACE_BYTES).result())
                .and_then(|()| {
                    result::sgemm(
                        self.0,
                        plain,
                        plain,
                        side,
                        columns,
                        side,
                        &product.factor,
                        a,
                        side,
                        b,
                        side,
                        &0.0,
                        c,
                        side,
                    )
                })
        }
        .map_err(Error::other)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { result::destroy_handle(self.0) }.unwrap();
    }
}
