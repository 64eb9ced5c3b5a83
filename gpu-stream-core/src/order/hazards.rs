//! From conflicts to waits or a race. Submitting, recording a graph and taking a host guard all decide here.

use std::{ops::Range, sync::Arc};

use super::{Clock, HasFrontier, History, NewAccess, Positions, history::AccessRecord};
use crate::base::{BufferName, Error, Race, RaceSide, Result, Site, StreamId};

/// What the library does about a conflicting access that nothing orders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Waits {
    /// It adds the fewest waits that give the result of running the operations one at a time.
    #[default]
    Auto,
    /// It adds no wait, and refuses the operation with [`Error::Race`](crate::Error::Race).
    Strict,
}

/// What [`resolve`] has found for the accesses of one operation.
pub(crate) struct Hazards<Q> {
    /// The conflicting operations that nothing orders yet. Empty under [`Waits::Strict`].
    pub(crate) positions: Positions<Q>,
    /// How many conflicts with other queues need no wait, because the clock covers them.
    pub(crate) covered: u64,
}

impl<Q> Default for Hazards<Q> {
    fn default() -> Self {
        Self { positions: Positions::default(), covered: 0 }
    }
}

/// Finds what `new` conflicts with in `history` and does not follow yet. It changes no history.
///
/// Under [`Waits::Auto`] those operations are added to `hazards`, and the caller must wait for them. Under
/// [`Waits::Strict`] one of them is an [`Error::Race`]. `at` is the position that the access would have; `None` is the host.
#[inline]
pub(crate) fn resolve<Q: HasFrontier>(
    waits: Waits,
    (buffer, history): (&BufferName, &History<Q>),
    at: Option<(&Arc<Q>, u64)>,
    new: &NewAccess<'_>,
    hazards: &mut Hazards<Q>,
) -> Result<()> {
    let mut is_racing = false;
    history.for_each_conflict(new, at, |other, seq, is_followed| match waits {
        _ if is_followed => hazards.covered += 1,
        Waits::Auto => hazards.positions.add(other, seq),
        Waits::Strict => is_racing = true,
    });
    // There is none after all if another thread has just observed the earlier work.
    let race = is_racing.then(|| history.racing_record(new)).flatten();
    race.map_or(Ok(()), |(earlier, bytes)| Err(race_error(buffer, bytes, earlier, at.map(|(queue, _)| queue), new)))
}

#[cold]
fn race_error<Q: HasFrontier>(
    buffer: &BufferName,
    bytes: Range<usize>,
    earlier: &AccessRecord<Q>,
    queue: Option<&Arc<Q>>,
    later: &NewAccess<'_>,
) -> Error {
    let side = |access, queue: Option<&Arc<Q>>, site| {
        RaceSide::new(access, queue.map(|queue| (queue.frontier().id, &*queue.frontier().name)), site)
    };
    let earlier = side(earlier.access, Some(&earlier.queue), Site { name: &earlier.name, location: earlier.location });
    Error::Race(Box::new(Race::new(buffer, bytes, earlier, side(later.access, queue, later.site))))
}

/// An operation that a queue can wait for.
pub(crate) trait Producer {
    /// Its queue's id and its sequence number.
    fn position(&self) -> (StreamId, u64);

    /// All that happens before it, and itself.
    fn clock(&self) -> &Clock;
}

