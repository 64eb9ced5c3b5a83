//! Compiling CUDA C.
//!
//! cudarc's NVRTC panics if the library is missing, and under `dynamic-linking` the program would not even
//! start. So the few calls are looked up here.

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    ffi::{CStr, CString, c_char, c_int, c_void},
    path::{Path, PathBuf},
    ptr::{null, null_mut},
};

use gpu_stream_core::{CompileOptions, Error, Result};
use libloading::Library;

use crate::{
    driver::{OLDEST_VERSION, describe},
    module::Symbols,
};

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The two calls that read one of a program's results.
struct Output {
    size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
    read: unsafe extern "C" fn(Program, *mut u8) -> c_int,
}

pub(crate) struct Nvrtc {
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    add_name: unsafe extern "C" fn(Program, *const c_char) -> c_int,
    lowered_name: unsafe extern "C" fn(Program, *const c_char, *mut *const c_char) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    architecture_count: unsafe extern "C" fn(*mut c_int) -> c_int,
    architectures: unsafe extern "C" fn(*mut c_int) -> c_int,
    log: Output,
    ptx: Output,
    cubin: Output,
}

impl Nvrtc {
    /// The newest NVRTC that can compile for `card`, and whose output a driver of this version can load.
    pub(crate) fn load(driver_version: i32, card: c_int) -> Result<Self> {
        let name =
            |major| if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") };
        let versioned = (OLDEST_VERSION / 1000..=driver_version / 1000).rev().map(name);
        Self::first_of(versioned.chain([format!("{DLL_PREFIX}nvrtc{DLL_SUFFIX}")]), card)
    }

    fn first_of(names: impl IntoIterator<Item = String>, card: c_int) -> Result<Self> {
        let mut problems = Vec::new();
        for name in names {
            match Self::open(&name) {
                Ok(nvrtc) if nvrtc.architectures().is_ok_and(|known| known.iter().any(|known| *known <= card)) => {
                    return Ok(nvrtc);
                }
                Ok(_) => problems.push(format!("{name} is too new for sm_{card}")),
                Err(error) => problems.push(describe(&error)),
            }
        }
        let reason = format!("no library for this card is on the loader's path ({})", problems.join("; "));
        Err(Error::Unavailable { what: "NVRTC", reason })
    }

