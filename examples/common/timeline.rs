//! The file that `--trace` names.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use gpu_stream::{Error, Result, Trace, trace};

#[derive(Clone, Copy)]
enum Format {
    ChromeJson,
    Svg,
}

#[derive(Clone)]
pub struct TimelineFile {
    path: PathBuf,
    format: Format,
}

impl TimelineFile {
    /// Picks the format by the ending.
    pub fn new(path: PathBuf) -> Result<Self, &'static str> {
        let format = match path.extension().unwrap_or_default() {
            ending if ending.eq_ignore_ascii_case("json") => Format::ChromeJson,
            ending if ending.eq_ignore_ascii_case("svg") => Format::Svg,
            _ => return Err("the name must end in .json or .svg"),
        };
        Ok(Self { path, format })
    }

    pub fn write(&self, timeline: &Trace) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut file = BufWriter::new(File::create(&self.path)?);
            match self.format {
                Format::ChromeJson => trace::write_chrome_json(timeline, &mut file)?,
                Format::Svg => trace::write_svg(timeline, &mut file)?,
            }
            file.flush()
        };
        write().map_err(|error| Error::other(format!("cannot write {}: {error}", self.path.display())))
    }
}
