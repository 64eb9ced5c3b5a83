//! cuBLAS, with nothing around its calls but a check of the result.

use cudarc::{
    cublas::{result, sys},
    driver::sys::CUstream,
};

/// What its manual recommends for Hopper.
pub const WORKSPACE_BYTES: usize = 32 << 20;

pub fn is_present() -> bool {
    // SAFETY: loading cuBLAS runs nothing that needs more of us.
    unsafe { sys::is_culib_present() }
}

/// As with `cu!`, the benchmark passes it only live streams and memory of the right sizes.
pub struct Blas(sys::cublasHandle_t);

impl Blas {
    pub fn new() -> Self {
        Self(result::create_handle().expect("cublasCreate"))
    }

    /// Setting the stream resets the workspace, so that comes second.
    pub fn bind(&self, stream: CUstream, workspace: u64) {
        // SAFETY: see the type.
        unsafe {
            result::set_stream(self.0, stream.cast()).expect("cublasSetStream");
            sys::cublasSetWorkspace_v2(self.0, workspace as _, WORKSPACE_BYTES).result().expect("cublasSetWorkspace");
        }
    }

    /// `y = matrix x`, in `f32`. The matrix is stored row by row, as a linear layer's weights are.
    pub fn multiply(&self, side: usize, [matrix, x, y]: [u64; 3]) {
        use sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let (side, matrix, x, y) = (side as i32, matrix as _, x as _, y as _);
        // SAFETY: see the type.
        unsafe {
            result::sgemm(self.0, CUBLAS_OP_T, CUBLAS_OP_N, side, 1, side, &1.0, matrix, side, x, side, &0.0, y, side)
        }
        .expect("cublasSgemm");
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { result::destroy_handle(self.0) }.expect("cublasDestroy");
    }
}
