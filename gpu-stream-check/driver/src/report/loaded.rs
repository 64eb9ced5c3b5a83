//! What the loader knows of an address.

use std::{
    ffi::{CStr, OsStr},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::LazyLock,
};

/// An executable or a shared library of this process.
#[derive(Debug)]
pub struct Loaded {
    pub path: PathBuf,
    pub base: usize,
}

impl Loaded {
    pub fn containing(address: usize) -> Option<Self> {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: it only compares `address`, and has filled `info` if it succeeds.
        let info = unsafe { (libc::dladdr(address as _, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }?;
        // SAFETY: the name is a C string of the loader's.
        let name = (!info.dli_fname.is_null()).then(|| unsafe { CStr::from_ptr(info.dli_fname) })?;
        Some(Self { path: OsStr::from_bytes(name.to_bytes()).into(), base: info.dli_fbase as usize })
    }

    pub fn this_library() -> &'static Self {
        static THIS: LazyLock<Loaded> = LazyLock::new(|| {
            Loaded::containing(Loaded::containing as *const () as usize).expect("this code is loaded")
        });
        &THIS
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}
