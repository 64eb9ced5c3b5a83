//! O3 and P3 when threads meet at one event. No gate reaches these moments, so each law tries many times.

use std::thread;

use gpu_stream::{Aux, AuxStream};

use super::support::*;

register! {
    o3_a_wait_orders_while_a_callback_observes_its_event [strict, unseeded];
    p3_threads_that_share_an_aux_stream_get_no_race [strict, unseeded];
}

fn o3_a_wait_orders_while_a_callback_observes_its_event<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (gather, gathered) = (rig.queue("gather")?, rig.event(EventKind::Plain)?);
    // Each lease is a new queue. Observing so many takes a while, and a new consumer knows only what its wait tells it.
    let (producers, consumers) = (rig.queue_pool(1, "producer")?, rig.queue_pool(1, "consumer")?);
    let mut parts = gather.zeros::<u32>(600)?;
    rig.synchronize()?;
    for _ in 0..15 {
        for part in parts.view_mut().chunks(1)? {
            let producer = producers.acquire()?;
            producer.fill(part, 1)?;
            gather.wait_for([&*producer])?;
        }
        gather.record(&gathered)?;
        poll_until(|| gather.peek())?;
        gather.notify(|_| ());
        for _ in (0..300).take_while(|_| gather.has_work()) {
            let consumer = consumers.acquire()?;
            consumer.wait(&gathered)?;
            consumer.launch(&rig.kernels.bump, Grid::linear(1), (parts.slice(parts.len() - 1..)?, 1))?;
        }
        rig.synchronize()?;
        gather.synchronize_callbacks()?;
    }
    Ok(())
}

fn p3_threads_that_share_an_aux_stream_get_no_race<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queues = AuxStream::new(rig.queue("primary")?, Aux::On)?;
    let work = || {
        let mut own = queues.primary().zeros::<u32>(1)?;
        for _ in 0..400 {
            queues.primary().fill(&mut own, 1)?;
            let aux = queues.scope()?;
            aux.fill(&mut own, 2)?;
            aux.join()?;
        }
        assert_eq!(fetch(queues.primary(), &own)?, [2]);
        Ok(())
    };
    thread::scope(|scope| [(); 32].map(|()| scope.spawn(work)).into_iter().try_for_each(joined))
}
