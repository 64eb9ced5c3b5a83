//! Race reports and traces name the operation inside a batch or a recorded graph, by its label and its line.

use std::panic::Location;

use gpu_stream::{DeviceOptions, RaceSide};

use super::support::*;

register! {
    b1_a_race_names_the_operation_inside_a_batch [strict];
    b1_a_race_names_this_runs_operation_and_not_the_cached_one [strict];
    b1_a_trace_names_each_operation_inside_a_batch;
    g1_a_race_names_the_operation_inside_a_graph [strict];
    g1_a_trace_names_each_operation_inside_a_graph;
    g1_a_replays_label_goes_to_the_operations_that_have_none;
}

/// An operation's name and line.
type Named = (String, u32);

/// Writes `x` and `y`, and then reads `y` to write `z`. Gives what each of the three operations is called.
fn three_operations<B: Backend>(
    rig: &Rig<B>,
    queue: &Queue<B>,
    [x, y, z]: &mut [Buffer<B, u32>; 3],
) -> Result<[Named; 3]> {
    Ok([
        named("fill", queue.fill(x, 1))?,
        named("clear y", queue.labelled("clear y").fill(&mut *y, 0))?,
        named("add", rig.kernels.add(queue, &*y, z))?,
    ])
}

#[track_caller]
fn named(name: &str, submitted: Result<()>) -> Result<Named> {
    let line = Location::caller().line();
    submitted.map(|()| (name.to_owned(), line))
}

fn name_of(side: &RaceSide) -> Named {
    assert_eq!(side.location.file(), file!());
    (side.operation().to_owned(), side.location.line())
}

/// A read of each buffer on a new queue races with the operation that wrote it, on `author`.
#[track_caller]
fn assert_written_by<B: Backend>(author: &Queue<B>, buffers: &[Buffer<B, u32>; 3], names: &[Named; 3]) -> Result<()> {
    let reader = author.device().queue("reader")?;
    for (buffer, name) in buffers.iter().zip(names) {
        let Err(Error::Race(race)) = reader.download(buffer) else { panic!("no race with {name:?}") };
        assert_eq!((&name_of(&race.earlier), race.earlier.queue_name()), (name, Some(author.name())));
    }
    Ok(())
}

/// The trace has just these operations, and shows the last one after the one that it reads from.
#[track_caller]
fn assert_traced<B: Backend>(rig: &Rig<B>, queue: &str, names: &[Named; 3]) -> Result<()> {
    let operations = rig.take_trace()?.operations;
    let found: Vec<_> = operations.iter().map(|it| (it.name.clone(), it.location.line())).collect();
    assert_eq!(found, names);
    assert!(operations.iter().all(|it| it.location.file() == file!() && it.queue == queue), "{operations:?}");
    assert!(operations[1].start <= operations[2].start, "{operations:?}");
    Ok(())
}

fn b1_a_race_names_the_operation_inside_a_batch<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([queue, other], mut buffers) = (rig.queues(["compute", "other"])?, ready(rig)?);
    let names = queue.batch(|queue| {
        let names = three_operations(rig, queue, &mut buffers)?;
        assert_written_by(queue, &buffers, &names).map(|()| names)
    })?;
    assert_written_by(&queue, &buffers, &names)?;
    let refused = other.batch(|other| three_operations(rig, other, &mut buffers));
    assert_err!(refused, Error::Race(race) if name_of(&race.later) == names[0] && name_of(&race.earlier) == names[0]);
    Ok(())
}

fn b1_a_race_names_this_runs_operation_and_not_the_cached_one<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut buffers) = (rig.queue("compute")?, ready(rig)?);
    for _ in 0..RUNS {
        let names = queue.batch(|queue| three_operations(rig, queue, &mut buffers))?;
        assert_written_by(&queue, &buffers, &names)?;
    }
    let (hits, [x, y, z]) = (rig.counters().batch_hits, &mut buffers);
    let names = queue.batch(|queue| {
        Ok([
            named("first", queue.labelled("first").fill(x, 1))?,
            named("fill", queue.fill(&mut *y, 0))?,
            named("third", rig.kernels.add(&queue.labelled("third"), &*y, z))?,
        ])
    })?;
    assert_eq!(rig.counters().batch_hits, hits + 1, "labels and lines are no part of a shape");
    Ok(assert_written_by(&queue, &buffers, &names)?)
}

fn b1_a_trace_names_each_operation_inside_a_batch<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().trace(100))?;
    let (queue, mut buffers) = (rig.queue("compute")?, ready(rig)?);
    rig.take_trace()?;
    for _ in 0..RUNS {
        assert_traced(rig, "compute", &queue.batch(|queue| three_operations(rig, queue, &mut buffers))?)?;
    }
    Ok(())
}

fn g1_a_race_names_the_operation_inside_a_graph<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([player, other], mut buffers, recorder) = (rig.queues(["compute", "other"])?, ready(rig)?, rig.record_graph());
    let names = three_operations(rig, &recorder.queue("lane")?, &mut buffers)?;
    let graph = recorder.finish()?;
    let replayed = named("", player.replay(&graph))?.1;
    assert_written_by(&player, &buffers, &names)?;
    assert_err!(other.download(&buffers[0]), Error::Race(race) if race.earlier.replayed_at.map(Location::line) == Some(replayed));
    for (buffer, name) in buffers.iter().zip(names) {
        rig.synchronize()?;
        drop(other.download(buffer)?);
        assert_err!(player.replay(&graph), Error::Race(race) if name_of(&race.later) == name);
    }
    Ok(())
}

fn g1_a_trace_names_each_operation_inside_a_graph<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::default().trace(100))?;
    let (player, mut buffers, recorder) = (rig.queue("compute")?, ready(rig)?, rig.record_graph());
    let names = three_operations(rig, &recorder.queue("lane")?, &mut buffers)?;
    let graph = recorder.finish()?;
    rig.take_trace()?;
    for _ in 0..2 {
        player.replay(&graph)?;
        assert_traced(rig, "lane", &names)?;
    }
    Ok(())
}

fn g1_a_replays_label_goes_to_the_operations_that_have_none<B: Backend>(rig: &Rig<B>) -> Verdict {
    let rig = &rig.another(0, DeviceOptions::from(Waits::Strict).trace(100))?;
    let (player, mut buffers, recorder) = (rig.queue("compute")?, ready(rig)?, rig.record_graph());
    let mut names = three_operations(rig, &recorder.queue("lane")?, &mut buffers)?;
    let graph = recorder.finish()?;
    rig.take_trace()?;
    for label in ["prefill", "decode"] {
        player.labelled(label).replay(&graph)?;
        [0, 2].into_iter().for_each(|unlabelled| names[unlabelled].0 = label.to_owned());
        assert_traced(rig, "lane", &names)?;
        assert_written_by(&player, &buffers, &names)?;
    }
    Ok(())
}
