//! Calls, returns, jump tables and the stack.

use super::{
    fault::{Fault, Outcome},
    grid::Grid,
    warp::{Frame, Group, Warp},
};
use crate::{
    Problem, limits,
    program::{Pc, RETURN_ROWS, RareOp},
    registers::{LANES, by_value, lanes, mask_where},
};

impl Warp {
    /// Runs an instruction after which the lanes of `group` may be in other places, or have another stack.
    pub(super) fn transfer_control(&mut self, grid: &Grid<'_>, group: Group, op: &RareOp) -> Outcome {
        let mut registers = self.storage.registers(grid, &group.frame);
        match *op {
            RareOp::BranchTable { index, ref targets } => {
                for (index, lanes) in by_value(registers.row(index), group.lanes) {
                    let group = Group { lanes, ..group };
                    let too_high = || {
                        Fault::bad_operand(
                            format!("jumped to entry {index} of a table of {}", targets.len()),
                            group.first_lane(),
                        )
                    };
                    self.groups.add(Group { pc: *targets.get(index as usize).ok_or_else(too_high)?, ..group });
                }
            }
            RareOp::Call(function) => self.call(grid, group, function)?,
            RareOp::CallPointer(pointer) => {
                for (pointer, lanes) in by_value(&registers.wide(pointer), group.lanes) {
                    let group = Group { lanes, ..group };
                    let wild = || {
                        Fault::bad_operand(
                            format!("called address {pointer:#x}, which is no function"),
                            group.first_lane(),
                        )
                    };
                    self.call(grid, group, *grid.program.pointers.get(&pointer).ok_or_else(wild)?)?;
                }
            }
            RareOp::Return => self.r#return(group),
            RareOp::Allocate { to, bytes, alignment } => {
                let (bytes, start) = (registers.wide(bytes), group.frame.stack_top.next_multiple_of(alignment));
                let most = lanes(group.lanes).map(|lane| bytes[lane]).max().unwrap_or(0);
                registers.set_row(to, &[start; LANES], group.lanes);
                let stack_top = start + most.min(limits::STACK_BYTES.into()) as u32;
                self.enter(grid, Group { frame: Frame { stack_top, ..group.frame }, ..group.next(group.lanes) })?;
            }
            RareOp::RestoreStack(top) => {
                // The function's own variables stay, whatever it is told.
                let function = grid.program.functions.partition_point(|function| function.entry <= group.pc) - 1;
                let least = group.frame.stack_base + grid.program.functions[function].stack_bytes;
                let wanted = lanes(group.lanes).map(|lane| registers.row(top)[lane]).fold(least, u32::max);
                let frame = Frame { stack_top: wanted.min(group.frame.stack_top), ..group.frame };
                self.groups.add(Group { frame, ..group.next(group.lanes) });
            }
            _ => unreachable!("the executor runs all others"),
        }
        Ok(())
    }

    /// Adds a group whose frame is new or has grown.
    fn enter(&mut self, grid: &Grid<'_>, group: Group) -> Outcome {
        let Frame { depth, end_row, stack_top, .. } = group.frame;
        let is_within_limits =
            depth <= limits::CALL_DEPTH && end_row <= limits::ROWS && stack_top <= limits::STACK_BYTES;
        if !(is_within_limits && self.storage.fit(grid, &group.frame)) {
            return Err(Fault::new(Problem::StackOverflow, group.first_lane()));
        }
        self.groups.add(group);
        Ok(())
    }

    fn call(&mut self, grid: &Grid<'_>, group: Group, function: usize) -> Outcome {
        let (caller, callee) = (group.frame, grid.program.functions[function]);
        let stack_base = caller.stack_top.next_multiple_of(callee.stack_alignment);
        let frame = Frame {
            depth: caller.depth + 1,
            first_row: caller.end_row,
            end_row: caller.end_row + callee.rows,
            stack_base,
            stack_top: stack_base + callee.stack_bytes,
            call_site: group.site(grid),
        };
        self.enter(grid, Group { pc: callee.entry, frame, ..group })?;
        let saved: [_; RETURN_ROWS as usize] =
            [group.pc + 1, caller.first_row, caller.stack_base, caller.stack_top, caller.call_site];
        for (row, value) in self.storage.registers[frame.first_row as usize..].iter_mut().zip(saved) {
            row.set(&[value; LANES], group.lanes);
        }
        Ok(())
    }

    /// Where `lane` goes on when the call with `frame` returns.
    pub(super) fn caller(&self, frame: &Frame, lane: usize) -> Option<(Pc, Frame)> {
        let depth = frame.depth.checked_sub(1)?;
        let [pc, first_row, stack_base, stack_top, call_site] =
            [0, 1, 2, 3, 4].map(|row| self.storage.registers[frame.first_row as usize + row].0[lane]);
        Some((pc, Frame { depth, first_row, end_row: frame.first_row, stack_base, stack_top, call_site }))
    }

    fn r#return(&mut self, mut group: Group) {
        while group.lanes != 0 {
            let (lane, saved) =
                (group.first_lane(), &self.storage.registers[group.frame.first_row as usize..][..RETURN_ROWS as usize]);
            let lanes =
                saved.iter().fold(group.lanes, |alike, row| alike & mask_where(|other| row.0[other] == row.0[lane]));
            let (pc, frame) = self.caller(&group.frame, lane).expect("a kernel exits instead");
            self.groups.add(Group { pc, frame, lanes, ..group });
            group.lanes &= !lanes;
        }
    }
}
