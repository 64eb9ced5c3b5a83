//! O3 and O4: under `Waits::Strict` a hazard is refused, whatever the device's speed.

use gpu_stream::{Access, Hazard, Race};

use super::support::*;

register! {
    o3_a_race_names_the_buffer_the_range_and_both_lines [strict];
    o3_each_kind_of_hazard_is_refused [strict];
    o3_a_refused_operation_changes_nothing [strict];
    o3_a_program_without_hazards_is_not_refused [strict];
    o3_an_allocation_counts_as_a_write [strict];
    o3_host_access_counts_as_an_operation [strict];
    o3_two_leases_of_one_stream_are_unordered [strict];
    o3_a_race_across_devices_is_refused [strict, two_devices];
    o4_work_that_merely_finished_is_still_a_hazard [strict];
    o4_each_kind_of_observation_orders [strict];
    o4_an_observation_covers_no_later_work [strict];
    o4_a_callback_may_use_what_its_work_wrote [strict];
}

#[track_caller]
fn race<T>(result: Result<T>) -> Race {
    match result.map(drop) {
        Err(Error::Race(race)) => *race,
        other => panic!("expected a race, got {other:?}"),
    }
}

fn o3_a_race_names_the_buffer_the_range_and_both_lines<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([copy, compute], [mut y]) = (rig.queues(["copy", "compute"])?, ready(rig)?);
    let (x, written_at) = (copy.upload(&[1_u32; 8])?.named("x"), line!());
    let (refused, read_at) = (rig.kernels.add(&compute, x.slice(2..6)?, &mut y), line!());
    let found = race(refused.clone());
    assert_eq!((found.hazard, found.buffer.as_deref(), found.elements), (Hazard::ReadAfterWrite, Some("x"), 2..6));
    assert_eq!(found.allocated_at.line(), written_at);
    let sides = [(found.earlier, Access::Write, "upload", &copy), (found.later, Access::Read, "add", &compute)];
    for (side, access, operation, queue) in sides {
        assert_eq!((side.access, side.operation()), (access, operation));
        assert_eq!((side.queue_id(), side.queue_name()), (Some(queue.id()), Some(queue.name())));
    }
    let file = file!();
    let report = format!(
        r#"race on buffer "x", elements 2..6 (read after write)
  written by upload on "copy"       at {file}:{written_at}
  read by "add" on "compute"        at {file}:{read_at}
  nothing orders them: make "compute" wait for "copy" first"#
    );
    assert_eq!(refused.unwrap_err().to_string(), report);
    assert_eq!(race(fetch(&compute.labelled("result"), &x)).later.operation(), "result");
    Ok(())
}

fn o3_each_kind_of_hazard_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut read, mut written]) = (rig.queues(["first", "second"])?, ready(rig)?);
    first.copy(&read, &mut written)?;
    assert_eq!(race(second.download(&written)).hazard, Hazard::ReadAfterWrite);
    assert_eq!(race(second.fill(&mut read, 1)).hazard, Hazard::WriteAfterRead);
    assert_eq!(race(second.upload_into(&[1; 4], &mut written)).hazard, Hazard::WriteAfterWrite);
    Ok(())
}

fn o3_a_refused_operation_changes_nothing<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut x, mut y]) = (rig.queues(["first", "second"])?, ready(rig)?);
    let gate = rig.hold(&first)?;
    first.fill(&mut x, 7)?;
    race(rig.kernels.add(&second, &x, &mut y));
    race(second.copy(&y, &mut x));
    assert!(second.is_done()?);
    rig.kernels.add(&first, &x, &mut y)?;
    second.wait_for([&first])?;
    rig.kernels.add(&second, &x, &mut y)?;
    gate.open();
    assert_eq!(fetch(&second, &y)?, [14; 4]);
    Ok(())
}

fn o3_a_program_without_hazards_is_not_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([left, right], [mut y]) = (rig.queues(["left", "right"])?, ready(rig)?);
    let x = left.upload(&[1, 2])?;
    right.wait_for([&left])?;
    for _ in 0..3 {
        rig.kernels.add(&left, &x, y.slice_mut(..2)?)?;
        rig.kernels.add(&right, &x, y.slice_mut(2..)?)?;
    }
    left.wait_for([&right])?;
    assert_eq!(fetch(&left, &y)?, [3, 6, 3, 6]);
    assert_eq!(rig.counters().waits_added, 0);
    Ok(())
}

fn o3_an_allocation_counts_as_a_write<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [maker, user] = rig.queues(["maker", "user"])?;
    user.wait_for([&maker])?;
    let mut x = maker.zeros::<u32>(4)?;
    assert_eq!(race(user.fill(&mut x, 1)).earlier.operation(), "zeros");
    Ok(())
}

