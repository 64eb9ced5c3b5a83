//! The bytes that an access touches, and which accesses conflict.

use std::{collections::BTreeSet, ops::Range};

use gpu_stream::Access;

use crate::litmus::{Name, Slice, region::Region, script::Instruction, work::Work};

pub(in crate::litmus) struct Footprint {
    pub(super) buffer: Name,
    bytes: Bytes,
    access: Access,
}

enum Bytes {
    /// Those of a file's range, which can be too long to list.
    Range(Range<usize>),
    Set(BTreeSet<usize>),
}

impl Footprint {
    pub(super) fn all_of(instruction: &Instruction) -> Vec<Self> {
        let of_slice = |(Slice { buffer, range }, access)| {
            let bytes = Bytes::Range(range.start * size_of::<u32>()..range.end * size_of::<u32>());
            Self { buffer, bytes, access }
        };
        match instruction {
            Instruction::Statement(statement) => statement.accesses().into_iter().map(of_slice).collect(),
            Instruction::Work(_, work) => Self::all_of_work(work),
            Instruction::BeginBatch(_) | Instruction::EndBatch => Vec::new(),
        }
    }

    pub(in crate::litmus) fn all_of_work(work: &Work) -> Vec<Self> {
        let of_region = |(region, access): (Region, _)| {
            let bytes = Bytes::Set(region.bytes().collect());
            Self { buffer: region.buffer, bytes, access }
        };
        work.accesses().into_iter().map(of_region).collect()
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let commute =
            matches!([self.access, other.access], [Access::Read, Access::Read] | [Access::Shared, Access::Shared]);
        !commute && self.buffer == other.buffer && self.bytes.intersect(&other.bytes)
    }
}

impl Bytes {
    fn intersect(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range(a), Self::Range(b)) => a.start.max(b.start) < a.end.min(b.end),
            (Self::Set(a), Self::Set(b)) => !a.is_disjoint(b),
            (Self::Set(set), Self::Range(range)) | (Self::Range(range), Self::Set(set)) => {
                set.iter().any(|byte| range.contains(byte))
            }
        }
    }
}

/// Whether two operations with these accesses need an order.
pub(in crate::litmus) fn conflict(first: &[Footprint], second: &[Footprint]) -> bool {
    first.iter().any(|a| second.iter().any(|b| a.conflicts_with(b)))
}
