//! What every function of the C interface needs.

mod call;
mod handles;
mod pointers;
mod status;

pub(crate) use call::{as_host_function, enter, enter_before_init, export, is_forked, is_per_thread_call};
pub(crate) use handles::{Handle, Handles};
pub(crate) use pointers::{In, Out, UserData};
pub(crate) use status::{Result, Status, require};
