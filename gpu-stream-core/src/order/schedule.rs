//! Steps spread over *lanes*, each of which runs its steps in turn, as a stream does.

use super::{Dependencies, Edges};

/// An order in which to submit steps, the lane of each, and the events that keep the edges between lanes.
pub(crate) struct Schedule {
    pub(crate) order: Vec<u32>,
    pub(crate) lane_of: Vec<u32>,
    /// For each step that another lane waits for, the index of its event.
    pub(crate) event_of: Vec<Option<u32>>,
    pub(crate) event_count: usize,
    pub(crate) lane_count: usize,
}

impl Schedule {
    /// Each step on the lane that is given for it.
    pub(crate) fn on_lanes(edges: &Edges, lane_of: Vec<u32>) -> Self {
        Self::new(edges, (0..edges.step_count() as u32).collect(), lane_of)
    }

    /// No step waits for one that it does not follow, unless `most_lanes` are too few.
    ///
    /// An allocation that one step follows goes just before that step. On its own it would use up a lane.
    pub(crate) fn spread(steps: &Dependencies, most_lanes: usize, is_allocation: impl Fn(usize) -> bool) -> Self {
        let (edges, count) = (steps.edges(), steps.edges().step_count());
        let mut followers = vec![0_u32; count];
        (0..count).flat_map(|step| edges.before(step)).for_each(|earlier| followers[*earlier as usize] += 1);
        let mut is_moved: Vec<_> = (0..count).map(|step| followers[step] == 1 && is_allocation(step)).collect();
        // One that is moved takes no others along.
        for step in (0..count).filter(|step| is_allocation(*step)) {
            edges.before(step).iter().for_each(|earlier| is_moved[*earlier as usize] = false);
        }
        let (mut order, mut lane_of, mut last_on) = (Vec::new(), vec![0; count], Vec::<u32>::new());
        for step in (0..count as u32).filter(|step| !is_moved[*step as usize]) {
            let lanes = 0..last_on.len();
            let followed = lanes.clone().filter(|lane| steps.follows(step, last_on[*lane]));
            let lane = (followed.max_by_key(|lane| last_on[*lane]))
                .or((last_on.len() < most_lanes).then_some(last_on.len()))
                .or_else(|| lanes.min_by_key(|lane| last_on[*lane]))
                .unwrap_or(0);
            last_on.resize(last_on.len().max(lane + 1), step);
            last_on[lane] = step;
            let moved = edges.before(step as usize).iter().rev().filter(|earlier| is_moved[**earlier as usize]);
            for &placed in moved.chain([&step]) {
                order.push(placed);
                lane_of[placed as usize] = lane as u32;
            }
        }
        Self::new(edges, order, lane_of)
    }

    fn new(edges: &Edges, order: Vec<u32>, lane_of: Vec<u32>) -> Self {
        let lane_count = lane_of.iter().max().map_or(0, |last| *last as usize + 1);
        let (mut event_of, mut event_count) = (vec![None; order.len()], 0);
        for step in 0..order.len() {
            for &earlier in edges.before(step).iter().filter(|it| lane_of[**it as usize] != lane_of[step]) {
                event_of[earlier as usize].get_or_insert_with(|| {
                    event_count += 1;
                    event_count as u32 - 1
                });
            }
        }
        Self { order, lane_of, event_of, event_count, lane_count }
    }

    /// For a graph that is no wider than the lanes: each step follows the one before it on its lane, and those it awaits.
    pub(crate) fn as_edges(&self, edges: &Edges) -> Edges {
        let (mut previous, mut last_on) = (vec![None; self.order.len()], vec![None; self.lane_count]);
        for &step in &self.order {
            previous[step as usize] = last_on[self.lane_of[step as usize] as usize].replace(step);
        }
        let mut narrowed = Edges::default();
        for (step, previous) in previous.into_iter().enumerate() {
            narrowed.add_step(self.awaited_by(edges, step).map(|earlier| earlier as u32).chain(previous));
        }
        narrowed
    }

    /// The steps on other lanes that `step` waits for.
    pub(crate) fn awaited_by<'a>(&'a self, edges: &'a Edges, step: usize) -> impl Iterator<Item = usize> + 'a {
        edges.before(step).iter().map(|it| *it as usize).filter(move |it| self.lane_of[*it] != self.lane_of[step])
    }
}

#[cfg(all(test, not(gpu_stream_loom)))]
mod tests {
    use super::*;
    use crate::order::dependencies::tests::random_accesses;

    #[test]
    fn each_step_is_submitted_once_and_after_all_that_it_follows() {
        let (mut rng, mut steps) = (fastrand::Rng::with_seed(2), Dependencies::default());
        for _ in 0..300 {
            let (count, most_lanes) = (rng.usize(..80), rng.usize(1..6));
            steps.find(count, &random_accesses(&mut rng, count));
            let schedule = Schedule::spread(&steps, most_lanes, |step| step % 3 != 0);
            let mut is_submitted = vec![false; count];
            for step in schedule.order.iter().map(|step| *step as usize) {
                assert!(steps.edges().before(step).iter().all(|earlier| is_submitted[*earlier as usize]));
                assert!(schedule.awaited_by(steps.edges(), step).all(|it| schedule.event_of[it].is_some()));
                assert!(!std::mem::replace(&mut is_submitted[step], true));
            }
            let narrowed = schedule.as_edges(steps.edges());
            let mut follows = vec![0_u128; count];
            for step in schedule.order.iter().map(|step| *step as usize) {
                narrowed.before(step).iter().for_each(|it| follows[step] |= follows[*it as usize] | 1 << it);
                assert!(steps.edges().before(step).iter().all(|earlier| follows[step] >> earlier & 1 == 1));
            }
            assert!(is_submitted.iter().all(|it| *it) && schedule.lane_count <= most_lanes);
        }
    }

    #[test]
    fn with_enough_lanes_no_step_is_behind_one_that_it_does_not_follow() {
        let (mut rng, mut steps) = (fastrand::Rng::with_seed(3), Dependencies::default());
        for _ in 0..100 {
            steps.find(60, &random_accesses(&mut rng, 60));
            let Schedule { lane_of, .. } = Schedule::spread(&steps, 60, |_| false);
            let pairs = (0..60).flat_map(|step| (0..step).map(move |earlier| (step, earlier)));
            let mut on_one_lane = pairs.filter(|(step, earlier)| lane_of[*step] == lane_of[*earlier]);
            assert!(on_one_lane.all(|(step, earlier)| steps.follows(step as u32, earlier as u32)));
        }
    }
}
