//! Which temporary of a stretch gets the memory of which earlier one.
//!
//! Reuse is always correct, as edges come from addresses. But it makes the new buffer's work follow the old one's, and
//! an allocation cannot know what its buffer will be used for. So each stretch leaves a plan for its next run, which
//! reuses memory only where that order is there anyway.

use std::collections::{BTreeMap, VecDeque};

use super::Stretch;
use crate::{
    backend::{Address, Backend},
    order::{Dependencies, StepAccess},
};

/// While a stretch has dropped fewer blocks and bytes than this, it reuses none. So small batches need no plan.
const FEW_DROPPED: (usize, usize) = (16, 1 << 20);
/// Past this many blocks or bytes, memory is reused even if that orders independent work.
pub(super) const MANY_DROPPED: (usize, usize) = (256, 64 << 20);

/// Where a temporary gets its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// A block that the stretch has not used.
    Unused,
    /// The block of the stretch's temporary with this index.
    BlockOf(u32),
    /// A block from among those for buffers that outlive their stretch. Their lifetimes then move no other address.
    Outliving,
}

/// A buffer that was made in the stretch.
pub(super) struct Temporary {
    /// Stands for the stretch up to here.
    pub(super) key: u64,
    pub(super) planned: Option<Source>,
    pub(super) address: Address,
    pub(super) bytes: usize,
    /// Its size class.
    pub(super) size: usize,
    /// The first step that can touch it.
    pub(super) first_step: usize,
}

/// The drop of a temporary.
#[derive(Clone, Copy)]
pub(super) struct DropPoint {
    pub(super) index: u32,
    /// How many temporaries had been made by then.
    pub(super) made: u32,
}

/// The blocks that a stretch has dropped and not reused, oldest first, each with its last temporary's index and its size class.
pub(super) struct DroppedBlocks<T> {
    blocks: VecDeque<(u32, usize, T)>,
    pub(super) bytes: usize,
}

impl<T> Default for DroppedBlocks<T> {
    fn default() -> Self {
        Self { blocks: VecDeque::new(), bytes: 0 }
    }
}

impl<T> DroppedBlocks<T> {
    pub(super) fn push(&mut self, index: u32, size: usize, block: T) {
        self.blocks.push_back((index, size, block));
        self.bytes += size;
    }

    /// The block that a new temporary should get, if any: the oldest of its size that `is_wanted`.
    pub(super) fn choose(&mut self, size: usize, is_wanted: impl Fn(u32) -> bool) -> Option<(u32, T)> {
        if self.blocks.len() < FEW_DROPPED.0 && self.bytes.saturating_add(size) <= FEW_DROPPED.1 {
            return None;
        }
        let are_many = self.blocks.len() > MANY_DROPPED.0 || self.bytes > MANY_DROPPED.1;
        self.take(size, is_wanted).or_else(|| self.take(size, |_| are_many))
    }

    pub(super) fn take(&mut self, size: usize, is_wanted: impl Fn(u32) -> bool) -> Option<(u32, T)> {
        let at = self.blocks.iter().position(|(index, its_size, _)| *its_size == size && is_wanted(*index))?;
        self.bytes -= size;
        self.blocks.remove(at).map(|(index, _, block)| (index, block))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.blocks.iter().map(|(_, _, block)| block)
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = T> {
        self.bytes = 0;
        self.blocks.drain(..).map(|(_, _, block)| block)
    }
}

/// The source of each of `made` in the stretch's next run.
pub(super) fn plan<B: Backend>(
    stretch: &Stretch<B>,
    (made, drops): (&[Temporary], &[DropPoint]),
    dependencies: &mut Dependencies,
) -> Vec<Source> {
    let (accesses, users) = with_no_reuse(stretch, made);
    dependencies.find(stretch.step_count(), &accesses);
    let adds_no_order = |old: &[u32], new: &[u32]| {
        let follows_all = |step: &u32| old.iter().all(|earlier| dependencies.follows(*step, *earlier));
        !old.is_empty() && !new.is_empty() && new.iter().all(follows_all)
    };
    let mut sources = vec![Source::Outliving; made.len()];
    drops.iter().for_each(|drop| sources[drop.index as usize] = Source::Unused);
    let (mut drops, mut dropped) = (drops.iter().peekable(), DroppedBlocks::default());
    for (index, temporary) in made.iter().enumerate() {
        while let Some(drop) = drops.next_if(|drop| drop.made as usize <= index) {
            dropped.push(drop.index, made[drop.index as usize].size, ());
        }
        if sources[index] == Source::Unused
            && let Some((old, ())) =
                dropped.choose(temporary.size, |old| adds_no_order(&users[old as usize], &users[index]))
        {
            sources[index] = Source::BlockOf(old);
        }
    }
    sources
}

/// The stretch's accesses as if each temporary had memory of its own, and the steps that use each after its allocation.
fn with_no_reuse<B: Backend>(stretch: &Stretch<B>, made: &[Temporary]) -> (Vec<StepAccess>, Vec<Vec<u32>>) {
    let (mut accesses, mut users) = (stretch.accesses.clone(), vec![Vec::new(); made.len()]);
    let (mut coming, mut by_address) = (made.iter().enumerate().peekable(), BTreeMap::new());
    for access in &mut accesses {
        while let Some((index, temporary)) = coming.next_if(|(_, it)| it.first_step <= access.step as usize) {
            by_address.insert(temporary.address.0 as usize, index);
        }
        let start = access.extent.hull().start;
        let below = by_address.range(..=start).next_back();
        if let Some((_, &index)) = below.filter(|(address, index)| start - **address < made[**index].bytes) {
            access.space = u16::try_from(index + 1).unwrap_or(u16::MAX);
            if !stretch.steps()[access.step as usize].is_allocation {
                users[index].push(access.step);
            }
        }
    }
    (accesses, users)
}
