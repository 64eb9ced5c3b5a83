//! A matrix times a vector, as keyed foreign work: cuBLAS on CUDA, and ndarray on the emulator.

use std::{any::Any, cell::RefCell, sync::Arc};

use cudarc::{
    cublas::{CudaBlas, result::CublasError, sys},
    driver::sys::CUdeviceptr,
};
use gpu_stream::{Error, Foreign, Result, prelude::*};
use gpu_stream_cuda::CudaStream;
use ndarray::{ArrayView1, ArrayView2, ArrayViewMut1, linalg::general_mat_vec_mul};

pub const WORKSPACE_BYTES: usize = 4 << 20;

/// The matrix, the input, the output, and cuBLAS's workspace.
type Product = (In<f32>, In<f32>, InOut<f32>, InOut<u8>);

/// The weights of a product.
pub struct Matrix<B: Backend> {
    pub values: Buffer<B, f32>,
    pub layout: Layout,
}

/// How a matrix is stored, row by row.
#[derive(Clone, Copy, Hash)]
pub enum Layout {
    RowForEachOutput,
    RowForEachInput,
}

/// One handle serves all requests. It is `None` on the emulator.
pub struct Blas(Option<RefCell<CudaBlas>>);

impl Blas {
    pub fn new<B: Backend>(queue: &Queue<B>) -> Result<Self> {
        let stream = <dyn Any>::downcast_ref::<CudaStream>(queue.raw()?);
        Ok(Self(stream.map(|stream| new_handle(stream.cudarc()).map(RefCell::new)).transpose()?))
    }

    /// Submits `output = matrix × input`.
    #[track_caller]
    pub fn multiply<B: Backend>(
        &self,
        queue: &Queue<B>,
        Matrix { values: matrix, layout }: &Matrix<B>,
        input: &Buffer<B, f32>,
        output: &mut Buffer<B, f32>,
        workspace: &mut Buffer<B, u8>,
    ) -> Result<()> {
        assert_eq!(matrix.len(), output.len() * input.len());
        let layout = *layout;
        let mut work =
            Foreign::<Product>::new("product", move |(matrix, input, output, _)| on_cpu(layout, matrix, input, output));
        if let Some(handle) = &self.0 {
            work = work.on(move |stream: &CudaStream, (matrix, input, output, workspace)| {
                let (handle, shape) = (&mut *handle.borrow_mut(), (layout, output.len(), input.len()));
                // SAFETY: the queue has ordered these slices on this stream, and their lengths were checked above.
                let submitted = unsafe {
                    // Setting the stream resets the workspace, so it comes first.
                    (handle.set_stream(stream.cudarc().clone()))
                        .and_then(|()| set_workspace(handle, workspace.address().0, workspace.len()))
                        .and_then(|()| gemv(handle, shape, matrix.address().0, input.address().0, output.address().0))
                };
                submitted.map_err(Error::other)
            });
        }
        // SAFETY: the work touches only its arguments, on the stream that it gets. Their addresses and lengths and
        // the layout say all about it, so a batch need not call cuBLAS again.
        unsafe { queue.submit_foreign(work.keyed(layout), (matrix, input, output, workspace)) }
    }
}

fn on_cpu(layout: Layout, matrix: &[f32], input: &[f32], output: &mut [f32]) {
    let view = |shape| ArrayView2::from_shape(shape, matrix).expect("checked at the submission");
    let (input, mut output) = (ArrayView1::from(input), ArrayViewMut1::from(output));
    match layout {
        Layout::RowForEachOutput => {
            general_mat_vec_mul(1.0, &view((output.len(), input.len())), &input, 0.0, &mut output)
        }
        // The same call on the transpose would stride through memory.
        Layout::RowForEachInput => {
            let matrix = view((input.len(), output.len()));
            output.fill(0.0);
            input.iter().zip(matrix.rows()).for_each(|(factor, row)| output.scaled_add(*factor, &row));
        }
    }
}

pub fn new_handle(stream: &Arc<cudarc::driver::CudaStream>) -> Result<CudaBlas> {
    // SAFETY: loading cuBLAS runs nothing that needs more of us. Without this check cudarc would panic.
    if !unsafe { sys::is_culib_present() } {
        let reason = "its library is not on the loader's path".to_owned();
        return Err(Error::Unavailable { what: "cuBLAS", reason });
    }
    CudaBlas::new(stream.clone()).map_err(Error::other)
}

/// # Safety
/// - The memory is aligned to 256 bytes, and nothing else uses it while the handle's work does.
pub unsafe fn set_workspace(handle: &CudaBlas, address: CUdeviceptr, bytes: usize) -> Result<(), CublasError> {
    // SAFETY: the caller's duty.
    unsafe { sys::cublasSetWorkspace_v2(*handle.handle(), address as _, bytes) }.result()
}

/// # Safety
/// - The addresses are of that many floats, and the handle's stream follows all work that conflicts with them.
pub unsafe fn gemv(
    handle: &CudaBlas,
    (layout, outputs, inputs): (Layout, usize, usize),
    matrix: CUdeviceptr,
    input: CUdeviceptr,
    output: CUdeviceptr,
) -> Result<(), CublasError> {
    // cuBLAS stores by columns, so it sees the matrix transposed.
    let (operation, rows, columns) = match layout {
        Layout::RowForEachOutput => (sys::cublasOperation_t::CUBLAS_OP_T, inputs as i32, outputs as i32),
        Layout::RowForEachInput => (sys::cublasOperation_t::CUBLAS_OP_N, outputs as i32, inputs as i32),
    };
    let (handle, matrix, input, output) = (*handle.handle(), matrix as _, input as _, output as _);
    // SAFETY: the caller's duty.
    unsafe {
        cudarc::cublas::result::sgemv(handle, operation, rows, columns, &1.0, matrix, rows, input, 1, &0.0, output, 1)
    }
}
