//! The host's access to pinned memory.
//!
//! A guard is entered in the buffer's ledger under the same lock that finds its hazards, so every
//! submission is either waited for or refused. It leaves no record: it is over before a conflicting
//! submission is accepted.

use std::{
    fmt,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    panic::Location,
    sync::Arc,
};

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{Allocation, HostAccess, Pinned, PinnedPlace, Span, View, ViewMut, allocation::GuardEntry};
use crate::{
    Access, Backend, Race, RaceSide, Result, Token, Waits,
    order::{Clock, OpName, Site},
    timeline::Position,
    user_code::Awaited,
};

/// An entry in a ledger's guards.
struct Claim<B: Backend> {
    allocation: Arc<Allocation<B>>,
    entry: GuardEntry,
}

impl<B: Backend> Drop for Claim<B> {
    fn drop(&mut self) {
        let guards = &mut self.allocation.ledger.lock().guards;
        if let Some(index) = guards.iter().position(|entry| *entry == self.entry) {
            guards.swap_remove(index);
        }
    }
}

/// A claim whose hazards may still run.
struct Request<B: Backend> {
    claim: Claim<B>,
    hazards: SmallVec<[Position<B>; 4]>,
}

impl<B: Backend> Request<B> {
    #[track_caller]
    fn new(span: Span<'_, B>, access: Access) -> Result<Self> {
        let entry = GuardEntry { range: span.range(), access, taken_at: Location::caller() };
        let mut hazards = SmallVec::new();
        let mut ledger = span.allocation.ledger.lock();
        ledger.check_guards(&entry.range, access)?;
        if span.allocation.device.waits == Waits::Auto {
            let add = |record: &crate::order::Record<_>, _| Position::add_to(&mut hazards, &record.author, record.seq);
            ledger.history.for_each_conflict(&entry.range, access, add);
        } else if let Some(hazard) = ledger.history.first_hazard(&entry.range, access, &Clock::default()) {
            let site = Site { name: &OpName::Builtin("host access"), location: entry.taken_at };
            return Err(Race::error(ledger.identity(), hazard, RaceSide::new(access, None, site)));
        }
        ledger.guards.push(entry.clone());
        Ok(Self { claim: Claim { allocation: span.allocation.clone(), entry }, hazards })
    }

    fn block(self) -> Result<Held<B>> {
        for Position { timeline, seq } in &self.hazards {
            timeline.tokens.hub.block("waiting to access pinned memory", Awaited::Device, || timeline.poll(*seq))?;
        }
        Held::new(self.claim)
    }

    async fn finish(self) -> Result<Held<B>> {
        Token::of_works(self.hazards.into_iter().map(Position::into_work).collect()).await?;
        Held::new(self.claim)
    }
}

/// A claim whose hazards have finished.
struct Held<B: Backend> {
    // Declared first, so that it ends before the claim lets submissions in.
    access: HostAccess<B>,
    claim: Claim<B>,
}

impl<B: Backend> Held<B> {
    fn new(claim: Claim<B>) -> Result<Self> {
        let GuardEntry { range, access, .. } = &claim.entry;
        let access =
            Span { allocation: &claim.allocation, start: range.start, len: range.len() }.host_access(*access)?;
        Ok(Self { access, claim })
    }

    fn elements<T>(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.access.address.as_ptr(), self.claim.entry.range.len())
    }
}

/// The host's shared access to pinned elements. While it lives, submissions that write them are refused.
#[must_use]
pub struct ReadGuard<'a, B: Backend, T>(Held<B>, PhantomData<&'a [T]>);

/// The host's exclusive access to pinned elements. While it lives, submissions that touch them are refused.
#[must_use]
pub struct WriteGuard<'a, B: Backend, T>(Held<B>, PhantomData<&'a mut [T]>);

macro_rules! guard_methods {
    ($guard:ident) => {
        impl<B: Backend, T: Pod> $guard<'_, B, T> {
            /// A guard that borrows nothing: it keeps the memory alive, and can go to a thread or a token.
            pub fn into_owned(self) -> $guard<'static, B, T> {
                $guard(self.0, PhantomData)
            }
        }

        impl<B: Backend, T: Pod> Deref for $guard<'_, B, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the claim keeps the memory, which was zeroed when it was made, and is aligned for
                // `T`. Earlier writers have finished, and the ledger refuses new ones.
                unsafe { &*self.0.elements() }
            }
        }

        impl<B: Backend, T: Pod + fmt::Debug> fmt::Debug for $guard<'_, B, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}

guard_methods!(ReadGuard);
guard_methods!(WriteGuard);

impl<B: Backend, T: Pod> DerefMut for WriteGuard<'_, B, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`; and a write claim conflicts with every other access.
        unsafe { &mut *self.0.elements() }
    }
}

impl<'a, B: Backend, T: Pod> View<'a, B, T, PinnedPlace> {
    /// [`Pinned::read`] for this range.
    #[track_caller]
    pub fn read(self) -> Result<ReadGuard<'a, B, T>> {
        Ok(ReadGuard(Request::new(self.span, Access::Read)?.block()?, PhantomData))
    }

    /// [`Pinned::read_async`] for this range.
    #[track_caller]
    pub fn read_async(self) -> impl Future<Output = Result<ReadGuard<'a, B, T>>> + Send {
        let request = Request::new(self.span, Access::Read);
        async { Ok(ReadGuard(request?.finish().await?, PhantomData)) }
    }
}

impl<'a, B: Backend, T: Pod> ViewMut<'a, B, T, PinnedPlace> {
    /// [`Pinned::write`] for this range.
    #[track_caller]
    pub fn write(self) -> Result<WriteGuard<'a, B, T>> {
        Ok(WriteGuard(Request::new(self.span, Access::Write)?.block()?, PhantomData))
    }

    /// [`Pinned::write_async`] for this range.
    #[track_caller]
    pub fn write_async(self) -> impl Future<Output = Result<WriteGuard<'a, B, T>>> + Send {
        let request = Request::new(self.span, Access::Write);
        async { Ok(WriteGuard(request?.finish().await?, PhantomData)) }
    }
}

impl<B: Backend, T: Pod> Pinned<B, T> {
    /// Lets the host read. Under [`Waits::Auto`] it blocks until earlier writes have finished; under
    /// [`Waits::Strict`] it is refused unless the program has observed that.
    #[track_caller]
    pub fn read(&self) -> Result<ReadGuard<'_, B, T>> {
        self.view().read()
    }

    /// Lets the host write. Like [`read`](Self::read), but earlier reads count too.
    #[track_caller]
    pub fn write(&mut self) -> Result<WriteGuard<'_, B, T>> {
        self.view_mut().write()
    }

    /// [`read`](Self::read) as a future. The access takes its place in the order at this call.
    #[track_caller]
    pub fn read_async(&self) -> impl Future<Output = Result<ReadGuard<'_, B, T>>> + Send {
        self.view().read_async()
    }

    /// [`write`](Self::write) as a future. The access takes its place in the order at this call.
    #[track_caller]
    pub fn write_async(&mut self) -> impl Future<Output = Result<WriteGuard<'_, B, T>>> + Send {
        self.view_mut().write_async()
    }
}
