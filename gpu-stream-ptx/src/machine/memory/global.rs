//! The global memory that a launch may touch: its regions, its module's variables, and what a map has.

use crate::{Region, WrittenBytes, module::ModuleCore, observation::MemoryMap, program::Pc};

/// Bytes with no gap that all allow the same. Only [`GlobalMemory`] makes one that is not empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span<'a> {
    start: u64,
    end: u64,
    is_writable: bool,
    /// `None` if all are.
    pub(super) written: Option<&'a WrittenBytes>,
}

impl<'a> Span<'a> {
    /// The row of `region` that starts at `start`.
    fn of(region: &Region<'a>, start: u64) -> Self {
        let written = region.written.filter(|written| !written.is_complete());
        Self { start, end: start.saturating_add(region.width), is_writable: region.is_writable, written }
    }

    #[inline(always)]
    pub(super) fn allows(&self, address: u64, bytes: u64, is_write: bool) -> bool {
        (self.start..self.end).contains(&address) && bytes <= self.end - address && (self.is_writable || !is_write)
    }

    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn is_writable(&self) -> bool {
        self.is_writable
    }
}

/// The span that each instruction used last, as far as they do not collide.
pub(crate) struct SpanCache<'a>([Span<'a>; 64]);

impl Default for SpanCache<'_> {
    fn default() -> Self {
        Self([Span::default(); 64])
    }
}

impl<'a> SpanCache<'a> {
    /// The span that has `address`, if any allows the access there. It may end before the access does.
    #[inline(always)]
    pub(super) fn find(&mut self, global: &GlobalMemory<'a>, pc: Pc, address: u64, is_write: bool) -> Option<Span<'a>> {
        let cached = &mut self.0[pc as usize % 64];
        if !cached.allows(address, 1, is_write) {
            *cached = global.find(address, is_write)?;
        }
        Some(*cached)
    }
}

/// From a region's first byte to one past its last.
pub(super) fn reach(region: &Region<'_>) -> u64 {
    region.height.saturating_sub(1).saturating_mul(region.pitch).saturating_add(region.width)
}

pub(crate) struct GlobalMemory<'a> {
    /// By address, each with the highest end of it and of those before it.
    regions: Vec<(Region<'a>, u64)>,
    module: &'a ModuleCore,
    pub(super) map: Option<&'a dyn MemoryMap>,
}

impl<'a> GlobalMemory<'a> {
    /// # Safety
    /// - The regions, and those of the map, are as [`Kernel::run`](crate::Kernel::run) requires, for as long as this or a span of it lives.
    pub(crate) unsafe fn new(
        regions: impl Iterator<Item = Region<'a>>,
        module: &'a ModuleCore,
        map: Option<&'a dyn MemoryMap>,
    ) -> Self {
        let mut regions: Vec<_> = regions.map(|region| (region, 0)).collect();
        regions.sort_by_key(|(region, _)| region.address);
        let mut highest = 0;
        for (region, end) in &mut regions {
            // Rows with no gaps are one, so that an access to several is checked at once.
            if region.height <= 1 || region.pitch <= region.width {
                (region.width, region.height) = (if region.height == 0 { 0 } else { reach(region) }, 1);
            }
            highest = region.address.saturating_add(reach(region)).max(highest);
            *end = highest;
        }
        Self { regions, module, map }
    }

    pub(super) fn regions(&self) -> impl Iterator<Item = &Region<'a>> {
        self.regions.iter().map(|(region, _)| region)
    }

    /// A writable span is preferred, so that a load finds the shadow of the stores.
    #[inline(never)]
    pub(super) fn find(&self, address: u64, is_write: bool) -> Option<Span<'a>> {
        let before = &self.regions[..self.regions.partition_point(|(region, _)| region.address <= address)];
        let mut found = None;
        for (region, _) in before.iter().rev().take_while(|(_, highest)| *highest > address) {
            let row =
                if region.height == 1 { 0 } else { ((address - region.address) / region.pitch).min(region.height - 1) };
            let span = Span::of(region, region.address + row * region.pitch);
            match span.allows(address, 1, is_write) {
                true if span.is_writable => return Some(span),
                true => found = Some(span),
                false => {}
            }
        }
        let mapped = || self.map?.region_at(address).map(|region| Span::of(&region, region.address));
        found.or_else(|| self.find_variable(address).or_else(mapped).filter(|span| span.allows(address, 1, is_write)))
    }

    /// All of a variable is allowed, unless a region says which parts of it are, and how.
    fn find_variable(&self, address: u64) -> Option<Span<'a>> {
        let all = &self.module.variables.all;
        let variable = all
            .get(all.partition_point(|variable| variable.addresses.end <= address))
            .filter(|variable| variable.addresses.start <= address)?;
        let before_end = self.regions.partition_point(|(region, _)| region.address < variable.addresses.end);
        if self.regions[..before_end].last().is_some_and(|(_, highest)| *highest > variable.addresses.start) {
            return None;
        }
        Some(Span {
            start: variable.addresses.start,
            end: variable.addresses.end,
            is_writable: !variable.is_constant,
            written: None,
        })
    }
}
