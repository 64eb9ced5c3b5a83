//! Each statement as calls of the library's public API.

mod foreign;
mod views;
mod work;

use std::{
    collections::HashMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use gpu_stream::{
    Error, EventKind, Gate, Place, Priority, QueueEvent, Race, Result, StreamOptions, backend::Stepper, prelude::*,
    stream_sync,
};

use self::foreign::Body;
use super::{
    Action, HostAction, Name, Statement, Target, program::DEFAULT, runner::Watch, script::Instruction, work::Work,
};
use crate::kernels::{AddBodies, Kernels, runs_cpu_bodies};

/// `pending` asks for this long, and at least this often: a loaded machine may run no other thread meanwhile.
const PENDING_TIME: Duration = Duration::from_millis(4);
const PENDING_POLLS: usize = 8;
const BETWEEN_POLLS: Duration = Duration::from_micros(200);

/// Why a program ends early.
pub(super) enum Stop {
    /// The race's earlier side is on this line.
    Race(usize, Box<Race>),
    Wrong(String),
    Stuck(String),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Race(race) => match race.earlier.operation().parse() {
                Ok(line) => Self::Race(line, race),
                Err(_) => Self::Failed(Error::Race(race)),
            },
            Error::Deadlock { report } => Self::Stuck(report),
            error => Self::Failed(error),
        }
    }
}

enum Memory<B: Backend> {
    Device(Buffer<B, u32>),
    Pinned(Pinned<B, u32>),
}

impl<B: Backend> Memory<B> {
    fn place(&self) -> Place {
        if matches!(self, Self::Device(_)) { Place::Device } else { Place::Pinned }
    }
}

/// The program's live objects. A [`Program`](super::Program) names only those, each as what it is.
pub(super) struct Interpreter<B: Backend> {
    streams: HashMap<Name, Queue<B>>,
    events: HashMap<Name, QueueEvent<B>>,
    gates: HashMap<Name, Gate<B>>,
    buffers: Buffers<B>,
    /// Zeroes `device` buffers. Synchronizing it tells the host nothing about the program's streams.
    private: Queue<B>,
    kernels: Kernels<B>,
    runs_cpu_bodies: bool,
    stepper: Option<Arc<dyn Stepper>>,
    watch: Arc<Watch<B>>,
    device: Device<B>,
}

struct Buffers<B: Backend>(HashMap<Name, Memory<B>>);

impl<B: Backend> Buffers<B> {
    fn on_device(&mut self, name: &Name) -> &mut Buffer<B, u32> {
        let Some(Memory::Device(buffer)) = self.0.get_mut(name) else { unreachable!("{name} was checked") };
        buffer
    }

    fn pinned(&mut self, name: &Name) -> &mut Pinned<B, u32> {
        let Some(Memory::Pinned(buffer)) = self.0.get_mut(name) else { unreachable!("{name} was checked") };
        buffer
    }

    fn pair(&mut self, from: &Name, to: &Name) -> [&mut Memory<B>; 2] {
        self.0.get_disjoint_mut([from, to]).map(|buffer| buffer.expect("the names were checked"))
    }
}

impl<B: Backend> Interpreter<B> {
    pub(super) fn new(device: Device<B>, add_bodies: AddBodies, watch: Arc<Watch<B>>) -> Result<Self> {
        Ok(Self {
            kernels: Kernels::load_with(&device, add_bodies)?,
            runs_cpu_bodies: runs_cpu_bodies(&device),
            streams: HashMap::from([(DEFAULT.into(), device.default_queue()?)]),
            events: HashMap::new(),
            gates: HashMap::new(),
            buffers: Buffers(HashMap::new()),
            private: device.queue("the runner's own")?,
            stepper: device.backend().stepper(),
            watch,
            device,
        })
    }

    pub(super) fn device(&self) -> &Device<B> {
        &self.device
    }

    /// Runs `lines` up to the end of the innermost open batch, if there is one. An error has the line that stopped.
    pub(super) fn run<'a>(
        &mut self,
        lines: &mut impl Iterator<Item = (usize, &'a Instruction)>,
    ) -> Result<(), (usize, Stop)> {
        while !self.watch.has_given_up()
            && let Some((line, instruction)) = lines.next()
        {
            self.watch.begin_line(line);
            let outcome = match instruction {
                Instruction::Statement(statement) => self.execute_statement(line, statement),
                Instruction::Work(stream, work) => self.submit_work(&self.labelled(stream, line), line, work),
                Instruction::BeginBatch(stream) => {
                    let stopped = self.streams[stream].clone().batch(|_| Ok(self.run(lines)));
                    stopped.map_err(|error| (line, error.into()))?.map(Ok)?
                }
                Instruction::EndBatch => break,
            };
            outcome.map_err(|stop| (line, stop))?;
        }
        Ok(())
    }

    fn submit_work(&mut self, queue: &Queue<B>, line: usize, work: &Work) -> Result<(), Stop> {
        match work {
            Work::Bump(to, amount) => {
                let counts = to.row_of::<B, u32, _>(self.buffers.on_device(&to.buffer))?;
                Ok(queue.launch(&self.kernels.bump, Grid::linear(counts.len()), (counts, *amount))?)
            }
            Work::Foreign { effects, is_keyed } => {
                let body = if *is_keyed && self.runs_cpu_bodies { Body::Cpu } else { Body::Native };
                Ok(self.buffers.submit_foreign(queue, effects, body, *is_keyed)?)
            }
            Work::Replay(graph) => self.buffers.replay(queue, &line.to_string(), graph),
            _ => self.buffers.submit(queue, work),
        }
    }

    /// The label is how a later race names the line.
    fn labelled(&self, stream: &Name, line: usize) -> Queue<B> {
        self.streams[stream].labelled(&line.to_string())
    }

