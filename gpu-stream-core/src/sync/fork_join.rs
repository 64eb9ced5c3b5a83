//! Running part of a stream's work on a second stream.

use std::ops::Deref;

use crate::{
    base::{Error, Result, Withheld, locks::Mutex, withhold},
    traits::{EventKind, Stream, stream_sync},
};

/// Whether an [`AuxStream`] really has a second stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Aux {
    /// Aux work overlaps primary work.
    #[default]
    On,
    /// Aux work goes to the primary, and forks and joins do nothing. Results are the same.
    Off,
}

/// A primary stream with an aux stream that forks from it and joins it again.
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*, Aux, AuxStream};
/// # let device = Device::<Cpu>::open(0)?;
/// let streams = AuxStream::new(device.queue("primary")?, Aux::On)?;
/// let mut x = streams.primary().zeros::<u8>(4)?;
/// {
///     let (aux, (left, right)) = (streams.scope()?, x.view_mut().split_at(2)?);
///     aux.fill(left, 1)?;
///     streams.primary().fill(right, 2)?;
/// } // joins
/// assert_eq!(streams.primary().download(&x)?.synchronize()?, [1, 1, 2, 2]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[derive(Debug)]
pub struct AuxStream<S: Stream> {
    primary: S,
    second: Option<SecondStream<S>>,
    /// The failure of a join in a guard's drop, which the next fork or join returns.
    unreported: Mutex<Option<(Error, Withheld)>>,
}

/// With an event for each direction, two threads that fork and join at once can only add order.
struct SecondStream<S: Stream> {
    stream: S,
    forked: S::Event,
    joined: S::Event,
}

impl<S: Stream + std::fmt::Debug> std::fmt::Debug for SecondStream<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.stream.fmt(f)
    }
}

impl<S: Stream> AuxStream<S> {
    /// Gives `primary` an aux stream of the same device and priority.
    pub fn new(primary: S, aux: Aux) -> Result<Self> {
        let second = match aux {
            Aux::On => Some(SecondStream {
                stream: primary.sibling()?,
                forked: primary.event(EventKind::Plain)?,
                joined: primary.event(EventKind::Plain)?,
            }),
            Aux::Off => None,
        };
        Ok(Self { primary, second, unreported: Mutex::new(None) })
    }

    /// The primary stream.
    pub fn primary(&self) -> &S {
        &self.primary
    }

    /// The aux stream, which under [`Aux::Off`] is the primary.
    pub fn aux(&self) -> &S {
        self.second.as_ref().map_or(&self.primary, |second| &second.stream)
    }

    /// Orders later aux work after earlier primary work.
    pub fn fork(&self) -> Result<()> {
        self.report()?;
        let Some(second) = &self.second else { return Ok(()) };
        stream_sync(&self.primary, &second.stream, &second.forked)
    }

    /// Orders later primary work after earlier aux work.
    pub fn join(&self) -> Result<()> {
        let Some(second) = &self.second else { return Ok(()) };
        stream_sync(&second.stream, &self.primary, &second.joined)?;
        self.report()
    }

    /// Forks, and gives a guard that stands for the aux stream and joins exactly once.
    pub fn scope(&self) -> Result<Fork<'_, S>> {
        self.fork()?;
        Ok(Fork(self))
    }

    fn report(&self) -> Result<()> {
        let Some((error, faults)) = self.unreported.lock().take() else { return Ok(()) };
        faults.hand_over();
        Err(error)
    }
}

/// The aux stream between a fork and its join. Dropping it joins, on early return and panic too.
///
/// If that join fails, the next fork or join returns the error; [`Fork::join`] returns it at once.
#[derive(Debug)]
#[must_use = "dropping the guard joins at once"]
pub struct Fork<'a, S: Stream>(&'a AuxStream<S>);

impl<S: Stream> Fork<'_, S> {
    /// Joins now.
    pub fn join(self) -> Result<()> {
        std::mem::ManuallyDrop::new(self).0.join()
    }
}

impl<S: Stream> Deref for Fork<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.0.aux()
    }
}

impl<S: Stream> Drop for Fork<'_, S> {
    fn drop(&mut self) {
        if let (Err(error), faults) = withhold(|| self.0.join()) {
            tracing::warn!(%error, "the join at the end of a fork's scope failed");
            *self.0.unreported.lock() = Some((error, faults));
        }
    }
}
