//! Teardown after the driver has shut down, as in an exit handler or a C++ static's destructor.

use std::sync::Mutex;

use gpu_stream_core::{Buffer, Device, GpuCode, Kernel, Pinned, Queue, Stream};
use gpu_stream_cuda::Cuda;

use crate::{
    children,
    support::{Add, Outcome, PTX, Test, load_add, tests},
};

pub const TESTS: &[Test] = tests![teardown_tolerates_the_fault_of_a_driver_that_is_gone];

type Survivors = (Queue<Cuda>, Buffer<Cuda, u32>, Pinned<Cuda, u32>, Kernel<Cuda, Add>);

static SURVIVORS: Mutex<Option<Survivors>> = Mutex::new(None);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
}

extern "C" fn drop_survivors() {
    let survivors = SURVIVORS.lock().unwrap().take().unwrap();
    println!("{:?}", survivors.0.synchronize());
    drop(survivors);
    println!("dropped");
}

pub fn outlive_the_driver() -> Outcome {
    // Handlers run newest first, so the driver's own comes before this one.
    assert_eq!(atexit(drop_survivors), 0);
    let device = Device::<Cuda>::open(0)?;
    let (add, queue) = (load_add(&device, GpuCode::ptx(PTX), "add")?, device.queue("queue")?);
    let (values, mut pinned) = (queue.zeros(4)?, device.pinned(4)?);
    queue.copy(&values, &mut pinned)?;
    *SURVIVORS.lock().unwrap() = Some((queue, values, pinned, add));
    Ok(())
}

fn teardown_tolerates_the_fault_of_a_driver_that_is_gone() -> Outcome {
    let printed = children::run("outlive-the-driver", &[])?;
    assert!(printed.starts_with("Err(Fault") && printed.ends_with("dropped\n"), "{printed}");
    Ok(())
}
