//! What proptest draws for [`Work`](crate::litmus::work::Work). The writer fits it to the buffers.

use std::ops::Range;

use gpu_stream::Access;
use proptest::{collection::vec, prelude::*, sample::select};

use super::{BUFFERS, DEVICE_BUFFERS};
use crate::litmus::work::{Contents, Pattern};

/// The elements of `u32` in a buffer, which has room for several rows of each element type.
pub(super) const LEN: usize = 24;
pub(super) const BYTES: usize = LEN * size_of::<u32>();

/// A kind of `Work`, whose regions are yet to be placed.
#[derive(Clone, Debug)]
pub(super) enum Plan {
    /// The numbers are the buffer's slot, and that of the stream that fills it if it is uninitialised and not its own.
    Alloc(usize, Contents, Option<usize>),
    Fill(Tile, Pattern),
    Copy(Tile, Tile),
    Upload(Tile, usize, Pattern),
    Download(Tile, usize),
    Bump(Tile, u32),
    /// Each effect has whether its first and its second operand are declared.
    Foreign {
        effects: Vec<(EffectPlan, [bool; 2])>,
        is_keyed: bool,
    },
    Replay(Vec<Plan>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum EffectPlan {
    Unused(Tile, Access),
    Fill(Tile, u8),
    Copy(Tile, Tile),
}

/// A region of the slot's buffer. It is cut to fit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tile {
    pub(super) slot: usize,
    pub(super) element: usize,
    pub(super) anchor: Anchor,
    pub(super) width: usize,
    pub(super) height: usize,
    /// In bytes, so that tiles of different types line up.
    pub(super) pitch: usize,
}

/// Where a tile starts. By chance alone, few would just meet or just miss the buffer's previous region.
#[derive(Clone, Copy, Debug)]
pub(super) enum Anchor {
    Byte(usize),
    /// Right after the first row of the previous region, with its pitch, and no wider than its gaps.
    Beside,
    /// At the element that has the previous region's last byte.
    LastByte,
    /// Right after that byte.
    Behind,
}

pub(super) fn plan() -> impl Strategy<Value = Plan> {
    let contents =
        prop_oneof![Just(Contents::Uninit), pattern().prop_map(Contents::Bytes), pattern().prop_map(Contents::Async)];
    // A list of more than 16 accesses is claimed by another path.
    let lists = prop_oneof![24 => effects(1..4), 1 => effects(12..20)];
    prop_oneof![
        2 => (0..DEVICE_BUFFERS, contents, 0..super::STREAMS).prop_map(|(slot, contents, filler)| Plan::Alloc(slot, contents, Some(filler))),
        10 => recordable(),
        5 => (on_device(), 0..3_usize, pattern()).prop_map(|(to, padding, pattern)| Plan::Upload(to, padding, pattern)),
        2 => (on_device(), 0..3_usize).prop_map(|(from, padding)| Plan::Download(from, padding)),
        9 => lists.prop_map(|effects| Plan::Foreign { effects, is_keyed: false }),
        3 => replay(),
    ]
}

/// Work that a batch defers, but for an asynchronous upload, which another thread makes.
pub(super) fn deferrable() -> impl Strategy<Value = Plan> {
    let contents = prop_oneof![4 => Just(Contents::Uninit), 4 => pattern().prop_map(Contents::Bytes), 1 => pattern().prop_map(Contents::Async)];
    let lists = prop_oneof![24 => effects(1..4), 1 => effects(12..20)];
    prop_oneof![
        3 => (0..DEVICE_BUFFERS, contents).prop_map(|(slot, contents)| Plan::Alloc(slot, contents, None)),
        6 => recordable(),
        2 => (on_device(), 0..3_usize, pattern()).prop_map(|(to, padding, pattern)| Plan::Upload(to, padding, pattern)),
        4 => (on_device(), any::<u32>()).prop_map(|(to, amount)| Plan::Bump(to, amount)),
        3 => lists.prop_map(|effects| Plan::Foreign { effects, is_keyed: true }),
    ]
}

pub(super) fn replay() -> impl Strategy<Value = Plan> {
    vec(recordable(), 1..4).prop_map(Plan::Replay)
}

fn effects(count: Range<usize>) -> impl Strategy<Value = Vec<(EffectPlan, [bool; 2])>> {
    vec((effect(), any::<[bool; 2]>()), count)
}

fn recordable() -> impl Strategy<Value = Plan> {
    prop_oneof![
        1 => (on_device(), pattern()).prop_map(|(to, pattern)| Plan::Fill(to, pattern)),
        2 => sides().prop_map(|(from, to)| Plan::Copy(from, to)),
    ]
}

fn effect() -> impl Strategy<Value = EffectPlan> {
    let access = select(&[Access::Read, Access::Write, Access::Shared, Access::Shared][..]);
    prop_oneof![
        (tile(0..BUFFERS), access).prop_map(|(tile, access)| EffectPlan::Unused(tile, access)),
        (on_device(), any::<u8>()).prop_map(|(to, byte)| EffectPlan::Fill(to, byte)),
        sides().prop_map(|(from, to)| EffectPlan::Copy(from, to)),
    ]
}

/// The source and the target of a copy.
fn sides() -> impl Strategy<Value = (Tile, Tile)> {
    prop_oneof![(on_device(), tile(0..BUFFERS)), (tile(0..BUFFERS), on_device())]
}

fn on_device() -> impl Strategy<Value = Tile> {
    tile(0..DEVICE_BUFFERS)
}

fn tile(slots: Range<usize>) -> impl Strategy<Value = Tile> {
    const ELEMENTS: &[usize] = &[1, 1, 1, 2, 2, 4, 4, 8];
    const SIDES: &[usize] = &[1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 7, 0];
    // Some are multiples of others, and some are not.
    const PITCHES: &[usize] = &[16, 16, 16, 8, 24, 32, 12, 7];
    let anchor = (0..2 * BYTES).prop_map(|draw| match draw.checked_sub(BYTES) {
        None => Anchor::Byte(draw),
        Some(rest) => [Anchor::Beside, Anchor::Beside, Anchor::LastByte, Anchor::LastByte, Anchor::Behind][rest % 5],
    });
    (slots, select(ELEMENTS), anchor, select(SIDES), select(SIDES), select(PITCHES))
        .prop_map(|(slot, element, anchor, width, height, pitch)| Tile { slot, element, anchor, width, height, pitch })
}

fn pattern() -> impl Strategy<Value = Pattern> {
    any::<u8>().prop_map(Pattern)
}
