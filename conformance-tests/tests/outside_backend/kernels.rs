//! The backend's own kind of kernel code, and the suite's four kernels in it.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    thread::sleep,
    time::Duration,
};

use conformance_tests::kernels::Definitions;
use gpu_stream::{backend::Address, bytemuck};

/// A kernel body, which is called once for each launch. Its panic faults the device.
///
/// It may assume that it gets the words of a launch of its kernel, and that no conflicting access runs meanwhile.
#[derive(Clone, Copy)]
pub struct Routine(pub unsafe fn(&[u64]));

pub fn add_bodies(mut kernels: Definitions) -> Definitions {
    // SAFETY: each routine reads the words of its kernel's signature, and touches only those slices, as declared.
    unsafe {
        kernels.add = kernels.add.backend_code(Routine(add));
        kernels.bump = kernels.bump.backend_code(Routine(bump));
        kernels.delay = kernels.delay.backend_code(Routine(|words| sleep(Duration::from_micros(words[0]))));
        // Unlike `panic!`, this does not print.
        kernels.trap = kernels.trap.backend_code(Routine(|_| std::panic::resume_unwind(Box::new("trap"))));
    }
    kernels
}

/// A slice is two words: its address and its length.
unsafe fn add(words: &[u64]) {
    let (source, target) = (Address(words[0]).as_ptr::<u32>(), Address(words[2]).as_ptr::<u32>());
    for at in 0..words[3] as usize {
        // SAFETY: the kernel's check makes both slices this long, and no conflicting access runs meanwhile.
        unsafe { *target.add(at) = (*target.add(at)).wrapping_add(*source.add(at)) };
    }
}

/// A scalar is its bytes, from the start of a word.
unsafe fn bump(words: &[u64]) {
    let (counts, amount) = (Address(words[0]).as_ptr::<u32>(), bytemuck::cast_slice(&words[2..])[0]);
    for at in 0..words[1] as usize {
        // SAFETY: the element is in the slice, and only atomic accesses run beside this one.
        unsafe { AtomicU32::from_ptr(counts.add(at)) }.fetch_add(amount, Ordering::Relaxed);
    }
}
