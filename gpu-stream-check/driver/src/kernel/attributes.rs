//! `CUfunction_attribute`.

use super::code::Entry;
use crate::{
    abi::{Result, Status, require},
    device::limits::{CAPABILITY, DEFAULT_SHARED_BYTES, MOST_BLOCK_THREADS, MOST_SHARED_BYTES},
};

pub(super) const MAX_THREADS_PER_BLOCK: u32 = 0;
const SHARED_SIZE_BYTES: u32 = 1;
const CONST_SIZE_BYTES: u32 = 2;
const LOCAL_SIZE_BYTES: u32 = 3;
const NUM_REGS: u32 = 4;
const PTX_VERSION: u32 = 5;
const BINARY_VERSION: u32 = 6;
const CACHE_MODE_CA: u32 = 7;
pub(super) const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;
const CLUSTER_SIZE_MUST_BE_SET: u32 = 10;
const REQUIRED_CLUSTER_WIDTH: u32 = 11;
const REQUIRED_CLUSTER_DEPTH: u32 = 13;
pub(super) const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: u32 = 14;
const CLUSTER_SCHEDULING_POLICY_PREFERENCE: u32 = 15;

/// The interpreter allocates none. This many never limit occupancy.
const REGISTERS: i32 = 32;

/// The values that the program has set, by attribute.
#[derive(Clone, Copy, Default)]
pub(super) struct Choices([Option<i32>; CLUSTER_SCHEDULING_POLICY_PREFERENCE as usize + 1]);

impl Choices {
    pub(super) fn or(self, others: Self) -> Self {
        Self(std::array::from_fn(|attribute| self.0[attribute].or(others.0[attribute])))
    }

    pub(super) fn set(&mut self, entry: &Entry, attribute: u32, value: i32) -> Result {
        let allowed = match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                0..=MOST_SHARED_BYTES as i32 - entry.kernel()?.static_shared_memory() as i32
            }
            PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
            REQUIRED_CLUSTER_WIDTH..=REQUIRED_CLUSTER_DEPTH => 0..=i32::MAX,
            NON_PORTABLE_CLUSTER_SIZE_ALLOWED => i32::MIN..=i32::MAX,
            CLUSTER_SCHEDULING_POLICY_PREFERENCE => 0..=2,
            _ => return Err(Status::INVALID_VALUE),
        };
        require(allowed.contains(&value)).map(|()| self.0[attribute as usize] = Some(value))
    }
}

pub(super) fn get(entry: &Entry, choices: &Choices, attribute: u32) -> Result<i32> {
    if let Some(chosen) = choices.0.get(attribute as usize).ok_or(Status::INVALID_VALUE)? {
        return Ok(*chosen);
    }
    let (kernel, version) = (entry.kernel()?, |(major, minor): (u32, u32)| (10 * major + minor) as i32);
    Ok(match attribute {
        // The driver counts only `.maxntid`.
        MAX_THREADS_PER_BLOCK if kernel.required_threads().is_some() => MOST_BLOCK_THREADS as i32,
        MAX_THREADS_PER_BLOCK => kernel.most_threads() as i32,
        SHARED_SIZE_BYTES => kernel.static_shared_memory() as i32,
        CONST_SIZE_BYTES => entry.constant_bytes as i32,
        LOCAL_SIZE_BYTES => kernel.local_memory() as i32,
        NUM_REGS => REGISTERS,
        PTX_VERSION => version(entry.target()),
        BINARY_VERSION => version(CAPABILITY),
        MAX_DYNAMIC_SHARED_SIZE_BYTES => DEFAULT_SHARED_BYTES.saturating_sub(kernel.static_shared_memory()) as i32,
        PREFERRED_SHARED_MEMORY_CARVEOUT => -1,
        CACHE_MODE_CA | CLUSTER_SIZE_MUST_BE_SET.. => 0,
    })
}
