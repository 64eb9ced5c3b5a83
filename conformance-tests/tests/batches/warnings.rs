//! A `tracing` warning names the call that splits a batch, or that keeps it from being cached.

use std::{
    io,
    sync::{Arc, Mutex},
};

use gpu_stream::{
    Foreign, Result,
    cpu::{Cpu, EmulatorOptions},
    prelude::*,
};
use tracing_subscriber::{filter::LevelFilter, util::SubscriberInitExt};

use crate::support::*;

/// The warnings of many runs of a batch that has `call` in its middle, and the line that `call` gives.
fn warnings_around(
    mut call: impl FnMut(&Queue<Cpu>, &mut Buffer<Cpu, u32>) -> Result<u32>,
) -> Result<(Vec<String>, u32)> {
    let (queue, text) = (queue_on(EmulatorOptions::default())?, Text::default());
    let (mut x, mut line, its_text) = (queue.zeros::<u32>(4)?, 0, text.clone());
    let subscriber = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(move || its_text.clone());
    let _installed = subscriber.finish().set_default();
    for run in 0..20 {
        queue.batch(|queue| {
            (0..3).try_for_each(|_| queue.fill(&mut x, run))?;
            line = call(queue, &mut x)?;
            (0..3).try_for_each(|_| queue.fill(&mut x, run))
        })?;
    }
    Ok((String::from_utf8_lossy(&text.0.lock().unwrap()).lines().map(str::to_owned).collect(), line))
}

#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[track_caller]
fn assert_named(name: &str, (warnings, line): (Vec<String>, u32)) {
    let place = format!("{}:{line}", file!());
    assert!(warnings.iter().any(|it| it.contains(name) && it.contains(&place)), "no {name} at {place} in {warnings:?}");
    assert!(warnings.len() < 5, "a loop floods the log: {warnings:?}");
}

/// One test, as `tracing` keeps for all threads whether anyone listens to a warning.
#[test]
fn b1_a_warning_names_the_call_that_keeps_a_batch_from_being_one_cached_graph() -> Result<()> {
    assert_named("download", warnings_around(|queue, x| queue.download(&*x).map(|_| line!()))?);
    assert_named("host step", warnings_around(|queue, _| queue.host_step(|| Ok(())).map(|_| line!()))?);
    assert_named("synchronize", warnings_around(|queue, _| queue.synchronize().map(|()| line!()))?);
    let elsewhere = warnings_around(|queue, x| queue.sibling()?.fill(x, 1).map(|()| line!()))?;
    assert!(elsewhere.0.iter().any(|warning| warning.contains("is not in the batch")), "{elsewhere:?}");
    assert_named("fill", elsewhere);
    let mut count = 0;
    let ever_longer = warnings_around(|queue, x| {
        count += 1;
        (0..count).try_for_each(|_| queue.labelled("once more").upload_into(&[1; 4], &mut *x)).map(|()| line!())
    });
    assert_named("once more", ever_longer?);
    let theirs = || Foreign::<(InOut<u32>,)>::new("their sort", |(x,)| x.sort());
    // SAFETY: there is only the CPU body.
    let unkeyed = warnings_around(|queue, x| unsafe { queue.submit_foreign(theirs(), (x,)).map(|()| line!()) })?;
    assert_eq!(unkeyed.0.len(), 1, "{unkeyed:?}");
    assert_named("their sort", unkeyed);
    // SAFETY: as above.
    let keyed = warnings_around(|queue, x| unsafe { queue.submit_foreign(theirs().keyed(()), (x,)).map(|()| 0) })?;
    assert!(keyed.0.is_empty(), "a batch that is whole warns: {keyed:?}");
    Ok(())
}
