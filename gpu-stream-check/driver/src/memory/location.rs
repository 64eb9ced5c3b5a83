//! Where memory is, or who accesses it.

use crate::{
    abi::{Result, Status},
    device::{self, Device},
};

/// `CUmemLocation`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Location {
    pub(super) kind: u32,
    pub(super) id: i32,
}

/// `CUmemLocationType`.
const DEVICE: u32 = 1;
const HOST: u32 = 2;
const HOST_NUMA: u32 = 3;
const HOST_NUMA_CURRENT: u32 = 4;

/// Values of a `CUdevice`.
const CPU: i32 = -1;
pub(super) const NO_DEVICE: i32 = -2;

impl Location {
    /// `device` may be the CPU.
    pub(crate) fn of(device: i32) -> Self {
        Self { kind: if device == CPU { HOST } else { DEVICE }, id: device }
    }

    pub(super) fn is_host(self) -> bool {
        matches!(self.kind, HOST..=HOST_NUMA_CURRENT)
    }

    pub(crate) fn device(self) -> Result<&'static Device> {
        if self.kind == DEVICE { device::get(self.id) } else { Err(Status::INVALID_VALUE) }
    }

    /// Checks it, and gives the one way to say the same. The host has one NUMA node.
    pub(super) fn canonical(self) -> Result<Self> {
        match (self.kind, self.id) {
            (HOST, _) => Ok(Self::of(CPU)),
            (HOST_NUMA, 0) | (HOST_NUMA_CURRENT, _) => Ok(Self { kind: HOST_NUMA, id: 0 }),
            _ => self.device().map(|_| self),
        }
    }

    /// As a `CUdevice`.
    pub(super) fn ordinal(self) -> i32 {
        match self.kind {
            DEVICE => self.id,
            _ if self.is_host() => CPU,
            _ => NO_DEVICE,
        }
    }
}
