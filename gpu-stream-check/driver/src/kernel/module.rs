//! Modules: code that is loaded into one context.

use std::{
    ffi::{c_char, c_void},
    sync::Arc,
};

use super::{
    Function,
    code::{Code, read_image, symbol},
    function::FUNCTIONS,
    jit::JitOptions,
    library::Library,
};
use crate::{
    abi::{Handle, Handles, In, Out, Result, Status, export, require},
    context::Context,
    memory::{Allocation, MemoryKind, table},
};

export! {
    cuModuleLoad(module: Out<Handle>, path: In<c_char>) => module.set_with(|| load(&read_image(&path)?, JitOptions::default()));
    cuModuleLoadData | cuModuleLoadFatBinary (module: Out<Handle>, image: In<c_char>) =>
        module.set_with(|| load(image.text()?.to_bytes(), JitOptions::default()));
    cuModuleLoadDataEx(module: Out<Handle>, image: In<c_char>, count: u32, options: In<u32>, values: *mut *mut c_void) => {
        // SAFETY: the program's duty.
        let options = unsafe { JitOptions::new(count, &options, values) }?;
        module.set_with(|| load(image.text()?.to_bytes(), options))
    };
    cuModuleUnload(module: Handle) => unload(module);
    cuModuleGetFunction(function: Out<Handle>, module: Handle, name: In<c_char>) =>
        function.set_with(|| Module::get(module).and_then(|module| Ok(module.functions[module.code.index_of(&name)?])));
    cuModuleGetFunctionCount(count: Out<u32>, module: Handle) => count.set(Module::get(module)?.functions.len() as u32);
    cuModuleEnumerateFunctions(functions: Out<Handle>, most: u32, module: Handle) =>
        enumerate(&Module::get(module)?.functions, &functions, most);
    cuModuleGetGlobal_v2(address: Out<u64>, bytes: Out<usize>, module: Handle, name: In<c_char>) =>
        Module::get(module)?.tell_variable(&name, &address, &bytes);
    cuModuleGetLoadingMode(mode: Out<u32>) => mode.set(loading_mode());
}

/// Values of `CUmoduleLoadingMode`.
const EAGER: u32 = 1;
const LAZY: u32 = 2;

static MODULES: Handles<Module> = Handles::new(Status::INVALID_HANDLE);

pub(crate) struct Module {
    pub(super) handle: Handle,
    pub(crate) context: Arc<Context>,
    /// The library that owns it, if one does.
    pub(super) library: Option<Arc<Library>>,
    pub(super) code: Code,
    /// For each of the code's entries.
    pub(super) functions: Vec<Handle>,
    /// By address.
    pub(super) variables: Vec<Arc<Allocation>>,
}

impl Module {
    pub(super) fn new(context: Arc<Context>, code: Code, library: Option<Arc<Library>>) -> Arc<Self> {
        let variables = code.ptx.variables().filter(|variable| !variable.addresses.is_empty()).map(|variable| {
            let (name, is_constant, is_managed) = (variable.name.to_owned(), variable.is_constant, variable.is_managed);
            let kind = MemoryKind::Variable { name, is_constant, is_managed };
            let owners = (context.device.ordinal, context.handle);
            // SAFETY: a variable's memory lives as long as a clone of its module.
            table::insert(unsafe { Allocation::lent(kind, variable.addresses, owners, code.ptx.clone()) })
        });
        let (variables, functions) = (variables.collect(), code.entries.iter().map(|_| Handle::unique()).collect());
        let module = Arc::new(Self { handle: Handle::unique(), context, library, code, functions, variables });
        for (index, handle) in module.functions.iter().enumerate() {
            FUNCTIONS.insert(*handle, Arc::new(Function::new(module.clone(), index)));
        }
        MODULES.insert(module.handle, module.clone());
        module
    }

    /// A live module, or its context's sticky fault.
    pub(super) fn get(handle: Handle) -> Result<Arc<Self>> {
        MODULES.get(handle).and_then(|module| module.context.fault.check().map(|()| module))
    }

    pub(super) fn tell_variable(&self, name: &In<c_char>, address: &Out<u64>, bytes: &Out<usize>) -> Result {
        require(!(address.is_null() && bytes.is_null()) && self.code.index_of(name).is_err())?;
        let addresses = self.code.ptx.variable(symbol(name)?).ok_or(Status::NOT_FOUND)?;
        address.set_if_wanted(addresses.start);
        bytes.set_if_wanted((addresses.end - addresses.start) as usize);
        Ok(())
    }

    /// Lets its context's work end, and then destroys it.
    pub(super) fn unload(&self) -> Result {
        self.context.block_until_idle().map(|()| self.destroy())
    }

    /// Its variables are not kept as freed memory is, as that would keep all of its code.
    fn destroy(&self) {
        _ = MODULES.remove(self.handle);
        self.functions.iter().for_each(|function| _ = FUNCTIONS.remove(*function));
        self.variables.iter().for_each(|variable| table::remove(variable));
        self.library.iter().for_each(|library| library.forget_module_of(&self.context));
    }
}

fn load(image: &[u8], mut options: JitOptions<'_>) -> Result<Handle> {
    let context = Context::current()?;
    let code = options.load(image)?;
    context.block_until_idle()?;
    Ok(Module::new(context, code, None).handle)
}

fn unload(handle: Handle) -> Result {
    let module = Module::get(handle)?;
    if module.library.is_some() { Err(Status::NOT_PERMITTED) } else { module.unload() }
}

/// Gives the program at most `most` of `handles`.
pub(super) fn enumerate(handles: &[Handle], to: &Out<Handle>, most: u32) -> Result {
    require(!to.is_null())?;
    handles.iter().take(most as usize).enumerate().try_for_each(|(index, handle)| to.set_at(index, *handle))
}

/// The one that the program has asked for. Here both are alike.
fn loading_mode() -> u32 {
    if std::env::var_os("CUDA_MODULE_LOADING").is_some_and(|mode| mode == "EAGER") { EAGER } else { LAZY }
}

pub(crate) fn destroy_all_of(context: &Context) {
    MODULES.all().iter().filter(|module| std::ptr::eq(&*module.context, context)).for_each(|module| module.destroy());
}