    fn execute_statement(&mut self, line: usize, statement: &Statement) -> Result<(), Stop> {
        match statement {
            Statement::Stream { name, kind, priority } => {
                let priority = priority.map_or_else(Priority::default, Priority::Absolute);
                let queue = self.device.queue(StreamOptions::new(&**name).kind(*kind).priority(priority))?;
                self.streams.insert(name.clone(), queue);
            }
            Statement::Event(name) => {
                self.events.insert(name.clone(), self.device.event(EventKind::Plain)?);
            }
            Statement::Gate(name) => {
                let gate = self.device.gate()?;
                self.watch.add_gate(gate.clone());
                self.gates.insert(name.clone(), gate);
            }
            Statement::Buffer { name, place: Place::Pinned, len } => {
                self.buffers.0.insert(name.clone(), Memory::Pinned(self.device.pinned(*len)?.named(&**name)));
            }
            Statement::Buffer { name, len, .. } => {
                self.buffers.0.insert(name.clone(), Memory::Device(self.private.zeros(*len)?.named(&**name)));
                self.private.synchronize()?;
            }
            Statement::On(stream, action) => self.submit(&self.labelled(stream, line), action)?,
            Statement::Host(action) => self.on_host(action)?,
        }
        Ok(())
    }

    fn submit(&mut self, queue: &Queue<B>, action: &Action) -> Result<()> {
        match action {
            Action::Alloc { name, len } => {
                self.buffers.0.insert(name.clone(), Memory::Device(queue.zeros(*len)?.named(&**name)));
                Ok(())
            }
            Action::Fill(to, value) => {
                queue.fill(self.buffers.on_device(&to.buffer).slice_mut(to.range.clone())?, *value)
            }
            Action::Copy { from, to } => {
                let (read, written) = (from.range.clone(), to.range.clone());
                match self.buffers.pair(&from.buffer, &to.buffer) {
                    [Memory::Device(from), Memory::Device(to)] => queue.copy(from.slice(read)?, to.slice_mut(written)?),
                    [Memory::Device(from), Memory::Pinned(to)] => queue.copy(from.slice(read)?, to.slice_mut(written)?),
                    [Memory::Pinned(from), Memory::Device(to)] => queue.copy(from.slice(read)?, to.slice_mut(written)?),
                    _ => unreachable!("`{action}` was checked"),
                }
            }
            Action::Add { from, to } => {
                let [Memory::Device(source), Memory::Device(target)] = self.buffers.pair(&from.buffer, &to.buffer)
                else {
                    unreachable!("`{action}` was checked")
                };
                self.kernels.add(queue, source.slice(from.range.clone())?, target.slice_mut(to.range.clone())?)
            }
            Action::Delay { micros } => self.kernels.delay(queue, *micros),
            Action::Record(event) => queue.record(&self.events[event]),
            Action::Wait(event) => queue.wait(&self.events[event]),
            Action::After(others) => {
                let event = self.device.event(EventKind::Plain)?;
                others.iter().try_for_each(|other| stream_sync(&self.streams[other], queue, &event))
            }
            Action::Hold(gate) => queue.hold(&self.gates[gate]),
        }
    }

    fn on_host(&mut self, action: &HostAction) -> Result<(), Stop> {
        match action {
            HostAction::Open(gate) => self.gates[gate].open(),
            HostAction::Sync(Target::Stream(stream)) => self.streams[stream].synchronize()?,
            HostAction::Sync(Target::Event(event)) => self.events[event].synchronize()?,
            HostAction::SyncAll => self.device.synchronize()?,
            HostAction::Poll(target) => {
                if !self.poll(target, |_| !self.watch.has_given_up())? {
                    return Err(Stop::Stuck(format!("{target} is not done, and nothing can run")));
                }
            }
            HostAction::Pending(target) => {
                let since = Instant::now();
                if self.poll(target, |polls| polls < PENDING_POLLS || since.elapsed() < PENDING_TIME)? {
                    return Err(Stop::Wrong(format!("{target} is done")));
                }
            }
            HostAction::Fill(to, value) => {
                self.buffers.pinned(&to.buffer).slice_mut(to.range.clone())?.write()?.fill(*value)
            }
            HostAction::Expect(from, value) => {
                let elements = self.buffers.pinned(&from.buffer).slice(from.range.clone())?.read()?;
                if let Some((index, found)) = from.range.clone().zip(&*elements).find(|(_, found)| *found != value) {
                    return Err(Stop::Wrong(format!("{}[{index}] is {found}, not {value}", from.buffer)));
                }
            }
            HostAction::Drop(name) => {
                drop((self.streams.remove(name), self.events.remove(name), self.buffers.0.remove(name)));
            }
        }
        Ok(())
    }

    /// Whether `is_done` says yes while `goes_on`, given the number of polls so far, does.
    ///
    /// A seeded schedule has no time. There the polling ends when all that can run has run.
    fn poll(&self, target: &Target, goes_on: impl Fn(usize) -> bool) -> Result<bool> {
        let is_done = || match target {
            Target::Stream(stream) => self.streams[stream].is_done(),
            Target::Event(event) => self.events[event].is_done(),
        };
        let mut polls = 0;
        while !is_done()? {
            polls += 1;
            match &self.stepper {
                Some(stepper) if stepper.step() => {}
                Some(_) => return is_done(),
                None if goes_on(polls) => thread::sleep(BETWEEN_POLLS),
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// Even on a panic, gates open before anything is dropped: on CUDA some drops wait for all work.
impl<B: Backend> Drop for Interpreter<B> {
    fn drop(&mut self) {
        self.watch.open_gates();
    }
}
