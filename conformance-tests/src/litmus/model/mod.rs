//! What the laws say that a program must do. The models share no logic with the library, and favour being
//! plainly right over being fast: they keep every access and every edge.

mod footprint;
mod order;
mod values;

pub(super) use footprint::{Footprint, conflict};
use gpu_stream::Waits;
pub(super) use order::Order;
pub(super) use values::Values;

use super::{Expected, HostAction, Program, script::Script};

/// The right outcomes of `program`, on a device where a `delay` takes no time.
///
/// The most waits that it allows are the fewest that suffice without knowing what has finished.
pub fn predict(program: &Program, waits: Waits) -> Expected {
    predict_script(&program.into(), waits)
}

pub(super) fn predict_script(script: &Script, waits: Waits) -> Expected {
    let (mut order, mut values, mut added) = (Order::default(), Values::default(), 0);
    for (number, instruction) in script.lines() {
        let hazards = order.hazards(instruction);
        if waits == Waits::Strict && !hazards.is_empty() {
            return Expected::Race { earlier: hazards.iter().map(|hazard| hazard.line).collect(), refused: number };
        }
        let is_gated = !order.gates_before(instruction).is_empty();
        match instruction.on_host() {
            Some(HostAction::Pending(_)) if is_gated => {}
            Some(HostAction::Pending(_)) => return Expected::Wrong(number),
            _ if is_gated => return Expected::Stuck(number),
            Some(HostAction::Expect(from, value)) if values.of(from).iter().any(|found| found != value) => {
                return Expected::Wrong(number);
            }
            _ => {}
        }
        added += order.apply(number, instruction);
        values.apply(instruction);
    }
    Expected::Ok { waits: 0..=added }
}