    fn open(name: &str) -> Result<Self, libloading::Error> {
        // SAFETY: loading NVRTC runs nothing that needs more of us. The types are those of `nvrtc.h`, and as the
        // library is never unloaded, the pointers stay valid.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::new(name)?);
            let output = |size: &str, read: &str| Ok(Output { size: *library.get(size)?, read: *library.get(read)? });
            Ok(Self {
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                add_name: *library.get("nvrtcAddNameExpression")?,
                lowered_name: *library.get("nvrtcGetLoweredName")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                error_string: *library.get("nvrtcGetErrorString")?,
                architecture_count: *library.get("nvrtcGetNumSupportedArchs")?,
                architectures: *library.get("nvrtcGetSupportedArchs")?,
                log: output("nvrtcGetProgramLogSize", "nvrtcGetProgramLog")?,
                ptx: output("nvrtcGetPTXSize", "nvrtcGetPTX")?,
                cubin: output("nvrtcGetCUBINSize", "nvrtcGetCUBIN")?,
            })
        }
    }

    /// A module image for a card whose compute capability is `card`, as in 90. An error is the compiler's log.
    pub(crate) fn compile(
        &self,
        name: &str,
        source: &str,
        options: &CompileOptions,
        card: c_int,
    ) -> Result<(Vec<u8>, Symbols), String> {
        let arguments = self.arguments(options, card)?;
        let names: Result<Vec<_>, _> = options.names.iter().map(|name| CString::new(name.as_str())).collect();
        let names = names.map_err(|_| "a name has a NUL byte")?;
        let source = CString::new(source).map_err(|_| "its source has a NUL byte")?;
        let (file, mut program) = (CString::new(format!("{name}.cu")).unwrap_or_default(), null_mut());
        // SAFETY: the strings outlive the calls, and the program is destroyed once, after its last use.
        unsafe {
            self.check((self.create)(&mut program, source.as_ptr(), file.as_ptr(), 0, null(), null()))?;
            let built = self.build(program, &arguments, &names);
            (self.destroy)(&mut program);
            built
        }
    }

    fn arguments(
        &self,
        CompileOptions { options, include_paths, .. }: &CompileOptions,
        card: c_int,
    ) -> Result<Vec<CString>, String> {
        // A cubin loads on a driver that is a minor version behind, which PTX does not. But only PTX runs on a
        // card that is newer than the compiler.
        let target = match self.architectures()?.into_iter().filter(|known| *known <= card).max() {
            _ if options
                .iter()
                .any(|option| option.starts_with("-arch") || option.starts_with("--gpu-architecture")) =>
            {
                None
            }
            Some(older) if older < card => Some(format!("--gpu-architecture=compute_{older}")),
            _ => Some(format!("--gpu-architecture=sm_{card}")),
        };
        let toolkit = ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(std::env::var_os);
        // From CUDA 13, libcu++ and CUB are in `cccl`, and `cooperative_groups.h` needs them.
        let of_toolkit =
            toolkit.iter().flat_map(|root| ["include", "include/cccl"].map(|folder| Path::new(root).join(folder)));
        let include = |folder: PathBuf| [b"--include-path=", folder.as_os_str().as_encoded_bytes()].concat();
        let all = (options.iter().cloned().chain(target).map(String::into_bytes))
            .chain(include_paths.iter().cloned().chain(of_toolkit).map(include));
        all.map(|argument| CString::new(argument).map_err(|_| "an option has a NUL byte".to_owned())).collect()
    }

    /// # Safety
    /// - `program` is alive, and has not been compiled.
    unsafe fn build(
        &self,
        program: Program,
        arguments: &[CString],
        names: &[CString],
    ) -> Result<(Vec<u8>, Symbols), String> {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).collect();
        // SAFETY: the strings outlive the calls, and a lowered name is a C string that lasts as long as the program.
        unsafe {
            names.iter().try_for_each(|name| self.check((self.add_name)(program, name.as_ptr())))?;
            if let Err(error) = self.check((self.compile)(program, arguments.len() as c_int, arguments.as_ptr())) {
                let log = self.read(program, &self.log)?;
                return Err(format!("{error}\n{}", String::from_utf8_lossy(&log))
                    .trim_end_matches(['\0', '\n'])
                    .to_owned());
            }
            let lower = |name: &CString| {
                let mut symbol = null();
                self.check((self.lowered_name)(program, name.as_ptr(), &mut symbol))?;
                let name = name.to_string_lossy().trim_start_matches('&').to_owned();
                Ok((name, CStr::from_ptr(symbol).to_string_lossy().into_owned()))
            };
            let symbols = names.iter().map(lower).collect::<Result<_, String>>()?;
            // There is no cubin for a virtual architecture.
            let cubin = self.read(program, &self.cubin)?;
            Ok((if cubin.is_empty() { self.read(program, &self.ptx)? } else { cubin }, symbols))
        }
    }

    fn architectures(&self) -> Result<Vec<c_int>, String> {
        let mut count = 0;
        // SAFETY: the pointer is valid.
        self.check(unsafe { (self.architecture_count)(&mut count) })?;
        let mut known = vec![0; count as usize];
        // SAFETY: there is room for as many as it said.
        self.check(unsafe { (self.architectures)(known.as_mut_ptr()) }).map(|()| known)
    }

    /// # Safety
    /// - `program` is alive.
    unsafe fn read(&self, program: Program, output: &Output) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the pointer is valid.
        self.check(unsafe { (output.size)(program, &mut size) })?;
        let mut bytes = vec![0; size];
        if size == 0 {
            return Ok(bytes);
        }
        // SAFETY: there is as much room as it asked for.
        self.check(unsafe { (output.read)(program, bytes.as_mut_ptr()) }).map(|()| bytes)
    }

    fn check(&self, code: c_int) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any code.
        Err(unsafe { CStr::from_ptr((self.error_string)(code)) }.to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"extern "C" __global__ void store(int* target) { *target = 1; }"#;

    fn compile(source: &str, card: c_int) -> Result<Vec<u8>, String> {
        Nvrtc::load(13_000, 90)
            .unwrap()
            .compile("example", source, &CompileOptions::new(), card)
            .map(|(image, _)| image)
    }

    #[test]
    fn a_missing_library_is_an_error_that_names_it() {
        let Err(Error::Unavailable { what: "NVRTC", reason }) = Nvrtc::first_of(["no-such-nvrtc".to_owned()], 90)
        else {
            panic!("expected `Unavailable`");
        };
        assert!(cfg!(windows) || reason.contains("no-such-nvrtc"), "{reason}");
    }

    #[test]
    #[ignore = "needs NVRTC, but no GPU"]
    fn a_known_card_gets_a_cubin_and_a_newer_one_gets_ptx() {
        assert!(compile(SOURCE, 90).unwrap().starts_with(b"\x7fELF"));
        assert!(String::from_utf8(compile(SOURCE, 990).unwrap()).unwrap().contains(".entry store"));
    }

    #[test]
    #[ignore = "needs NVRTC 12 and 13, but no GPU"]
    fn a_card_that_the_newest_library_has_dropped_gets_an_older_one() {
        let (image, _) =
            Nvrtc::load(13_000, 70).unwrap().compile("example", SOURCE, &CompileOptions::new(), 70).unwrap();
        assert!(image.starts_with(b"\x7fELF"));
        let only_newest = Nvrtc::first_of(["libnvrtc.so.13".to_owned()], 70);
        assert!(matches!(only_newest, Err(Error::Unavailable { reason, .. }) if reason.contains("too new for sm_70")));
    }

    #[test]
    #[ignore = "needs NVRTC, and its toolkit's headers in CUDA_HOME, but no GPU"]
    fn the_toolkits_headers_are_found() {
        let source = "#include <cooperative_groups.h>\n#include <cuda/std/cstdint>\n".to_owned() + SOURCE;
        compile(&source, 90).unwrap();
    }

    #[test]
    #[ignore = "needs NVRTC, but no GPU"]
    fn an_error_is_the_compilers_log() {
        let log = compile("\n__global__ void broken() { nonesuch(); }", 90).unwrap_err();
        assert!(log.contains("example.cu(2)") && log.contains("nonesuch"), "{log}");
        assert!(compile(SOURCE, 10).unwrap_err().contains("gpu-architecture"));
        assert!(compile("\0", 90).unwrap_err().contains("NUL"));
    }
}
