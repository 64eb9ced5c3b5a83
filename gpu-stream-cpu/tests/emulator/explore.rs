//! `explore`: what it catches, and how a failure is replayed.

use std::{env, mem::forget, process::Command};

use gpu_stream_core::{Completions, Device, Error, EventKind, Job, Pool, Result, Stream, Waits};
use gpu_stream_cpu::{Cpu, Explorer, SEED_VARIABLE, explore};

use crate::support::{Log, launch, seed};

/// Makes the test below act as a user's failing test.
const AS_CHILD: &str = "EMULATOR_TEST_AS_CHILD";

/// Fails only if four unordered kernels happen to run backwards.
fn assume_an_order(device: &Device<Cpu>) -> Result<()> {
    let log = Log::default();
    (0..4).try_for_each(|index| launch(&device.queue("q")?, log.noting(index)))?;
    device.synchronize()?;
    let order = log.entries().concat();
    println!("ran {order}");
    assert_ne!(order, "3210");
    Ok(())
}

/// Runs the calling test again in a child process. Gives whether it passed, the number of seeds run, and its errors.
fn run_child(seed: &str) -> (bool, usize, String) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    let output = command.env(AS_CHILD, "1").env(SEED_VARIABLE, seed).output().unwrap();
    let runs = String::from_utf8_lossy(&output.stdout).matches("ran ").count();
    (output.status.success(), runs, String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn a_failure_prints_its_seed_and_the_variable_replays_it() {
    if env::var_os(AS_CHILD).is_some() {
        return explore(0..10_000, assume_an_order);
    }
    let (passed, runs, errors) = run_child("");
    assert!(!passed && runs > 1, "{errors}");
    let failing = runs - 1;
    let advice = format!("replay it with {SEED_VARIABLE}={failing}\n");
    assert!(errors.contains(&format!("seed {failing} failed")) && errors.contains(&advice), "{errors}");

    let (passed, runs, errors) = run_child(&failing.to_string());
    assert!(!passed && runs == 1 && errors.contains(&advice) && errors.contains("3210"), "{errors}");
    assert!(matches!(run_child("0"), (true, 1, _)));
    let (passed, runs, errors) = run_child("seven");
    assert!(!passed && runs == 0 && errors.contains("must be a whole number"), "{errors}");
}

fn failure(explorer: Explorer, test: impl FnMut(&Device<Cpu>) -> Result<()>) -> Error {
    explorer.emulator(seed(0)).try_run([5], test).unwrap_err().error
}

#[test]
fn each_seed_gets_a_fresh_device_until_one_fails() {
    let mut runs = 0;
    let failure = Explorer::new().try_run(10..20, |device| {
        assert_eq!(device.counters().held_events, 0);
        forget(device.event(EventKind::Plain)?);
        runs += 1;
        if runs == 4 { Err(Error::other("the fourth")) } else { Ok(()) }
    });
    let failure = failure.unwrap_err();
    assert_eq!((failure.seed, runs, failure.error.to_string().as_str()), (Some(13), 4, "the fourth"));
}

#[test]
fn a_strict_explorer_reports_a_race() {
    let error = failure(Explorer::new().device(Waits::Strict), |device| {
        let mut x = device.queue("a")?.zeros::<u32>(1)?;
        device.queue("b")?.fill(&mut x, 1)
    });
    assert!(matches!(error, Error::Race(_)), "{error}");
}

#[test]
fn a_fault_in_work_that_the_test_left_behind_is_a_failure() {
    let error = failure(Explorer::new(), |device| launch(&device.queue("q")?, || panic!("left behind")));
    assert!(matches!(&error, Error::Fault { cause } if cause.contains("left behind")), "{error}");
}

#[test]
fn a_fault_that_the_test_saw_is_not() {
    explore(0..3, |device| {
        device.backend().fault_kernel(1);
        launch(&device.queue("q")?, || {})?;
        assert!(device.synchronize().is_err());
        Ok(())
    });
}

#[test]
fn a_panic_in_a_callback_is_a_failure() {
    let error = failure(Explorer::new(), |device| device.queue("q").map(|queue| queue.notify(|_| panic!("late"))));
    assert!(matches!(&error, Error::Panicked { message } if message == "late"), "{error}");
}

#[test]
fn a_panic_in_a_job_or_in_a_host_step_whose_token_is_gone_is_a_failure() {
    let in_job = failure(Explorer::new(), |device| {
        let (queue, job) = (device.queue("q")?, Job::new(|_| panic!("unseen")));
        queue.fence(&job);
        queue.synchronize()
    });
    let in_step = failure(Explorer::new(), |device| device.queue("q")?.host_step(|| panic!("unseen")).map(drop));
    for error in [in_job, in_step] {
        assert!(matches!(&error, Error::Panicked { message } if message == "unseen"), "{error}");
    }
}

#[test]
fn work_that_can_never_end_is_a_failure() {
    let mut shut = Vec::new();
    let error = failure(Explorer::new(), |device| {
        shut.push(device.gate()?);
        device.queue("forgotten")?.hold(&shut[0])
    });
    assert!(matches!(&error, Error::Deadlock { report } if report.contains("\"forgotten\" is held")), "{error}");
}

#[test]
fn a_leak_report_counts_what_is_still_held() {
    let leak = |device: &Device<Cpu>| {
        forget((device.queue_pool(1, "pool")?.acquire()?, device.event(EventKind::Plain)?));
        forget((device.queue("q")?.zeros::<u32>(64)?, device.pinned::<u8>(4096)?));
        Ok(())
    };
    assert_eq!(
        failure(Explorer::new().deny_leaks(), leak).to_string(),
        "still held at the end: leases: 1, events: 1, bytes of device memory: 256, bytes of pinned memory: 4096"
    );
    explore(0..1, leak);
}

#[test]
fn what_unfinished_work_holds_is_no_leak() {
    Explorer::new().deny_leaks().run(0..30, |device| {
        let (lease, other) = (device.queue_pool(1, "pool")?.acquire()?, device.queue("other")?);
        let x = lease.upload(&[1_u32; 100])?;
        other.copy(&x, &mut device.pinned(100)?)?;
        lease.wait_for([&other])?;
        let token = lease.token()?;
        token.keep((x, device.event(EventKind::Plain)?));
        token.hold_lease(lease);
        Ok(())
    });
}
