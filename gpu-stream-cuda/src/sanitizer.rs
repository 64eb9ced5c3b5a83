//! Living with compute-sanitizer, which sees three things differently from the driver.
//!
//! - Its race tracking learns order from a synchronize, but not from a query that said "done". Unless told,
//!   it would report every use of memory that rests on one, and then kill the kernel.
//! - It tells only the streams that exist of a synchronize, so a new stream must learn it from an older one.
//! - It makes the destruction of a stream wait for that stream's work.

/// Whether compute-sanitizer runs this process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sanitizer {
    Absent,
    Attached,
}

impl Sanitizer {
    pub(crate) fn detect() -> Self {
        let is_its_own =
            |(name, _): (std::ffi::OsString, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_INJECTION");
        if std::env::vars_os().any(is_its_own) { Self::Attached } else { Self::Absent }
    }

    /// Follows a query that said "done" with `synchronize`, which then returns at once.
    #[inline]
    pub(crate) fn confirm<E>(self, is_done: bool, synchronize: impl FnOnce() -> Result<(), E>) -> Result<bool, E> {
        if is_done && self == Self::Attached {
            synchronize()?;
        }
        Ok(is_done)
    }
}
