//! A model's folder, as Transformers saves it. Each error names its file.

mod checkpoint;
mod tokenizer;

use std::{
    fmt::Display,
    fs::File,
    io,
    path::{Path, PathBuf},
};

pub use checkpoint::Checkpoint;
use memmap2::Mmap;
pub use tokenizer::Tokenizer;

use crate::{Config, Error, Result};

/// The three files of a model.
#[derive(Debug)]
pub struct Folder {
    /// `config.json`
    pub config: Config,
    /// `tokenizer.json`
    pub tokenizer: Tokenizer,
    /// `model.safetensors`
    pub checkpoint: Checkpoint,
}

impl Folder {
    /// Reads all but the tensors' values.
    pub fn open(folder: &Path) -> Result<Self> {
        let config = read_config(&ModelFile::open(folder.join("config.json"))?)?;
        let checkpoint = Checkpoint::new(ModelFile::open(folder.join("model.safetensors"))?, &config)?;
        let tokenizer = Tokenizer::new(ModelFile::open(folder.join("tokenizer.json"))?, &config)?;
        Ok(Self { config, tokenizer, checkpoint })
    }
}

fn read_config(file: &ModelFile) -> Result<Config> {
    // Serde would take an array for a struct too.
    file.json()?;
    let config: Config = serde_json::from_str(file.text()?).map_err(|error| file.error(error))?;
    config.check().map(|()| config).map_err(|problem| file.error(problem))
}

#[derive(Debug)]
struct ModelFile {
    path: PathBuf,
    bytes: Mmap,
}

impl ModelFile {
    fn open(path: PathBuf) -> Result<Self> {
        let file = match map(&path) {
            Ok(bytes) => Self { path, bytes },
            Err(error) => return Err(Error::BadFile { path, problem: error.to_string() }),
        };
        match &file.bytes[..] {
            [] => Err(file.error("it is empty")),
            bytes if bytes.starts_with(b"version https://git-lfs") => {
                Err(file.error("it is a Git LFS pointer: run `git lfs pull` to get the file itself"))
            }
            _ => Ok(file),
        }
    }

    /// Some editors put a byte order mark first.
    fn text(&self) -> Result<&str> {
        let text = str::from_utf8(&self.bytes).map_err(|error| self.error(format!("it is not UTF-8: {error}")))?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    fn json(&self) -> Result<serde_json::Value> {
        let object = serde_json::from_str(self.text()?).map(serde_json::Value::Object);
        object.map_err(|error| self.error(format!("it is no JSON object: {error}")))
    }

    fn error(&self, problem: impl Display) -> Error {
        Error::BadFile { path: self.path.clone(), problem: problem.to_string() }
    }
}

fn map(path: &Path) -> io::Result<Mmap> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // SAFETY: nothing changes a model's files while it runs. No program that maps a file can enforce that.
    unsafe { Mmap::map(&File::open(path)?) }
}
