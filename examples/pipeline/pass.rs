//! One reading of the input, with its progress bar and its clock.

use std::time::Duration;

use gpu_stream::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{common::say, input::Input};

/// Shorter work shows no progress. Nor does any, unless stderr is a terminal.
const LONG: Duration = Duration::from_millis(250);

pub struct Pass<'a> {
    name: &'static str,
    input: &'a Input,
    offset: u64,
    progress: ProgressBar,
}

impl<'a> Pass<'a> {
    pub fn start(name: &'static str, input: &'a Input) -> Self {
        let (progress, template) = match input.len() {
            Some(len) => (ProgressBar::new(len), "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left"),
            None => (ProgressBar::no_length(), "{msg} {bytes}"),
        };
        let style = ProgressStyle::with_template(template).expect("both templates are valid");
        let progress = progress.with_style(style).with_message(name).with_finish(ProgressFinish::AndClear);
        Self { name, input, offset: 0, progress }
    }

    /// Reads the next bytes. Only the end of the input leaves `chunk` less than full.
    pub fn read(&mut self, chunk: &mut [u8]) -> Result<usize> {
        let len = self.input.read(self.offset, chunk)?;
        self.offset += len as u64;
        if self.progress.elapsed() > LONG {
            self.progress.set_position(self.offset);
        }
        Ok(len)
    }

    /// Prints the throughput since the start.
    pub fn finish(self) -> Result<()> {
        let seconds = self.progress.elapsed().as_secs_f64();
        self.progress.finish_and_clear();
        let rate = self.offset as f64 / 1e9 / seconds.max(1e-9);
        say(format!("{}: {rate:.2} GB/s ({} bytes in {seconds:.3} s)", self.name, self.offset))
    }
}
