//! Streams a file through reading, upload, a kernel and download, all overlapped.
//!
//! `cargo run --release --example pipeline -- [--backend cpu|cuda] [--trace FILE] [FILE]`
//!
//! [`device_checksum`] is the pipeline. It says what each step reads and writes, and the library adds the waits.

#[path = "../common/mod.rs"]
mod common;
mod input;
mod kernel;
mod pass;
#[path = "../common/timeline.rs"]
mod timeline;

use std::{path::PathBuf, process::ExitCode};

use clap::{
    Parser,
    builder::{PathBufValueParser, TypedValueParser},
};
use crc32fast::Hasher;
use gpu_stream::{DeviceOptions, Result, prelude::*, with_backend};

use crate::{
    common::{Target, ensure, say},
    input::Input,
    kernel::{BLOCK, BlockCrcs},
    pass::Pass,
    timeline::TimelineFile,
};

const CHUNK: usize = 16 << 20;
/// One chunk for each step. All the memory in use is theirs, whatever the input's size.
const SLOTS: usize = 4;
/// The most operations that a timeline keeps: three for each chunk, so those of the last 64 GiB.
const TRACED_OPERATIONS: usize = 3 * 4096;

/// The buffers that one chunk passes through.
struct Slot<B: Backend> {
    host_bytes: Pinned<B, u8>,
    bytes: Buffer<B, u8>,
    crcs: Buffer<B, u32>,
    host_crcs: Pinned<B, u32>,
    /// How many CRCs are on their way to `host_crcs`.
    pending: usize,
}

/// The CRC-32 of the CRCs of all the blocks that `read` gives.
fn device_checksum<B: Backend>(
    [upload, compute, download]: [&Queue<B>; 3],
    block_crcs: &BlockCrcs<B>,
    slots: &mut [Slot<B>],
    mut read: impl FnMut(&mut [u8]) -> Result<usize>,
) -> Result<u32> {
    let (upload, download) = (upload.labelled("upload"), download.labelled("download"));
    let mut checksum = Hasher::new();
    loop {
        let slot = &mut slots[0];
        slot.collect(&mut checksum)?;
        // The guard waits for this slot's last upload. The device meanwhile works on the other slots.
        let len = read(&mut slot.host_bytes.write()?)?;
        let blocks = len.div_ceil(BLOCK);
        if blocks > 0 {
            upload.copy(slot.host_bytes.slice(..len)?, slot.bytes.slice_mut(..len)?)?;
            compute.launch(
                block_crcs,
                kernel::grid(blocks),
                (slot.bytes.slice(..len)?, slot.crcs.slice_mut(..blocks)?),
            )?;
            download.copy(slot.crcs.slice(..blocks)?, slot.host_crcs.slice_mut(..blocks)?)?;
            slot.pending = blocks;
        }
        slots.rotate_left(1);
        if len < CHUNK {
            slots.iter_mut().try_for_each(|slot| slot.collect(&mut checksum))?;
            return Ok(checksum.finalize());
        }
    }
}

impl<B: Backend> Slot<B> {
    fn new(queue: &Queue<B>) -> Result<Self> {
        Ok(Self {
            host_bytes: queue.device().pinned(CHUNK)?,
            bytes: queue.zeros(CHUNK)?,
            crcs: queue.zeros(CHUNK / BLOCK)?,
            host_crcs: queue.device().pinned(CHUNK / BLOCK)?,
            pending: 0,
        })
    }

    /// Adds the pending CRCs to `checksum`. The guard waits for their download.
    fn collect(&mut self, checksum: &mut Hasher) -> Result<()> {
        let crcs = self.host_crcs.slice(..std::mem::take(&mut self.pending))?.read()?;
        checksum.update(&crcs.iter().flat_map(|crc| crc.to_le_bytes()).collect::<Vec<_>>());
        Ok(())
    }
}

/// The same checksum the plain way, for one chunk after another.
fn add_on_host(checksum: &mut Hasher, chunk: &[u8]) {
    chunk.chunks(BLOCK).for_each(|block| checksum.update(&crc32fast::hash(block).to_le_bytes()));
}

fn host_checksum(input: &Input) -> Result<u32> {
    let (mut pass, mut checksum, mut chunk) = (Pass::start("host check", input), Hasher::new(), vec![0; CHUNK]);
    while let len @ 1.. = pass.read(&mut chunk)? {
        add_on_host(&mut checksum, &chunk[..len]);
    }
    pass.finish()?;
    Ok(checksum.finalize())
}

fn check(found: u32, expected: u32) -> Result<()> {
    let complaint =
        format!("the device gives {found:08x} and the host {expected:08x}; did the input change meanwhile?");
    ensure(found == expected, complaint)
}

fn run<B: Backend>(on: Target, input: &Input, trace: Option<&TimelineFile>) -> Result<()> {
    let device = on.open::<B>(DeviceOptions::default().trace(trace.map_or(0, |_| TRACED_OPERATIONS)))?;
    say(format!("input: {input}"))?;
    let block_crcs = kernel::load(&device)?;
    let only = device.queue("only")?;
    let (one, several) =
        ([&only; 3], [&device.queue("upload")?, &device.queue("compute")?, &device.queue("download")?]);
    let mut slots = (0..SLOTS).map(|_| Slot::new(&only)).collect::<Result<Vec<_>>>()?;

    // Neither timed pass should pay for the first use of a queue or of the slots.
    for queues in [one, several] {
        device_checksum(queues, &block_crcs, &mut slots, |_| Ok(BLOCK))?;
    }
    // The passes differ in their queues alone: both read ahead while the device works.
    let mut timed = |name, queues, also: &mut dyn FnMut(&[u8])| {
        // The timeline is to show the last pass alone.
        device.take_trace()?;
        let mut pass = Pass::start(name, input);
        let read = |chunk: &mut [u8]| pass.read(chunk).inspect(|len| also(&chunk[..*len]));
        let checksum = device_checksum(queues, &block_crcs, &mut slots, read)?;
        pass.finish().map(|()| checksum)
    };

    let (checksum, expected) = if input.len().is_some() {
        // The host goes first, so that both passes find the same in the file cache.
        let expected = host_checksum(input)?;
        check(timed("one queue", one, &mut |_| ())?, expected)?;
        (timed("three queues", several, &mut |_| ())?, expected)
    } else {
        say("one queue: not measured, as this input can be read only once")?;
        let mut expected = Hasher::new();
        let checksum = timed("three queues and host check", several, &mut |chunk| add_on_host(&mut expected, chunk))?;
        (checksum, expected.finalize())
    };
    check(checksum, expected)?;
    if let Some(file) = trace {
        file.write(&device.take_trace()?)?;
    }
    say(format!("checksum {checksum:08x}"))
}

/// Computes the CRC-32 of each 4,096-byte block on the device, and prints the CRC-32 of those CRCs
#[derive(Parser)]
#[command(name = "pipeline")]
struct Options {
    #[command(flatten)]
    on: Target,
    /// Write a timeline of the pass on three queues: FILE.json for Perfetto, or FILE.svg
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(TimelineFile::new))]
    trace: Option<TimelineFile>,
    /// What to read; without it, data is generated
    file: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Options { on, trace, file } = Options::parse();
    let input = file.map_or_else(|| Ok(Input::generated()), |path| Input::open(&path));
    common::exit_code(input.and_then(|input| with_backend!(on.backend, B => run::<B>(on, &input, trace.as_ref()))))
}
