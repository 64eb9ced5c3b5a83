//! Modules, libraries, and what their functions tell.

use std::ffi::{CStr, CString, c_char, c_void};

use crate::support::*;

pub const TESTS: &[Test] = tests![
    bad_images_get_a_code_and_a_log,
    functions_and_variables_are_found_by_name,
    variables_are_device_memory_of_each_load,
    a_managed_variable_is_the_hosts_too,
    functions_have_attributes,
    libraries_have_a_module_in_each_context,
    handles_end_with_their_module_or_context.on_stand_in_only(),
];

pub const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";
const TEXT: &str = concat!(include_str!("modules.ptx"), "\0");
const KERNELS: [&CStr; 7] =
    [c"nothing", c"store_sum", c"scale", c"with_shared", c"at_most_128", c"exactly_64_by_2", c"meet"];

/// Values of `CUfunction_attribute`.
pub const MOST_DYNAMIC_SHARED: u32 = 8;

/// A `CUlibrary` or a `CUkernel`.
type Handle = *mut c_void;

/// Loads `modules.ptx`.
pub unsafe fn module() -> CUmodule {
    get!(|module| cuModuleLoadData(module, TEXT.as_ptr().cast()))
}

pub unsafe fn find(module: CUmodule, name: &CStr) -> CUfunction {
    get!(|function| cuModuleGetFunction(function, module, name.as_ptr()))
}

pub unsafe fn variable(module: CUmodule, name: &CStr) -> CUdeviceptr {
    get!(|address| cuModuleGetGlobal_v2(address, null_mut(), module, name.as_ptr()))
}

unsafe fn attribute(function: CUfunction, attribute: u32) -> i32 {
    get!(|value: i32| by_name!(cuFuncGetAttribute(value, attribute, function)))
}

/// Also gives the error log, and the size that the driver gives for that.
unsafe fn load_with_log(text: &str, room: usize) -> (CUresult, String, usize) {
    let (text, mut log) = (CString::new(text).unwrap(), vec![b'?'; room]);
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), room as *mut c_void];
    let result =
        cuModuleLoadDataEx(&mut null_mut(), text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr());
    (result, CStr::from_bytes_until_nul(&log).unwrap().to_string_lossy().into_owned(), values[1] as usize)
}

unsafe fn a_managed_variable_is_the_hosts_too() {
    context();
    let text = CString::new(format!("{HEADER}.visible .global .attribute(.managed) .align 4 .u32 count = 7;")).unwrap();
    let count = variable(get!(|module| cuModuleLoadData(module, text.as_ptr().cast())), c"count");
    let is_managed = CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED;
    expect_eq!(get!(|answer: u32| cuPointerGetAttribute(answer.cast(), is_managed, count)), 1);
    expect_eq!(*(count as *const u32), 7);
}

unsafe fn bad_images_get_a_code_and_a_log() {
    ok!(cuInit(0));
    expect!(cuModuleLoadData(&mut null_mut(), TEXT.as_ptr().cast()), CUDA_ERROR_INVALID_CONTEXT);
    context();
    expect_eq!(load_with_log(HEADER, 99), (CUresult::CUDA_SUCCESS, String::new(), 0));
    for (text, expected, mention) in [
        (String::new(), CUresult::CUDA_ERROR_INVALID_IMAGE, ""),
        ("hello world".to_owned(), CUresult::CUDA_ERROR_INVALID_IMAGE, ""),
        (format!("{HEADER}.entry k() {{ bogus; }}"), CUresult::CUDA_ERROR_INVALID_PTX, "line 4"),
        (format!("{HEADER}.entry k() {{ mov.u32 undeclared, 1; }}"), CUresult::CUDA_ERROR_INVALID_PTX, "undeclared"),
        (format!("{HEADER}.const .u32 many[20000];"), CUresult::CUDA_ERROR_INVALID_PTX, "constant"),
        (HEADER.replace("8.0", "99.0"), CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "99.0"),
        (HEADER.replace("8.0", "8.8").replace("sm_80", "sm_121"), CUresult::CUDA_ERROR_INVALID_PTX, ""),
    ] {
        let (result, log, size) = load_with_log(&text, 999);
        expect_eq!((result, size), (expected, log.len()), "{text}");
        expect_that!(!log.is_empty() && log.contains(mention), "{log}");
    }
    let (_, log, size) = load_with_log(&format!("{HEADER}x"), 8);
    expect_eq!((log.len(), size), (7, 8));

    let mut module: CUmodule = null_mut();
    let (module, image) = (&raw mut module, TEXT.as_ptr().cast::<c_void>());
    expect!(by_name!(cuModuleLoadDataEx(module, image, 1u32, &999u32, &mut 0usize)), CUDA_ERROR_INVALID_VALUE);
    expect!(cuModuleLoadDataEx(module, image, 1, null_mut(), null_mut()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuModuleLoadData(module, null()), CUDA_ERROR_INVALID_VALUE);
    expect!(cuModuleLoadData(null_mut(), image), CUDA_ERROR_INVALID_VALUE);
    ok!(cuModuleLoadFatBinary(module, image));

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, include_str!("modules.ptx")).unwrap();
    let path = CString::new(file.path().to_str().unwrap()).unwrap();
    find(get!(|module| cuModuleLoad(module, path.as_ptr())), c"nothing");
    drop(file);
    expect!(cuModuleLoad(module, path.as_ptr()), CUDA_ERROR_FILE_NOT_FOUND);
}

