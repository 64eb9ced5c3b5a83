//! What a law is given: a device with the kernels loaded, and gates that cannot be left shut.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, Mutex},
};

use gpu_stream::{DeviceOptions, Result, StreamOptions, prelude::*};

use super::{Cells, Subject, law::Machine};
use crate::kernels::{AddBodies, Kernels};

type Opener = Arc<dyn Fn() + Send + Sync>;

/// All the gates of one law. On CUDA, a device cannot be dropped while any of them is shut.
#[derive(Clone, Default)]
pub(super) struct Gates(Arc<Mutex<Vec<Opener>>>);

impl Gates {
    pub(super) fn open_all(&self) {
        let openers = std::mem::take(&mut *self.0.lock().unwrap());
        openers.iter().for_each(|open| open());
    }
}

/// A gate that holds one stream. Dropping it opens it.
#[must_use = "dropping the gate opens it"]
pub struct Shut(Opener);

impl Shut {
    /// Lets the stream go on.
    pub fn open(self) {}
}

impl Drop for Shut {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl fmt::Debug for Shut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Shut")
    }
}

/// What outlives a law's body.
struct RigCore<B: Backend> {
    machine: Machine<B>,
    add_bodies: AddBodies,
    gates: Gates,
    devices: Mutex<Vec<Device<B>>>,
}

/// A device for one law, which it derefs to.
pub struct Rig<B: Backend> {
    /// Loaded before any gate is shut.
    pub kernels: Kernels<B>,
    /// Memory for work on either kind of [`Subject`].
    pub cells: Cells<B>,
    witness: Queue<B>,
    device: Device<B>,
    core: Arc<RigCore<B>>,
}

impl<B: Backend> Rig<B> {
    pub(super) fn new(
        machine: Machine<B>,
        add_bodies: AddBodies,
        options: DeviceOptions,
        gates: &Gates,
    ) -> Result<Self> {
        Self::on(Arc::new(RigCore { machine, add_bodies, gates: gates.clone(), devices: Mutex::default() }), 0, options)
    }

    fn on(core: Arc<RigCore<B>>, ordinal: usize, options: DeviceOptions) -> Result<Self> {
        let device = Device::new((core.machine)(ordinal)?, options);
        core.devices.lock().unwrap().push(device.clone());
        let (kernels, witness) = (Kernels::load_with(&device, core.add_bodies)?, device.queue("witness")?);
        Ok(Self { kernels, cells: Cells::new(&witness)?, witness, device, core })
    }

    /// A rig on a device of the same machine. No gate may be shut meanwhile.
    pub fn another(&self, ordinal: usize, options: impl Into<DeviceOptions>) -> Result<Self> {
        Self::on(self.core.clone(), ordinal, options.into())
    }

    /// A backend of the same machine, which the law must drop with no gate shut.
    pub fn open_backend(&self, ordinal: usize) -> Result<B> {
        (self.core.machine)(ordinal)
    }

    /// Loads the suite's kernels again, on any device of the same machine. No gate may be shut meanwhile.
    pub fn load_kernels(&self, device: &Device<B>) -> Result<Kernels<B>> {
        Kernels::load_with(device, self.add_bodies())
    }

    pub(crate) fn add_bodies(&self) -> AddBodies {
        self.core.add_bodies
    }

    /// A new raw stream or queue.
    pub fn stream<S: Subject<B>>(&self, options: impl Into<StreamOptions>) -> Result<S> {
        S::open(&self.device, options.into())
    }

    /// New raw streams or queues, one for each name.
    pub fn streams<S: Subject<B>, const N: usize>(&self, names: [&str; N]) -> Result<[S; N]> {
        let streams = names.iter().map(|name| self.stream(*name)).collect::<Result<Vec<S>>>()?;
        Ok(streams.try_into().ok().expect("one stream for each name"))
    }

    /// New queues, one for each name.
    pub fn queues<const N: usize>(&self, names: [&str; N]) -> Result<[Queue<B>; N]> {
        self.streams(names)
    }

    /// Stalls `stream` at a new gate.
    pub fn hold<S: Subject<B>>(&self, stream: &S) -> Result<Shut> {
        let open: Opener = Arc::new(stream.stall(&self.device)?);
        self.core.gates.0.lock().unwrap().push(open.clone());
        Ok(Shut(open))
    }

    /// Gives work that should be stalled the chance to run, so that a check that it has not means something.
    ///
    /// Under a seeded schedule this is exact. Elsewhere a slow device can hide a defect, but never shows a false one.
    pub fn settle(&self) -> Result<()> {
        if let Some(stepper) = self.backend().stepper() {
            while stepper.step() {}
            return Ok(());
        }
        self.kernels.delay(&self.witness, 1000)?;
        self.witness.synchronize()
    }

    /// Whether `stream` still has work after [`settle`](Self::settle).
    pub fn is_stalled(&self, stream: &impl Stream) -> Result<bool> {
        self.settle()?;
        Ok(!stream.is_done()?)
    }

    /// Waits for all work and callbacks, so that the devices are torn down here and not under the next law's gates.
    pub(super) fn drain(self) -> Result<()> {
        let devices = self.core.devices.lock().unwrap().clone();
        let drained = devices.iter().map(|device| device.synchronize().and(device.reactor().synchronize()));
        drained.collect::<Vec<_>>().into_iter().collect()
    }
}

impl<B: Backend> Deref for Rig<B> {
    type Target = Device<B>;

    fn deref(&self) -> &Device<B> {
        &self.device
    }
}

impl<B: Backend> fmt::Debug for Rig<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rig").field(&self.device).finish()
    }
}
