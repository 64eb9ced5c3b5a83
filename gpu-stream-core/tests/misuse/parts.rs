use std::{
    cell::Cell,
    ops::{Bound, RangeBounds},
};

use gpu_stream::{Error, Refused, prelude::*};

use crate::{LEN, assert_refused, contents, explore};

#[test]
fn one_launch_cannot_both_read_and_update_an_element() {
    explore(|device| {
        let kernel = device.load(&KernelDef::<(In<u32>, Shared<u32>)>::new("both", |_, _| {}))?;
        let queue = device.queue("queue")?;
        let buffer = queue.zeros::<u32>(LEN)?;
        let launch = |end| queue.launch(&kernel, Grid::linear(1), (buffer.slice(..end)?, buffer.slice(2..)?));
        assert_refused!(launch(3), Error::Aliased { .. });
        launch(2)
    });
}

#[test]
fn parts_join_only_in_their_own_order() {
    explore(|device| {
        let queue = device.queue("queue")?;
        let (mut head, mut other) = (queue.upload(&[1, 2, 3, 4])?, queue.zeros::<u32>(LEN)?);
        let (mut tail, middle) = (head.split_off(3)?, head.split_off(1)?);
        assert_refused!(head.unsplit(other.split_off(1)?), Refused { error: Error::NotAdjacent, .. });
        let middle = tail.unsplit(middle).unwrap_err().value;
        let tail = head.unsplit(tail).unwrap_err().value;
        head.unsplit(middle)?;
        head.unsplit(tail)?;
        assert_eq!(contents(&queue, &head)?, [1, 2, 3, 4]);
        Ok(())
    });
}

#[test]
fn memory_cannot_be_given_away_while_a_part_or_a_graph_has_it() {
    explore(|device| {
        let queue = device.queue("queue")?;
        let (mut head, mut recorded) = (queue.zeros::<u32>(LEN)?, queue.zeros::<u32>(LEN)?);
        let (_empty_tail, recorder) = (head.split_off(LEN)?, device.record_graph());
        recorder.queue("recorded")?.fill(&mut recorded, 1)?;
        let _graph = recorder.finish()?;
        for buffer in [head, recorded] {
            assert_refused!(queue.release_raw(buffer), Refused { error: Error::StillShared { .. }, .. });
        }
        Ok(())
    });
}

#[test]
fn a_part_outlives_the_rest_of_its_buffer() {
    explore(|device| {
        let queue = device.queue("queue")?;
        let tail = queue.upload(&[1, 2, 3, 4])?.split_off(2)?;
        device.trim()?;
        let _other = queue.upload(&[9; LEN])?;
        assert_eq!(contents(&queue, &tail)?, [3, 4]);
        Ok(())
    });
}

/// Its end is in bounds only the first time that it is asked for.
struct Shifty(Cell<bool>);

impl RangeBounds<usize> for Shifty {
    fn start_bound(&self) -> Bound<&usize> {
        Bound::Unbounded
    }

    fn end_bound(&self) -> Bound<&usize> {
        Bound::Excluded(if self.0.replace(true) { &1_000_000 } else { &2 })
    }
}

#[test]
fn a_range_that_changes_its_answer_gives_a_view_in_bounds() {
    explore(|device| {
        assert_eq!(device.pinned::<u32>(LEN)?.slice(Shifty(Cell::new(false)))?.len(), 2);
        Ok(())
    });
}