unsafe fn functions_and_variables_are_found_by_name() {
    context();
    let module = module();
    expect_eq!(find(module, c"scale"), find(module, c"scale"));
    let function = |module, name: &CStr| cuModuleGetFunction(&mut null_mut(), module, name.as_ptr());
    let variable = |module, name: &CStr| cuModuleGetGlobal_v2(&mut 0, &mut 0, module, name.as_ptr());
    expect!(function(module, c"absent"), CUDA_ERROR_NOT_FOUND);
    expect!(function(module, c""), CUDA_ERROR_INVALID_VALUE);
    expect!(function(null_mut(), c"scale"), CUDA_ERROR_INVALID_HANDLE);
    expect!(variable(module, c"absent"), CUDA_ERROR_NOT_FOUND);
    expect!(variable(module, c"scale"), CUDA_ERROR_INVALID_VALUE);
    expect!(variable(null_mut(), c"table"), CUDA_ERROR_INVALID_HANDLE);
    expect!(cuModuleGetGlobal_v2(null_mut(), null_mut(), module, c"table".as_ptr()), CUDA_ERROR_INVALID_VALUE);
    expect_eq!(get!(|bytes| cuModuleGetGlobal_v2(null_mut(), bytes, module, c"factors".as_ptr())), 20);

    expect_eq!(get!(|count: u32| by_name!(cuModuleGetFunctionCount(count, module))), 7);
    let mut functions: [CUfunction; 8] = [null_mut(); 8];
    ok!(by_name!(cuModuleEnumerateFunctions(functions.as_mut_ptr(), 2u32, module)));
    expect_that!(!functions[1].is_null() && functions[2].is_null());
    ok!(by_name!(cuModuleEnumerateFunctions(functions.as_mut_ptr(), 8u32, module)));
    for (function, expected) in functions.into_iter().zip(KERNELS) {
        expect_eq!(CStr::from_ptr(get!(|name: *const c_char| by_name!(cuFuncGetName(name, function)))), expected);
        expect_eq!(get!(|owner| cuFuncGetModule(owner, function)), module);
    }
    let parameter = |index: usize| {
        let (mut offset, mut bytes) = (0usize, 0usize);
        (by_name!(cuFuncGetParamInfo(functions[1], index, &raw mut offset, &raw mut bytes)), offset, bytes)
    };
    expect_eq!(
        [0, 1, 2].map(parameter),
        [(0, 1), (8, 8), (16, 4)].map(|(at, bytes)| (CUresult::CUDA_SUCCESS, at, bytes))
    );
    expect!(parameter(3).0, CUDA_ERROR_INVALID_VALUE);
    expect!(cuModuleUnload(null_mut()), CUDA_ERROR_INVALID_HANDLE);
    ok!(cuModuleUnload(module));
}

unsafe fn variables_are_device_memory_of_each_load() {
    context();
    let modules = [module(), module()];
    let [table, other_table] = modules.map(|module| variable(module, c"table"));
    ok!(cuMemsetD32_v2(variable(modules[0], c"factors"), 7, 5));
    ok!(cuMemcpyHtoD_v2(table, [6u32].as_ptr().cast(), 4));
    ok!(launch(find(modules[0], c"scale"), NULL_STREAM, &mut []));
    expect_eq!(download::<u32>(table, 4), [42, 2, 3, 4]);
    expect_eq!(download::<u32>(other_table, 4), [1, 2, 3, 4]);
    let arguments = &mut [parameter(&1u8), parameter(&other_table), parameter(&8u32)];
    ok!(launch(find(modules[0], c"store_sum"), NULL_STREAM, arguments));
    expect_eq!(download::<u32>(other_table, 1), [9]);
    expect!(cuMemcpyDtoH_v2([0u32; 5].as_mut_ptr().cast(), table, 20), CUDA_ERROR_INVALID_VALUE);
    expect!(cuMemFree_v2(table), CUDA_ERROR_INVALID_VALUE);

    let stream = stream();
    let gate = Gate::holding(stream);
    ok!(gate.blocks(|| cuModuleUnload(modules[1])));
}

