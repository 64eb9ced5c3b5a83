//! Counts the bytes on the heap. Unlike the resident size, that shows a leak of a few bytes at once.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

struct Counting(AtomicUsize);

#[global_allocator]
static HEAP: Counting = Counting(AtomicUsize::new(0));

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duty.
        let pointer = unsafe { System.alloc(layout) };
        if !pointer.is_null() {
            self.0.fetch_add(layout.size(), Relaxed);
        }
        pointer
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's duty.
        unsafe { System.dealloc(pointer, layout) };
    }
}

pub fn bytes_in_use() -> usize {
    HEAP.0.load(Relaxed)
}
