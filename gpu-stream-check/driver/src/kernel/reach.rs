//! The memory that one run of a kernel reaches.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex},
};

use gpu_stream_ptx::{
    Region,
    observation::{Footprint, LINE_BYTES, MemoryMap},
};

use super::module::Module;
use crate::{
    context::Context,
    engine::Run,
    lock,
    memory::{Allocation, MemoryKind, table},
    races::{Access, ByteSet},
    report::CallSite,
};

/// Whether the kernels of `context` can touch `allocation`.
pub(crate) fn can_reach(context: &Context, allocation: &Allocation) -> bool {
    allocation.device == context.device.ordinal
        || allocation.is_visible_to_host()
        || context.has_peer(allocation.context)
        || allocation.is_shared_with(context.device)
        // Who could reach it is forgotten, and the use is the finding.
        || allocation.freed().is_some()
}

fn is_writable(allocation: &Allocation) -> bool {
    match allocation.kind {
        MemoryKind::Variable { is_constant, .. } => !is_constant,
        _ => !allocation.is_registered_read_only(),
    }
}

pub(super) struct Reach<'a> {
    module: &'a Module,
    /// Of the launch.
    site: CallSite,
    /// What the kernel has asked for, by its start. Nothing is removed or replaced while the kernel runs.
    reached: Mutex<BTreeMap<u64, Arc<Allocation>>>,
}

impl<'a> Reach<'a> {
    pub(super) fn new(module: &'a Module, site: CallSite) -> Self {
        Self { module, site, reached: Mutex::default() }
    }

    fn keep_if_reachable(&self, allocation: Arc<Allocation>) -> Option<&Allocation> {
        can_reach(&self.module.context, &allocation).then(|| {
            let kept = Arc::as_ptr(lock(&self.reached).entry(allocation.addresses.start).or_insert(allocation));
            // SAFETY: `reached` keeps it for as long as `self` lives.
            unsafe { &*kept }
        })
    }

    pub(super) fn has_host_memory(&self) -> bool {
        lock(&self.reached).values().any(|allocation| allocation.is_visible_to_host())
    }

    /// Tells `run` of each allocation's part in `footprint`.
    pub(super) fn touch(self, footprint: &Footprint, run: &mut Run<'_>) {
        let accesses = [
            (Access::Read, &footprint.reads),
            (Access::Write, &footprint.writes),
            (Access::Poll, &footprint.strong_reads),
            (if footprint.has_released { Access::Release } else { Access::Atomic }, &footprint.strong_writes),
        ];
        let (mut reached, variables) = (lock(&self.reached), &self.module.variables);
        // The interpreter finds its own module's variables without asking. No two of them share a line.
        let all_variables = self.module.code.ptx.memory();
        for (line, _) in accesses.iter().flat_map(|(_, lines)| lines_within(lines, &all_variables)) {
            let variable = &variables[variables.partition_point(|it| it.addresses.end <= line * LINE_BYTES)];
            reached.entry(variable.addresses.start).or_insert_with(|| variable.clone());
        }
        for allocation in reached.values() {
            for (access, lines) in accesses {
                let bytes = bytes_within(lines, &allocation.addresses);
                if !bytes.is_empty() {
                    run.touch(allocation, access, bytes);
                }
            }
        }
        if footprint.has_fenced {
            run.note_fence();
        }
    }
}

impl MemoryMap for Reach<'_> {
    fn region_at(&self, address: u64) -> Option<Region<'_>> {
        let allocation = self.keep_if_reachable(table::find(address)?)?;
        let mut region = Region::read_only("", allocation.addresses.start, allocation.len());
        region.is_writable = is_writable(allocation);
        // Of freed memory, the use is the finding.
        region.written = allocation.written.as_ref().filter(|_| allocation.freed().is_none());
        Some(region)
    }

    fn is_padding(&self, Range { start, end }: Range<u64>) -> bool {
        let [before, _] = table::around(start);
        let has_them =
            |allocation: &Arc<Allocation>| allocation.padding().contains(&start) && end <= allocation.padding().end;
        before.filter(has_them).and_then(|allocation| self.keep_if_reachable(allocation)).is_some()
    }

    fn named_near(&self, address: u64) -> Vec<(String, Range<u64>)> {
        // The interpreter knows which variables a stray address may be meant for.
        let is_named = |near: &Arc<Allocation>| {
            !matches!(near.kind, MemoryKind::Variable { .. }) || near.addresses.contains(&address)
        };
        table::around(address)
            .into_iter()
            .flatten()
            .filter(is_named)
            .map(|near| (near.name_for(self.site), near.addresses.clone()))
            .collect()
    }
}

/// Those that have any of `addresses`.
fn lines_within<'l>(lines: &'l [(u64, u64)], addresses: &Range<u64>) -> &'l [(u64, u64)] {
    let index = |number: u64| lines.partition_point(|(line, _)| *line < number);
    if addresses.is_empty() {
        return &[];
    }
    &lines[index(addresses.start / LINE_BYTES)..index(addresses.end.div_ceil(LINE_BYTES))]
}

fn bytes_within(lines: &[(u64, u64)], addresses: &Range<u64>) -> ByteSet {
    let mut bytes = ByteSet::default();
    for (line, mask) in lines_within(lines, addresses) {
        let start = line * LINE_BYTES;
        let (before, after) =
            (addresses.start.saturating_sub(start), (start + LINE_BYTES).saturating_sub(addresses.end));
        bytes.push_line(start, mask & u64::MAX << before & u64::MAX >> after);
    }
    bytes
}