unsafe fn functions_have_attributes() {
    context();
    let module = module();
    let function = find(module, c"with_shared");
    let expected = [(0, 1024), (1, 1024), (2, 20), (3, 0), (5, 80), (6, 90), (7, 0), (8, 47 << 10), (9, -1), (15, 0)];
    expect_eq!(expected.map(|(id, _)| (id, attribute(function, id))), expected);
    expect_that!((1..=255).contains(&attribute(function, 4)));
    expect_eq!([c"at_most_128", c"exactly_64_by_2"].map(|name| attribute(find(module, name), 0)), [128, 1024]);
    expect!(by_name!(cuFuncGetAttribute(&mut 0, 99u32, function)), CUDA_ERROR_INVALID_VALUE);
    expect!(by_name!(cuFuncGetAttribute(&mut 0, 0u32, null::<u8>())), CUDA_ERROR_INVALID_HANDLE);

    let set = |attribute: u32, value: i32| by_name!(cuFuncSetAttribute(function, attribute, value));
    for (id, value) in [(0, 1), (8, -1), (8, (226 << 10) + 1), (9, -2), (9, 101), (10, 0), (11, -1), (15, 3)] {
        expect!(set(id, value), CUDA_ERROR_INVALID_VALUE, "{id} to {value}");
    }
    for (id, value) in [(8, 226 << 10), (9, 100), (14, 1), (15, 2)] {
        ok!(set(id, value));
        expect_eq!(attribute(function, id), value, "{id}");
    }
    ok!(by_name!(cuFuncSetCacheConfig(function, 3u32)));
    expect!(by_name!(cuFuncSetCacheConfig(function, 4u32)), CUDA_ERROR_INVALID_VALUE);
}

unsafe fn library() -> Handle {
    let none = null::<u8>();
    get!(|library: Handle| by_name!(cuLibraryLoadData(library, TEXT.as_ptr(), none, none, 0u32, none, none, 0u32)))
}

unsafe fn libraries_have_a_module_in_each_context() {
    ok!(cuInit(0));
    let library = library();
    let kernel = get!(|kernel: Handle| by_name!(cuLibraryGetKernel(kernel, library, c"exactly_64_by_2".as_ptr())));
    expect!(by_name!(cuLibraryGetKernel(&mut 0usize, library, c"absent".as_ptr())), CUDA_ERROR_NOT_FOUND);
    expect_eq!(get!(|count: u32| by_name!(cuLibraryGetKernelCount(count, library))), 7);
    expect_eq!(CStr::from_ptr(get!(|name: *const c_char| by_name!(cuKernelGetName(name, kernel)))), c"exactly_64_by_2");
    expect!(by_name!(cuKernelGetFunction(&mut 0usize, kernel)), CUDA_ERROR_INVALID_CONTEXT);

    context();
    let function = get!(|function: CUfunction| by_name!(cuKernelGetFunction(function, kernel)));
    let module = get!(|module: CUmodule| by_name!(cuLibraryGetModule(module, library)));
    expect_eq!(find(module, c"exactly_64_by_2"), function);
    expect!(cuModuleUnload(module), CUDA_ERROR_NOT_PERMITTED);
    expect!(by_name!(cuFuncGetAttribute(&mut 0, 0u32, kernel)), CUDA_ERROR_INVALID_HANDLE);
    ok!(by_name!(cuKernelSetAttribute(MOST_DYNAMIC_SHARED, 60_000, kernel, 0)));
    expect_eq!(attribute(function, MOST_DYNAMIC_SHARED), 60_000);
    ok!(by_name!(cuFuncSetAttribute(function, MOST_DYNAMIC_SHARED, 70_000)));
    expect_eq!(attribute(function, MOST_DYNAMIC_SHARED), 70_000);
    expect_eq!(get!(|value: i32| by_name!(cuKernelGetAttribute(value, MOST_DYNAMIC_SHARED, kernel, 0))), 60_000);
    expect!(by_name!(cuKernelGetAttribute(&mut 0, 0u32, kernel, 99)), CUDA_ERROR_INVALID_DEVICE);

    let launch_and_count = || {
        ok!(cuLaunchKernel(kernel.cast(), 1, 1, 1, 64, 2, 1, 0, NULL_STREAM, null_mut(), null_mut()));
        let table = get!(|at: CUdeviceptr| by_name!(cuLibraryGetGlobal(at, null::<u8>(), library, c"table".as_ptr())));
        download::<u32>(table, 4)[3]
    };
    expect_eq!(launch_and_count(), 4 + 128);
    let second = created_context();
    expect_eq!(launch_and_count(), 4 + 128);
    ok!(cuCtxDestroy_v2(second));
    expect_eq!(launch_and_count(), 4 + 256);
    ok!(by_name!(cuLibraryUnload(library)));
}

unsafe fn handles_end_with_their_module_or_context() {
    context();
    let is_gone = |module: CUmodule, end: &dyn Fn() -> CUresult| {
        let (function, table) = (find(module, c"nothing"), variable(module, c"table"));
        ok!(end());
        expect!(launch(function, NULL_STREAM, &mut []), CUDA_ERROR_INVALID_HANDLE);
        expect!(cuModuleUnload(module), CUDA_ERROR_INVALID_HANDLE);
        expect!(cuMemsetD8_v2(table, 0, 1), CUDA_ERROR_INVALID_VALUE);
    };
    let (unloaded, library) = (module(), library());
    is_gone(unloaded, &|| cuModuleUnload(unloaded));
    is_gone(get!(|module: CUmodule| by_name!(cuLibraryGetModule(module, library))), &|| {
        by_name!(cuLibraryUnload(library))
    });
    let second = created_context();
    is_gone(module(), &|| cuCtxDestroy_v2(second));
}
