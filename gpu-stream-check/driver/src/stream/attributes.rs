//! A stream's priority and its other hints. They are kept and read back, and change nothing else.

use super::{PRIORITIES, Stream};
use crate::{
    abi::{Handle, In, Out, Result, Status, export, require},
    lock,
};

export! {
    cuStreamGetAttribute | cuStreamGetAttribute_ptsz (stream: Handle, id: u32, value: Out<i32>) =>
        lock(&Stream::get(stream)?.attributes).give(id, &value);
    cuStreamSetAttribute | cuStreamSetAttribute_ptsz (stream: Handle, id: u32, value: In<i32>) =>
        lock(&Stream::get(stream)?.attributes).set(id, &value);
    cuStreamCopyAttributes | cuStreamCopyAttributes_ptsz (target: Handle, source: Handle) => copy(&*Stream::get(target)?, &*Stream::get(source)?);
}

/// `CUstreamAttrID`.
const ACCESS_POLICY_WINDOW: u32 = 1;
const SYNCHRONIZATION_POLICY: u32 = 3;
const PRIORITY: u32 = 8;
const DOMAIN_MAP: u32 = 9;
const DOMAIN: u32 = 10;

#[derive(Clone)]
pub(super) struct Attributes {
    access_policy_window: [u64; 4],
    synchronization_policy: i32,
    pub(super) priority: i32,
    domain_map: [u8; 2],
    domain: i32,
}

impl Attributes {
    pub(super) fn new(priority: i32) -> Self {
        let priority = nearest_priority(priority);
        Self { access_policy_window: [0; 4], synchronization_policy: -1, priority, domain_map: [0, 1], domain: 0 }
    }

    fn give(&self, id: u32, value: &Out<i32>) -> Result {
        match id {
            ACCESS_POLICY_WINDOW => value.cast().set(self.access_policy_window),
            SYNCHRONIZATION_POLICY => value.set(self.synchronization_policy),
            PRIORITY => value.set(self.priority),
            DOMAIN_MAP => value.cast().set(self.domain_map),
            DOMAIN => value.set(self.domain),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    fn set(&mut self, id: u32, value: &In<i32>) -> Result {
        match (id, value.get()?) {
            (ACCESS_POLICY_WINDOW, _) => self.access_policy_window = value.cast().get()?,
            (SYNCHRONIZATION_POLICY, policy @ 1..=4) => self.synchronization_policy = policy,
            (PRIORITY, priority) => self.priority = nearest_priority(priority),
            (DOMAIN_MAP, _) => self.domain_map = value.cast().get()?,
            (DOMAIN, domain @ 0..=1) => self.domain = domain,
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }
}

fn nearest_priority(priority: i32) -> i32 {
    priority.clamp(*PRIORITIES.start(), *PRIORITIES.end())
}

fn copy(target: &Stream, source: &Stream) -> Result {
    require(target.context.handle == source.context.handle)?;
    let attributes = lock(&source.attributes).clone();
    *lock(&target.attributes) = attributes;
    Ok(())
}
