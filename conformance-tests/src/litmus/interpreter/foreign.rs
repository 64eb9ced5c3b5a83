//! Foreign work with a run-time list. Its body makes raw fills and copies, which every backend has.

use std::{collections::HashMap, ops::Range};

use gpu_stream::{
    Access, Args, Error, Foreign, Place, RawArgs, Result,
    backend::{self, Address, Word},
    prelude::*,
};

use super::{
    Buffers, Memory,
    views::{in_either_place, with_element},
};
use crate::litmus::work::{Effect, Operand};

impl<B: Backend> Buffers<B> {
    /// The arguments are a null pointer, and then one for each operand.
    pub(super) fn submit_foreign(&mut self, queue: &Queue<B>, effects: &[Effect]) -> Result<()> {
        let (device, operands) = (queue.device(), effects.iter().flat_map(Effect::operands).collect::<Vec<_>>());
        let places: Vec<_> = operands.iter().map(|(operand, _)| self.0[&operand.region.buffer].place()).collect();
        let body = |stream: &B::Stream, raw: RawArgs| {
            if raw.len() != 1 + operands.len() || raw.address(0)? != Address(0) {
                return Err(Error::other(format!("the body got other arguments: {raw:?}")));
            }
            let mut rows = Vec::new();
            for (index, ((operand, _), place)) in operands.iter().zip(places).enumerate() {
                rows.push(rows_at(device.backend(), place, raw.address(1 + index)?, operand));
            }
            // SAFETY: these are the rows of the operands, which the list has with the effects' accesses.
            unsafe { run(device.backend(), stream, effects, rows) }
        };
        let work = Foreign::<RawArgs>::new("foreign", |_| unreachable!("the native body has precedence")).on(body);
        // SAFETY: the body submits to the given stream, and touches only what the list has.
        unsafe { queue.submit_foreign_with(work, self.arguments(&operands)?) }
    }

    fn arguments(&mut self, operands: &[(&Operand, Access)]) -> Result<Args<'_, B>> {
        let (mut exclusive, mut shared) = (HashMap::new(), HashMap::new());
        for (name, memory) in &mut self.0 {
            let is_passed_for_writing =
                |(it, access): &(&Operand, _)| it.region.buffer == *name && *access == Access::Write && !it.is_declared;
            if operands.iter().any(is_passed_for_writing) {
                exclusive.insert(name, memory);
            } else {
                shared.insert(name, &*memory);
            }
        }
        let mut arguments = Args::new().read(None::<&Buffer<B, u32>>);
        for &(Operand { region, is_declared }, access) in operands {
            arguments = with_element!(region.element, T => match exclusive.remove(&region.buffer) {
                Some(memory) => in_either_place!(memory, buffer => arguments.write(region.tile_of_mut::<B, T, _>(buffer)?)),
                None => in_either_place!(shared[&region.buffer], buffer => {
                    let tile = region.tile_of::<B, T, _>(buffer)?;
                    match access {
                        _ if *is_declared => arguments.scalar(buffer.address()).declare(tile, access),
                        Access::Read => arguments.read(tile),
                        _ => arguments.shared(tile),
                    }
                }),
            });
        }
        Ok(arguments)
    }
}

/// The start of a row, and its bytes.
type Row<'a, B> = (backend::Region<'a, B>, usize);

/// The rows of `operand`, whose argument is `address`.
fn rows_at<'a, B>(owner: &'a B, place: Place, address: Address, operand: &Operand) -> Vec<Row<'a, B>> {
    let Operand { region, is_declared } = operand;
    let passed_at = if *is_declared { 0 } else { region.start * region.element };
    let locate = |row: Range<usize>| {
        (backend::Region { owner, place, address: address.offset(row.start - passed_at) }, row.len())
    };
    region.rows().map(locate).collect()
}

/// # Safety
/// - `rows` are those of each of the effects' operands in turn, and `stream` has the accesses to them.
unsafe fn run<B: Backend>(
    backend: &B,
    stream: &B::Stream,
    effects: &[Effect],
    rows: Vec<Vec<Row<'_, B>>>,
) -> Result<()> {
    let mut operands = rows.into_iter();
    let mut next_rows = || operands.next().expect("each operand has its rows").into_iter();
    effects.iter().try_for_each(|effect| match effect {
        Effect::Unused(..) => {
            next_rows();
            Ok(())
        }
        Effect::Fill(_, byte) => next_rows().try_for_each(|(to, bytes)| {
            // SAFETY: the caller's duty; and a fill is of device memory, and no row is empty.
            unsafe { backend.fill(stream, to.address, Word::U8(*byte), bytes) }
        }),
        Effect::Copy { .. } => next_rows().zip(next_rows()).try_for_each(|((from, bytes), (to, _))| {
            // SAFETY: as for the fill; and a copy's sides are disjoint and of one shape, and one is on the device.
            unsafe { backend.copy(stream, from, to, bytes) }
        }),
    })
}
