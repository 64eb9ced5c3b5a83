//! G1: a replay equals submitting the recorded work again, and is ordered like one operation.

use gpu_stream::{Aux, AuxStream, Foreign, Graph, Job};

use super::support::*;

register! {
    g1_a_replay_equals_submitting_again;
    g1_recording_runs_nothing_and_orders_nothing;
    g1_strict_recording_refuses_a_race_and_records_waits [strict];
    g1_fills_and_copies_of_every_kind_can_be_recorded;
    g1_an_empty_graph_replays;
    g1_a_graph_keeps_its_buffers_and_kernels;
    g1_a_graph_may_be_dropped_while_it_runs;
    g1_a_replay_is_ordered_like_one_operation;
    g1_a_replay_waits_for_nothing_that_it_does_not_conflict_with;
    g1_a_replay_is_checked_like_one_operation [strict];
    g1_replays_of_one_graph_do_not_overlap;
    g1_a_replay_counts_against_the_copy_budget;
    g1_what_cannot_be_recorded_is_refused_by_name;
    g1_recording_queues_and_events_are_useless_outside_it;
}

/// Every step depends on the other queue, so any lost edge changes the result.
fn zigzag<B: Backend>(rig: &Rig<B>, left: &Queue<B>, right: &Queue<B>, [x, y, z]: &mut [Buffer<B, u32>; 3]) -> Verdict {
    left.launch(&rig.kernels.bump, Grid::linear(4), (x.slice(1..)?, 1))?;
    rig.kernels.add(right, &*x, &mut *y)?;
    rig.kernels.add(left, &*y, &mut *x)?;
    right.copy(x.slice(2..)?, z.slice_mut(..2)?)?;
    left.fill(x.slice_mut(3..)?, 5)?;
    Ok(rig.kernels.add(left, &*z, y)?)
}

fn g1_a_replay_equals_submitting_again<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([left, right], mut submitted, mut replayed) = (rig.queues(["left", "right"])?, ready(rig)?, ready(rig)?);
    let graph = graph_of(rig, |left, right| zigzag(rig, left, right, &mut replayed))?;
    for player in [&left, &right, &right] {
        zigzag(rig, &left, &right, &mut submitted)?;
        player.replay(&graph)?;
        for (submitted, replayed) in submitted.iter().zip(&replayed) {
            let expected = fetch(&left, submitted)?;
            assert!(expected != [0; 4]);
            assert_eq!(fetch(&left, replayed)?, expected);
        }
    }
    Ok(())
}

fn g1_recording_runs_nothing_and_orders_nothing<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, reader], [mut x, mut y]) = (rig.queues(["stalled", "reader"])?, ready(rig)?);
    let _gate = rig.hold(&stalled)?;
    stalled.fill(&mut x, 7)?;
    let recorder = rig.record_graph();
    let lane = recorder.queue("lane")?;
    lane.fill(&mut y, 1)?;
    rig.kernels.add(&lane, &x, &mut y)?;
    rig.settle()?;
    assert_eq!(fetch(&reader, &y)?, [0; 4]);
    Ok(())
}

fn g1_strict_recording_refuses_a_race_and_records_waits<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y, mut z]) = (rig.queue("player")?, ready(rig)?);
    let graph = graph_of(rig, |left, right| {
        let pair = AuxStream::new(left.clone(), Aux::On)?;
        left.fill(&mut x, 7)?;
        assert_err!(rig.kernels.add(right, &x, &mut y), Error::Race(_));
        rig.kernels.add(&*pair.scope()?, &x, &mut y)?;
        right.wait_for([left])?;
        Ok(rig.kernels.add(right, &y, &mut z)?)
    })?;
    queue.replay(&graph)?;
    queue.replay(&graph)?;
    assert_eq!(fetch(&queue, &z)?, [21; 4]);
    Ok(())
}

