//! Random programs, against a model that keeps each operation's predecessors as a plain set.

use std::{collections::BTreeSet, ptr::null_mut};

use crate::{harness::check_with, order_support::*};

const PROGRAMS: u64 = 150;
const STEPS: usize = 18;
const WORDS: u64 = 256;

/// The legacy stream, two that block and two that do not.
const STREAMS: usize = 5;
const BLOCKING: [usize; 2] = [1, 2];

#[derive(Clone, Copy)]
struct Launch {
    stream: usize,
    kernel: &'static str,
    first: u64,
    stride: u64,
    threads: u64,
}

impl Launch {
    fn words(&self) -> BTreeSet<u64> {
        (0..self.threads).map(|thread| self.first + self.stride * thread).collect()
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        (self.kernel != other.kernel || self.kernel == "store") && !self.words().is_disjoint(&other.words())
    }
}

#[derive(Clone, Copy)]
enum Step {
    Launch(Launch),
    Record { event: usize, stream: usize },
    Wait { stream: usize, event: usize },
    SynchronizeStream(usize),
    SynchronizeEvent(usize),
}

fn program(seed: u64) -> Vec<Step> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let step = |_| {
        let (stream, event) = (rng.usize(..STREAMS), rng.usize(..2));
        match rng.u8(..12) {
            0..4 => {
                let (kernel, stride) = (["load", "store", "add"][rng.usize(..3)], rng.u64(1..4));
                Step::Launch(Launch { stream, kernel, first: rng.u64(..WORDS / 2), stride, threads: rng.u64(1..=16) })
            }
            4..7 => Step::Record { event, stream },
            7..10 => Step::Wait { stream, event },
            10 => Step::SynchronizeStream(stream),
            _ => Step::SynchronizeEvent(event),
        }
    };
    (0..STEPS).map(step).collect()
}

fn has_race(steps: &[Step]) -> bool {
    let (mut host, mut events) = (BTreeSet::new(), [None, None]);
    let (mut tails, mut launches) = ([(); STREAMS].map(|()| BTreeSet::new()), Vec::<Launch>::new());
    let follow_implicitly = |tails: &mut [BTreeSet<usize>; STREAMS], host: &BTreeSet<usize>, stream| {
        let others: &[_] = if stream == 0 {
            &BLOCKING
        } else if BLOCKING.contains(&stream) {
            &[0]
        } else {
            &[]
        };
        tails[stream] = others.iter().fold(&tails[stream] | host, |all, other| &all | &tails[*other]);
    };
    for step in steps {
        match *step {
            Step::Launch(launch) => {
                follow_implicitly(&mut tails, &host, launch.stream);
                let tail = &mut tails[launch.stream];
                if launches.iter().enumerate().any(|(index, old)| !tail.contains(&index) && old.conflicts_with(&launch))
                {
                    return true;
                }
                tail.insert(launches.len());
                launches.push(launch);
            }
            Step::Record { event, stream } => {
                follow_implicitly(&mut tails, &host, stream);
                events[event] = Some(tails[stream].clone());
            }
            Step::Wait { stream, event } => {
                if let Some(recorded) = &events[event] {
                    follow_implicitly(&mut tails, &host, stream);
                    tails[stream].extend(recorded);
                }
            }
            Step::SynchronizeStream(0) => host.extend([0, 1, 2].iter().flat_map(|stream| &tails[*stream])),
            Step::SynchronizeStream(stream) => host.extend(&tails[stream]),
            Step::SynchronizeEvent(event) => host.extend(events[event].iter().flatten()),
        }
    }
    false
}

fn run_all() {
    for seed in 0..PROGRAMS {
        // Races of the same kernels from the same lines would be one finding.
        let gpu = Gpu::with_suffix(&seed.to_string());
        // The size tells which program a finding is of.
        let x = zeros((4 * WORDS + seed) as usize);
        let streams = [null_mut(), stream_with(0), stream_with(0), stream_with(1), stream_with(1)];
        let mut events = [null_mut(); 2];
        events.iter_mut().for_each(|event| ok!(cuEventCreate(event, 0)));
        for step in program(seed) {
            match step {
                Step::Launch(Launch { stream, kernel, first, stride, threads }) => {
                    gpu.launch(streams[stream], kernel, threads as u32, [x + 4 * first, 4 * stride]);
                }
                Step::Record { event, stream } => ok!(cuEventRecord(events[event], streams[stream])),
                Step::Wait { stream, event } => ok!(cuStreamWaitEvent(streams[stream], events[event], 0)),
                Step::SynchronizeStream(stream) => ok!(cuStreamSynchronize(streams[stream])),
                Step::SynchronizeEvent(event) => ok!(cuEventSynchronize(events[event])),
            }
        }
    }
}

#[test]
fn just_the_programs_that_race_in_the_model_have_a_finding_on_every_schedule() {
    let expected = BTreeSet::from_iter((0..PROGRAMS).filter(|seed| has_race(&program(*seed))));
    assert!((PROGRAMS / 4..3 * PROGRAMS / 4).contains(&(expected.len() as u64)), "{}", expected.len());
    for seed in ["0", "1", "2"] {
        let run = check_with(&["--seed", seed], run_all);
        let program_of = |finding: &serde_json::Value| finding["allocation"]["bytes"].as_u64().unwrap() - 4 * WORDS;
        assert_eq!(BTreeSet::from_iter(run.findings().iter().map(program_of)), expected);
    }
}
