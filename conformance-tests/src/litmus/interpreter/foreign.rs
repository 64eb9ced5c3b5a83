//! Foreign work with a run-time list. Its native body makes raw fills and copies, which every backend has.

use std::{collections::HashMap, hash::Hash, ops::Range};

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

/// Which body the work runs by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Body {
    Native,
    Cpu,
}

impl<B: Backend> Buffers<B> {
    /// The arguments are a null pointer, and then one for each operand.
    pub(super) fn submit_foreign(
        &mut self,
        queue: &Queue<B>,
        effects: &[Effect],
        body: Body,
        is_keyed: bool,
    ) -> Result<()> {
        let (device, operands) = (queue.device(), effects.iter().flat_map(Effect::operands).collect::<Vec<_>>());
        let places: Vec<_> = operands.iter().map(|(operand, _)| self.0[&operand.region.buffer].place()).collect();
        let native = |stream: &B::Stream, raw: RawArgs| {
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
        let mut work = match (body, effects.to_vec()) {
            (Body::Cpu, effects) => {
                // SAFETY: the arguments are those of the effects' operands.
                Foreign::<RawArgs>::new("foreign", move |raw| unsafe { run_on_cpu(&effects, &raw) })
            }
            (Body::Native, _) => Foreign::new("foreign", |_| unreachable!("the native body has precedence")).on(native),
        };
        if is_keyed {
            // SAFETY: the key has all of the effects but their buffers, whose addresses are arguments.
            work = unsafe { work.keyed(key_of(effects)) };
        }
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

fn key_of(effects: &[Effect]) -> impl Hash {
    let layout = |(operand, _): (&Operand, _)| (operand.is_declared, operand.region.rows().collect::<Vec<_>>());
    let of_effect = |effect: &Effect| {
        let byte = if let Effect::Fill(_, byte) = effect { Some(*byte) } else { None };
        (byte, effect.operands().into_iter().map(layout).collect::<Vec<_>>())
    };
    effects.iter().map(of_effect).collect::<Vec<_>>()
}

/// # Safety
/// - `raw` is what a CPU body got for the effects' operands.
unsafe fn run_on_cpu(effects: &[Effect], raw: &RawArgs) {
    let mut addresses = (1..).map(|index| raw.address(index).expect("each operand has its argument"));
    for effect in effects {
        let mut operands = effect.operands().into_iter().zip(&mut addresses).map(|((operand, _), address)| {
            rows_at(&(), Place::Device, address, operand)
                .into_iter()
                .map(|(row, len)| (row.address.as_ptr::<u8>(), len))
        });
        match (effect, operands.next(), operands.next()) {
            // SAFETY: the caller's duty.
            (Effect::Fill(_, byte), Some(rows), _) => rows.for_each(|(to, len)| unsafe { to.write_bytes(*byte, len) }),
            (Effect::Copy { .. }, Some(sources), Some(targets)) => {
                // SAFETY: the caller's duty; and a copy's sides are of one shape.
                sources.zip(targets).for_each(|((from, len), (to, _))| unsafe { to.copy_from(from, len) });
            }
            _ => {}
        }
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
