//! Every function can be found, and one that is not supported says so.

use std::{ffi::CString, ptr::null_mut};

use cudarc::driver::sys::{self, CUresult};
use libloading::Library;

use crate::harness::check;

#[test]
fn a_missing_function_gives_an_error_and_one_notice() {
    let run = check(|| {
        for _ in 0..3 {
            // SAFETY: the stand-in ignores the arguments.
            assert_eq!(unsafe { sys::cuArrayDestroy(null_mut()) }, CUresult::CUDA_ERROR_NOT_SUPPORTED);
        }
    });
    assert_eq!(run.finds(&[]).stderr, "\ngpu-stream-check: cuArrayDestroy is not supported\n");
}

#[test]
fn each_version_of_each_function_is_found_as_a_symbol_of_its_own() {
    type Lookup = unsafe extern "C" fn(*const std::ffi::c_char, &mut usize, i32, u64) -> u32;
    let run = check(|| {
        // SAFETY: that is the function's type.
        let (lookup, _driver) = unsafe {
            let driver = Library::new("libcuda.so").unwrap();
            (*driver.get::<Lookup>("cuGetProcAddress").unwrap(), driver)
        };
        let mut addresses = std::collections::HashSet::new();
        for (name, versions) in
            include_str!("../../driver/src/entry_points/versions.txt").lines().flat_map(|it| it.split_once(' '))
        {
            for version in versions.split(' ') {
                let (c_name, mut address) = (CString::new(name).unwrap(), 0);
                // SAFETY: both pointers are to locals.
                let status = unsafe { lookup(c_name.as_ptr(), &mut address, version.parse().unwrap(), 0) };
                assert!(status == 0 && addresses.insert(address), "{name} {version}");
            }
        }
        assert!(addresses.len() > 500);
    });
    run.is_quiet();
}
