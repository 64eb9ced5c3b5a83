//! The host's access to pinned memory.
//!
//! A guard is registered with its allocation under the same lock that finds its hazards, so every submission is either
//! waited for or refused. It leaves no record in the history: it ends before a conflicting submission is accepted.

use std::panic::Location;

use super::{AllocationState, HostAccess, OwnedSpan, Span};
use crate::{
    backend::Backend,
    base::{Access, Awaited, OpName, Result, Site},
    engine::timeline::Timeline,
    order::{Clock, Hazards, Position, Positions, resolve},
    sync::Token,
};

/// An entry in an allocation's set of guards. While it lives, submissions that conflict with it are refused.
pub(crate) struct GuardRegistration<B: Backend> {
    memory: OwnedSpan<B>,
    access: Access,
    taken_at: &'static Location<'static>,
}

impl<B: Backend> GuardRegistration<B> {
    /// `state` is that of the span's allocation.
    pub(crate) fn new(
        state: &mut AllocationState<B>,
        span: Span<'_, B>,
        access: Access,
        taken_at: &'static Location<'static>,
    ) -> Self {
        state.guards.insert(&span.range(), access, taken_at);
        Self { memory: OwnedSpan::new(span), access, taken_at }
    }
}

impl<B: Backend> Drop for GuardRegistration<B> {
    fn drop(&mut self) {
        let span = self.memory.span();
        span.allocation.state.lock().guards.remove(&span.range(), self.access, self.taken_at);
    }
}

/// A registered guard whose hazards may still run.
pub(crate) struct GuardRequest<B: Backend> {
    registration: GuardRegistration<B>,
    hazards: Positions<Timeline<B>>,
}

impl<B: Backend> GuardRequest<B> {
    #[track_caller]
    pub(crate) fn new(span: Span<'_, B>, access: Access) -> Result<Self> {
        span.allocation.device.reactor_core().process.check()?;
        let site = Site { name: &OpName::Builtin("host access"), location: Location::caller() };
        // The host follows only what has settled, which no history reports as a conflict. So its clock is empty.
        let (clock, mut hazards) = (Clock::default(), Hazards::default());
        let new = span.with_access(access).made_at(site, &clock);
        let mut state = span.allocation.state.lock();
        state.check_access(&new.extent, access)?;
        resolve(span.allocation.device.waits, (&state.name, &state.history), None, &new, &mut hazards)?;
        let registration = GuardRegistration::new(&mut state, span, access, site.location);
        drop(state);
        hazards.positions.iter().try_for_each(|hazard| hazard.submit_if_deferred(site.into()))?;
        Ok(Self { registration, hazards: hazards.positions })
    }

    /// Blocks until the hazards have finished.
    pub(crate) fn block(self) -> Result<HostGuard<B>> {
        for Position { queue, seq } in self.hazards.iter() {
            queue.tokens.reactor.block("waiting to access pinned memory", Awaited::Device, || queue.poll(*seq))?;
        }
        HostGuard::new(self.registration)
    }

    /// [`block`](Self::block) as a future.
    pub(crate) async fn finish(self) -> Result<HostGuard<B>> {
        Token::of_works(self.hazards.iter().cloned().map(Position::into_work).collect()).await?;
        HostGuard::new(self.registration)
    }
}

/// A registered guard whose hazards have finished: the host may touch its elements.
pub(crate) struct HostGuard<B: Backend> {
    // Declared first, so that it ends before the registration lets submissions in.
    access: HostAccess<B>,
    registration: GuardRegistration<B>,
}

impl<B: Backend> HostGuard<B> {
    fn new(registration: GuardRegistration<B>) -> Result<Self> {
        Ok(Self { access: registration.memory.span().host_access(registration.access)?, registration })
    }

    pub(crate) fn elements<T>(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(
            self.access.address.as_ptr(),
            self.registration.memory.span().bytes / size_of::<T>(),
        )
    }
}
