//! A device's name, UUID and PCI address.

use std::ffi::c_char;

use super::{all, get};
use crate::abi::{In, Out, Result, Status, export, require};

export! {
    cuDeviceGetName(name: Out<u8>, len: i32, device: i32) => get(device).and_then(|_| write_truncated(NAME, &name, len));
    cuDeviceGetUuid | cuDeviceGetUuid_v2 (uuid: Out<[u8; 16]>, device: i32) => uuid.set(get(device)?.identity.uuid().to_be_bytes());
    cuDeviceGetPCIBusId(text: Out<u8>, len: i32, device: i32) => write_pci_address(get(device)?.identity, &text, len);
    cuDeviceGetByPCIBusId(device: Out<i32>, text: In<c_char>) => device.set_with(|| at_pci_address(&text.text()?.to_string_lossy()));
}

/// No report of a run can be taken for that of a real card.
const NAME: &str = "gpu-stream-check stand-in";

/// A device's place in the machine, which `CUDA_VISIBLE_DEVICES` does not change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity(pub(super) usize);

impl Identity {
    pub(super) fn index(self) -> i32 {
        self.0 as i32
    }

    /// Its domain and its slot are zero.
    pub(super) fn pci_bus(self) -> i32 {
        self.index() + 1
    }

    /// They differ in the first bytes, as a prefix may stand for one.
    fn uuid(self) -> u128 {
        (self.pci_bus() as u128) << 120 | u128::from_be_bytes(*b"\0gpu-stream-chck")
    }

    /// By an entry of `CUDA_VISIBLE_DEVICES`: its index, or a prefix of its UUID.
    pub(super) fn is_named_by(self, entry: &str) -> bool {
        match entry.strip_prefix("GPU-") {
            Some(prefix) => format!("{:032x}", self.uuid()).starts_with(&prefix.replace('-', "").to_lowercase()),
            None => entry.parse() == Ok(self.0),
        }
    }
}

fn write_truncated(text: &str, buffer: &Out<u8>, len: i32) -> Result {
    require(len > 0)?;
    text.bytes().take(len as usize - 1).chain([0]).enumerate().try_for_each(|(index, byte)| buffer.set_at(index, byte))
}

fn write_pci_address(identity: Identity, buffer: &Out<u8>, len: i32) -> Result {
    let text = format!("0000:{:02X}:00.0", identity.pci_bus());
    write_truncated(&text, buffer, len)?;
    require(text.len() < len as usize)
}

/// `text` is `domain:bus:slot.function`, or that without its domain or its function.
fn at_pci_address(text: &str) -> Result<i32> {
    let numbers = text.split([':', '.']).map(|number| i32::from_str_radix(number, 16).or(Err(Status::INVALID_VALUE)));
    let address = match (&numbers.collect::<Result<Vec<_>>>()?[..], text.contains('.')) {
        (&[domain, bus, slot, _], true) | (&[domain, bus, slot], false) => (domain, bus, slot),
        (&[bus, slot, _], true) => (0, bus, slot),
        _ => return Err(Status::INVALID_VALUE),
    };
    let found = all().iter().position(|device| address == (0, device.identity.pci_bus(), 0));
    found.map(|ordinal| ordinal as i32).ok_or(Status::INVALID_DEVICE)
}
