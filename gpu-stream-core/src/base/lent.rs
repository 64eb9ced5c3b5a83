//! Keeping a program's value for it, and handing it back if the call is refused.

use std::sync::Arc;

use super::{Refused, Result, locks::Mutex};

/// A value that stays in one place until the last clone of this is dropped. It is `Sync` if the value is `Send`.
#[derive(Debug)]
#[doc(hidden)]
pub struct Lent<O>(Arc<Mutex<Option<O>>>);

impl<O> Lent<O> {
    pub(crate) fn with<R>(&self, visit: impl FnOnce(&mut O) -> R) -> R {
        visit(self.0.lock().as_mut().expect("it is taken back only after `make`"))
    }
}

impl<O> Clone for Lent<O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Lets `make` keep `owner`, unless it fails.
#[doc(hidden)]
pub fn lend<O, R>(owner: O, make: impl FnOnce(&Lent<O>) -> Result<R>) -> Result<R, Refused<O>> {
    let owner = Lent(Arc::new(Mutex::new(Some(owner))));
    make(&owner).map_err(|error| Refused::new(error, owner.0.lock().take().expect("only this takes it")))
}
