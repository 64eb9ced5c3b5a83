//! Loads, stores and atomics, with their checks.
//!
//! Nearly always all lanes of an access lie in one piece of memory, and one check does for them all: `together`. Whatever that
//! declines, and so every mistake, goes through `lane_by_lane`.

mod describe;
mod global;
mod lane_by_lane;
mod raw;
mod recorder;
mod shadowing;
mod shared;
mod together;

pub(super) use global::{GlobalMemory, SpanCache};
pub(super) use recorder::Recorder;
pub(super) use shared::SharedMemory;

use crate::{
    Space,
    address::{LOCAL_WINDOW, PARAMETERS_START, SHARED_WINDOW},
    program::AddressSpace,
};

/// One lane's value, lowest word first.
type Words = [u32; 8];

/// Where an access to `address` in `space` goes, and the address there. The frame starts at `stack_base`.
#[inline(always)]
fn resolve(space: AddressSpace, address: u64, stack_base: u32) -> (Space, u64) {
    let local =
        |address: u32| (if address < PARAMETERS_START { Space::Local } else { Space::Parameter }, address.into());
    match (space, (address >> 32) as u32) {
        (AddressSpace::Shared, _) | (AddressSpace::Generic, SHARED_WINDOW) => (Space::Shared, (address as u32).into()),
        (AddressSpace::Local, _) | (AddressSpace::Generic, LOCAL_WINDOW) => local(address as u32),
        (AddressSpace::Frame, _) => local(stack_base.wrapping_add(address as u32)),
        (AddressSpace::Global | AddressSpace::Generic, _) => (Space::Global, address),
    }
}
