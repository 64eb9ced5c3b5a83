//! Draws a program from a seed. Every one is valid, and none can get stuck.

mod batches;

use fastrand::Rng;
use gpu_stream::{Aux, EventKind, StreamKind};

use super::{
    cells::{ALL, CELLS, Size},
    program::{
        Action, Batches, Counting, Fetch, Follow, Mode, Op, PartPlan, Program, QueuePlan, Route, Span, Step, TallyPlan,
        Way,
    },
};

/// How deep callbacks may give further callbacks.
const MOST_DEPTH: usize = 2;

/// What a program dwells on. An even mix would seldom bring two threads to the same narrow window.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// Everything, with one part of this size.
    Mixed(Size),
    /// Threads that do little but pass their own parts between two queues, by the same events.
    Crowd,
    /// Looks at one tally, among many updates.
    Cuts(Size, Counting),
}

/// Seeds take these in turn. Few are huge, as those are slow.
const SHAPES: [Shape; 16] = [
    Shape::Mixed(Size::Small),
    Shape::Crowd,
    Shape::Cuts(Size::Large, Counting::Bumps),
    Shape::Mixed(Size::Large),
    Shape::Mixed(Size::Small),
    Shape::Crowd,
    Shape::Cuts(Size::Large, Counting::Uploads),
    Shape::Mixed(Size::Huge),
    Shape::Mixed(Size::Small),
    Shape::Crowd,
    Shape::Cuts(Size::Large, Counting::Adds),
    Shape::Mixed(Size::Large),
    Shape::Mixed(Size::Small),
    Shape::Crowd,
    Shape::Cuts(Size::Huge, Counting::Bumps),
    Shape::Mixed(Size::Small),
];

pub(super) fn program(seed: u64, mode: Mode, batches: Batches) -> Program {
    let (queues, parts, graphs, tallies, threads, ending) = Default::default();
    let mut writer = Writer {
        rng: Rng::with_seed(seed),
        shape: SHAPES[(seed % SHAPES.len() as u64) as usize],
        steps: 0,
        program: Program { mode, queues, parts, graphs, tallies, threads, ending },
    };
    let (threads, steps) = match writer.shape {
        Shape::Mixed(Size::Huge) | Shape::Cuts(Size::Huge, _) => (3, 10),
        Shape::Mixed(_) => (2 + writer.below(4), 30),
        Shape::Crowd => (4 + writer.below(3), 200),
        Shape::Cuts(..) => (4, 10),
    };
    writer.declare(threads);
    for thread in 0..threads {
        let steps = match batches {
            Batches::None => (0..steps).map(|_| writer.step(thread, 0)).collect(),
            Batches::Repeated => writer.steps_with_batches(thread, steps / 2),
        };
        writer.program.threads.push(steps);
    }
    writer.end();
    writer.program
}

struct Writer {
    rng: Rng,
    shape: Shape,
    /// How many are numbered so far.
    steps: usize,
    program: Program,
}

