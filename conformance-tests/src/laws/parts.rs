//! M4: disjoint parts of a buffer, and shared access.

use std::sync::Arc;

use gpu_stream::Access;

use super::support::*;

register! {
    m4_borrowed_parts_go_to_different_threads [strict];
    m4_owned_parts_go_to_different_threads_and_join_again [strict];
    m4_only_neighbours_join;
    m4_a_mutable_view_lends_ranges_to_read_and_to_write [strict];
    m4_leases_arcs_and_mutable_borrows_serve_as_views;
    m4_a_part_outlives_the_rest_of_its_buffer;
    m4_shared_accesses_do_not_wait_for_each_other;
    m4_shared_accesses_at_once_lose_no_update [strict];
    m4_a_shared_access_conflicts_with_reads_and_writes [strict];
}

fn bump<B: Backend>(rig: &Rig<B>, queue: &Queue<B>, counts: &Buffer<B, u32>) -> Result<()> {
    queue.launch(&rig.kernels.bump, Grid::linear(counts.len()), (counts, 1))
}

fn m4_borrowed_parts_go_to_different_threads<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [mut x] = ready(rig)?;
    std::thread::scope(|scope| {
        let parts = x.view_mut().chunks(3)?.zip(1..);
        let threads: Vec<_> =
            parts.map(|(part, value)| scope.spawn(move || rig.queue("part")?.fill(part, value))).collect();
        threads.into_iter().try_for_each(joined)
    })?;
    rig.synchronize()?;
    assert_eq!(fetch(&rig.queue("reader")?, &x)?, [1, 1, 1, 2]);
    Ok(())
}

fn m4_owned_parts_go_to_different_threads_and_join_again<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([left, right], [mut front]) = (rig.queues(["left", "right"])?, ready(rig)?);
    let (mut back, theirs) = (front.split_off(1)?, right.clone());
    let thread = std::thread::spawn(move || theirs.fill(&mut back, 2).map(|()| back));
    left.fill(&mut front, 1)?;
    front.unsplit(thread.join().unwrap()?).map_err(Error::from)?;
    assert_err!(left.download(&front), Error::Race(race) if race.elements == (1..4));
    left.wait_for([&right])?;
    assert_eq!(fetch(&left, &front)?, [1, 2, 2, 2]);
    Ok(())
}

fn m4_only_neighbours_join<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [mut x, mut y] = ready(rig)?;
    let (last, middle, foreign) = (x.split_off(3)?, x.split_off(1)?, y.split_off(1)?);
    assert_err!(x.unsplit(foreign).map_err(Error::from), Error::NotAdjacent);
    let last = x.unsplit(last).unwrap_err().value;
    [middle, last].into_iter().try_for_each(|part| x.unsplit(part)).map_err(Error::from)?;
    assert_eq!(x.len(), 4);
    Ok(())
}

fn m4_a_mutable_view_lends_ranges_to_read_and_to_write<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut x]) = (rig.queues(["first", "second"])?, ready(rig)?);
    let mut back = x.slice_mut(1..)?;
    first.fill(back.slice_mut(..1)?, 7)?;
    let reads = [first.download(back.slice(1..)?)?, second.download(back.slice(1..)?)?];
    assert_err!(second.download(back.slice(..1)?), Error::Race(race) if race.elements == (1..2));
    for read in reads {
        assert_eq!(read.synchronize()?, [0, 0]);
    }
    assert_eq!(fetch(&first, back)?, [7, 0, 0]);
    Ok(())
}

fn m4_leases_arcs_and_mutable_borrows_serve_as_views<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut slot, [mut x]) = (rig.queue("only")?, rig.pinned_pool::<u32>(1, 4)?.acquire()?, ready(rig)?);
    queue.copy(&Arc::new(queue.upload(&[1, 2, 3, 4])?), &mut slot)?;
    queue.copy(&slot, &mut x)?;
    assert_eq!(fetch(&queue, &mut x)?, [1, 2, 3, 4]);
    Ok(())
}

fn m4_a_part_outlives_the_rest_of_its_buffer<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, before) = (rig.queue("user")?, rig.counters().device_bytes);
    let back = queue.upload(&[1_u32, 2, 3, 4])?.split_off(2)?;
    queue.synchronize()?;
    assert_eq!((fetch(&queue, &back)?, rig.counters().device_bytes), (vec![3, 4], before + 16));
    drop(back);
    assert_eq!(rig.counters().device_bytes, before);
    Ok(())
}

fn m4_shared_accesses_do_not_wait_for_each_other<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, free], [counts]) = (rig.queues(["stalled", "free"])?, ready(rig)?);
    let gate = rig.hold(&stalled)?;
    bump(rig, &stalled, &counts)?;
    bump(rig, &free, &counts)?;
    free.synchronize()?;
    let download = free.download(&counts)?;
    assert!(rig.is_stalled(&free)?);
    gate.open();
    assert_eq!(download.synchronize()?, [2; 4]);
    Ok(())
}

fn m4_shared_accesses_at_once_lose_no_update<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queues = rig.queues(["a", "b", "c", "d"])?;
    let counts = queues[0].zeros::<u32>(500)?;
    queues[0].synchronize()?;
    let gates = queues.iter().map(|queue| rig.hold(queue)).collect::<Result<Vec<_>>>()?;
    queues.iter().cycle().take(40).try_for_each(|queue| bump(rig, queue, &counts))?;
    drop(gates);
    queues[0].wait_for(&queues)?;
    assert_eq!(fetch(&queues[0], &counts)?, [40; 500]);
    Ok(())
}

fn m4_a_shared_access_conflicts_with_reads_and_writes<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut shared, read, mut written]) = (rig.queues(["first", "second"])?, ready(rig)?);
    bump(rig, &first, &shared)?;
    first.copy(&read, &mut written)?;
    assert_err!(second.download(&shared), Error::Race(race) if race.earlier.access == Access::Shared);
    assert_err!(second.fill(&mut shared, 0), Error::Race(race) if race.earlier.access == Access::Shared);
    for (buffer, access) in [(&read, Access::Read), (&written, Access::Write)] {
        assert_err!(bump(rig, &second, buffer), Error::Race(race) if race.earlier.access == access);
    }
    Ok(())
}
