//! S1 and C1 for host steps: host code that has a place in a queue's order.

use super::support::*;

register! {
    s1_a_host_step_runs_between_earlier_and_later_work;
    s1_a_queue_waits_for_its_host_step_and_no_other_does [unseeded];
    s1_a_devices_host_steps_run_one_at_a_time;
    o3_a_host_step_is_checked_like_a_write [strict];
    c1_a_host_steps_error_or_panic_goes_to_its_token;
    c1_a_host_step_may_not_use_a_queue;
    c2_a_host_step_runs_without_a_worker [manual];
}

fn s1_a_host_step_runs_between_earlier_and_later_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], mut host, [mut x]) = (rig.queues(["first", "second"])?, rig.pinned::<u32>(4)?, ready(rig)?);
    let gate = rig.hold(&first)?;
    first.fill(&mut x, 3)?;
    first.copy(&x, &mut host)?;
    let step = second.host_step_on(host.slice_mut(1..)?, |values| {
        values.iter_mut().for_each(|value| *value *= 2);
        Ok(())
    })?;
    first.copy(&host, &mut x)?;
    drop(host);
    rig.settle()?;
    assert!(!step.is_done()?);
    gate.open();
    assert_eq!(fetch(&first, &x)?, [3, 6, 6, 6]);
    Ok(step.synchronize()?)
}

fn s1_a_queue_waits_for_its_host_step_and_no_other_does<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stepping, other], [mut x, y]) = (rig.queues(["stepping", "other"])?, ready(rig)?);
    let (release, released) = std::sync::mpsc::channel();
    let step = stepping.host_step(move || released.recv().map_err(Error::other))?;
    stepping.fill(&mut x, 7)?;
    assert_eq!(fetch(&other, &y)?, [0; 4]);
    assert!(rig.is_stalled(&stepping)?);
    release.send(()).unwrap();
    assert_eq!(fetch(&stepping, &x)?, [7; 4]);
    Ok(step.synchronize()?)
}

fn s1_a_devices_host_steps_run_one_at_a_time<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], log) = (rig.queues(["first", "second"])?, Log::new());
    std::thread::scope(|scope| {
        let ((release, released), its_log) = (std::sync::mpsc::channel(), log.clone());
        let slow = first.host_step(move || {
            its_log.push("first begins");
            released.recv().map(|()| its_log.push("first ends")).map_err(Error::other)
        })?;
        // Under a seed each waiting thread drives steps, so there must be two.
        let waiter = scope.spawn(move || slow.synchronize());
        poll_until(|| Ok(!log.entries().is_empty()))?;
        let its_log = log.clone();
        let quick = second.host_step(move || {
            its_log.push("second");
            Ok(())
        })?;
        (0..5).try_for_each(|_| rig.settle().and_then(|()| quick.is_done()).map(drop))?;
        release.send(()).unwrap();
        quick.synchronize().and(joined(waiter))
    })?;
    assert_eq!(log.entries(), ["first begins", "first ends", "second"]);
    Ok(())
}

fn o3_a_host_step_is_checked_like_a_write<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], mut host, [mut x]) = (rig.queues(["first", "second"])?, rig.pinned::<u32>(4)?, ready(rig)?);
    first.copy(&host, &mut x)?;
    assert_err!(second.host_step_on(&mut host, |_| Ok(())), Error::Race(_));
    let step = first.host_step_on(&mut host, |values| {
        values.fill(7);
        Ok(())
    })?;
    assert_err!(host.read(), Error::Race(_));
    step.synchronize()?;
    assert_eq!(*host.read()?, [7; 4]);
    Ok(())
}

fn c1_a_host_steps_error_or_panic_goes_to_its_token<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("stepping")?, ready(rig)?);
    let failed = queue.host_step(|| Err(Error::other("no such file")))?;
    let panicked = queue.host_step(|| panic_quietly("in a step"))?;
    queue.fill(&mut x, 7)?;
    assert_eq!(fetch(&queue, &x)?, [7; 4]);
    assert_err!(failed.synchronize(), Error::Other(error) if error.to_string() == "no such file");
    assert_err!(panicked.synchronize(), Error::Panicked { message } if message == "in a step");
    assert!(matches!(&rig.reactor().take_panics()[..], [Error::Panicked { message }] if message == "in a step"));
    Ok(())
}

fn c1_a_host_step_may_not_use_a_queue<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("stepping")?;
    let calls: [Call<B>; 3] =
        [|queue| queue.synchronize(), |queue| queue.zeros::<u8>(1).map(drop), |queue| queue.device().synchronize()];
    for call in calls {
        let (same, gate) = (queue.clone(), rig.hold(&queue)?);
        let step = queue.host_step(move || call(&same))?;
        gate.open();
        assert_err!(step.synchronize(), Error::WouldHang { inside: "a host step", .. });
    }
    Ok(())
}

fn c2_a_host_step_runs_without_a_worker<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host) = (rig.queue("stepping")?, rig.pinned::<u32>(1)?);
    drop(queue.host_step_on(&mut host, |values| {
        values[0] = 7;
        Ok(())
    })?);
    assert_eq!(*host.read()?, [7]);
    Ok(())
}
