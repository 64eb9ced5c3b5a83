//! One piece of work that a token covers.

use std::{
    sync::{Arc, atomic::Ordering},
    task::Waker,
    time::Duration,
};

use super::HostTask;
use crate::{
    base::{Awaited, Result, UserCode, contain_and_warn},
    sync::reactor::{CompletionList, Forecast, NextPoll, ReactorCore, WaitTimer},
    traits::Event,
};

pub(super) const CALL: &str = "waiting for a token";

/// The completion list in which the worker watches one stream's tokens, or one token of the user's own.
pub(crate) struct TokenList {
    pub(crate) reactor: Arc<ReactorCore>,
    entries: Arc<CompletionList>,
    awaited: Awaited,
    forecast: Forecast,
}

impl TokenList {
    pub(crate) fn new(reactor: &Arc<ReactorCore>) -> Arc<Self> {
        Self::of(Awaited::Device, reactor)
    }

    pub(super) fn external(reactor: &Arc<ReactorCore>) -> Arc<Self> {
        Self::of(Awaited::External, reactor)
    }

    fn of(awaited: Awaited, reactor: &Arc<ReactorCore>) -> Arc<Self> {
        Arc::new(Self { reactor: reactor.clone(), entries: reactor.new_list(), awaited, forecast: Forecast::default() })
    }

    /// The work up to `event`. A higher `rank` must not finish sooner than a lower one.
    pub(crate) fn work(self: &Arc<Self>, rank: u64, event: Arc<dyn Event>) -> Work {
        Work::Polled { event, rank, list: self.clone() }
    }
}

/// A token's own work, or that of one of its children.
#[derive(Clone)]
pub(crate) enum Work {
    /// Work on a stream, or behind a token of the user's own.
    Polled {
        event: Arc<dyn Event>,
        rank: u64,
        list: Arc<TokenList>,
    },
    Host(Arc<HostTask>),
}

impl Work {
    pub(super) fn peek(&self) -> Result<bool> {
        match self {
            Self::Polled { event, .. } => event.peek(),
            Self::Host(task) => task.peek(),
        }
    }

    /// `peek` for a caller that does not speak for the program, and so must not call a user's token.
    pub(super) fn peek_unless_external(&self) -> Result<bool> {
        if self.is_external() { Ok(false) } else { self.peek() }
    }

    pub(super) fn is_external(&self) -> bool {
        matches!(self, Self::Polled { list, .. } if list.awaited == Awaited::External)
    }

    /// Tells the stream that the program now knows this work to be finished.
    pub(crate) fn observe(&self) {
        if let Self::Polled { event, list, .. } = self {
            // The token has its outcome already, and keeps it.
            let _ = event.is_done();
            list.reactor.wait_ended();
        }
    }

    pub(super) fn wait_ended(&self) {
        if let Self::Polled { list, .. } = self {
            list.reactor.wait_ended();
        }
    }

    pub(super) fn needs_polls(&self) -> bool {
        matches!(self, Self::Polled { list, .. } if !list.reactor.has_worker())
    }

    pub(super) fn poll_missed(&self) {
        if let Self::Polled { list, .. } = self {
            list.reactor.poll_missed();
        }
    }

    /// Blocks until the work has an outcome, and gives it. The outer error is the wait's own.
    pub(super) fn block(&self) -> Result<Result<()>> {
        match self {
            Self::Polled { event, list, .. } => {
                let mut polled = Ok(false);
                list.reactor.block(CALL, list.awaited, || {
                    polled = event.peek();
                    Ok(!matches!(polled, Ok(false)))
                })?;
                Ok(polled.map(drop))
            }
            Self::Host(task) => task.block(),
        }
    }

    pub(super) fn note_wait(&self, waited: Duration) {
        if let Self::Polled { list, .. } = self {
            list.forecast.note(waited);
        }
    }

    pub(super) fn next_poll(&self, waker: &Waker, timer: &mut WaitTimer) -> Result<NextPoll> {
        match self {
            Self::Polled { list, .. } => {
                list.reactor.next_poll(CALL, list.awaited, Some((&list.forecast, waker)), timer)
            }
            Self::Host(_) => UserCode::permit(CALL, Awaited::Host).map(|()| NextPoll::WhenWoken),
        }
    }

    /// Has `then` called with the outcome. Says `false`, and drops `then`, if there is an outcome already.
    pub(super) fn watch(&self, then: impl FnOnce(Result<()>) + Send + 'static) -> bool {
        match self {
            Self::Polled { event, rank, list } if self.is_external() => {
                let reactor = list.reactor.clone();
                reactor.watched_external.fetch_add(1, Ordering::AcqRel);
                list.entries.insert(*rank, event.clone(), move |outcome| {
                    contain_and_warn("a waker", || then(outcome));
                    reactor.watched_external.fetch_sub(1, Ordering::AcqRel);
                });
            }
            Self::Polled { event, rank, list } => list.entries.insert(*rank, event.clone(), then),
            Self::Host(task) => return task.watch(then),
        }
        true
    }
}
