//! B2: seeds reorder the operations of a batch that are independent, and no others.

use std::{collections::BTreeSet, ops::Range};

use gpu_stream::{
    Access::{self, Read, Shared, Write},
    Args, Foreign, RawArgs, Result,
    cpu::{Cpu, Schedule},
    prelude::*,
};

use crate::support::*;

const SEEDS: Range<u64> = 0..24;

type Orders = BTreeSet<Vec<u32>>;

/// The orders in which the marks of a batch run over all seeds: when its shape is new, and when it is cached.
fn orders(work: impl Fn(&Queue<Cpu>, &Marker, &Buffer<Cpu, u32>) -> Result<()>) -> Result<[Orders; 2]> {
    let (mut new, mut cached) = (Orders::new(), Orders::new());
    for seed in SEEDS {
        let queue = queue_on(Schedule::Seeded(seed))?;
        let (marker, x) = (Marker::load(&queue.device())?, queue.zeros::<u32>(16)?);
        let run = || queue.batch(|queue| work(queue, &marker, &x)).and_then(|()| marker.take(&queue));
        new.insert(run()?);
        run()?;
        for _ in 0..2 {
            cached.insert(run()?);
        }
    }
    Ok([new, cached])
}

fn just<const N: usize>(orders: &[[u32; N]]) -> [Orders; 2] {
    [(); 2].map(|()| orders.iter().map(Vec::from).collect())
}

fn in_order() -> [Orders; 2] {
    just(&[[1, 2]])
}

fn either_order() -> [Orders; 2] {
    just(&[[1, 2], [2, 1]])
}

/// Marks from 1 on, each with one access to a range.
fn orders_of(accesses: &[(Access, Range<usize>)]) -> Result<[Orders; 2]> {
    orders(|queue, marker, x| {
        (1..).zip(accesses).try_for_each(|(mark, (access, range))| {
            let range = x.slice(range.clone())?;
            marker.launch(queue, mark, |list| list.declare(range, *access))
        })
    })
}

#[test]
fn b2_accesses_that_overlap_keep_their_order_unless_both_read() -> Result<()> {
    for first in [Read, Write, Shared] {
        for second in [Read, Write, Shared] {
            let expected = if (first, second) == (Read, Read) { either_order() } else { in_order() };
            assert_eq!(orders_of(&[(first, 0..4), (second, 3..8)])?, expected, "{first:?} and {second:?}");
        }
    }
    Ok(())
}

#[test]
fn b2_accesses_that_have_no_byte_in_common_run_in_either_order() -> Result<()> {
    for access in [Write, Shared] {
        assert_eq!(orders_of(&[(access, 0..4), (access, 4..8)])?, either_order(), "{access:?}");
        assert_eq!(orders_of(&[(access, 0..4), (access, 2..2)])?, either_order(), "{access:?}");
    }
    assert_eq!(
        orders(|queue, marker, _| (1..=2).try_for_each(|mark| marker.launch(queue, mark, |list| list)))?,
        either_order()
    );
    Ok(())
}

#[test]
fn b2_tiles_keep_their_order_exactly_if_they_share_a_byte() -> Result<()> {
    for (columns, expected) in [(2..4, either_order()), (1..3, in_order())] {
        let found = orders(|queue, marker, x| {
            (1..).zip([0..2, columns.clone()]).try_for_each(|(mark, columns)| {
                let tile = x.pitched(4, 4, 4)?.tile(columns, ..)?;
                marker.launch(queue, mark, |list| list.declare(tile, Write))
            })
        })?;
        assert_eq!(found, expected, "{columns:?}");
    }
    Ok(())
}

#[test]
fn b2_readers_between_two_writes_run_in_either_order() -> Result<()> {
    let found = orders_of(&[(Write, 0..8), (Read, 0..8), (Read, 4..12), (Write, 6..7)])?;
    assert_eq!(found, just(&[[1, 2, 3, 4], [1, 3, 2, 4]]));
    Ok(())
}

