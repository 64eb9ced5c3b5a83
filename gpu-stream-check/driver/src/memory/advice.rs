//! Hints on managed memory. They are checked, kept and read back, and move nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use super::{
    Allocation,
    device_memory::{ATTACH_GLOBAL, ATTACH_HOST, live, live_starting_at},
    location::{Location, NO_DEVICE},
};
use crate::{
    abi::{Handle, In, Out, Result, Status, export, require},
    context::Context,
    engine::Command,
    lock,
    stream::{Stream, StreamKind},
};

export! {
    cuMemAdvise(address: u64, bytes: u64, advice: u32, device: i32) => advise(address, bytes, advice, Location::of(device));
    cuMemAdvise_v2(address: u64, bytes: u64, advice: u32, location: Location) => advise(address, bytes, advice, location);
    cuMemPrefetchAsync | cuMemPrefetchAsync_ptsz (address: u64, bytes: u64, device: i32, stream: Handle) =>
        prefetch(address, bytes, Location::of(device), stream);
    cuMemPrefetchAsync_v2 | cuMemPrefetchAsync_v2_ptsz (address: u64, bytes: u64, location: Location, flags: u32, stream: Handle) =>
        require(flags == 0).and_then(|()| prefetch(address, bytes, location, stream));
    cuStreamAttachMemAsync | cuStreamAttachMemAsync_ptsz (stream: Handle, address: u64, bytes: u64, flags: u32) =>
        attach(&*Stream::get(stream)?, address, bytes, flags);
    cuMemRangeGetAttribute(value: Out<i32>, size: usize, id: u32, address: u64, bytes: u64) =>
        Pages::with(address, bytes)?.common_advice().give(id, &value, size);
    cuMemRangeGetAttributes(values: In<Out<i32>>, sizes: In<usize>, ids: In<u32>, count: usize, address: u64, bytes: u64) => {
        let advice = Pages::with(address, bytes)?.common_advice();
        require(count != 0)?;
        (0..count).try_for_each(|index| advice.give(ids.at(index)?, &values.at(index)?, sizes.at(index)?))
    };
}

const PAGE_BYTES: u64 = 4096;
const ATTACH_SINGLE: u32 = 4;

#[derive(Clone, Default)]
pub(super) struct Advice {
    is_read_mostly: bool,
    preferred: Location,
    last_prefetch: Location,
    /// Each as a `CUdevice`, unsigned so that the CPU comes last.
    accessors: BTreeSet<u32>,
}

/// Each entry holds from its page up to the next entry's.
pub(super) type AdviceByPage = BTreeMap<u64, Advice>;

impl Advice {
    fn intersection(self, other: &Self) -> Self {
        let if_same = |one, other| if one == other { one } else { Location::default() };
        Self {
            is_read_mostly: self.is_read_mostly && other.is_read_mostly,
            preferred: if_same(self.preferred, other.preferred),
            last_prefetch: if_same(self.last_prefetch, other.last_prefetch),
            accessors: &self.accessors & &other.accessors,
        }
    }

    /// `id` is a `CUmem_range_attribute`.
    fn give(&self, id: u32, value: &Out<i32>, size: usize) -> Result {
        let id_of = |location: Location| if location == Location::default() { NO_DEVICE } else { location.id };
        let single = match id {
            1 => self.is_read_mostly.into(),
            2 => self.preferred.ordinal(),
            3 => return self.give_accessors(value, size),
            4 => self.last_prefetch.ordinal(),
            5 => self.preferred.kind as i32,
            6 => id_of(self.preferred),
            7 => self.last_prefetch.kind as i32,
            8 => id_of(self.last_prefetch),
            _ => return Err(Status::INVALID_VALUE),
        };
        require(size == size_of::<i32>()).and_then(|()| value.set(single))
    }

    fn give_accessors(&self, list: &Out<i32>, size: usize) -> Result {
        require(size != 0 && size.is_multiple_of(size_of::<i32>()))?;
        let devices = self.accessors.iter().map(|&device| device as i32).chain(std::iter::repeat(NO_DEVICE));
        (0..size / size_of::<i32>()).zip(devices).try_for_each(|(index, device)| list.set_at(index, device))
    }
}

/// Some pages of one managed allocation.
struct Pages {
    allocation: Arc<Allocation>,
    numbers: Range<u64>,
}

impl Pages {
    fn with(address: u64, bytes: u64) -> Result<Self> {
        Context::current()?;
        let allocation = live(address)?;
        require(allocation.is_managed() && (1..=allocation.addresses.end - address).contains(&bytes))?;
        Ok(Self { allocation, numbers: address / PAGE_BYTES..(address + bytes).div_ceil(PAGE_BYTES) })
    }

    fn for_each(&self, visit: impl FnMut(&mut Advice)) {
        let by_page = &mut lock(&self.allocation.notes).advice;
        for boundary in [self.numbers.start, self.numbers.end] {
            let there = by_page.range(..=boundary).next_back().map(|(_, advice)| advice.clone());
            by_page.insert(boundary, there.unwrap_or_default());
        }
        by_page.range_mut(self.numbers.clone()).map(|(_, advice)| advice).for_each(visit);
    }

    fn common_advice(&self) -> Advice {
        let mut common = None::<Advice>;
        self.for_each(|advice| {
            common = Some(common.take().map_or_else(|| advice.clone(), |it| it.intersection(advice)))
        });
        common.unwrap_or_default()
    }
}

/// `advice` is a `CUmem_advise`. The kinds that need no location ignore it.
fn advise(address: u64, bytes: u64, advice: u32, location: Location) -> Result {
    let pages = Pages::with(address, bytes)?;
    let location = if matches!(advice, 3 | 5 | 6) { location.canonical()? } else { Location::default() };
    match advice {
        1 | 2 => pages.for_each(|it| it.is_read_mostly = advice == 1),
        3 | 4 => pages.for_each(|it| it.preferred = location),
        5 => pages.for_each(|it| _ = it.accessors.insert(location.ordinal() as u32)),
        6 => pages.for_each(|it| _ = it.accessors.remove(&(location.ordinal() as u32))),
        _ => return Err(Status::INVALID_VALUE),
    }
    Ok(())
}

fn prefetch(address: u64, bytes: u64, location: Location, stream: Handle) -> Result {
    let (stream, pages, location) = (Stream::get(stream)?, Pages::with(address, bytes)?, location.canonical()?);
    stream.submit(Command::Marker).map(|()| pages.for_each(|advice| advice.last_prefetch = location))
}

/// Where the host and the devices may use managed memory at once, as here, this restricts nothing.
fn attach(stream: &Stream, address: u64, bytes: u64, flags: u32) -> Result {
    let allocation = live_starting_at(address)?;
    require(allocation.is_managed() && (bytes == 0 || bytes == allocation.len()))?;
    require(
        matches!(flags, ATTACH_GLOBAL | ATTACH_HOST) || flags == ATTACH_SINGLE && stream.kind != StreamKind::Legacy,
    )?;
    stream.submit(Command::Marker)
}
