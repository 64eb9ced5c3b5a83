//! A child process has none of its parent's threads, so a device refuses it. The only test here, as a fork copies locks.

#![cfg(all(unix, not(gpu_stream_loom)))]

use gpu_stream::{Error, EventKind, Result, backend::contain, cpu::Cpu, prelude::*};

/// Runs `child` in a fork, and gives its wait status. A child that hangs is ended by an alarm.
fn status_of_fork(child: impl FnOnce()) -> i32 {
    let mut status = 0;
    // SAFETY: the child never returns into the test harness, and the pointer is to a live integer.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(30);
                libc::_exit(contain(child).is_err().into())
            }
            child => assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child),
        }
    }
    status
}

#[test]
fn a_forked_child_is_refused_and_the_parent_goes_on() -> Result<()> {
    let device = Device::<Cpu>::open(0)?;
    let (queue, gate, pool) = (device.queue("work")?, device.gate()?, device.event_pool(1, EventKind::Plain)?);
    let (x, host, _lease) = (queue.upload(&[7_u32])?, device.pinned::<u32>(1)?, pool.acquire()?);
    queue.synchronize()?;
    queue.hold(&gate)?;
    let (token, event) = (queue.token()?, device.event(EventKind::Plain)?);
    queue.record(&event)?;
    let calls: [(&str, &dyn Fn() -> Result<()>); 14] = [
        ("queue", &|| device.queue("new").map(drop)),
        ("gate", &|| device.gate().map(drop)),
        ("pinned", &|| device.pinned::<u8>(1).map(drop)),
        ("load", &|| device.load(&KernelDef::<()>::new("idle", |_, ()| ())).map(drop)),
        ("Device::synchronize", &|| device.synchronize()),
        ("zeros", &|| queue.zeros::<u8>(1).map(drop)),
        ("download", &|| queue.download(&x).map(drop)),
        ("Queue::is_done", &|| queue.is_done().map(drop)),
        ("Queue::synchronize", &|| queue.synchronize()),
        ("Token::is_done", &|| token.is_done().map(drop)),
        ("Token::synchronize", &|| token.synchronize()),
        ("Event::synchronize", &|| event.synchronize()),
        ("read", &|| host.read().map(drop)),
        ("acquire", &|| pool.acquire().map(drop)),
    ];
    for (name, call) in calls {
        assert_eq!(status_of_fork(|| assert!(matches!(call(), Err(Error::Forked)))), 0, "{name} was not refused");
    }
    assert!(Error::Forked.to_string().contains("fork"));

    let own_device =
        || Device::<Cpu>::open(0)?.queue("own").and_then(|own| own.download(&own.upload(&[1])?)?.synchronize());
    assert_eq!(status_of_fork(|| assert_eq!(own_device().unwrap(), [1])), 0, "a child cannot use a device of its own");

    gate.open();
    assert_eq!(queue.download(&x)?.synchronize()?, [7]);
    Ok(())
}
