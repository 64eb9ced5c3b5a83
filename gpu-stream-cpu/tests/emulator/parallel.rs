//! The parallel schedule.

use std::thread;

use gpu_stream_core::{Grid, InOut, KernelDef, Result, Shared, Stream};
use rayon::prelude::*;

use crate::support::{Log, device, launch, threads};

#[test]
fn streams_run_at_the_same_time() -> Result<()> {
    let (device, arrivals) = (device(threads(4)), Log::default());
    for index in 0..4 {
        let arrivals = arrivals.clone();
        launch(&device.queue("meeting")?, move || {
            arrivals.note(index);
            arrivals.wait_for(4);
        })?;
    }
    device.synchronize()?;
    assert_eq!(arrivals.entries().len(), 4);
    Ok(())
}

#[test]
fn work_runs_unasked_and_off_the_host_thread() -> Result<()> {
    let (device, log) = (device(threads(1)), Log::default());
    let (queue, shared, host) = (device.queue("q")?, log.clone(), thread::current().id());
    launch(&queue, move || shared.note(if thread::current().id() == host { "here" } else { "elsewhere" }))?;
    log.wait_for(1);
    assert_eq!(log.entries(), ["elsewhere"]);
    Ok(())
}

#[test]
fn one_thread_serves_a_thousand_waiting_streams() -> Result<()> {
    let (device, log) = (device(threads(1)), Log::default());
    let (gate, free) = (device.gate()?, device.queue("free")?);
    let chain = (0..1000).map(|index| device.queue(format!("link {index}"))).collect::<Result<Vec<_>>>()?;
    chain[0].hold(&gate)?;
    for (index, link) in chain.iter().enumerate() {
        link.wait_for(chain[..index].last())?;
        launch(link, log.noting(index))?;
    }
    // This could not run if a waiting stream kept the only thread.
    launch(&free, log.noting("free"))?;
    log.wait_for(1);
    assert!(!chain[999].is_done()?);
    gate.open();
    chain[999].synchronize()?;
    let in_order = ["free".to_owned()].into_iter().chain((0..1000).map(|index| index.to_string()));
    assert_eq!(log.entries(), in_order.collect::<Vec<_>>());
    Ok(())
}

#[test]
fn a_kernel_can_use_rayon_on_one_thread() -> Result<()> {
    let device = device(threads(1));
    let count = KernelDef::<(InOut<u32>,)>::new("count", |_, (values,)| {
        values.par_iter_mut().enumerate().for_each(|(index, value)| *value += index as u32);
    });
    let (count, queues) = (device.load(&count)?, [device.queue("a")?, device.queue("b")?]);
    let mut values = queues[0].zeros::<u32>(1000)?;
    for queue in queues.iter().cycle().take(10) {
        queue.launch(&count, Grid::linear(1000), (&mut values,))?;
    }
    assert_eq!(queues[0].download(&values)?.synchronize()?, (0..10_000).step_by(10).collect::<Vec<_>>());
    Ok(())
}

/// The first body stays until a later one with atomics of its own size has run. That gives the other size its chance.
#[test]
fn bodies_with_atomics_of_two_sizes_on_the_same_bytes_take_turns() -> Result<()> {
    let (device, log) = (device(threads(3)), Log::default());
    let queues = [device.queue("first")?, device.queue("bytes")?, device.queue("words")?];
    let (x, in_first) = (queues[0].zeros::<u32>(1)?, log.clone());
    let first = device.load(&KernelDef::<(Shared<u32>,)>::new("first", move |_, _| {
        in_first.note("first began");
        in_first.wait_for(3);
        in_first.note("first ended");
    }))?;
    let [in_bytes, in_words] = ["bytes", "words"].map(|entry| log.noting(entry));
    let bytes = device.load(&KernelDef::<(Shared<u8>,)>::new("bytes", move |_, _| in_bytes()))?;
    let words = device.load(&KernelDef::<(Shared<f32>,)>::new("words", move |_, _| in_words()))?;
    queues[0].launch(&first, Grid::linear(1), (&x,))?;
    log.wait_for(1);
    queues[1].launch(&bytes, Grid::linear(1), (x.view().cast::<u8>()?,))?;
    queues[2].launch(&words, Grid::linear(1), (x.view().cast::<f32>()?,))?;
    queues[2].synchronize()?;
    log.note("released");
    device.synchronize()?;
    assert_eq!(log.entries(), ["first began", "words", "released", "first ended", "bytes"]);
    Ok(())
}
