//! Compiles candle's sources as its own build does.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use crate::support::Outcome;

const SOURCES: &str = "GPU_STREAM_CANDLE_KERNELS";
const FILES: [&str; 6] = ["affine", "binary", "cast", "fill", "indexing", "unary"];
const FLAGS: [&str; 6] = ["--ptx", "--default-stream", "per-thread", "--expt-relaxed-constexpr", "-std=c++17", "-O3"];

/// One source file, in both forms.
pub struct Compiled {
    pub ptx: String,
    pub cubin: Vec<u8>,
}

pub struct Nvcc {
    program: PathBuf,
    sources: PathBuf,
    target_flag: String,
}

impl Nvcc {
    /// The error says what is missing.
    pub fn find((major, minor): (u32, u32)) -> Result<Self, String> {
        if major < 8 {
            return Err("the kernels for bf16 need compute capability 8.0".to_owned());
        }
        let sources = env::var_os(SOURCES).map(PathBuf::from).filter(|folder| folder.join("unary.cu").is_file());
        let sources = sources.ok_or(format!("set {SOURCES} to the folder that scripts/fetch-candle-kernels prints"))?;

        let toolkits = [env::var_os("CUDA_HOME"), env::var_os("CUDA_PATH"), Some("/usr/local/cuda".into())];
        let program = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .chain(toolkits.into_iter().flatten().map(|toolkit| Path::new(&toolkit).join("bin")))
            .map(|folder| folder.join(format!("nvcc{}", env::consts::EXE_SUFFIX)))
            .find(|program| program.is_file())
            .ok_or("nvcc is not in PATH, CUDA_HOME, CUDA_PATH or /usr/local/cuda")?;

        let (card, features) = match 10 * major + minor {
            card @ ..90 => (card, ""),
            card @ 90..=120 => (card, "a"),
            card => (card, "f"),
        };
        let target_flag = format!("-gencode=arch=compute_{card}{features},code=sm_{card}{features}");
        Ok(Self { program, sources, target_flag })
    }

    /// Each file by its name, without the extension.
    pub fn compile_all(&self) -> Outcome<Vec<(&'static str, Compiled)>> {
        let scratch = tempfile::tempdir()?;
        let folder = scratch.path();
        thread::scope(|scope| {
            let jobs = FILES.map(|file| scope.spawn(move || Ok((file, self.compile(file, folder)?))));
            jobs.into_iter().map(|job| job.join().unwrap()).collect()
        })
    }

    fn compile(&self, file: &str, folder: &Path) -> Outcome<Compiled> {
        let [ptx, cubin] = ["ptx", "cubin"].map(|extension| folder.join(file).with_extension(extension));
        self.run(&FLAGS, &self.sources.join(file).with_extension("cu"), &ptx)?;
        self.run(&["--cubin"], &ptx, &cubin)?;
        Ok(Compiled { ptx: fs::read_to_string(ptx)?, cubin: fs::read(cubin)? })
    }

    fn run(&self, flags: &[&str], input: &Path, output: &Path) -> Outcome {
        let mut command = Command::new(&self.program);
        let result = command.arg(&self.target_flag).args(flags).arg(input).arg("-o").arg(output).output()?;
        if result.status.success() {
            return Ok(());
        }
        let log = [result.stdout, result.stderr].concat();
        Err(format!("{command:?}: {}\n{}", result.status, String::from_utf8_lossy(&log)).into())
    }
}
