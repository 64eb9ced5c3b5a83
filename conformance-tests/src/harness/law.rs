//! A law, and the machines that it runs on.

use std::{fmt, ops::Range, panic::Location, sync::Arc};

use gpu_stream::{Backend, DeviceOptions, Drive, Error, Refused, Result, Waits, backend::contain};

use super::{Rig, rig::Gates};
use crate::kernels::{AddBodies, NO_MORE_BODIES};

/// How a law ended, unless an assertion panicked.
pub type Verdict<T = ()> = Result<T, Failure>;

/// An error that a law did not expect, with the line of the `?` that met it.
#[derive(Debug)]
pub struct Failure(pub(super) String);

impl From<Error> for Failure {
    #[track_caller]
    fn from(error: Error) -> Self {
        Self(format!("{}: {error}", Location::caller()))
    }
}

impl<T> From<Refused<T>> for Failure {
    #[track_caller]
    fn from(refused: Refused<T>) -> Self {
        refused.error.into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The schedules under which a law makes sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Schedules {
    All,
    Unseeded,
}

/// What a backend may lack. The laws that need it are reported as ignored unless the backend claims it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// It runs any kernel that has both a CPU body and PTX, cooperatively too.
    AnyKernel,
    /// It runs PTX, and so has modules.
    Modules,
    /// It takes in memory that it did not allocate.
    Registration,
    /// Its batches defer keyed foreign work, by a CPU body or a capture.
    KeyedWork,
    /// It captures keyed foreign work, and does not call the library again.
    Captures,
    /// Its batches keep the memory of their temporaries.
    KeptTemporaries,
}

/// One test of one law.
#[derive(Debug)]
pub struct Law<B: Backend> {
    /// The law's id and the behaviour, as in `s3_an_unrecorded_event_is_done::raw`.
    pub name: &'static str,
    pub(super) devices: usize,
    /// How many times the watchdog's limit it may take.
    pub(super) patience: u32,
    body: fn(&Rig<B>) -> Verdict,
    options: DeviceOptions,
    schedules: Schedules,
    needs: Vec<Capability>,
}

impl<B: Backend> Law<B> {
    pub(crate) fn new(name: &'static str, body: fn(&Rig<B>) -> Verdict) -> Self {
        assert!(!name.contains("default"), "`--skip fault` would leave out {name}");
        let (options, schedules, needs) = (DeviceOptions::default(), Schedules::All, Vec::new());
        Self { name, devices: 1, patience: 1, body, options, schedules, needs }
    }

    /// Whether it faults the device on purpose. Its name says so, for `--skip fault`.
    pub(super) fn faults(&self) -> bool {
        self.name.contains("fault")
    }

    /// Its device refuses hazards.
    pub fn strict(self) -> Self {
        Self { options: self.options.waits(Waits::Strict), ..self }
    }

    /// Its device has no worker.
    pub fn manual(self) -> Self {
        Self { options: self.options.drive(Drive::Manual), ..self }
    }

    /// For a law that needs work to run while the host is away, or that picks its own schedule.
    pub fn unseeded(self) -> Self {
        Self { schedules: Schedules::Unseeded, ..self }
    }

    /// It is ignored on a machine with one device.
    pub fn two_devices(self) -> Self {
        Self { devices: 2, ..self }
    }

    /// The watchdog gives it more time.
    pub fn long(self) -> Self {
        Self { patience: 5, ..self }
    }

    pub(crate) fn any_kernel(self) -> Self {
        self.needing(Capability::AnyKernel)
    }

    pub(crate) fn modules(self) -> Self {
        self.needing(Capability::Modules)
    }

    pub(crate) fn registration(self) -> Self {
        self.needing(Capability::Registration)
    }

    pub(crate) fn keyed_work(self) -> Self {
        self.needing(Capability::KeyedWork)
    }

    pub(crate) fn kept_temporaries(self) -> Self {
        self.needing(Capability::KeptTemporaries)
    }

    pub(crate) fn captures(self) -> Self {
        self.needing(Capability::Captures)
    }

