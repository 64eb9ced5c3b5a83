//! A file that an option names.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// It keeps its first error for [`Self::finish`], so that a full disk hides no finding.
pub struct OutputFile {
    path: PathBuf,
    writer: io::Result<BufWriter<File>>,
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).with_context(|| format!("cannot write {path:?}"))?;
        Ok(Self { path: path.to_owned(), writer: Ok(BufWriter::new(file)) })
    }

    pub fn overwrites(&self, other: &Self) -> bool {
        let identity = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
        identity(&self.path).is_some_and(|it| Some(it) == identity(&other.path))
    }

    pub fn write(&mut self, text: std::fmt::Arguments<'_>) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = writer.write_fmt(text)
        {
            self.writer = Err(error);
        }
    }

    pub fn finish(self) -> Result<()> {
        self.writer.and_then(|mut writer| writer.flush()).with_context(|| format!("cannot write {:?}", self.path))
    }
}
