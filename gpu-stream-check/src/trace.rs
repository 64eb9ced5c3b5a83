//! Chrome's JSON trace format, written as the operations arrive. A stream is one of the format's threads.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    output_file::OutputFile,
    protocol::{Span, Track},
};

/// Above Linux's process ids, as a viewer takes a thread with its process's number for the main one.
const FIRST_THREAD: usize = 1 << 22;

pub struct Trace {
    file: OutputFile,
    separator: &'static str,
    threads: HashMap<(u32, Track), usize>,
    arrows: u64,
    /// When the run began, on the spans' clock.
    origin: u64,
}

impl Trace {
    pub fn new(mut file: OutputFile) -> Self {
        file.write(format_args!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":["));
        Self { file, separator: "\n", threads: HashMap::new(), arrows: 0, origin: Span::now() }
    }

    pub fn name_process(&mut self, process: u32, program: &str) {
        self.write(json!({ "ph": "M", "name": "process_name", "pid": process, "args": { "name": program } }));
    }

    pub fn add(&mut self, span: &Span) {
        let (pid, tid) = (span.process, self.thread(span.process, &span.track));
        self.write(json!({
            "ph": "X", "cat": "operation", "name": span.name, "pid": pid, "tid": tid,
            "ts": self.time(span.start), "dur": micros(span.end.saturating_sub(span.start)),
            "args": { "source": span.source },
        }));
        for (track, ended) in &span.after {
            self.arrows += 1;
            // Each end of a flow attaches to the slice that encloses its time.
            for (phase, tid, time) in [("s", self.thread(pid, track), ended - 1), ("f", tid, span.start + 1)] {
                self.write(json!({
                    "ph": phase, "bp": "e", "cat": "wait", "name": "wait", "id": self.arrows,
                    "pid": pid, "tid": tid, "ts": self.time(time),
                }));
            }
        }
    }

    /// Names it, if it is new.
    fn thread(&mut self, pid: u32, track: &Track) -> usize {
        let next = FIRST_THREAD + self.threads.len();
        let tid = *self.threads.entry((pid, track.clone())).or_insert(next);
        if tid == next {
            self.write(
                json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": { "name": track.name } }),
            );
        }
        tid
    }

    fn time(&self, nanos: u64) -> f64 {
        micros(nanos.saturating_sub(self.origin))
    }

    fn write(&mut self, event: Value) {
        self.file.write(format_args!("{}{event}", self.separator));
        self.separator = ",\n";
    }

    pub fn finish(mut self) -> Result<()> {
        self.file.write(format_args!("\n]}}\n"));
        self.file.finish()
    }
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1e3
}
