//! What kernels print. As on a GPU it waits in a buffer, so it follows what the host prints before its next call.

use std::sync::{
    Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use crate::lock;

/// Any more is written at once.
const MOST_WAITING_BYTES: usize = 1 << 20;

static WAITING: Mutex<String> = Mutex::new(String::new());
/// Spares each call the lock.
static HAS_WAITING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
}

pub(super) fn print(text: &str) {
    let mut waiting = lock(&WAITING);
    waiting.push_str(text);
    HAS_WAITING.store(true, SeqCst);
    if waiting.len() > MOST_WAITING_BYTES {
        write(&mut waiting);
    }
}

pub(crate) fn flush_output() {
    if HAS_WAITING.load(SeqCst) {
        write(&mut lock(&WAITING));
    }
}

/// Through C's stream, to keep the order with what the program has there; and on to the file, for programs that do not use it.
fn write(waiting: &mut String) {
    // SAFETY: the C library locks its stream, and reads only the text.
    unsafe {
        libc::fwrite(waiting.as_ptr().cast(), 1, waiting.len(), stdout);
        libc::fflush(stdout);
    }
    waiting.clear();
    HAS_WAITING.store(false, SeqCst);
}
