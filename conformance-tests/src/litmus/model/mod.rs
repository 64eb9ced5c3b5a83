//! What the laws say that a program must do. The models share no logic with the library, and favour being
//! plainly right over being fast: they keep every access and every edge.

mod order;
mod values;

use gpu_stream::Waits;
pub(super) use order::Order;
pub(super) use values::Values;

use super::{Expected, HostAction, Line, Program, Statement};

/// The right outcomes of `program`, on a device where a `delay` takes no time.
///
/// The most waits that it allows are the fewest that suffice without knowing what has finished.
pub fn predict(program: &Program, waits: Waits) -> Expected {
    let (mut order, mut values, mut added) = (Order::default(), Values::default(), 0);
    for line @ Line { number, statement } in program.lines() {
        let hazards = order.hazards(statement);
        if waits == Waits::Strict && !hazards.is_empty() {
            return Expected::Race { earlier: hazards.iter().map(|hazard| hazard.line).collect(), refused: *number };
        }
        let is_gated = !order.gates_before(statement).is_empty();
        match statement {
            Statement::Host(HostAction::Pending(_)) if is_gated => {}
            Statement::Host(HostAction::Pending(_)) => return Expected::Wrong(*number),
            _ if is_gated => return Expected::Stuck(*number),
            Statement::Host(HostAction::Expect(from, value)) if values.of(from).iter().any(|found| found != value) => {
                return Expected::Wrong(*number);
            }
            _ => {}
        }
        added += order.apply(line);
        values.apply(statement);
    }
    Expected::Ok { waits: 0..=added }
}