/// Makes `clock` cover all of `producers` with the fewest waits, and leaves `producers` empty unless `wait` fails.
///
/// The deepest goes first, as it may cover the others. `wait` gets each that is still not covered, and says whether it
/// waited. It need not if that producer has finished, which then stays out of the clock.
#[inline]
pub(crate) fn follow_producers<P: Producer>(
    clock: &mut Clock,
    producers: &mut Vec<P>,
    mut wait: impl FnMut(&P) -> Result<bool>,
) -> Result<()> {
    producers.sort_unstable_by_key(|producer| producer.clock().depth());
    while let Some(producer) = producers.pop() {
        let (queue, seq) = producer.position();
        if !clock.covers(queue, seq) && wait(&producer)? {
            clock.join(producer.clock());
        }
    }
    Ok(())
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use std::panic::Location;

    use super::*;
    use crate::{
        base::{Access, Hazard},
        order::history::tests::{Counted, TestQueue},
    };

    fn resolve_for(
        waits: Waits,
        history: &History<Counted>,
        queue: &TestQueue,
        range: Range<usize>,
        access: Access,
    ) -> Result<(Vec<(StreamId, u64)>, u64)> {
        let buffer = BufferName {
            serial: 0,
            given: Some("x".into()),
            allocated_at: Location::caller(),
            element: crate::base::ElementType::BYTE,
        };
        let mut hazards = Hazards::default();
        resolve(
            waits,
            (&buffer, history),
            Some((&queue.handle, queue.seq + 1)),
            &queue.new_access(range, access),
            &mut hazards,
        )?;
        Ok((hazards.positions.iter().map(|position| (position.queue.0.id, position.seq)).collect(), hazards.covered))
    }

    #[test]
    fn auto_gives_each_queues_latest_conflict_and_counts_those_that_are_covered() {
        let mut history = History::default();
        let [mut unordered, mut followed, mut own] = [(); 3].map(|()| TestQueue::new());
        unordered.touch(&mut history, 0..2, Access::Write);
        unordered.touch(&mut history, 2..4, Access::Write);
        followed.touch(&mut history, 4..6, Access::Write);
        own.touch(&mut history, 6..8, Access::Write);
        own.clock.join(&followed.clock);
        let found = resolve_for(Waits::Auto, &history, &own, 0..8, Access::Read).unwrap();
        assert_eq!(found, (vec![(unordered.frontier.id, 2)], 1));
    }

    #[test]
    fn a_race_names_the_whole_run_that_conflicts() {
        let (mut history, mut writer, other) = (History::default(), TestQueue::new(), TestQueue::new());
        writer.touch(&mut history, 0..10, Access::Write);
        writer.touch(&mut history, 4..6, Access::Read);
        let Err(Error::Race(race)) = resolve_for(Waits::Strict, &history, &other, 2..20, Access::Read) else {
            panic!("expected a race");
        };
        assert_eq!((race.hazard, race.elements), (Hazard::ReadAfterWrite, 2..10));
        assert_eq!([race.earlier.queue_id(), race.later.queue_id()], [writer, other].map(|it| Some(it.frontier.id)));
    }

    #[test]
    fn strict_accepts_what_is_disjoint_or_ordered() {
        let (mut history, mut writer, mut other) = (History::default(), TestQueue::new(), TestQueue::new());
        writer.touch(&mut history, 0..10, Access::Write);
        assert_eq!(resolve_for(Waits::Strict, &history, &other, 10..20, Access::Write).unwrap(), (vec![], 0));
        other.clock.join(&writer.clock);
        assert_eq!(resolve_for(Waits::Strict, &history, &other, 0..20, Access::Write).unwrap(), (vec![], 1));
    }

    impl Producer for &TestQueue {
        fn position(&self) -> (StreamId, u64) {
            (self.frontier.id, self.seq)
        }

        fn clock(&self) -> &Clock {
            &self.clock
        }
    }

    #[test]
    fn a_producer_that_another_follows_gets_no_wait_of_its_own() {
        let mut history = History::default();
        let [mut early, mut late, mut apart] = [(); 3].map(|()| TestQueue::new());
        early.touch(&mut history, 0..1, Access::Write);
        late.clock.join(&early.clock);
        late.touch(&mut history, 1..2, Access::Write);
        apart.touch(&mut history, 2..3, Access::Write);
        let (mut clock, mut waited) = (Clock::default(), Vec::new());
        follow_producers(&mut clock, &mut vec![&late, &apart, &early], |producer| {
            waited.push(producer.frontier.id);
            Ok(true)
        })
        .unwrap();
        assert_eq!(waited, [late.frontier.id, apart.frontier.id]);
        assert!([early, late, apart].iter().all(|queue| clock.covers(queue.frontier.id, 1)));
    }
}
