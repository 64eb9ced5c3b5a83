//! Reads the messages of all processes, prints each finding and notice once, and writes the files.

use std::{
    collections::{BTreeSet, HashSet},
    convert::Infallible,
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::Duration,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    options::Options,
    output_file::OutputFile,
    protocol::{Finding, Kind, Message, print_notice},
    trace::Trace,
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What a finding says in place of a source line, and how to get one.
const HINTS: [(&str, &str); 2] = [
    ("+0x", "for the program's source lines, build it with debug info"),
    (" of the PTX", "for a kernel's source lines, compile it with -lineinfo"),
];

pub struct Collector {
    seed: Option<u64>,
    driver_was_loaded: bool,
    findings: Vec<Value>,
    finding_keys: HashSet<(Kind, String)>,
    notices: BTreeSet<String>,
    json: Option<OutputFile>,
    trace: Option<Trace>,
}

impl Collector {
    /// Fails if a file cannot be written.
    pub fn new(options: &Options) -> Result<Self> {
        let json = options.json.as_deref().map(OutputFile::create).transpose()?;
        let trace = options.trace.as_deref().map(OutputFile::create).transpose()?;
        if let (Some(json), Some(trace)) = (&json, &trace) {
            ensure!(!json.overwrites(trace), "--json and --trace name the same file");
        }
        Ok(Self {
            seed: options.seed,
            driver_was_loaded: false,
            findings: Vec::new(),
            finding_keys: HashSet::new(),
            notices: BTreeSet::new(),
            json,
            trace: trace.map(Trace::new),
        })
    }

    /// Handles the lines of `messages` as they are appended, until `ended` is disconnected.
    pub fn follow(&mut self, mut messages: File, ended: Receiver<Infallible>) -> Result<()> {
        let mut line = Vec::new();
        loop {
            let is_last = ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Disconnected);
            // No more than is there now: a process that outlives the command may write for ever.
            let unread = messages.metadata()?.len().saturating_sub(messages.stream_position()?);
            let mut reader = BufReader::new((&messages).take(unread));
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                self.handle_line(&line);
                line.clear();
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn handle_line(&mut self, line: &[u8]) {
        match serde_json::from_slice(line) {
            Ok(Message::Loaded { process, program }) => {
                self.driver_was_loaded = true;
                if let Some(trace) = &mut self.trace {
                    trace.name_process(process, &program);
                }
            }
            Ok(Message::Finding(finding)) => {
                if self.finding_keys.insert((finding.kind, finding.key.clone())) {
                    finding.print();
                    self.findings.push(to_json(finding));
                }
            }
            Ok(Message::Notice(text)) => self.notice(text),
            Ok(Message::Span(span)) => {
                if let Some(trace) = &mut self.trace {
                    trace.add(&span);
                }
            }
            Err(_) => self.notice("a message was lost, as a process ended or the disk filled while it wrote".into()),
        }
    }

    fn notice(&mut self, text: String) {
        if !self.notices.contains(&text) {
            print_notice(&text);
            self.notices.insert(text);
        }
    }

    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    pub fn print_summary(&mut self) {
        if !self.driver_was_loaded {
            self.notice("no process loaded the CUDA driver, so nothing was checked".into());
        }
        for (words, hint) in HINTS {
            if self.findings.iter().filter_map(|it| it["message"].as_str()).any(|it| it.contains(words)) {
                print_notice(hint);
            }
        }
        if self.has_findings() {
            let count = self.findings.len();
            print_notice(&format!("{count} finding{}", if count == 1 { "" } else { "s" }));
        }
    }

    pub fn finish_files(self) -> Result<()> {
        let json = self.json.map(|mut file| {
            let report = json!({
                "seed": self.seed, "findings": self.findings, "notices": self.notices,
            });
            file.write(format_args!("{report:#}\n"));
            file.finish()
        });
        self.trace.map(Trace::finish).into_iter().chain(json).collect()
    }
}

fn to_json(Finding { kind, text, details, .. }: Finding) -> Value {
    let mut fields = if let Value::Object(fields) = details { fields } else { Default::default() };
    fields.extend([("kind".to_owned(), json!(kind)), ("message".to_owned(), json!(text))]);
    fields.into()
}
