//! P3: fork and join.

use gpu_stream::{Aux, AuxStream, Priority, backend::contain};

use super::support::*;
use crate::harness::Shut;

register! {
    p3_aux_work_follows_the_primary_work_before_the_fork<S>;
    p3_the_streams_overlap_between_fork_and_join<S>;
    p3_primary_work_follows_the_aux_work_before_the_join<S>;
    p3_the_guard_joins_on_early_return<S>;
    p3_the_guard_joins_on_a_panic<S>;
    p3_a_moved_guard_joins_once_and_at_its_end<S>;
    p3_results_are_the_same_with_the_aux_stream_off<S>;
    p3_scratch_memory_shared_across_a_fork_is_a_race [strict];
}

fn pair<B: Backend, S: Subject<B>>(rig: &Rig<B>, aux: Aux) -> Result<AuxStream<S>> {
    AuxStream::new(rig.stream(StreamOptions::new("primary").priority(Priority::Relative(0)))?, aux)
}

/// Writes the first cell behind a gate.
fn stalled_write<B: Backend, S: Subject<B>>(rig: &Rig<B>, stream: &S) -> Result<Shut> {
    let gate = rig.hold(stream)?;
    stream.put(&rig.cells, 0, 7)?;
    Ok(gate)
}

/// Checks that later work on `stream` follows the [`stalled_write`] behind `gate`.
fn assert_sees_write<B: Backend, S: Subject<B>>(rig: &Rig<B>, stream: &S, gate: Shut) -> Verdict {
    stream.pass(&rig.cells, 0, 1)?;
    assert!(rig.is_stalled(stream)?);
    gate.open();
    stream.synchronize()?;
    assert_eq!(rig.cells.get(1)?, 7);
    Ok(())
}

fn p3_aux_work_follows_the_primary_work_before_the_fork<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let pair = pair::<B, S>(rig, Aux::On)?;
    assert_eq!(pair.aux().priority(), pair.primary().priority());
    let gate = stalled_write(rig, pair.primary())?;
    pair.fork()?;
    assert_sees_write(rig, pair.aux(), gate)
}

fn p3_the_streams_overlap_between_fork_and_join<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let pair = pair::<B, S>(rig, Aux::On)?;
    for (stalled, free, value) in [(pair.primary(), pair.aux(), 1), (pair.aux(), pair.primary(), 2)] {
        let fork = pair.scope()?;
        let _gate = rig.hold(stalled)?;
        free.put(&rig.cells, 0, value)?;
        free.synchronize()?;
        assert_eq!(rig.cells.get(0)?, value);
        fork.join()?;
    }
    Ok(())
}

fn p3_primary_work_follows_the_aux_work_before_the_join<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let pair = pair::<B, S>(rig, Aux::On)?;
    pair.fork()?;
    let gate = stalled_write(rig, pair.aux())?;
    pair.join()?;
    assert_sees_write(rig, pair.primary(), gate)
}

/// `leave` ends the guard's scope in some unusual way.
fn assert_joins_when<B: Backend, S: Subject<B>>(rig: &Rig<B>, leave: fn() -> Result<()>) -> Verdict {
    let (pair, mut gate) = (pair::<B, S>(rig, Aux::On)?, None);
    let outcome = contain(|| {
        let aux = pair.scope()?;
        gate = Some(stalled_write(rig, &*aux)?);
        leave()?;
        aux.join()
    });
    assert!(!matches!(outcome, Ok(Ok(()))));
    assert_sees_write(rig, pair.primary(), gate.expect("the fork failed"))
}

fn p3_the_guard_joins_on_early_return<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    assert_joins_when::<B, S>(rig, || Err(Error::other("early")))
}

fn p3_the_guard_joins_on_a_panic<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    assert_joins_when::<B, S>(rig, || panic_quietly("in a fork"))
}

fn p3_a_moved_guard_joins_once_and_at_its_end<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    let pair = pair::<B, S>(rig, Aux::On)?;
    let aux = pair.scope()?;
    let gate = stalled_write(rig, &*aux)?;
    let moved = Box::new(aux);
    pair.primary().token()?.synchronize()?;
    moved.join()?;
    let _after_the_join = rig.hold(pair.aux())?;
    assert_sees_write(rig, pair.primary(), gate)
}

fn p3_results_are_the_same_with_the_aux_stream_off<B: Backend, S: Subject<B>>(rig: &Rig<B>) -> Verdict {
    for (aux, value) in [(Aux::On, 1), (Aux::Off, 2)] {
        let (pair, cells) = (pair::<B, S>(rig, aux)?, &rig.cells);
        assert_eq!(pair.aux().id() == pair.primary().id(), aux == Aux::Off);
        pair.primary().put(cells, 0, value)?;
        let fork = pair.scope()?;
        fork.pass(cells, 0, 1)?;
        pair.primary().pass(cells, 0, 2)?;
        drop(fork);
        pair.primary().pass(cells, 1, 3)?;
        pair.primary().synchronize()?;
        assert_eq!([cells.get(2)?, cells.get(3)?], [value; 2]);
    }
    Ok(())
}

fn p3_scratch_memory_shared_across_a_fork_is_a_race<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (pair, [mut scratch]) = (pair::<B, Queue<B>>(rig, Aux::On)?, ready(rig)?);
    let aux = pair.scope()?;
    aux.fill(&mut scratch, 1)?;
    assert_err!(pair.primary().fill(&mut scratch, 2), Error::Race(_));
    aux.join()?;
    Ok(pair.primary().fill(&mut scratch, 2)?)
}
