//! Jobs and tokens that own each other, in chains of any length.

use std::sync::mpsc;

use gpu_stream_core::{Completions, Device, Error, FixedPool, Job, Pool, Result, SyncToken, Token, Waits};

use gpu_stream_cpu::Emulator;

use crate::support::{Log, device, schedules, threads};

/// A frame for each would overflow any thread's stack.
const LINKS: usize = 20_000;

/// A job whose close leads, link by link, to that of one that notes "first".
fn chain(log: &Log, link: impl Fn(Job) -> Job) -> Job {
    let note = log.noting("first");
    (0..LINKS).fold(Job::new(move |_| note()), |before, _| link(before))
}

#[test]
fn a_long_chain_of_jobs_closes() -> Result<()> {
    let links: [fn(Job) -> Job; 2] = [
        |before| Job::new(move |_| drop(before)),
        |before| {
            let token = Token::finished(Ok(()));
            token.keep(before);
            Job::new(move |_| drop(token))
        },
    ];
    for link in links {
        let log = Log::default();
        drop(chain(&log, link));
        assert_eq!(log.entries(), ["first"]);

        for options in schedules() {
            let (device, log) = (device(options), Log::default());
            let (queue, gate) = (device.queue("held")?, device.gate()?);
            queue.hold(&gate)?;
            queue.fence(&chain(&log, link));
            assert!(log.entries().is_empty());
            gate.open();
            device.reactor().synchronize()?;
            assert_eq!(log.entries(), ["first"]);
        }
    }
    Ok(())
}

#[test]
fn a_panic_deep_in_a_chain_is_reported_and_stops_no_other_job() -> Result<()> {
    let (device, log, count) = (device(threads(2)), Log::default(), std::cell::Cell::new(0));
    let last = chain(&log, |before| {
        let panics = count.replace(count.get() + 1) == LINKS / 2;
        Job::new(move |_| {
            drop(before);
            if panics {
                std::panic::resume_unwind(Box::new("blunder"));
            }
        })
    });
    device.queue("work")?.notify(move |_| drop(last));
    device.reactor().synchronize()?;
    assert_eq!((log.entries(), device.reactor().take_panics().len()), (vec!["first".to_owned()], 1));
    Ok(())
}

#[test]
fn a_job_that_another_drops_has_closed_when_that_drop_returns() {
    let ((close, closed), log) = (mpsc::channel(), Log::default());
    let (inner, theirs) = (Job::new(move |_| close.send(()).unwrap()), log.clone());
    drop(Job::new(move |_| {
        drop(inner);
        theirs.note(closed.try_recv().is_ok());
    }));
    assert_eq!(log.entries(), ["true"]);
}

#[test]
fn a_gathering_token_passes_on_work_that_earlier_leases_vouched_for() -> Result<()> {
    type End = fn(Token, &FixedPool<()>) -> Result<()>;
    let ends: [End; 2] = [
        |all, _| all.synchronize(),
        |all, last| {
            all.hold_lease(last.acquire()?);
            last.acquire().map(drop)
        },
    ];
    for end in ends {
        let device = Device::new(Emulator::new(threads(2))?.open(0)?, Waits::Strict);
        let (writer, other) = (device.queue("writer")?, device.queue("other")?);
        let (mut x, unused) = (writer.zeros::<u8>(1)?, FixedPool::new(0..LINKS, device.reactor()));
        let mut all = writer.token()?;
        // No item is lent twice, so nothing is observed on the way.
        for _ in 0..LINKS {
            all = all.with_child(other.token()?);
            all.hold_lease(unused.acquire()?);
            device.reactor().synchronize()?;
        }
        assert!(matches!(other.fill(&mut x, 1), Err(Error::Race(_))));
        end(all, &FixedPool::new([()], device.reactor()))?;
        other.fill(&mut x, 1)?;
    }
    Ok(())
}

#[test]
fn a_gathering_token_that_nobody_observes_is_dropped_without_recursion() -> Result<()> {
    let device = device(threads(2));
    let pool = device.queue_pool(1, "worker")?;
    let mut all = Token::finished(Ok(()));
    for _ in 0..LINKS {
        let worker = pool.acquire()?;
        all = all.with_child(worker.token()?);
        all.hold_lease(worker);
    }
    drop((all, pool));
    device.reactor().synchronize()
}
