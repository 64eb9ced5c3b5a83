//! Judges a run's log. It knows nothing of queues' order, waits or slots: only O1, G1 and C1.

use super::{
    cells::{ALL, CELLS, rows},
    log::{Entry, Interval},
    program::{Fetch, Op, Program, Span},
};

type Judgement = Result<(), String>;

pub(super) fn judge(program: &Program, entries: &[Entry]) -> Judgement {
    for entry in entries {
        if let Entry::Failed { step, why } = entry {
            return Err(format!("step {step}: {why}"));
        }
    }
    judge_parts(program, entries)?;
    (0..program.tallies.len()).try_for_each(|tally| judge_tally(program, tally, entries))?;
    (0..program.queues.len()).try_for_each(|queue| judge_callbacks(queue, entries))
}

fn precedes(first: &Interval, second: &Interval) -> bool {
    first.end < second.start
}

/// Each download gives what running the logged work one operation at a time would.
fn judge_parts(program: &Program, entries: &[Entry]) -> Judgement {
    let mut parts = vec![[0; CELLS]; program.parts.len()];
    for entry in entries {
        let Entry::Work { step, op, seen } = entry else { continue };
        apply(program, op, &mut parts);
        let (Op::Download { from, .. } | Op::Download2d { from }) = op else { continue };
        let expected: Vec<_> = cells_of(op, from).into_iter().map(|cell| Some(parts[from.part][cell])).collect();
        if !matches!(op, Op::Download { fetch: Fetch::Never, .. }) && seen.get() != Some(&expected) {
            let (seen, order) = (seen.get(), history(program, from.part, entries));
            return Err(format!("step {step} saw {seen:?}, and not {expected:?}; its part had steps {order:?}"));
        }
    }
    Ok(())
}

/// The cells of `span` that `op` is on.
fn cells_of(op: &Op, span: &Span) -> Vec<usize> {
    match op {
        Op::Upload2d { .. } | Op::Download2d { .. } | Op::Copy2d { .. } | Op::CopyPages { .. } => {
            rows(&span.cells).collect()
        }
        _ => span.cells.clone().collect(),
    }
}

fn apply(program: &Program, op: &Op, parts: &mut [[u32; CELLS]]) {
    let before = parts.to_vec();
    let mut set = |to: &Span, new: &dyn Fn(usize, u32) -> u32| {
        cells_of(op, to).into_iter().for_each(|cell| parts[to.part][cell] = new(cell, before[to.part][cell]));
    };
    match op {
        Op::Fill { to, value } => set(to, &|_, _| *value),
        Op::FillBytes { to, byte } => set(to, &|_, _| u32::from_ne_bytes([*byte; 4])),
        Op::Bump { to, amount } => set(to, &|_, old| old.wrapping_add(*amount)),
        Op::Add { from, to } => set(to, &|cell, old| old.wrapping_add(before[*from][cell])),
        Op::Copy { from, to } | Op::Copy2d { from, to } | Op::CopyPages { from, to } => {
            set(to, &|cell, _| before[*from][cell])
        }
        Op::Upload { to, base, .. } | Op::UploadAsync { to, base } | Op::Upload2d { to, base } => {
            set(to, &|cell, _| base + cell as u32)
        }
        Op::AddUpload { to, base } => set(to, &|cell, old| old.wrapping_add(base + cell as u32)),
        Op::Download { .. } | Op::Download2d { .. } => {}
        Op::Replay { graph } => program.graphs[*graph].iter().for_each(|op| apply(program, op, parts)),
    }
}

/// The steps that touched `part`, in order.
fn history(program: &Program, part: usize, entries: &[Entry]) -> Vec<usize> {
    let step_of = |entry: &Entry| match entry {
        Entry::Work { step, op, .. } if program.parts_of(op).contains(&part) => Some(*step),
        _ => None,
    };
    entries.iter().filter_map(step_of).collect()
}

/// Each look has one count in all its cells, which the tally had at some time during the call.
fn judge_tally(program: &Program, index: usize, entries: &[Entry]) -> Judgement {
    let (plan, mut updates, mut looks) = (program.tallies[index], Vec::new(), Vec::new());
    for entry in entries {
        match entry {
            Entry::Update { tally, call } if *tally == index => updates.push(call),
            Entry::Look { step, tally, call, seen } if *tally == index => {
                let cells = seen.get().ok_or_else(|| format!("step {step} was never collected"))?;
                let count = cells[0].unwrap_or(0);
                if !ALL.map(|cell| Some(if plan.counts_in(cell) { count } else { 0 })).eq(cells.iter().copied()) {
                    return Err(format!("step {step} saw tally {index} torn: {cells:?}"));
                }
                looks.push((step, call, count as usize));
            }
            _ => {}
        }
    }
    for (step, call, count) in &looks {
        let returned = updates.iter().filter(|update| precedes(update, call)).count();
        let begun = updates.iter().filter(|update| !precedes(call, update)).count();
        if !(returned..=begun).contains(count) {
            return Err(format!("step {step} saw {count} in tally {index}, and not {returned} to {begun}"));
        }
        if let Some((earlier, _, more)) = looks.iter().find(|(_, other, more)| precedes(other, call) && more > count) {
            return Err(format!("step {step} saw {count} in tally {index}, after step {earlier} saw {more}"));
        }
    }
    Ok(())
}

/// A queue's callbacks run once each, one at a time, and in the order given wherever the calls had an order.
fn judge_callbacks(index: usize, entries: &[Entry]) -> Judgement {
    let mut callbacks = Vec::new();
    for entry in entries {
        let Entry::Notified { step, queue, call } = entry else { continue };
        let run_of = |entry: &Entry| match entry {
            Entry::CallbackRan { step: ran, run } if ran == step => Some(run.clone()),
            _ => None,
        };
        if *queue == index {
            match &entries.iter().filter_map(run_of).collect::<Vec<_>>()[..] {
                [run] => callbacks.push((step, call, run.clone())),
                runs => return Err(format!("the callback of step {step} ran {} times", runs.len())),
            }
        }
    }
    callbacks.sort_by_key(|(_, _, run)| run.start);
    for (at, (step, call, run)) in callbacks.iter().enumerate() {
        for (later, later_call, later_run) in &callbacks[at + 1..] {
            if !precedes(run, later_run) || precedes(later_call, call) {
                return Err(format!("the callback of step {step} overlapped or overtook that of step {later}"));
            }
        }
    }
    for entry in entries {
        if let Entry::CallbacksSynchronized { step, queue, call } = entry
            && *queue == index
            && let Some((late, ..)) =
                callbacks.iter().find(|(_, given, run)| precedes(given, call) && run.end > call.end)
        {
            return Err(format!("step {step} returned before the callback of step {late} had run"));
        }
    }
    Ok(())
}
