//! Libraries and their kernels, which belong to no context. Each context that uses one gets a module of its own.

use std::{
    collections::BTreeMap,
    ffi::{c_char, c_void},
    sync::{Arc, Mutex},
};

use super::{
    Function,
    attributes::{self, Choices},
    code::{Code, Entry, read_image},
    function::{tell_parameter, valid_cache_preference},
    jit::JitOptions,
    module::{Module, enumerate},
};
use crate::{
    abi::{Handle, Handles, In, Out, Result, Status, export, require},
    context::Context,
    device, lock,
};

export! {
    cuLibraryLoadData(
        library: Out<Handle>, image: In<c_char>, jit_options: In<u32>, jit_values: *mut *mut c_void, jit_count: u32,
        options: In<u32>, _values: In<usize>, count: u32
    ) => {
        // SAFETY: the program's duty.
        let jit_options = unsafe { JitOptions::new(jit_count, &jit_options, jit_values) }?;
        library.set_with(|| load(image.text()?.to_bytes().to_vec(), jit_options, &options.to_vec(count as usize)?))
    };
    cuLibraryLoadFromFile(
        library: Out<Handle>, path: In<c_char>, jit_options: In<u32>, jit_values: *mut *mut c_void, jit_count: u32,
        options: In<u32>, _values: In<usize>, count: u32
    ) => {
        // SAFETY: the program's duty.
        let jit_options = unsafe { JitOptions::new(jit_count, &jit_options, jit_values) }?;
        library.set_with(|| load(read_image(&path)?, jit_options, &options.to_vec(count as usize)?))
    };
    cuLibraryUnload(library: Handle) => LIBRARIES.remove(library)?.unload();
    cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: In<c_char>) =>
        kernel.set_with(|| LIBRARIES.get(library).and_then(|library| Ok(library.kernels[library.code.index_of(&name)?])));
    cuLibraryGetKernelCount(count: Out<u32>, library: Handle) => count.set(LIBRARIES.get(library)?.kernels.len() as u32);
    cuLibraryEnumerateKernels(kernels: Out<Handle>, most: u32, library: Handle) =>
        enumerate(&LIBRARIES.get(library)?.kernels, &kernels, most);
    cuLibraryGetModule(module: Out<Handle>, library: Handle) =>
        module.set_with(|| Ok(LIBRARIES.get(library)?.module_in(Context::current()?)?.handle));
    cuLibraryGetGlobal(address: Out<u64>, bytes: Out<usize>, library: Handle, name: In<c_char>) =>
        LIBRARIES.get(library)?.module_in(Context::current()?)?.tell_variable(&name, &address, &bytes);

    cuKernelGetFunction(function: Out<Handle>, kernel: Handle) =>
        function.set_with(|| Ok(KERNELS.get(kernel)?.function_in(Context::current()?)?.handle));
    cuKernelGetLibrary(library: Out<Handle>, kernel: Handle) => library.set(KERNELS.get(kernel)?.library.handle);
    cuKernelGetName(name: Out<*const c_char>, kernel: Handle) =>
        name.set(KERNELS.get(kernel).or(Err(Status::INVALID_VALUE))?.entry().c_name.as_ptr());
    cuKernelGetParamInfo(kernel: Handle, index: usize, offset: Out<usize>, bytes: Out<usize>) =>
        tell_parameter(KERNELS.get(kernel).or(Err(Status::INVALID_VALUE))?.entry(), index, &offset, &bytes);
    cuKernelGetAttribute(value: Out<i32>, attribute: u32, kernel: Handle, device: i32) =>
        value.set(with_choices(kernel, device, |entry, choices| attributes::get(entry, choices, attribute))?);
    cuKernelSetAttribute(attribute: u32, value: i32, kernel: Handle, device: i32) =>
        with_choices(kernel, device, |entry, choices| choices.set(entry, attribute, value));
    cuKernelSetCacheConfig(kernel: Handle, preference: u32, device: i32) =>
        with_choices(kernel, device, |_, _| valid_cache_preference(preference));
}

/// The last value of `CUlibraryOption`. All are hints.
const LAST_OPTION: u32 = 1;

static LIBRARIES: Handles<Library> = Handles::new(Status::INVALID_HANDLE);
pub(super) static KERNELS: Handles<LibraryKernel> = Handles::new(Status::INVALID_HANDLE);

pub(super) struct Library {
    handle: Handle,
    image: Vec<u8>,
    /// It answers questions about the kernels, and never runs.
    code: Code,
    /// For each of the code's entries.
    kernels: Vec<Handle>,
    /// By context.
    modules: Mutex<BTreeMap<Handle, Arc<Module>>>,
    /// By the index of an entry, and the device.
    choices: Mutex<BTreeMap<(usize, usize), Choices>>,
}

impl Library {
    fn module_in(self: &Arc<Self>, context: Arc<Context>) -> Result<Arc<Module>> {
        let mut modules = lock(&self.modules);
        if let Some(module) = modules.get(&context.handle) {
            return Ok(module.clone());
        }
        let module = Module::new(context, JitOptions::default().load(&self.image)?, Some(self.clone()));
        modules.insert(module.context.handle, module.clone());
        Ok(module)
    }

    pub(super) fn forget_module_of(&self, context: &Context) {
        lock(&self.modules).remove(&context.handle);
    }

    /// What the program has set for the kernel at `index`.
    pub(super) fn choices(&self, index: usize, device: usize) -> Choices {
        lock(&self.choices).get(&(index, device)).copied().unwrap_or_default()
    }

    fn unload(&self) -> Result {
        self.kernels.iter().for_each(|kernel| _ = KERNELS.remove(*kernel));
        let modules = std::mem::take(&mut *lock(&self.modules));
        modules.values().map(|module| module.unload()).fold(Ok(()), Result::and)
    }
}

/// A `CUkernel`.
pub(super) struct LibraryKernel {
    library: Arc<Library>,
    index: usize,
}

impl LibraryKernel {
    fn entry(&self) -> &Entry {
        &self.library.code.entries[self.index]
    }

    pub(super) fn function_in(&self, context: Arc<Context>) -> Result<Arc<Function>> {
        Function::get(self.library.module_in(context)?.functions[self.index])
    }
}

fn load(image: Vec<u8>, mut jit_options: JitOptions<'_>, options: &[u32]) -> Result<Handle> {
    require(options.iter().all(|option| *option <= LAST_OPTION))?;
    let (handle, code) = (Handle::unique(), jit_options.load(&image)?);
    let kernels = code.entries.iter().map(|_| Handle::unique()).collect();
    let library =
        Arc::new(Library { handle, image, code, kernels, modules: Mutex::default(), choices: Mutex::default() });
    for (index, kernel) in library.kernels.iter().enumerate() {
        KERNELS.insert(*kernel, Arc::new(LibraryKernel { library: library.clone(), index }));
    }
    LIBRARIES.insert(handle, library);
    Ok(handle)
}

fn with_choices<R>(kernel: Handle, device: i32, action: impl FnOnce(&Entry, &mut Choices) -> Result<R>) -> Result<R> {
    let (kernel, device) = (KERNELS.get(kernel)?, device::get(device)?);
    action(kernel.entry(), lock(&kernel.library.choices).entry((kernel.index, device.ordinal)).or_default())
}
