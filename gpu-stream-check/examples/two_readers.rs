//! Safe cudarc code with a real race. Run it as `gpu-stream-check -- cargo run --example two_readers`.
//!
//! cudarc keeps one read event for each buffer, so the write waits only for the last reader.

use cudarc::driver::{CudaContext, DriverError};

/// Copies a buffer on each of `readers` streams, and then clears it on another.
pub fn read_and_then_overwrite(readers: usize) -> Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let writer = context.new_stream()?;
    let mut x = writer.clone_htod(&[1_u32; 1024])?;
    let mut copies = Vec::new();
    for _ in 0..readers {
        copies.push(context.new_stream()?.clone_dtod(&x)?);
    }
    writer.memset_zeros(&mut x)?;
    context.synchronize()
}

fn main() -> Result<(), DriverError> {
    read_and_then_overwrite(2)
}