fn o3_host_access_counts_as_an_operation<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("copy")?, rig.pinned::<u32>(4)?, ready(rig)?);
    host.write()?.fill(7);
    queue.copy(&host, &mut x)?;
    assert_eq!(*host.read()?, [7; 4]);
    assert_eq!(race(host.write()).hazard, Hazard::WriteAfterRead);
    queue.fill(&mut x, 8)?;
    queue.copy(&x, &mut host)?;
    for found in [race(host.read()), race(block_on(host.read_async()))] {
        assert_eq!((found.hazard, found.later.queue_id()), (Hazard::ReadAfterWrite, None));
        assert_eq!(found.fix(), r#"synchronize "copy" first"#);
    }
    queue.synchronize()?;
    assert_eq!(*host.read()?, [8; 4]);
    Ok(())
}

fn o3_two_leases_of_one_stream_are_unordered<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (pool, [mut x]) = (rig.queue_pool(1, "pool")?, ready(rig)?);
    let first = pool.acquire()?;
    first.fill(&mut x, 1)?;
    let written = recorded(&*first)?;
    drop(first);
    let second = pool.acquire()?;
    assert!(race(second.fill(&mut x, 2)).fix().contains("two leases"));
    second.wait(&written)?;
    second.fill(&mut x, 2)?;
    assert_eq!(fetch(&second, &x)?, [2; 4]);
    Ok(())
}

fn o3_a_race_across_devices_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let far_rig = rig.another(1, Waits::Strict)?;
    let (near, far, [mut y]) = (rig.queue("near")?, far_rig.queue("far")?, ready(&far_rig)?);
    let x = near.upload(&[1, 2, 3, 4])?;
    race(far.copy(&x, &mut y));
    far.wait_for([&near])?;
    far.copy(&x, &mut y)?;
    assert_eq!(fetch(&far, &y)?, [1, 2, 3, 4]);
    Ok(())
}

fn o4_work_that_merely_finished_is_still_a_hazard<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut x, mut y]) = (rig.queues(["first", "second"])?, ready(rig)?);
    first.fill(&mut x, 7)?;
    // Enough for the library to poll on its own account.
    for value in 0..200 {
        first.fill(&mut y, value)?;
    }
    let (event, token) = (recorded(&first)?, first.token()?);
    first.token()?.keep("so that the worker watches it");
    poll_until(|| rig.settle().and_then(|()| event.peek()))?;
    rig.reactor().synchronize()?;
    assert!(token.to_string().ends_with("done"), "{token}");
    rig.counters();
    race(second.fill(&mut x, 8));
    Ok(())
}

fn o4_each_kind_of_observation_orders<B: Backend>(rig: &Rig<B>) -> Verdict {
    let observations: [(&str, Call<B>); 11] = [
        ("a queue's synchronize", |queue| queue.synchronize()),
        ("the device's synchronize", |queue| queue.device().synchronize()),
        ("an event's synchronize", |queue| recorded(queue)?.synchronize()),
        ("a token's synchronize", |queue| queue.token()?.synchronize()),
        ("a queue's is_done", |queue| poll_until(|| queue.is_done())),
        ("an event's is_done", |queue| recorded(queue).and_then(|event| poll_until(|| event.is_done()))),
        ("a token's is_done", |queue| queue.token().and_then(|token| poll_until(|| token.is_done()))),
        ("an await", |queue| block_on(queue.token()?)),
        ("a download", |queue| fetch(queue, &queue.zeros::<u8>(1)?).map(drop)),
        ("a callback", |queue| {
            queue.notify(drop);
            queue.synchronize_callbacks()
        }),
        ("a synchronize further down a chain", |queue| {
            let follower = queue.sibling()?;
            follower.wait_for([queue])?;
            follower.synchronize()
        }),
    ];
    let [first, second] = rig.queues(["first", "second"])?;
    for (name, observe) in observations {
        let mut x = first.zeros::<u32>(4)?;
        race(second.fill(&mut x, 1));
        observe(&first)?;
        second.fill(&mut x, 1).unwrap_or_else(|error| panic!("after {name}: {error}"));
    }
    Ok(())
}

fn o4_an_observation_covers_no_later_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut x, mut y]) = (rig.queues(["first", "second"])?, ready(rig)?);
    first.fill(&mut x, 1)?;
    let event = recorded(&first)?;
    first.fill(&mut y, 2)?;
    poll_until(|| rig.settle().and_then(|()| first.peek()))?;
    event.synchronize()?;
    assert_eq!(fetch(&second, &x)?, [1; 4]);
    race(second.download(&y));
    Ok(())
}

fn o4_a_callback_may_use_what_its_work_wrote<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, log) = (rig.queue("copy")?, rig.pinned::<u32>(2)?, Log::new());
    queue.copy(&queue.upload(&[1, 2])?, &mut host)?;
    let sink = log.sink();
    queue.notify(move |outcome| sink(outcome.and_then(|()| Ok(host.read()?.to_vec()))));
    queue.synchronize_callbacks()?;
    assert_eq!(log.entries().remove(0)?, [1, 2]);
    Ok(())
}
