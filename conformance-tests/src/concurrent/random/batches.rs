//! Wraps a thread's steps in batches.

use super::{Action, Op, Route, Step, Way, Writer};

/// A shape is cached by its second run, and other threads cut some runs short.
const RUNS: usize = 5;

impl Writer {
    /// About `count` steps as [`step`](Self::step) draws them, most of them inside batches, and some loops of batches.
    pub(super) fn steps_with_batches(&mut self, thread: usize, count: usize) -> Vec<Step> {
        let mut steps = Vec::new();
        for _ in 0..count.div_ceil(4) {
            let (queue, drawn) = (self.queue(), (0..4).map(|_| self.step(thread, 0)).collect());
            match self.below(8) {
                0 => steps.extend(drawn),
                1 => {
                    let (inner, outer) = (self.batch(queue, drawn), self.queue());
                    steps.push(self.batch(outer, vec![inner]));
                }
                _ => steps.push(self.batch(queue, drawn)),
            }
        }
        for is_in_callback in [false, false, true] {
            let mut runs = self.repeated_batch(thread);
            if is_in_callback {
                let notify = Action::Notify { queue: self.queue(), steps: runs.into() };
                runs = vec![self.numbered(notify)];
            }
            let at = self.below(steps.len() + 1);
            steps.splice(at..at, runs);
        }
        steps
    }

    fn batch(&mut self, queue: usize, steps: Vec<Step>) -> Step {
        self.numbered(Action::Batch { queue, steps: steps.into() })
    }

    /// Runs of one body of deferred work on one queue.
    fn repeated_batch(&mut self, thread: usize) -> Vec<Step> {
        let way = Way { route: Route::Direct, ..self.way() };
        let body: Vec<_> = (0..2 + self.below(4)).map(|_| self.deferrable(thread)).collect();
        let run = |_| {
            let step = |op: &Op| {
                let action = Action::Work(self.varied(op.clone()), way);
                self.numbered(action)
            };
            let steps = body.iter().map(step).collect();
            self.batch(way.queue, steps)
        };
        (0..RUNS).map(run).collect()
    }

    fn deferrable(&mut self, thread: usize) -> Op {
        let part = self.part(Some(thread));
        match self.below(6) {
            0 => Op::AddUpload { to: self.short_span(part, part), base: self.value() },
            1 => Op::Upload { to: self.short_span(part, part), base: self.value(), is_pinned: false },
            _ => self.recordable(Some(thread)),
        }
    }

    /// With another value, and now and then on other cells.
    fn varied(&mut self, mut op: Op) -> Op {
        if let Op::Fill { to, value }
        | Op::Bump { to, amount: value }
        | Op::Upload { to, base: value, .. }
        | Op::AddUpload { to, base: value } = &mut op
        {
            *value = self.value();
            if self.below(8) == 0 {
                *to = self.short_span(to.part, to.part);
            }
        }
        op
    }
}
