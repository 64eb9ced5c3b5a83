//! Pointers that the program passes.
//!
//! Only a caller in C can make one, as an argument or as a field of one. The manual makes it that caller's duty that each is
//! null or valid for the length of the call, so none may be kept.

use std::ffi::{CStr, c_char, c_void};

use super::{Result, require};

/// Where a result goes.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T> Out<T> {
    /// For a result whose type depends on another argument.
    pub(crate) fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// For a parameter that is read too. Any bits must be a valid `T`.
    pub(crate) fn get(&self) -> Result<T> {
        In(self.0.cast_const()).get()
    }

    pub(crate) fn set(&self, value: T) -> Result {
        self.set_at(0, value)
    }

    /// Refuses a null pointer before `make` has had any effect.
    pub(crate) fn set_with(&self, make: impl FnOnce() -> Result<T>) -> Result {
        require(!self.is_null())?;
        self.set(make()?)
    }

    /// For a result that the program need not want.
    pub(crate) fn set_if_wanted(&self, value: T) {
        _ = self.set(value);
    }

    /// For an array that the program has said is longer than `index`.
    pub(crate) fn set_at(&self, index: usize, value: T) -> Result {
        require(!self.is_null())?;
        // SAFETY: the program's duty.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }
}

/// A value or an array to read. Any bits must be a valid `T`.
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

impl<T> In<T> {
    pub(crate) const NULL: Self = Self(std::ptr::null());

    /// For an array whose items have several types.
    pub(crate) fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn get(&self) -> Result<T> {
        self.at(0)
    }

    /// For an array that the program has said is longer than `index`.
    pub(crate) fn at(&self, index: usize) -> Result<T> {
        require(!self.is_null())?;
        // SAFETY: the program's duty.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub(crate) fn to_vec(&self, len: usize) -> Result<Vec<T>> {
        (0..len).map(|index| self.at(index)).collect()
    }
}

impl In<c_char> {
    pub(crate) fn text(&self) -> Result<&CStr> {
        require(!self.is_null())?;
        // SAFETY: the program's duty.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

/// A pointer that is only handed back to the program.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct UserData(pub(crate) *mut c_void);

// SAFETY: it is never followed here, and the manual says that host functions run on another thread.
unsafe impl Send for UserData {}
// SAFETY: as for `Send`.
unsafe impl Sync for UserData {}
