//! One piece of work that a token covers.

use std::sync::{Arc, atomic::Ordering};

use super::HostTask;
use crate::{
    base::{Awaited, Result, UserCode, bookkeeping, contain_and_warn},
    sync::reactor::{CompletionList, NextPoll, ReactorCore, WaitTimer},
    traits::Event,
};

pub(super) const CALL: &str = "waiting for a token";

/// The completion list in which the worker watches one stream's tokens, or one token of the user's own.
pub(crate) struct TokenList {
    pub(crate) reactor: Arc<ReactorCore>,
    entries: Arc<CompletionList>,
    awaited: Awaited,
}

impl TokenList {
    pub(crate) fn new(reactor: &Arc<ReactorCore>) -> Arc<Self> {
        Arc::new(Self { reactor: reactor.clone(), entries: reactor.new_token_list(), awaited: Awaited::Device })
    }

    pub(super) fn external(reactor: &Arc<ReactorCore>) -> Arc<Self> {
        Arc::new(Self { reactor: reactor.clone(), entries: reactor.new_external_list(), awaited: Awaited::External })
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
    /// The release of a token that was merged meanwhile. It may end on a thread of `reactor`.
    Release {
        task: Arc<HostTask>,
        reactor: Option<Arc<ReactorCore>>,
    },
}

impl Work {
    pub(super) fn peek(&self) -> Result<bool> {
        match self {
            Self::Polled { event, .. } => event.peek(),
            Self::Host(task) | Self::Release { task, .. } => task.peek(),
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

    pub(super) fn reactor(&self) -> Option<&Arc<ReactorCore>> {
        match self {
            Self::Polled { list, .. } => Some(&list.reactor),
            Self::Host(_) => None,
            Self::Release { reactor, .. } => reactor.as_ref(),
        }
    }

    pub(super) fn needs_polls(&self) -> bool {
        matches!(self, Self::Polled { list, .. } if !list.reactor.has_worker())
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Polled { event, .. }, Self::Polled { event: other, .. }) => Arc::ptr_eq(event, other),
            (Self::Host(task), Self::Host(other)) | (Self::Release { task, .. }, Self::Release { task: other, .. }) => {
                Arc::ptr_eq(task, other)
            }
            _ => false,
        }
    }

    /// Blocks until the work has an outcome, and gives it. The outer error is the wait's own.
    pub(super) fn block(&self) -> Result<Result<()>> {
        match self {
            Self::Polled { event, list, .. } => {
                let mut polled = Ok(false);
                list.reactor.block(CALL, list.awaited, || {
                    polled = bookkeeping(|| event.peek());
                    Ok(!matches!(polled, Ok(false)))
                })?;
                Ok(polled.map(drop))
            }
            Self::Host(task) | Self::Release { task, .. } => task.block(),
        }
    }

    pub(super) fn next_poll(&self, timer: &mut WaitTimer) -> Result<NextPoll> {
        match self {
            Self::Polled { list, .. } => list.reactor.next_poll(CALL, list.awaited, timer),
            Self::Host(task) | Self::Release { task, .. } => {
                UserCode::permit(CALL, task.awaited).map(|()| NextPoll::WhenWoken)
            }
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
            Self::Host(task) | Self::Release { task, .. } => return task.watch(then),
        }
        true
    }
}