fn g1_fills_and_copies_of_every_kind_can_be_recorded<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("player")?;
    let (mut input, mut output) = (rig.pinned::<[u8; 3]>(2)?, rig.pinned::<[u8; 3]>(5)?);
    let (mut x, mut y) = (queue.zeros(5)?, queue.zeros(5)?);
    let graph = graph_of(rig, |left, right| {
        left.copy(&input, x.slice_mut(..2)?)?;
        right.fill(x.slice_mut(2..)?, [1, 2, 3])?;
        right.fill(x.slice_mut(2..2)?, [9; 3])?;
        left.copy(&x, &mut y)?;
        Ok(right.copy(&y, &mut output)?)
    })?;
    for value in [[7; 3], [8; 3]] {
        input.write()?.fill(value);
        queue.replay(&graph)?;
        assert_eq!(*output.read()?, [value, value, [1, 2, 3], [1, 2, 3], [1, 2, 3]]);
    }
    Ok(())
}

fn g1_an_empty_graph_replays<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("player")?;
    for graph in [rig.record_graph().finish()?, graph_of(rig, |left, right| Ok(left.wait_for([right])?))?] {
        queue.replay(&graph)?;
        queue.synchronize()?;
        assert!(queue.is_done()?);
    }
    Ok(())
}

fn g1_a_graph_keeps_its_buffers_and_kernels<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (kernels, queue, [mut y]) = (rig.load_kernels(rig)?, rig.queue("player")?, ready(rig)?);
    let (before, x) = (rig.counters().device_bytes, queue.upload(&[1, 2, 3, 4])?);
    let graph = graph_of(rig, |lane, _| Ok(kernels.add(lane, &x, &mut y)?))?;
    drop((x, kernels));
    rig.trim()?;
    let newer = queue.upload(&[9_u32; 4])?;
    queue.replay(&graph)?;
    assert_eq!(fetch(&queue, &y)?, [1, 2, 3, 4]);
    drop((graph, newer));
    assert_eq!(rig.counters().device_bytes, before);
    Ok(())
}

/// The graph of `y += x`.
fn adding<B: Backend>(rig: &Rig<B>, x: &Buffer<B, u32>, y: &mut Buffer<B, u32>) -> Verdict<Graph<B>> {
    graph_of(rig, |lane, _| Ok(rig.kernels.add(lane, x, y)?))
}

fn g1_a_graph_may_be_dropped_while_it_runs<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut y]) = (rig.queue("player")?, ready(rig)?);
    let graph = adding(rig, &queue.upload(&[1, 2, 3, 4])?, &mut y)?;
    let gate = rig.hold(&queue)?;
    queue.replay(&graph)?;
    drop(graph);
    let [_newer] = ready(rig)?;
    gate.open();
    assert_eq!(fetch(&queue, &y)?, [1, 2, 3, 4]);
    Ok(())
}

fn g1_a_replay_is_ordered_like_one_operation<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [before, player, reader, writer] = rig.queues(["before", "player", "reader", "writer"])?;
    let [mut x, mut y] = ready(rig)?;
    let graph = adding(rig, &x, &mut y)?;
    let gate = rig.hold(&before)?;
    before.fill(&mut x, 7)?;
    player.replay(&graph)?;
    let download = reader.download(&y)?;
    writer.fill(&mut x, 8)?;
    assert!(rig.is_stalled(&player)? && rig.is_stalled(&reader)?);
    assert_eq!(rig.counters().waits_added, 3);
    gate.open();
    assert_eq!(download.synchronize()?, [7; 4]);
    Ok(())
}

fn g1_a_replay_waits_for_nothing_that_it_does_not_conflict_with<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([stalled, player], [x, mut y]) = (rig.queues(["stalled", "player"])?, ready(rig)?);
    let graph = graph_of(rig, |lane, _| Ok(rig.kernels.add(lane, x.slice(..2)?, y.slice_mut(..2)?)?))?;
    let _gate = rig.hold(&stalled)?;
    rig.kernels.add(&stalled, x.slice(..2)?, y.slice_mut(2..)?)?;
    player.replay(&graph)?;
    player.synchronize()?;
    assert_eq!(rig.counters().waits_added, 0);
    Ok(())
}

fn g1_a_replay_is_checked_like_one_operation<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([other, player], [mut x, mut y]) = (rig.queues(["other", "player"])?, ready(rig)?);
    let graph = adding(rig, &x, &mut y)?;
    other.fill(&mut x, 7)?;
    assert_err!(player.replay(&graph), Error::Race(race) if race.later.operation() == "add");
    player.wait_for([&other])?;
    player.replay(&graph)?;
    assert_err!(other.download(&y), Error::Race(race) if race.earlier.operation() == "add");
    assert_eq!([fetch(&other, &x)?, fetch(&player, &y)?], [[7; 4]; 2]);
    Ok(())
}

