//! From an image to decoded kernels.

use std::{
    collections::HashMap,
    ffi::{CString, OsStr, c_char},
    fs::File,
    io::Read,
    os::unix::ffi::OsStrExt,
    sync::{Arc, OnceLock},
};

use gpu_stream_ptx::{Kernel, LoadError, LoadErrorKind};

use crate::{
    abi::{In, Result, Status, require},
    device::limits::{CAPABILITY, MOST_CONSTANT_BYTES},
    report,
};

/// The interpreter refuses a longer text.
const MOST_FILE_BYTES: u64 = 256 << 20;
/// The driver refuses a module with a mistake in any kernel, so all are decoded when it loads. But each may call all of its
/// text, so where their number times its length is more than this, each waits until it is needed.
const MOST_DECODED_AT_LOAD: usize = 16 << 20;

/// The images that hold machine code, by their first bytes. The last is the wrapper that nvcc puts in a program.
const BINARIES: [(&[u8], &str); 3] =
    [(b"\x7FELF", "a cubin"), (b"\x50\xED\x55\xBA", "a fatbin"), (b"\xB1\x43\x62\x46", "a fatbin")];

/// Why an image does not load.
pub(super) struct Refusal {
    pub(super) status: Status,
    pub(super) log: String,
}

impl Refusal {
    /// One that a GPU would not give, so the user is told.
    fn unsupported(status: Status, what: String) -> Self {
        report::unsupported(&what);
        Self { status, log: format!("{what} is not supported") }
    }
}

impl From<LoadError> for Refusal {
    fn from(error: LoadError) -> Self {
        let status = match error.kind {
            LoadErrorKind::Invalid => return Self { status: Status::INVALID_PTX, log: error.to_string() },
            _ if error.message.starts_with("its version") => Status::UNSUPPORTED_PTX_VERSION,
            _ => Status::NOT_SUPPORTED,
        };
        Self::unsupported(status, with_cause("a module", &error))
    }
}

fn with_cause(what: &str, error: &LoadError) -> String {
    format!("{what} (line {} of its PTX: {})", error.line, error.message)
}

/// A kernel, whichever context has it.
pub(super) struct Entry {
    pub(super) c_name: CString,
    pub(super) name: Arc<str>,
    /// Those of its module.
    pub(super) constant_bytes: u64,
    ptx: gpu_stream_ptx::Module,
    kernel: OnceLock<std::result::Result<Kernel, LoadError>>,
}

impl Entry {
    fn decoded(&self) -> std::result::Result<&Kernel, &LoadError> {
        self.kernel
            .get_or_init(|| self.ptx.kernel(&self.name).map(|kernel| kernel.expect("it has this kernel")))
            .as_ref()
    }

    /// What is not supported fails only the kernel that has it, and only once the program needs that one.
    pub(super) fn kernel(&self) -> Result<&Kernel> {
        self.decoded().map_err(|error| match error.kind {
            LoadErrorKind::Invalid => {
                report::notice(format_args!("kernel {:?} has {error}", self.name));
                Status::INVALID_PTX
            }
            _ => report::unsupported(with_cause(&format!("kernel {:?}", self.name), error)),
        })
    }

    /// The compute capability that its PTX is for.
    pub(super) fn target(&self) -> (u32, u32) {
        self.ptx.target()
    }
}

/// One load of an image, with variables of its own.
pub(super) struct Code {
    pub(super) ptx: gpu_stream_ptx::Module,
    pub(super) entries: Vec<Arc<Entry>>,
    indices: HashMap<Arc<str>, usize>,
}

impl Code {
    pub(super) fn load(image: &[u8]) -> std::result::Result<Self, Refusal> {
        if let Some((_, binary)) = BINARIES.iter().find(|(start, _)| image.starts_with(start)) {
            return Err(Refusal::unsupported(Status::NO_BINARY_FOR_GPU, format!("loading {binary} in place of PTX")));
        }
        let text = String::from_utf8_lossy(image);
        if !text.contains(".version") {
            return Err(Refusal { status: Status::INVALID_IMAGE, log: "the image is not PTX".to_owned() });
        }
        let ptx = gpu_stream_ptx::Module::load(&text)?;
        let target @ (major, minor) = ptx.target();
        if target > CAPABILITY {
            let what =
                format!("PTX for compute capability {major}.{minor}, on a card of {}.{},", CAPABILITY.0, CAPABILITY.1);
            return Err(Refusal::unsupported(Status::INVALID_PTX, what));
        }
        let constants = ptx.variables().filter(|variable| variable.is_constant);
        let constant_bytes = constants.map(|constant| constant.addresses.end - constant.addresses.start).sum();
        if constant_bytes > u64::from(MOST_CONSTANT_BYTES) {
            let log = format!("its constants take {constant_bytes} bytes, and a module can have {MOST_CONSTANT_BYTES}");
            return Err(Refusal { status: Status::INVALID_PTX, log });
        }
        let entry = |name: &str| {
            let c_name = CString::new(name).expect("a name has no NUL");
            Arc::new(Entry { c_name, name: name.into(), constant_bytes, ptx: ptx.clone(), kernel: OnceLock::new() })
        };
        let entries: Vec<_> = ptx.kernel_names().map(entry).collect();
        if entries.len().saturating_mul(text.len()) <= MOST_DECODED_AT_LOAD {
            let mut errors = entries.iter().filter_map(|entry| entry.decoded().err());
            if let Some(mistake) = errors.find(|error| error.kind == LoadErrorKind::Invalid) {
                return Err(mistake.clone().into());
            }
        }
        let indices = entries.iter().enumerate().map(|(index, entry)| (entry.name.clone(), index)).collect();
        Ok(Self { ptx, entries, indices })
    }

    /// Among the entries.
    pub(super) fn index_of(&self, name: &In<c_char>) -> Result<usize> {
        self.indices.get(symbol(name)?).copied().ok_or(Status::NOT_FOUND)
    }
}

/// The name of a kernel or a variable.
pub(super) fn symbol(name: &In<c_char>) -> Result<&str> {
    let name = name.text()?;
    require(!name.is_empty())?;
    name.to_str().or(Err(Status::NOT_FOUND))
}

pub(super) fn read_image(path: &In<c_char>) -> Result<Vec<u8>> {
    let (path, mut image) = (OsStr::from_bytes(path.text()?.to_bytes()), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut image));
    read.map(|_| image).or(Err(Status::FILE_NOT_FOUND))
}
