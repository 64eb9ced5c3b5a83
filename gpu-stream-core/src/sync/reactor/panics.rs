//! The panics of user code that had no caller to go to.

use crate::base::{Error, locks::Mutex};

const MOST_KEPT: usize = 64;

#[derive(Default)]
pub(crate) struct Panics(Mutex<Vec<Error>>);

impl Panics {
    pub(crate) fn report(&self, error: Error) {
        tracing::warn!(%error, "a callback or a host step panicked");
        let mut kept = self.0.lock();
        if kept.len() < MOST_KEPT {
            kept.push(error);
        }
    }

    pub(crate) fn take(&self) -> Vec<Error> {
        std::mem::take(&mut self.0.lock())
    }
}