    fn needing(mut self, capability: Capability) -> Self {
        self.needs.push(capability);
        self
    }
}

impl<B: Backend> Clone for Law<B> {
    fn clone(&self) -> Self {
        Self { options: self.options.clone(), needs: self.needs.clone(), ..*self }
    }
}

/// Lists a file's laws as `pub fn laws()`, each with [`Law`]'s modifiers in brackets.
///
/// One marked `<S>` runs on raw streams and on queues. The queues are strict, so no added wait hides a lost one.
/// `<S, P>` also runs on a pool from outside the library, and `<S, T>` on a token from outside it.
macro_rules! register {
    ($($name:ident $(<$($subject:ident),+>)? $([$($modifier:ident),*])?;)*) => {
        /// This file's laws.
        pub fn laws<B: Backend>() -> Vec<Law<B>> {
            let mut laws = Vec::new();
            $(laws.extend(register!(@each $name $($($subject)+)?).map(|law| law$($(.$modifier())*)?));)*
            laws
        }
    };
    (@each $name:ident) => {
        [Law::new(stringify!($name), $name::<B>)]
    };
    (@each $name:ident S P) => {
        register!(@also $name "::outside_pool")
    };
    (@each $name:ident S T) => {
        register!(@also $name "::outside_token")
    };
    (@also $name:ident $outside:literal) => {
        [
            Law::new(concat!(stringify!($name), "::raw"), $name::<B, gpu_stream::Watched<B::Stream>, Library>),
            Law::new(concat!(stringify!($name), "::queue"), $name::<B, Queue<B>, Library>).strict(),
            Law::new(concat!(stringify!($name), $outside), $name::<B, Queue<B>, Outside>).strict(),
        ]
    };
    (@each $name:ident S) => {
        [
            Law::new(concat!(stringify!($name), "::raw"), $name::<B, gpu_stream::Watched<B::Stream>>),
            Law::new(concat!(stringify!($name), "::queue"), $name::<B, Queue<B>>).strict(),
        ]
    };
}
pub(crate) use register;

/// Opens the device with an ordinal.
pub(super) type Machine<B> = Box<dyn Fn(usize) -> Result<B> + Send + Sync>;

/// A way to get a fresh machine for each law.
pub struct Setup<B> {
    pub(super) name: &'static str,
    seeds: Option<Range<u64>>,
    boot: Arc<dyn Fn(u64) -> Result<Machine<B>> + Send + Sync>,
    add_bodies: AddBodies,
    capabilities: &'static [Capability],
}

impl<B: Backend> Setup<B> {
    /// Machines whose work runs by itself. `boot` gives a function that opens a device by its ordinal.
    pub fn new<M>(name: &'static str, boot: impl Fn() -> Result<M> + Send + Sync + 'static) -> Self
    where
        M: Fn(usize) -> Result<B> + Send + Sync + 'static,
    {
        Self { name, seeds: None, ..Self::seeded(0..1, move |_| boot()) }
    }

    /// Machines whose work runs in an order that a seed picks. Each law runs once for each of `seeds`.
    pub fn seeded<M>(seeds: Range<u64>, boot: impl Fn(u64) -> Result<M> + Send + Sync + 'static) -> Self
    where
        M: Fn(usize) -> Result<B> + Send + Sync + 'static,
    {
        let boot = Arc::new(move |seed| Ok(Box::new(boot(seed)?) as Machine<B>));
        Self { name: "seeded", seeds: Some(seeds), boot, add_bodies: NO_MORE_BODIES, capabilities: &[] }
    }

    /// Sets the name that its tests end in, to tell seeded setups apart.
    #[must_use]
    pub fn with_name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// For a backend with its own kind of kernel code.
    #[must_use]
    pub fn with_bodies(self, add_bodies: AddBodies) -> Self {
        Self { add_bodies, ..self }
    }

    /// Claims what the backend can do beyond the least. By default that is nothing.
    #[must_use]
    pub fn with_capabilities(self, capabilities: &'static [Capability]) -> Self {
        Self { capabilities, ..self }
    }

    /// Why `law` cannot run here, if it needs a capability that was not claimed.
    pub(super) fn reason_to_skip(&self, law: &Law<B>) -> Option<String> {
        law.needs
            .iter()
            .find(|need| !self.capabilities.contains(need))
            .map(|need| format!("needs Capability::{need:?}"))
    }

    pub(super) fn suits(&self, law: &Law<B>) -> bool {
        self.seeds.is_none() || law.schedules == Schedules::All
    }

    /// Runs `law` on this thread, with no watchdog.
    pub fn check(&self, law: &Law<B>) -> Verdict {
        self.check_with(law, &Gates::default())
    }

    pub(super) fn check_with(&self, law: &Law<B>, gates: &Gates) -> Verdict {
        let Some(mut seeds) = self.seeds.clone() else { return self.check_once(law, 0, gates) };
        seeds.try_for_each(|seed| {
            self.check_once(law, seed, gates).map_err(|failure| Failure(format!("with seed {seed}: {failure}")))
        })
    }

    fn check_once(&self, law: &Law<B>, seed: u64, gates: &Gates) -> Verdict {
        let rig = Rig::new((self.boot)(seed)?, self.add_bodies, law.options.clone(), gates)?;
        let verdict = contain(|| (law.body)(&rig)).unwrap_or_else(|panic| Err(Failure(panic.to_string())));
        gates.open_all();
        if verdict.is_err() {
            // Raw work may still be using its memory, and a teardown could block behind whatever went wrong.
            std::mem::forget(rig);
            return verdict;
        }
        match rig.drain() {
            Err(Error::Fault { .. }) if law.faults() => Ok(()),
            drained => drained.map_err(|error| Failure(format!("after the law's end: {error}"))),
        }
    }
}

impl<B> Clone for Setup<B> {
    fn clone(&self) -> Self {
        Self { seeds: self.seeds.clone(), boot: self.boot.clone(), ..*self }
    }
}

impl<B> fmt::Debug for Setup<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("name", &self.name).field("seeds", &self.seeds).finish_non_exhaustive()
    }
}
