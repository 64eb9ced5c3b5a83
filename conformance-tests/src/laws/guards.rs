//! M2: the host reaches pinned memory only through guards, and new memory shows nothing old.

use super::support::*;

register! {
    m2_a_read_guard_refuses_writes_and_admits_reads;
    m2_a_write_guard_refuses_every_access_to_its_range;
    m2_an_owned_guard_keeps_its_memory;
    m2_a_forgotten_guard_goes_on_refusing;
    m2_a_pending_host_access_refuses_writes_until_it_is_dropped;
    m2_a_replay_that_conflicts_with_a_guard_is_refused;
    m2_a_new_buffer_never_shows_an_earlier_one;
}

fn m2_a_read_guard_refuses_writes_and_admits_reads<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("copy")?, rig.pinned::<u32>(4)?.named("host"), ready(rig)?);
    let (guard, line) = (host.read()?.into_owned(), line!());
    queue.copy(&host, &mut x)?;
    assert_eq!(*host.read()?, *guard);
    assert_err!(host.write(), Error::Guarded { .. });
    assert_err!(
        queue.copy(&x, &mut host),
        Error::Guarded { buffer, taken_at, .. } if buffer.contains("host") && taken_at.line() == line
    );
    drop(guard);
    Ok(queue.copy(&x, &mut host)?)
}

fn m2_a_write_guard_refuses_every_access_to_its_range<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("copy")?, rig.pinned::<u32>(8)?, ready(rig)?);
    let mut guard = host.slice_mut(..4)?.write()?.into_owned();
    assert_err!(queue.copy(host.slice(3..7)?, &mut x), Error::Guarded { .. });
    assert_err!(queue.copy(&x, host.slice_mut(3..7)?), Error::Guarded { .. });
    assert_err!(queue.host_step_on(&mut host, |_| Ok(())), Error::Guarded { .. });
    assert_err!(host.read(), Error::Guarded { .. });
    queue.copy(&x, host.slice_mut(4..)?)?;
    on_new_thread(move || guard.fill(7));
    queue.copy(host.slice(2..6)?, &mut x)?;
    assert_eq!(fetch(&queue, &x)?, [7, 7, 0, 0]);
    Ok(())
}

fn m2_an_owned_guard_keeps_its_memory<B: Backend>(rig: &Rig<B>) -> Verdict {
    let mut guard = rig.pinned::<u32>(4)?.write()?.into_owned();
    guard.fill(7);
    let newer = rig.pinned::<u32>(4)?;
    assert_eq!([&guard[..], &newer.read()?[..]], [[7; 4], [0; 4]]);
    Ok(())
}

fn m2_a_forgotten_guard_goes_on_refusing<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [x]) = (rig.queue("copy")?, rig.pinned::<u32>(4)?, ready(rig)?);
    std::mem::forget(host.read()?);
    assert_err!(queue.copy(&x, &mut host), Error::Guarded { .. });
    Ok(())
}

fn m2_a_pending_host_access_refuses_writes_until_it_is_dropped<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [x]) = (rig.queue("copy")?, rig.pinned::<u32>(4)?, ready(rig)?);
    let recorder = rig.record_graph();
    recorder.queue("writer")?.copy(&x, &mut host)?;
    let writes_it = recorder.finish()?;
    let _gate = rig.hold(&queue)?;
    queue.copy(&x, &mut host)?;
    let read = host.read_async();
    assert_err!(queue.replay(&writes_it), Error::Guarded { .. });
    drop(read);
    Ok(queue.replay(&writes_it)?)
}

fn m2_a_replay_that_conflicts_with_a_guard_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("player")?, rig.pinned::<u32>(4)?, ready(rig)?);
    let recorder = rig.record_graph();
    recorder.queue("reader")?.copy(&host, &mut x)?;
    let graph = recorder.finish()?;
    let mut guard = host.write()?;
    assert_err!(queue.replay(&graph), Error::Guarded { .. });
    guard.fill(7);
    drop(guard);
    queue.replay(&graph)?;
    assert_eq!(fetch(&queue, &x)?, [7; 4]);
    Ok(())
}

fn m2_a_new_buffer_never_shows_an_earlier_one<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("maker")?;
    for bytes in [1, 1000, 70_001] {
        for _ in 0..3 {
            let (mut device, mut host) = (queue.zeros::<u8>(bytes)?, rig.pinned::<u8>(bytes)?);
            assert!(fetch(&queue, &device)? == vec![0; bytes] && *host.read()? == vec![0; bytes], "{bytes} bytes");
            queue.fill(&mut device, 0xFF)?;
            host.write()?.fill(0xFF);
        }
    }
    Ok(())
}
