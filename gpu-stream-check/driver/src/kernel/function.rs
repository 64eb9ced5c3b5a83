//! Functions: the kernels of a module.

use std::{
    ffi::c_char,
    sync::{Arc, Mutex},
};

use super::{
    attributes::{self, Choices},
    code::Entry,
    library::KERNELS,
    module::Module,
};
use crate::{
    abi::{Handle, Handles, Out, Result, Status, export, require},
    context::Context,
    lock,
};

export! {
    cuFuncGetAttribute(value: Out<i32>, attribute: u32, function: Handle) =>
        value.set(Function::get(function)?.attribute(attribute)?);
    cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) =>
        Function::get(function).and_then(|function| lock(&function.choices).set(function.entry(), attribute, value));
    cuFuncSetCacheConfig(function: Handle, preference: u32) => Function::get(function).and(valid_cache_preference(preference));
    cuFuncSetSharedMemConfig(function: Handle, bank_size: u32) => Function::get(function).and(require(bank_size <= 2));
    cuFuncGetName(name: Out<*const c_char>, function: Handle) => name.set(described(function)?.entry().c_name.as_ptr());
    cuFuncGetModule(module: Out<Handle>, function: Handle) => module.set(described(function)?.module.handle);
    cuFuncGetParamInfo(function: Handle, index: usize, offset: Out<usize>, bytes: Out<usize>) =>
        tell_parameter(described(function)?.entry(), index, &offset, &bytes);
    cuFuncIsLoaded(state: Out<u32>, function: Handle) => state.set(Function::get(function).map(|_| LOADED)?);
    cuFuncLoad(function: Handle) => Function::get(function)?.entry().kernel().map(drop);
}

/// A value of `CUfunctionLoadingState`.
const LOADED: u32 = 1;

pub(super) static FUNCTIONS: Handles<Function> = Handles::new(Status::INVALID_HANDLE);

pub(crate) struct Function {
    pub(crate) handle: Handle,
    pub(crate) module: Arc<Module>,
    /// Among the module's entries.
    index: usize,
    choices: Mutex<Choices>,
}

impl Function {
    pub(super) fn new(module: Arc<Module>, index: usize) -> Self {
        Self { handle: module.functions[index], module, index, choices: Mutex::default() }
    }

    /// A live function, or its context's sticky fault.
    pub(super) fn get(handle: Handle) -> Result<Arc<Self>> {
        FUNCTIONS.get(handle).and_then(|function| function.module.context.fault.check().map(|()| function))
    }

    /// The same for a call that also takes a library's kernel, which then means its function in `context`.
    pub(crate) fn resolve(handle: Handle, context: impl FnOnce() -> Result<Arc<Context>>) -> Result<Arc<Self>> {
        Self::get(handle).or_else(|refusal| KERNELS.get(handle).or(Err(refusal))?.function_in(context()?))
    }

    pub(super) fn entry(&self) -> &Entry {
        &self.module.code.entries[self.index]
    }

    pub(super) fn attribute(&self, attribute: u32) -> Result<i32> {
        let (own, device) = (*lock(&self.choices), self.module.context.device.ordinal);
        let choices = self.module.library.as_ref().map_or(own, |library| own.or(library.choices(self.index, device)));
        attributes::get(self.entry(), &choices, attribute)
    }

    pub(super) fn most_dynamic_shared_bytes(&self) -> Result<u32> {
        self.attribute(attributes::MAX_DYNAMIC_SHARED_SIZE_BYTES).map(|bytes| bytes as u32)
    }
}

/// For the calls that only describe a function, whose answer to a bad handle differs.
fn described(handle: Handle) -> Result<Arc<Function>> {
    FUNCTIONS.get(handle).or(Err(Status::INVALID_VALUE))
}

pub(super) fn valid_cache_preference(preference: u32) -> Result {
    require(preference <= 3)
}

pub(super) fn tell_parameter(entry: &Entry, index: usize, offset: &Out<usize>, bytes: &Out<usize>) -> Result {
    let range = entry.kernel()?.parameter_ranges().get(index).ok_or(Status::INVALID_VALUE)?;
    offset.set(range.start as usize).map(|()| bytes.set_if_wanted(range.len()))
}
