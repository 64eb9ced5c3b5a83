//! O1 and O2: under `Waits::Auto` the library adds the waits that are needed, and no others.

use super::support::*;

register! {
    o1_a_read_follows_an_earlier_write;
    o1_a_write_follows_all_earlier_reads;
    o1_a_write_follows_an_earlier_write;
    o1_one_common_element_is_a_conflict;
    o1_first_use_follows_the_allocation;
    o1_the_host_reads_after_earlier_writes;
    o1_the_host_writes_after_earlier_reads;
    o1_awaited_host_access_takes_its_place_at_the_call;
    o1_threads_that_share_a_buffer_lose_no_update;
    o1_order_holds_across_devices [two_devices];
    o1_order_holds_across_two_openings_of_one_device;
    o2_readers_do_not_wait_for_each_other;
    o2_disjoint_ranges_do_not_wait_for_each_other;
    o2_a_hazard_that_another_implies_gets_no_wait;
    o2_a_hazard_that_an_earlier_wait_implies_gets_no_wait;
    o2_a_consumer_does_not_wait_for_the_producers_later_work;
    o2_the_host_waits_only_for_conflicting_work;
}

fn o1_a_read_follows_an_earlier_write<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([writer, reader], [mut x, mut y]) = (rig.queues(["writer", "reader"])?, ready(rig)?);
    let gate = rig.hold(&writer)?;
    writer.fill(&mut x, 7)?;
    rig.kernels.add(&reader, &x, &mut y)?;
    assert!(rig.is_stalled(&reader)?);
    gate.open();
    assert_eq!(fetch(&reader, &y)?, [7; 4]);
    assert_eq!(rig.counters().waits_added, 1);
    Ok(())
}

fn o1_a_write_follows_all_earlier_reads<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [first, second, writer] = rig.queues(["first", "second", "writer"])?;
    for (slow, fast) in [(&first, &second), (&second, &first)] {
        let [mut x, mut y, mut z] = ready(rig)?;
        let (slow_gate, fast_gate) = (rig.hold(slow)?, rig.hold(fast)?);
        rig.kernels.add(&first, &x, &mut y)?;
        rig.kernels.add(&second, &x, &mut z)?;
        writer.fill(&mut x, 7)?;
        fast_gate.open();
        fast.synchronize()?;
        assert!(rig.is_stalled(&writer)?);
        slow_gate.open();
        assert_eq!([fetch(&writer, &x)?, fetch(&writer, &y)?, fetch(&writer, &z)?], [[7; 4], [0; 4], [0; 4]]);
    }
    Ok(())
}

fn o1_a_write_follows_an_earlier_write<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut x]) = (rig.queues(["first", "second"])?, ready(rig)?);
    let gate = rig.hold(&first)?;
    first.fill(&mut x, 1)?;
    second.fill(&mut x, 2)?;
    assert!(rig.is_stalled(&second)?);
    gate.open();
    assert_eq!(fetch(&first, &x)?, [2; 4]);
    Ok(())
}

fn o1_one_common_element_is_a_conflict<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut x]) = (rig.queues(["first", "second"])?, ready(rig)?);
    let gate = rig.hold(&first)?;
    first.fill(x.slice_mut(..=2)?, 1)?;
    second.fill(x.slice_mut(2..)?, 2)?;
    assert!(rig.is_stalled(&second)?);
    gate.open();
    assert_eq!(fetch(&first, &x)?, [1, 1, 2, 2]);
    Ok(())
}

fn o1_first_use_follows_the_allocation<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [maker, user] = rig.queues(["maker", "user"])?;
    let gate = rig.hold(&maker)?;
    let mut x = maker.zeros::<u32>(4)?;
    user.fill(x.slice_mut(2..)?, 7)?;
    assert!(rig.is_stalled(&user)?);
    gate.open();
    assert_eq!(fetch(&user, &x)?, [0, 0, 7, 7]);
    Ok(())
}

fn o1_the_host_reads_after_earlier_writes<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host) = (rig.queue("copy")?, rig.pinned::<u32>(4)?);
    let x = queue.upload(&[1, 2, 3, 4])?;
    rig.kernels.delay(&queue, 5000)?;
    queue.copy(&x, &mut host)?;
    assert_eq!(*host.read()?, [1, 2, 3, 4]);
    Ok(())
}

fn o1_the_host_writes_after_earlier_reads<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("copy")?, rig.pinned::<u32>(4)?, ready(rig)?);
    host.write()?.fill(1);
    rig.kernels.delay(&queue, 5000)?;
    queue.copy(&host, &mut x)?;
    host.write()?.fill(2);
    assert_eq!(fetch(&queue, &x)?, [1; 4]);
    Ok(())
}

fn o1_awaited_host_access_takes_its_place_at_the_call<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("copy")?, rig.pinned::<u32>(4)?, ready(rig)?);
    let gate = rig.hold(&queue)?;
    queue.fill(&mut x, 7)?;
    queue.copy(&x, &mut host)?;
    let mut read = Box::pin(host.read_async());
    let later_gate = rig.hold(&queue)?;
    queue.copy(&host, &mut x)?;
    rig.settle()?;
    assert!(poll_once(&mut read).is_pending());
    gate.open();
    assert_eq!(*block_on(read)?, [7; 4]);
    let mut write = Box::pin(host.write_async());
    assert!(poll_once(&mut write).is_pending());
    later_gate.open();
    block_on(write)?.fill(8);
    assert_eq!(fetch(&queue, &x)?, [7; 4]);
    Ok(())
}

