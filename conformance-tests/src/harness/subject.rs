//! Raw streams and queues behind one trait, so that a law is written once for both.

use std::sync::Mutex;

use gpu_stream::{
    Place, Result, StreamOptions, Watched,
    backend::{Address, Region, Word},
    prelude::*,
};

const CELLS: usize = 256;

/// A row of numbers in device memory, zero at first.
#[derive(Debug)]
pub struct Cells<B: Backend> {
    buffer: Mutex<Buffer<B, u32>>,
    reader: Queue<B>,
}

impl<B: Backend> Cells<B> {
    pub(super) fn new(reader: &Queue<B>) -> Result<Self> {
        let buffer = Mutex::new(reader.zeros(CELLS)?.named("cells"));
        reader.synchronize()?;
        Ok(Self { buffer, reader: reader.clone() })
    }

    /// The number in a cell. The law must have seen the work on it finish.
    pub fn get(&self, cell: usize) -> Result<u32> {
        let download = self.reader.download(self.buffer.lock().unwrap().slice(cell..=cell)?)?;
        Ok(download.synchronize()?[0])
    }

    fn address(&self, cell: usize) -> Address {
        assert!(cell < CELLS);
        self.buffer.lock().unwrap().address().offset(cell * size_of::<u32>())
    }
}

/// A stream under test. Nothing orders a raw stream's work on [`Cells`] but the law, which must also see it finish.
pub trait Subject<B: Backend>: Completions {
    /// A new one.
    fn open(device: &Device<B>, options: StreamOptions) -> Result<Self>;

    /// Stalls it, and gives what lets it go on.
    fn stall(&self, device: &Device<B>) -> Result<impl Fn() + Send + Sync + 'static>;

    /// Submits `cell = value`.
    fn put(&self, cells: &Cells<B>, cell: usize, value: u32) -> Result<()>;

    /// Submits a copy from one cell to a later one.
    fn pass(&self, cells: &Cells<B>, from: usize, to: usize) -> Result<()>;
}

impl<B: Backend> Subject<B> for Queue<B> {
    fn open(device: &Device<B>, options: StreamOptions) -> Result<Self> {
        device.queue(options)
    }

    fn stall(&self, device: &Device<B>) -> Result<impl Fn() + Send + Sync + 'static> {
        let gate = device.gate()?;
        self.hold(&gate)?;
        Ok(move || gate.open())
    }

    #[track_caller]
    fn put(&self, cells: &Cells<B>, cell: usize, value: u32) -> Result<()> {
        self.fill(cells.buffer.lock().unwrap().slice_mut(cell..=cell)?, value)
    }

    #[track_caller]
    fn pass(&self, cells: &Cells<B>, from: usize, to: usize) -> Result<()> {
        let mut buffer = cells.buffer.lock().unwrap();
        let (before, mut rest) = buffer.view_mut().split_at(to)?;
        self.copy(before.slice(from..=from)?, rest.slice_mut(..1)?)
    }
}

impl<B: Backend> Subject<B> for Watched<B::Stream> {
    fn open(device: &Device<B>, options: StreamOptions) -> Result<Self> {
        Ok(Watched::new(device.backend().stream(&options)?, device.reactor()))
    }

    fn stall(&self, device: &Device<B>) -> Result<impl Fn() + Send + Sync + 'static> {
        let (device, gate) = (device.clone(), device.backend().gate()?);
        device.backend().hold(self.stream(), &gate)?;
        Ok(move || device.backend().open_gate(&gate))
    }

    fn put(&self, cells: &Cells<B>, cell: usize, value: u32) -> Result<()> {
        // SAFETY: the cell is in the rig's buffer, which outlives the law; the laws order their accesses to it.
        unsafe { cells.reader.device().backend().fill(self.stream(), cells.address(cell), Word::U32(value), 1) }
    }

    fn pass(&self, cells: &Cells<B>, from: usize, to: usize) -> Result<()> {
        assert!(from < to);
        let device = cells.reader.device();
        let region = |cell| Region { owner: device.backend(), place: Place::Device, address: cells.address(cell) };
        // SAFETY: as for `put`; and the two cells differ.
        unsafe { device.backend().copy(self.stream(), region(from), region(to), size_of::<u32>()) }
    }
}