impl Writer {
    /// The same on every platform, unlike a draw of `usize`.
    fn below(&mut self, count: usize) -> usize {
        self.rng.u64(..count as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn value(&mut self) -> u32 {
        self.rng.u32(1..1_000_000)
    }

    fn queue(&mut self) -> usize {
        self.below(self.program.queues.len())
    }

    fn declare(&mut self, threads: usize) {
        use StreamKind::{Blocking, LegacyDefault, NonBlocking};
        let queues = if self.shape == Shape::Crowd { 2 } else { 2 + self.below(3) };
        for index in 0..queues {
            let kind =
                self.pick(&[NonBlocking, NonBlocking, NonBlocking, if index == 0 { LegacyDefault } else { Blocking }]);
            let copy_budget =
                self.pick(&[None, None, None, Some(256), Some(3 << 20)]).filter(|_| kind != LegacyDefault);
            let aux = self.pick(&[Aux::On, Aux::On, Aux::On, Aux::Off]);
            let event = self.pick(&[EventKind::Plain, EventKind::Plain, EventKind::Timing]);
            self.program.queues.push(QueuePlan { kind, copy_budget, aux, event });
        }
        let (part_size, tally_size, counting) = match self.shape {
            Shape::Mixed(size) => (size, Size::Small, self.pick(&[Counting::Adds, Counting::Uploads])),
            Shape::Crowd => (Size::Small, Size::Small, Counting::Adds),
            Shape::Cuts(size, counting) => (Size::Small, size, counting),
        };
        let shared = [part_size, Size::Small, Size::Small].map(|size| (size, None));
        for (size, owner) in shared.into_iter().chain((0..threads).map(|thread| (Size::Small, Some(thread)))) {
            let adjoins = self.rng.bool();
            self.program.parts.push(PartPlan { size, owner, adjoins });
        }
        for _ in 0..2 {
            let graph = (0..=self.below(4)).map(|_| self.recordable(None)).collect();
            self.program.graphs.push(graph);
        }
        for (size, counting) in [(tally_size, counting), (Size::Small, Counting::Bumps)] {
            let home = self.queue();
            self.program.tallies.push(TallyPlan { size, counting, home });
        }
    }

    fn end(&mut self) {
        for part in 0..self.program.parts.len() {
            let action = Action::Work(Op::Download { from: Span { part, cells: ALL }, fetch: Fetch::Into }, self.way());
            let step = self.numbered(action);
            self.program.ending.push(step);
        }
        for tally in 0..self.program.tallies.len() {
            let action = self.look(tally, 0);
            let step = self.numbered(action);
            self.program.ending.push(step);
        }
    }

    fn numbered(&mut self, action: Action) -> Step {
        self.steps += 1;
        Step { number: self.steps, action }
    }

    /// `depth` is 0 outside callbacks.
    fn step(&mut self, thread: usize, depth: usize) -> Step {
        let action = match (self.shape, self.below(10)) {
            (Shape::Crowd, _) if depth == 0 && self.below(40) > 0 => self.handover(thread),
            // Some threads never block, so that updates keep coming during the others' transfers.
            (Shape::Cuts(_, Counting::Uploads), 0..8) if thread > 0 => self.look(0, depth),
            (Shape::Cuts(_, Counting::Uploads), 0..8) => self.update(0, 1),
            (Shape::Cuts(..), 0..8) if thread > 0 => self.update(0, 8),
            (Shape::Cuts(..), 0..6) => self.look(0, depth),
            _ => self.any_action(thread, depth),
        };
        self.numbered(action)
    }

    /// A write, so that it needs its wait. Callbacks are few, as what they observe needs none.
    fn handover(&mut self, thread: usize) -> Action {
        let part = self.program.parts.iter().position(|part| part.owner == Some(thread)).expect("each has one");
        let op = Op::Fill { to: Span { part, cells: ALL }, value: self.value() };
        let route = if self.below(8) == 0 { Route::Fork } else { Route::Direct };
        let follow = if self.below(32) == 0 { Follow::WatchedEvent } else { Follow::SharedEvent };
        Action::Work(op, Way { queue: self.queue(), route, follow })
    }

    fn any_action(&mut self, thread: usize, depth: usize) -> Action {
        let (queue, tally, mode) = (self.queue(), self.below(self.program.tallies.len()), self.program.mode);
        match self.below(40) {
            0..4 if self.program.tallies[tally].size == Size::Small => self.update(tally, 3),
            4..7 => self.look(tally, depth),
            7..12 if depth < MOST_DEPTH => {
                Action::Notify { queue, steps: (0..self.below(4)).map(|_| self.step(thread, depth + 1)).collect() }
            }
            12..15 => Action::Delay { queue, micros: self.rng.u64(..400) },
            15 => Action::Wait { earlier: self.queue(), later: queue, follow: self.follow() },
            16 => Action::Collect,
            17 if depth == 0 => Action::SynchronizeCallbacks { queue },
            // It would observe stray work, and so make the verdict depend on timing.
            18 if mode != Mode::Careless && self.rng.bool() => Action::SynchronizeDevice,
            18..21 if mode == Mode::Careless => Action::Stray { part: self.part(Some(thread)), value: self.value() },
            _ => Action::Work(self.op(thread, depth), self.way()),
        }
    }

    fn update(&mut self, tally: usize, most_times: usize) -> Action {
        let (plan, mut way) = (self.program.tallies[tally], self.way());
        // Only shared accesses can be on other queues with no order among them.
        if self.program.mode != Mode::Auto && (plan.counting != Counting::Bumps || self.rng.bool()) {
            (way.queue, way.route) = (plan.home, Route::Direct);
        }
        let by_launch = plan.counting == Counting::Bumps && plan.size == Size::Small && self.rng.bool();
        Action::Update { tally, times: 1 + self.below(most_times), by_launch, way }
    }

    fn look(&mut self, tally: usize, depth: usize) -> Action {
        let queue = if self.program.mode == Mode::Auto { self.queue() } else { self.program.tallies[tally].home };
        Action::Look { tally, queue, fetch: self.fetch(depth) }
    }

    fn fetch(&mut self, depth: usize) -> Fetch {
        // An await of a huge download waits for a spawned token, which a callback must not.
        let awaited = if depth == 0 { Fetch::Await } else { Fetch::Later };
        self.pick(&[Fetch::Into, Fetch::Synchronize, Fetch::Later, awaited])
    }

    fn way(&mut self) -> Way {
        let route =
            self.pick(&[Route::Direct, Route::Direct, Route::Direct, Route::Fork, Route::Leased, Route::NewQueue]);
        Way { queue: self.queue(), route, follow: self.follow() }
    }

    /// Mostly waits, as observed work can hide no fault.
    fn follow(&mut self) -> Follow {
        if self.below(8) == 0 {
            return self.pick(&[Follow::Synchronize, Follow::Token, Follow::Poll]);
        }
        self.pick(&[Follow::WaitFor, Follow::SharedEvent, Follow::WatchedEvent, Follow::LeasedEvent])
    }

    /// One that `thread` may use.
    fn part(&mut self, thread: Option<usize>) -> usize {
        let is_usable = |part: &usize| self.program.parts[*part].owner.is_none_or(|owner| Some(owner) == thread);
        let usable: Vec<_> = (0..self.program.parts.len()).filter(is_usable).collect();
        self.pick(&usable)
    }

    fn is_small(&self, part: usize) -> bool {
        self.program.parts[part].size == Size::Small
    }

    fn span(&mut self, part: usize) -> Span {
        let start = self.below(CELLS);
        Span { part, cells: if self.rng.bool() { ALL } else { start..start + 1 + self.below(CELLS - start) } }
    }

    /// A span that is quick for a kernel, and as long in `other`.
    fn short_span(&mut self, part: usize, other: usize) -> Span {
        if self.is_small(part) && self.is_small(other) {
            return self.span(part);
        }
        let mark = self.below(CELLS) / 2 * 2;
        Span { part, cells: mark..mark + 1 }
    }

    /// Often all the gaps, which in a big part take several slots or a snapshot.
    fn span_of_rows(&mut self, part: usize) -> Span {
        if self.rng.bool() { Span { part, cells: 1..CELLS } } else { self.span(part) }
    }

    /// A span whose rows are as long in `other`.
    fn matching_rows(&mut self, part: usize, other: usize) -> Span {
        let Span { cells, .. } = self.span(part);
        let is_alike = self.program.parts[part].size == self.program.parts[other].size;
        Span { part, cells: if is_alike { cells } else { cells.start / 2 * 2..cells.end } }
    }

    fn recordable(&mut self, thread: Option<usize>) -> Op {
        let (from, to) = (self.part(thread), self.part(thread));
        match self.below(8) {
            0 => Op::Fill { to: self.span(to), value: self.value() },
            1 if from != to => Op::Copy { from, to: self.short_span(to, from) },
            2..5 if from != to => Op::Add { from, to: self.short_span(to, from) },
            5 if from != to => Op::Copy2d { from, to: self.matching_rows(to, from) },
            6 => Op::FillBytes { to: self.span(to), byte: self.rng.u8(..) },
            _ => Op::Bump { to: self.short_span(to, to), amount: self.value() },
        }
    }

    fn op(&mut self, thread: usize, depth: usize) -> Op {
        // A program with a big part is there for its transfers.
        let part = if !self.is_small(0) && self.rng.bool() { 0 } else { self.part(Some(thread)) };
        let is_pinned = self.is_small(part) && self.below(3) == 0;
        let other = self.part(Some(thread));
        match self.below(22) {
            0..3 => Op::Upload { to: self.span(part), base: self.value(), is_pinned },
            3 => Op::AddUpload { to: self.short_span(part, part), base: self.value() },
            4..8 => {
                let fetch = match self.below(8) {
                    0 => Fetch::Never,
                    _ if is_pinned => Fetch::Pinned,
                    _ => self.fetch(depth),
                };
                Op::Download { from: self.span(part), fetch }
            }
            8..10 => Op::Replay { graph: self.below(self.program.graphs.len()) },
            // A callback must not wait for the thread that uploads.
            10 if depth == 0 => Op::UploadAsync { to: self.span(part), base: self.value() },
            11..13 => Op::Upload2d { to: self.span_of_rows(part), base: self.value() },
            13 => Op::Download2d { from: self.span_of_rows(part) },
            14 if other != part => Op::CopyPages { from: other, to: self.matching_rows(part, other) },
            15 if other != part => Op::CopyPages { from: part, to: self.matching_rows(other, part) },
            _ => self.recordable(Some(thread)),
        }
    }
}
