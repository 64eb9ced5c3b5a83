//! A loaded module, and its kernels.

use std::{fmt, ops::Range, sync::Arc};

use crate::{
    Launch, LoadError, Report, decode, limits, machine,
    program::Program,
    syntax::{Definition, FunctionText, Outline},
    variables::Variables,
};

/// What a module's kernels share.
pub(crate) struct ModuleCore {
    pub(crate) text: String,
    pub(crate) outline: Outline,
    pub(crate) variables: Variables,
}

/// One load of a PTX file, with variables of its own. Clones are the same module.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<ModuleCore>);

impl Module {
    /// Checks the syntax of `text`, and gives the variables their first values.
    pub fn load(text: &str) -> Result<Self, LoadError> {
        if text.len() > limits::FILE_BYTES {
            return Err(LoadError::too_large(
                1,
                format!("the file has {} bytes, which is more than 256 MiB", text.len()),
            ));
        }
        // Editors add the first, and NVRTC leaves the terminator of its C string.
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut outline = Outline::of(text)?;
        let variables = Variables::new(text, &mut outline)?;
        Ok(Self(Arc::new(ModuleCore { text: text.to_owned(), outline, variables })))
    }

    /// The kernel `name`, if there is one. It is decoded on each call, and what is unsupported fails only this kernel.
    pub fn kernel(&self, name: &str) -> Result<Option<Kernel>, LoadError> {
        match self.0.outline.names.get(name) {
            Some(&Definition::Function(index)) if is_launchable(&self.0.outline.functions[index]) => {
                let program = decode::kernel(&self.0, index)?;
                Ok(Some(Kernel(Arc::new(KernelCore { module: self.0.clone(), index, program }))))
            }
            _ => Ok(None),
        }
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.0.outline.functions.iter().filter(|function| is_launchable(function)).map(|kernel| kernel.name.as_str())
    }

    /// The host addresses of the `.global` or `.const` variable `name`. They are valid while the module or a kernel of it lives.
    pub fn variable(&self, name: &str) -> Option<Range<u64>> {
        let Definition::Variable(index) = self.0.outline.names.get(name)? else { return None };
        Some(self.0.variables.get(*index)?.addresses.clone())
    }

    /// The host addresses within which all its variables lie. Each variable is aligned to at least 256 bytes.
    pub fn memory(&self) -> Range<u64> {
        self.0.variables.addresses()
    }

    /// The compute capability that its `.target` asks for, as in `(8, 0)`.
    pub fn target(&self) -> (u32, u32) {
        self.0.outline.target
    }
}

fn is_launchable(function: &FunctionText) -> bool {
    function.is_kernel && function.body.is_some()
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("bytes", &self.0.text.len()).finish_non_exhaustive()
    }
}

pub(crate) struct KernelCore {
    pub(crate) module: Arc<ModuleCore>,
    /// Among the module's functions.
    index: usize,
    pub(crate) program: Program,
}

impl KernelCore {
    pub(crate) fn text(&self) -> &FunctionText {
        &self.module.outline.functions[self.index]
    }
}

/// A decoded entry point. It keeps its module alive, and clones are cheap.
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<KernelCore>);

impl Kernel {
    /// The size of each parameter.
    pub fn parameter_sizes(&self) -> Vec<usize> {
        self.0.program.parameters.iter().map(ExactSizeIterator::len).collect()
    }

    /// The most threads that a block can have: 1,024, or fewer by its launch bounds.
    pub fn most_threads(&self) -> u32 {
        let bounds = self.0.text().required_threads.or(self.0.text().most_threads);
        bounds.map_or(1024, |bounds| bounds.into_iter().fold(1, u32::saturating_mul).min(1024))
    }

    /// The shape that a block must have, if the kernel states one.
    pub fn required_threads(&self) -> Option<[u32; 3]> {
        self.0.text().required_threads
    }

    /// The bytes of static shared memory that each block has.
    pub fn static_shared_memory(&self) -> u32 {
        self.0.program.static_shared_bytes
    }

    /// Runs the whole grid, or until a check fails.
    ///
    /// # Safety
    /// - Each of the launch's regions is initialised host memory that stays valid, for writes too if it says so.
    /// - Meanwhile nothing else writes it, or reads what is writable, except with atomics or as another launch.
    pub unsafe fn run(&self, launch: &Launch<'_>) -> Result<(), Box<Report>> {
        // SAFETY: the caller's duty.
        unsafe { machine::run(self, launch) }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("name", &self.0.text().name).finish_non_exhaustive()
    }
}