fn g1_replays_of_one_graph_do_not_overlap<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [counts]) = (rig.queues(["first", "second"])?, ready(rig)?);
    let graph = graph_of(rig, |lane, _| Ok(lane.launch(&rig.kernels.bump, Grid::linear(4), (&counts, 1))?))?;
    let gate = rig.hold(&first)?;
    first.replay(&graph)?;
    second.replay(&graph)?;
    assert!(rig.is_stalled(&second)?);
    gate.open();
    assert_eq!(fetch(&second, &counts)?, [2; 4]);
    Ok(())
}

fn g1_a_replay_counts_against_the_copy_budget<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x, mut y, mut z]) = (rig.queue(StreamOptions::new("player").copy_budget(40))?, ready(rig)?);
    let graph = graph_of(rig, |left, right| Ok(left.copy(&x, &mut y).and(right.copy(&x, &mut z))?))?;
    let _gate = rig.hold(&queue)?;
    queue.replay(&graph)?;
    assert_err!(queue.try_copy(&x, &mut y), Error::OverBudget { in_flight: 32, .. });
    Ok(())
}

fn g1_what_cannot_be_recorded_is_refused_by_name<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (live, [mut x], [far]) = (rig.queue("live")?, ready(rig)?, ready(&rig.another(0, Waits::Auto)?)?);
    let (recorder, another, log) = (rig.record_graph(), rig.record_graph(), Log::new());
    let (lane, sink) = (recorder.queue("lane")?, log.sink());
    lane.fill(&mut x, 7)?;
    lane.notify(log.sink());
    lane.fence(&Job::new(|outcome| sink(outcome.map(drop))));
    lane.synchronize_callbacks()?;
    let refusals = [
        (lane.zeros::<u8>(1).map(drop), "an allocation"),
        (lane.upload_into(&[1; 4], &mut x), "an upload"),
        (lane.download(&x).map(drop), "a download"),
        (lane.copy(&rig.pinned::<u8>(1)?, &mut rig.pinned(1)?), "a copy between pinned buffers"),
        (lane.copy(&far, &mut x), "a copy between devices"),
        (lane.token().map(drop), "a token"),
        (lane.synchronize(), "a synchronize"),
        (lane.is_done().map(drop), "a poll"),
        (lane.host_step(|| Ok(())).map(drop), "a host step"),
        (lane.hold(&rig.gate()?), "a gate"),
        (lane.raw().map(drop), "work on the raw stream"),
        // SAFETY: the work does nothing.
        (unsafe { lane.submit_foreign(Foreign::<()>::new("nothing", |()| {}), ()) }, "foreign work"),
        (lane.replay(&rig.record_graph().finish()?), "a replay"),
        (lane.record(&lane.event(EventKind::Timing)?), "a timing event"),
        (lane.wait_for([&live]), "a wait for work outside the graph"),
        (lane.wait_for([&another.queue("of another graph")?]), "a wait for work outside the graph"),
        (recorder.queue(StreamOptions::new("b").kind(StreamKind::Blocking)).map(drop), "a blocking or default stream"),
        (log.entries().remove(0), "a callback"),
        (log.entries().remove(1), "a callback"),
    ];
    for (refusal, name) in refusals {
        assert_err!(refusal, Error::NotRecordable { operation, .. } if operation == name);
    }
    live.replay(&recorder.finish()?)?;
    assert_eq!(fetch(&live, &x)?, [7; 4]);
    Ok(())
}

fn g1_recording_queues_and_events_are_useless_outside_it<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (live, [mut x], recorder) = (rig.queue("live")?, ready(rig)?, rig.record_graph());
    let lane = recorder.queue("lane")?;
    let event = recorded(&lane)?;
    assert_err!(live.wait(&event), Error::OutsideRecording { what: "event", .. });
    assert_err!(event.is_done(), Error::OutsideRecording { what: "event", .. });
    let graph = recorder.finish()?;
    assert_err!(lane.fill(&mut x, 7), Error::OutsideRecording { what: "queue", .. });
    live.replay(&graph)?;
    assert_eq!(fetch(&live, &x)?, [0; 4]);
    Ok(())
}
