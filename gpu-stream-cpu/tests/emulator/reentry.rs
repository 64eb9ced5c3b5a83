//! Code that a stream waits for, and that blocks on that stream by a side door, gets an error and does not hang.

use gpu_stream_core::{Error, Event, EventKind, Queue, Result, Stream};
use gpu_stream_cpu::Cpu;

use crate::support::{Log, device, launch, schedules, seed};

type Call = fn(&Queue<Cpu>) -> Result<()>;
type Code = Box<dyn Fn() + Send + Sync>;

/// `submit` gets a queue, and code that makes `call` on it.
fn assert_refused(call: Call, submit: fn(&Queue<Cpu>, Code) -> Result<()>) -> Result<()> {
    for options in schedules() {
        let (queue, log) = (device(options.threads(2.try_into().unwrap())).queue("work")?, Log::default());
        let (same, verdicts) = (queue.clone(), log.clone());
        submit(&queue, Box::new(move || verdicts.note(matches!(call(&same), Err(Error::WouldHang { .. })))))?;
        // On another thread, so that a hang fails the test.
        let ended = log.clone();
        std::thread::spawn(move || ended.note(queue.synchronize().is_ok()));
        log.wait_for(2);
        assert_eq!(log.entries(), ["true", "true"]);
    }
    Ok(())
}

const RAW_WAITS: [Call; 2] = [
    |queue| queue.raw()?.synchronize(),
    |queue| {
        let event = queue.raw()?.event(EventKind::Plain)?;
        queue.raw()?.record(&event).and_then(|()| event.synchronize())
    },
];

#[test]
fn a_host_step_may_not_block_on_its_raw_stream() -> Result<()> {
    RAW_WAITS.into_iter().try_for_each(|call| {
        assert_refused(call, |queue, code| {
            let step = move || {
                code();
                Ok(())
            };
            queue.host_step(step).map(drop)
        })
    })
}

#[test]
fn a_kernel_may_not_block_on_its_raw_stream() -> Result<()> {
    RAW_WAITS.into_iter().try_for_each(|call| assert_refused(call, launch))
}

#[test]
fn a_kernels_rayon_job_may_not_block_on_its_queue() -> Result<()> {
    [Queue::synchronize as Call, RAW_WAITS[0]].into_iter().try_for_each(|call| {
        assert_refused(call, |queue, code| {
            launch(queue, move || {
                // The first half waits for the second, so another thread must take that.
                let second = Log::default();
                rayon::join(|| second.wait_for(1), || (second.note("taken"), code()));
            })
        })
    })
}

#[test]
fn a_poll_in_a_kernel_or_a_host_step_runs_no_other_work() -> Result<()> {
    for number in 0..3 {
        let (device, log) = (device(seed(number).threads(1.try_into().unwrap())), Log::default());
        for index in 0..6 {
            let (queue, log) = (device.queue("polling")?, log.clone());
            let raw = queue.raw()?.clone();
            let poll = move || {
                log.note("begins");
                log.note(raw.is_done().unwrap());
            };
            if index % 2 == 0 {
                launch(&queue, poll)?;
            } else {
                drop(queue.host_step(move || {
                    poll();
                    Ok(())
                })?);
            }
        }
        let ended = log.clone();
        std::thread::spawn(move || ended.note(device.synchronize().is_ok()));
        log.wait_for(13);
        assert_eq!(log.entries().concat(), "beginsfalse".repeat(6) + "true");
    }
    Ok(())
}
