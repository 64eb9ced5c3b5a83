//! The lines of a Python program that calls the driver through ctypes or cffi.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    sync::LazyLock,
};

use libloading::os::unix::Library;

const MOST_LINES: usize = 8;

type Object = *mut c_void;

/// Whether a file of this name is the interpreter, or its way of calling C.
pub fn is_part_of_it(object: &str) -> bool {
    ["python", "libpython", "libffi", "_ctypes", "_cffi_backend"].iter().any(|name| object.starts_with(name))
}

macro_rules! api {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?,)*) => {
        #[allow(non_snake_case)]
        struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        /// `None` unless this process has CPython 3.9 or later.
        static API: LazyLock<Option<Api>> = LazyLock::new(|| {
            let process = Library::this();
            // SAFETY: the types are those of Python's stable ABI.
            Some(unsafe { Api { $($name: *process.get(stringify!($name)).ok()?,)* } })
        });
    };
}

api! {
    PyGILState_GetThisThreadState: fn() -> *mut c_void,
    PyGILState_Ensure: fn() -> c_int,
    PyGILState_Release: fn(c_int),
    PyThreadState_GetFrame: fn(*mut c_void) -> Object,
    PyFrame_GetBack: fn(Object) -> Object,
    PyFrame_GetCode: fn(Object) -> Object,
    PyFrame_GetLineNumber: fn(Object) -> c_int,
    PyObject_GetAttrString: fn(Object, *const c_char) -> Object,
    PyUnicode_AsEncodedString: fn(Object, *const c_char, *const c_char) -> Object,
    PyBytes_AsString: fn(Object) -> *const c_char,
    Py_DecRef: fn(Object),
}

/// This thread's, innermost first. `None` if it runs no Python, or is not the main thread.
pub fn lines() -> Option<Vec<String>> {
    // Python ends any other thread that asks for its lock as it shuts down, which would abort the process here.
    // SAFETY: they have no preconditions.
    if unsafe { libc::gettid() != libc::getpid() } {
        return None;
    }
    let api = API.as_ref()?;
    let mut lines = Vec::new();
    // SAFETY: the thread is Python's, holds the interpreter's lock while it uses objects, and gives back each
    // reference that it gets.
    unsafe {
        let thread = (api.PyGILState_GetThisThreadState)();
        if thread.is_null() {
            return None;
        }
        let lock = (api.PyGILState_Ensure)();
        let mut frame = (api.PyThreadState_GetFrame)(thread);
        while !frame.is_null() && lines.len() < MOST_LINES {
            let (code, line) = ((api.PyFrame_GetCode)(frame), (api.PyFrame_GetLineNumber)(frame));
            lines.push(format!("{}:{line}", api.file_name(code)));
            let outer = (api.PyFrame_GetBack)(frame);
            (api.Py_DecRef)(code);
            (api.Py_DecRef)(std::mem::replace(&mut frame, outer));
        }
        (api.Py_DecRef)(frame);
        (api.PyGILState_Release)(lock);
    }
    (!lines.is_empty()).then_some(lines)
}

impl Api {
    /// # Safety
    /// The thread must hold the interpreter's lock, and `code` must be a code object.
    unsafe fn file_name(&self, code: Object) -> String {
        // SAFETY: by the caller. With that handler, every string can be encoded.
        unsafe {
            let string = (self.PyObject_GetAttrString)(code, c"co_filename".as_ptr());
            let bytes = (self.PyUnicode_AsEncodedString)(string, c"utf-8".as_ptr(), c"backslashreplace".as_ptr());
            let text = CStr::from_ptr((self.PyBytes_AsString)(bytes)).to_string_lossy().into_owned();
            (self.Py_DecRef)(bytes);
            (self.Py_DecRef)(string);
            text
        }
    }
}
