//! The reactors of the devices that share one schedule.
//!
//! A wait on one device may depend on a host step, a callback or a token of another. So it drives them all.

use std::sync::{Arc, Weak};

use super::{ReactorCore, tasks::TaskCount};
use crate::{backend::HostSide, base::locks::Mutex};

#[derive(Default)]
pub(super) struct Peers {
    reactors: Mutex<Vec<Weak<ReactorCore>>>,
    /// Those that callbacks and host steps have spawned.
    pub(super) tasks: TaskCount,
}

impl Peers {
    pub(super) fn add(&self, reactor: &Arc<ReactorCore>) {
        let mut reactors = self.reactors.lock();
        reactors.retain(|reactor| reactor.strong_count() > 0);
        reactors.push(Arc::downgrade(reactor));
    }

    /// In the order in which their devices were opened.
    pub(super) fn reactors(&self) -> Vec<Arc<ReactorCore>> {
        self.reactors.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl HostSide for Peers {
    fn run_host_step(&self) -> bool {
        self.reactors().iter().any(|reactor| reactor.background.give_turn())
    }

    fn is_running(&self) -> bool {
        let reactors = self.reactors();
        let turns = || {
            let workers =
                reactors.iter().flat_map(|reactor| [&reactor.background, &reactor.callbacks, &reactor.tokens]);
            workers.map(|worker| &worker.schedule.turn)
        };
        turns().for_each(|turn| turn.note_stall_of_this_thread());
        turns().any(|turn| turn.may_end_a_wait())
    }
}
