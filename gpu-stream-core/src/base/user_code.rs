//! Running the user's code: its panics are contained, and calls that would wait for it are refused.

use std::{
    any::Any,
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind},
};

use super::{Error, Result, locks::thread_local};

/// The kinds of user code that the library calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UserCode {
    /// A callback, or the drop of what a token held. No stream waits for it, but other callbacks do.
    Callback,
    /// A stream is stalled until this returns.
    HostStep,
    /// A stream is stalled until this returns.
    KernelBody,
    /// The queue is locked until this returns.
    ForeignSubmit,
}

/// What a call may have to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// Streams alone.
    Device,
    /// Callbacks or other host code, too.
    Host,
    /// Work that the library knows nothing of, such as a user's own token. It may depend on anything.
    External,
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static RUNNING: Cell<Option<UserCode>> = Cell::new(None);
}

impl UserCode {
    /// The kind of user code that this thread is running, if any.
    #[inline]
    pub(crate) fn running() -> Option<Self> {
        RUNNING.with(Cell::get)
    }

    /// Runs `code` with this thread marked as running user code of this kind.
    #[inline]
    pub(crate) fn run<R>(self, code: impl FnOnce() -> R) -> R {
        struct Restore(Option<UserCode>);
        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.with(|running| running.set(self.0));
            }
        }
        let outer = Restore(Self::running());
        // A callback that runs inside another kind of user code keeps that code's restrictions.
        let inner = outer.0.filter(|_| self == Self::Callback).unwrap_or(self);
        RUNNING.with(|running| running.set(Some(inner)));
        code()
    }

    /// Refuses `call` if what it waits for could in turn be waiting for this thread.
    #[inline]
    pub(crate) fn permit(call: &'static str, awaited: Awaited) -> Result<()> {
        let inside = match Self::running() {
            None => return Ok(()),
            Some(Self::Callback) if awaited == Awaited::Device => return Ok(()),
            Some(Self::Callback) => "a callback",
            Some(Self::HostStep) => "a host step",
            Some(Self::KernelBody) => "a kernel body",
            Some(Self::ForeignSubmit) => "foreign work",
        };
        Err(Error::WouldHang { call, inside })
    }
}

/// Refuses `call`, which is about to block on a raw stream or event, in code that a stream is waiting for.
pub fn permit_blocking(call: &'static str) -> Result<()> {
    match UserCode::running() {
        // Its stream does not wait for it, and another library may well synchronize there.
        Some(UserCode::ForeignSubmit) => Ok(()),
        _ => UserCode::permit(call, Awaited::Device),
    }
}

/// Runs `code` as a part of a kernel's CPU body, for a backend whose bodies use helper threads.
pub fn as_kernel_body<R>(code: impl FnOnce() -> R) -> R {
    UserCode::KernelBody.run(code)
}

/// Runs `code`, and turns its panic into [`Error::Panicked`].
#[inline]
pub fn contain<R>(code: impl FnOnce() -> R) -> Result<R> {
    catch_unwind(AssertUnwindSafe(code)).map_err(into_error)
}

#[cold]
fn into_error(payload: Box<dyn Any + Send>) -> Error {
    let message = message_of(payload.as_ref()).to_owned();
    // The payload's own drop may panic, and so may that panic's payload.
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        std::mem::forget(second);
    }
    Error::Panicked { message }
}

/// Runs `code`, and logs its panic, for callers that cannot return an error.
pub(crate) fn contain_and_warn(what: &str, code: impl FnOnce()) {
    if let Err(error) = contain(code) {
        tracing::warn!(%error, "{what} panicked");
    }
}

fn message_of(payload: &(dyn Any + Send)) -> &str {
    match payload.downcast_ref::<String>() {
        Some(message) => message,
        None => payload.downcast_ref::<&str>().unwrap_or(&"(no message)"),
    }
}
