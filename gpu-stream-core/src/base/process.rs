//! Noticing that this process is a fork of the one that made something. A fork has none of its parent's threads.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{Error, Result};

/// How many forks lie between the first process and this one. Asking for the process id would cost a system call.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Process(u32);

impl Process {
    /// This process.
    pub fn current() -> Self {
        #[cfg(unix)]
        {
            static REGISTERED: std::sync::Once = std::sync::Once::new();
            extern "C" fn count_fork() {
                FORKS.fetch_add(1, Ordering::Relaxed);
            }
            // SAFETY: the handler only adds to an atomic, which is allowed in the child of a fork.
            REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Refuses if the caller is in a fork of this process.
    #[inline]
    pub fn check(self) -> Result<()> {
        if FORKS.load(Ordering::Relaxed) == self.0 { Ok(()) } else { Err(Error::Forked) }
    }
}