fn o1_threads_that_share_a_buffer_lose_no_update<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [total]) = (rig.queue("main")?, ready(rig)?);
    let (ones, total) = (queue.upload(&[1_u32; 4])?, std::sync::Mutex::new(total));
    let work = || {
        let queue = rig.queue("worker")?;
        (0..50).try_for_each(|_| rig.kernels.add(&queue, &ones, &mut *total.lock().unwrap()))
    };
    std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).into_iter().try_for_each(joined))?;
    assert_eq!(fetch(&queue, &total.into_inner().unwrap())?, [200; 4]);
    Ok(())
}

fn o1_order_holds_across_devices<B: Backend>(rig: &Rig<B>) -> Verdict {
    assert_ordered_between(rig, &rig.another(1, Waits::Auto)?)
}

fn o1_order_holds_across_two_openings_of_one_device<B: Backend>(rig: &Rig<B>) -> Verdict {
    assert_ordered_between(rig, &rig.another(0, Waits::Auto)?)
}

fn assert_ordered_between<B: Backend>(rig: &Rig<B>, far_rig: &Rig<B>) -> Verdict {
    let (near, far) = (rig.queue("near")?, far_rig.queue("far")?);
    let ([mut x, mut back], [mut y]) = (ready(rig)?, ready(far_rig)?);
    let gate = rig.hold(&near)?;
    near.fill(&mut x, 7)?;
    far.copy(&x, &mut y)?;
    far.copy(y.slice(..2)?, back.slice_mut(1..3)?)?;
    near.fill(&mut x, 8)?;
    drop((x, y));
    assert!(far_rig.is_stalled(&far)?);
    gate.open();
    assert_eq!(fetch(&near, &back)?, [0, 7, 7, 0]);
    Ok(())
}

fn o2_readers_do_not_wait_for_each_other<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, free], [x, mut y, mut z]) = (rig.queues(["stalled", "free"])?, ready(rig)?);
    let _gate = rig.hold(&stalled)?;
    rig.kernels.add(&stalled, &x, &mut y)?;
    rig.kernels.add(&free, &x, &mut z)?;
    free.synchronize()?;
    assert_eq!(rig.counters().waits_added, 0);
    Ok(())
}

fn o2_disjoint_ranges_do_not_wait_for_each_other<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, free], [mut x]) = (rig.queues(["stalled", "free"])?, ready(rig)?);
    let _gate = rig.hold(&stalled)?;
    stalled.fill(x.slice_mut(..2)?, 1)?;
    free.fill(x.slice_mut(2..)?, 2)?;
    free.fill(x.slice_mut(1..1)?, 3)?;
    assert_eq!(fetch(&free, x.slice(2..)?)?, [2; 2]);
    assert_eq!(rig.counters().waits_added, 0);
    Ok(())
}

fn o2_a_hazard_that_another_implies_gets_no_wait<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second, third], [mut x, mut y]) = (rig.queues(["first", "second", "third"])?, ready(rig)?);
    let gate = rig.hold(&first)?;
    first.fill(&mut x, 1)?;
    rig.kernels.add(&second, &x, &mut y)?;
    rig.kernels.add(&third, &x, &mut y)?;
    assert_eq!((rig.counters().waits_added, rig.counters().waits_skipped), (2, 1));
    gate.open();
    assert_eq!(fetch(&third, &y)?, [2; 4]);
    Ok(())
}

fn o2_a_hazard_that_an_earlier_wait_implies_gets_no_wait<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [producer, added, asked] = rig.queues(["producer", "added", "asked"])?;
    let [mut x, mut y, mut z, mut w] = ready(rig)?;
    let gate = rig.hold(&producer)?;
    producer.fill(&mut x, 1)?;
    producer.fill(&mut y, 2)?;
    rig.kernels.add(&added, &y, &mut z)?;
    rig.kernels.add(&added, &x, &mut z)?;
    asked.wait_for([&producer])?;
    rig.kernels.add(&asked, &x, &mut w)?;
    assert_eq!(rig.counters().waits_added, 1);
    gate.open();
    assert_eq!([fetch(&added, &z)?, fetch(&asked, &w)?], [[3; 4], [1; 4]]);
    Ok(())
}

fn o2_a_consumer_does_not_wait_for_the_producers_later_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([producer, consumer], [mut x, mut y]) = (rig.queues(["producer", "consumer"])?, ready(rig)?);
    let early = rig.hold(&producer)?;
    producer.fill(&mut x, 7)?;
    let _late = rig.hold(&producer)?;
    producer.fill(&mut y, 8)?;
    let download = consumer.download(&x)?;
    early.open();
    assert_eq!(download.synchronize()?, [7; 4]);
    Ok(())
}

fn o2_the_host_waits_only_for_conflicting_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host, [mut x]) = (rig.queue("copy")?, rig.pinned::<u32>(8)?, ready(rig)?);
    let _gate = rig.hold(&queue)?;
    queue.copy(host.slice(..4)?, &mut x)?;
    host.slice_mut(4..)?.write()?.fill(7);
    assert_eq!(*host.read()?, [0, 0, 0, 0, 7, 7, 7, 7]);
    Ok(())
}
