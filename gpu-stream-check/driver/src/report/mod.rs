//! Settings, call sites, and messages to the command.

mod channel;
mod loaded;
mod protocol;
mod site;
mod trace;

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    sync::{LazyLock, Mutex},
};

pub(crate) use channel::settings;
pub(crate) use loaded::Loaded;
use protocol::Message;
pub(crate) use protocol::{Finding, Kind, Settings};
pub(crate) use site::CallSite;
pub(crate) use trace::trace;

use crate::{abi::Status, lock};

impl Settings {
    pub(crate) fn allows(&self, kind: Kind) -> bool {
        self.allowed.contains(&kind)
    }
}

/// Reports it once, unless its kind is allowed.
pub(crate) fn finding(finding: Finding) {
    static SENT: LazyLock<Mutex<HashSet<(Kind, String)>>> = LazyLock::new(Mutex::default);
    // Held until it is sent, as another thread that meets the same mistake may then end the process.
    let mut sent = lock(&SENT);
    if !settings().allows(finding.kind) && sent.insert((finding.kind, finding.key.clone())) {
        channel::send(&Message::Finding(finding));
    }
}

/// Tells the user something that is no finding, once.
pub(crate) fn notice(text: impl fmt::Display) {
    static SENT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let text = text.to_string();
    let mut sent = lock(&SENT);
    if sent.insert(text.clone()) {
        channel::send(&Message::Notice(text));
    }
}

/// Says that `what` is not supported, and gives the usual code for that.
pub(crate) fn unsupported(what: impl fmt::Display) -> Status {
    notice(format_args!("{what} is not supported"));
    Status::NOT_SUPPORTED
}

/// Says that the stand-in itself has failed.
pub(crate) fn internal_error(place: impl fmt::Display, cause: impl fmt::Display) -> Status {
    notice(format_args!("the stand-in has a bug, in {place}: {cause}"));
    Status::UNKNOWN
}