#[test]
fn b2_a_chain_can_run_wholly_before_one_that_was_written_first() -> Result<()> {
    for found in orders_of(&[(Write, 0..4), (Write, 0..4), (Write, 4..8), (Write, 4..8)])? {
        let keeps = |order: &Vec<u32>, [first, second]: [u32; 2]| {
            order.iter().position(|it| *it == first) < order.iter().position(|it| *it == second)
        };
        assert!(found.iter().all(|order| keeps(order, [1, 2]) && keeps(order, [3, 4])), "{found:?}");
        assert!(found.contains(&vec![3, 4, 1, 2]) && found.len() >= 3, "{found:?}");
    }
    Ok(())
}

#[test]
fn b2_the_cpu_body_of_keyed_work_is_reordered_and_that_of_other_foreign_work_is_not() -> Result<()> {
    for (is_keyed, range, expected) in
        [(true, 4..8, either_order()), (true, 3..8, in_order()), (false, 4..8, in_order())]
    {
        let found = orders(|queue, marker, x| {
            let (written, log) = (x.slice(..4)?, marker.log.clone());
            marker.launch(queue, 1, |list| list.declare(written, Write))?;
            let work = Foreign::<RawArgs>::new("theirs", move |_| log.lock().unwrap().push(2));
            // SAFETY: the body touches no memory of the device.
            unsafe {
                queue.submit_foreign_with(
                    if is_keyed { work.keyed(()) } else { work },
                    Args::new().read(x.slice(range.clone())?),
                )
            }
        })?;
        assert_eq!(found, expected, "keyed: {is_keyed}, {range:?}");
    }
    Ok(())
}

#[test]
fn b2_nothing_crosses_a_call_that_submits_or_the_edge_of_a_batch() -> Result<()> {
    let mut found = Orders::new();
    for seed in SEEDS {
        let queue = queue_on(Schedule::Seeded(seed))?;
        let marker = Marker::load(&queue.device())?;
        let marks = |mark| (0..3).try_for_each(|_| marker.launch(&queue, mark, |list| list));
        for _ in 0..RUNS {
            marks(1)?;
            queue.batch(|queue| marks(2).and_then(|()| queue.token()).and_then(|_| marks(3)))?;
            queue.batch(|_| marks(4))?;
            marks(5)?;
            found.insert(marker.take(&queue)?);
        }
    }
    assert_eq!(found, [(1..=5).flat_map(|mark| [mark; 3]).collect()].into());
    Ok(())
}

#[test]
fn b2_a_seed_gives_the_same_order_each_time() -> Result<()> {
    let order = |seed| {
        let queue = queue_on(Schedule::Seeded(seed))?;
        let marker = Marker::load(&queue.device())?;
        (0..RUNS).try_for_each(|_| {
            queue.batch(|queue| (0..8).try_for_each(|mark| marker.launch(queue, mark, |list| list)))
        })?;
        marker.take(&queue)
    };
    for seed in 0..6 {
        assert_eq!(order(seed)?, order(seed)?);
    }
    Ok(())
}

#[test]
fn b2_the_head_of_a_long_chain_that_keeps_repeating_starts_before_the_closure_ends() -> Result<()> {
    let queue = queue_on(Schedule::Seeded(0))?;
    let (marker, raw) = (Marker::load(&queue.device())?, queue.raw()?.clone());
    let mut buffers = [queue.zeros::<u32>(1)?, queue.zeros(1)?];
    // How many of 60 launches have started by the closure's end, in each run.
    let mut started_with = |chains: usize| {
        let mut run = || {
            let started = queue.batch(|queue| {
                (0..60).try_for_each(|mark| {
                    marker.launch(queue, 0, |args| args.write(&mut buffers[mark * chains / 60]))
                })?;
                raw.synchronize().map(|()| marker.log.lock().unwrap().len())
            })?;
            assert_eq!(marker.take(&queue)?.len(), 60);
            Ok(started)
        };
        (0..6).map(|_| run()).collect::<Result<Vec<_>>>()
    };
    assert_eq!(started_with(2)?, [0; 6]);
    queue.device().trim()?;
    assert_eq!(started_with(1)?, [0, 0, 0, 0, 10, 10]);
    Ok(())
}
