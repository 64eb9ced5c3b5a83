//! B1: a cached shape runs with this run's scalars, ranges, grids and buffers, and the counters tell how.

use std::ops::Range;

use gpu_stream::{Access, Args};

use super::support::*;
use crate::laws::existing_kernels::{AddToPages, AddToTile, PAGE_LEN, meet, twice};

register! {
    b1_counters_show_a_miss_a_rebuild_and_then_hits_with_a_patch_for_each_change;
    b1_a_patch_changes_no_run_that_is_queued_already;
    b1_a_long_chain_may_change_anywhere_after_many_equal_runs;
    b1_ranges_may_change_the_edges_or_be_empty;
    b1_buffers_may_change_and_swap;
    b1_fills_of_every_width_may_change;
    b1_2d_copies_may_change_their_shape_and_pitches;
    b1_a_copy_may_change_its_direction;
    b1_a_grid_may_change [any_kernel];
    b1_arguments_may_come_to_alias_or_be_null [any_kernel];
    b1_structs_tiles_and_declared_accesses_may_change [any_kernel];
    b1_a_kernel_may_be_dropped_and_loaded_again [any_kernel];
}

fn b1_counters_show_a_miss_a_rebuild_and_then_hits_with_a_patch_for_each_change<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, y, z]) = (rig.queue("compute")?, ready(rig)?);
    let mut counts_after = |value, amounts: [u32; 2], target: &Buffer<B, u32>| -> Result<_> {
        queue.batch(|queue| {
            queue.fill(&mut x, value)?;
            bump(rig, queue, &x, amounts[0])?;
            bump(rig, queue, target, amounts[1])
        })?;
        assert_eq!(fetch(&queue, &x)?, [value + amounts[0]; 4]);
        let counters = rig.counters();
        Ok([counters.batch_misses, counters.batch_rebuilds, counters.batch_hits, counters.batch_patches])
    };
    assert_eq!(counts_after(1, [1, 1], &y)?, [1, 0, 0, 0]);
    assert_eq!(counts_after(1, [1, 1], &y)?, [1, 1, 0, 0]);
    assert_eq!(counts_after(1, [1, 1], &y)?, [1, 1, 1, 0]);
    assert_eq!(counts_after(1, [2, 1], &y)?, [1, 1, 2, 1], "one scalar");
    assert_eq!(counts_after(1, [2, 1], &y)?, [1, 1, 3, 1], "the same again");
    assert_eq!(counts_after(1, [2, 9], &z)?, [1, 1, 4, 2], "a buffer and a scalar of one launch");
    assert_eq!(counts_after(5, [1, 1], &y)?, [1, 1, 5, 5], "all three");
    assert_eq!([fetch(&queue, &y)?, fetch(&queue, &z)?], [[6; 4], [9; 4]]);
    assert_eq!(rig.counters().batch_graphs, 1);
    Ok(())
}

fn b1_a_patch_changes_no_run_that_is_queued_already<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    let mut rows = queue.zeros::<u32>(4 * 20)?;
    let mut gates = Vec::new();
    for (run, row) in (1..).zip(rows.view_mut().chunks(4)?) {
        gates.extend((run > BUILDING_RUN).then(|| rig.hold(&queue)).transpose()?);
        queue.batch(|queue| set(rig, queue, &mut x, run).and_then(|()| rig.kernels.add(queue, &x, row)))?;
    }
    drop(gates);
    assert_eq!(fetch(&queue, &rows)?, (1..=20).flat_map(|run| [run; 4]).collect::<Vec<_>>());
    assert_cached(rig);
    Ok(())
}

/// The head of a chain that keeps repeating is launched before the rest is known.
fn b1_a_long_chain_may_change_anywhere_after_many_equal_runs<B: Backend>(rig: &Rig<B>) -> Verdict {
    const LINKS: u32 = 24;
    let (queue, [mut x, y]) = (rig.queue("compute")?, ready(rig)?);
    let (mut in_x, mut in_y) = (0_u32, 0_u32);
    // Each link triples `x` and adds to it, so the order shows. One may stand apart from the chain.
    let mut chain = |amount: u32, links: u32, apart: Option<u32>| -> Verdict {
        queue.batch(|queue| {
            (0..links).try_for_each(|link| {
                if apart == Some(link) {
                    in_y = in_y.wrapping_add(amount);
                    return bump(rig, queue, &y, amount);
                }
                let mut twice = queue.zeros::<u32>(4)?;
                (0..2).try_for_each(|_| rig.kernels.add(queue, &x, &mut twice))?;
                rig.kernels.add(queue, &twice, &mut x)?;
                in_x = in_x.wrapping_mul(3).wrapping_add(amount + link);
                bump(rig, queue, &x, amount + link)
            })
        })?;
        assert_eq!([fetch(&queue, &x)?, fetch(&queue, &y)?], [[in_x; 4], [in_y; 4]], "{links} links, {apart:?} apart");
        Ok(())
    };
    let changes =
        [(3, None), (4, None), (5, None), (LINKS + 1, None), (2 * LINKS, None), (LINKS, Some(1)), (LINKS, Some(20))];
    for (links, apart) in changes {
        // The changed shape is new the first time, and cached the second.
        for is_cached in [false, true] {
            rig.trim()?;
            (0..if is_cached { 3 } else { 0 }).try_for_each(|run| chain(run, links, apart))?;
            (0..RUNS).try_for_each(|run| chain(run, LINKS, None))?;
            let before = rig.counters();
            chain(100, LINKS, None)?;
            let after = rig.counters();
            assert_eq!(after.batch_hits - before.batch_hits, 1);
            assert!(after.batch_patches - before.batch_patches >= LINKS.into());
            // The head has then been patched for another shape's run, and must not keep those values.
            chain(200, links, apart)?;
            chain(100, LINKS, None)?;
        }
    }
    Ok(())
}

/// The kernels are always the same. Each pair of ranges comes up twice in a row, and again after the others.
fn b1_ranges_may_change_the_edges_or_be_empty<B: Backend>(rig: &Rig<B>) -> Verdict {
    const RANGES: [Range<usize>; 5] = [0..2, 2..4, 1..3, 0..4, 2..2];
    let (queue, [mut x, mut y]) = (rig.queue("compute")?, ready(rig)?);
    let (mut in_x, mut in_y) = ([0_u32; 4], [0_u32; 4]);
    let pairs = RANGES.into_iter().flat_map(|written| RANGES.map(|read| (written.clone(), read)));
    for (run, (written, read)) in (1..).zip(pairs.clone().flat_map(|pair| [pair.clone(), pair]).chain(pairs)) {
        queue.batch(|queue| {
            queue.fill(x.slice_mut(written.clone())?, run)?;
            rig.kernels.add(queue, x.slice(read.clone())?, y.slice_mut(read.clone())?)?;
            bump(rig, queue, x.slice(written.clone())?, 1000)?;
            queue.copy(y.slice(written.clone())?, x.slice_mut(4 - written.len()..)?)
        })?;
        in_x[written.clone()].fill(run);
        read.clone().for_each(|at| in_y[at] = in_y[at].wrapping_add(in_x[at]));
        written.clone().for_each(|at| in_x[at] += 1000);
        in_x[4 - written.len()..].copy_from_slice(&in_y[written.clone()]);
        assert_eq!([fetch(&queue, &x)?, fetch(&queue, &y)?], [in_x, in_y], "run {run}: {written:?} and {read:?}");
    }
    assert_cached(rig);
    Ok(())
}

fn b1_buffers_may_change_and_swap<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut older, mut newer]) = (rig.queue("compute")?, ready(rig)?);
    queue.fill(&mut newer, 1)?;
    let mut kept = Vec::new();
    for _ in 0..10 {
        let mut copy = queue.zeros::<u32>(4)?;
        queue.batch(|queue| {
            rig.kernels.add(queue, &newer, &mut older)?;
            queue.copy(&older, &mut copy)?;
            bump(rig, queue, &copy, 100)
        })?;
        std::mem::swap(&mut older, &mut newer);
        kept.push(copy);
    }
    for (copy, fibonacci) in kept.iter().zip([1, 2, 3, 5, 8, 13, 21, 34, 55, 89]) {
        assert_eq!(fetch(&queue, copy)?, [100 + fibonacci; 4]);
    }
    assert_cached(rig);
    Ok(())
}

/// A value whose bytes repeat may be filled by narrower words than one whose bytes do not.
fn check_fills<B: Backend, const BYTES: usize>(rig: &Rig<B>, queue: &Queue<B>) -> Verdict {
    const LEN: usize = 9;
    let (mut x, mut y) = (queue.zeros::<[u8; BYTES]>(LEN)?, queue.zeros::<[u8; BYTES]>(LEN)?);
    let (mut expected, hits) = ([[0; BYTES]; LEN], rig.counters().batch_hits);
    let ranges = [0..LEN, 1..LEN, 3..4, 2..7, 4..4, 0..2];
    for (run, range) in (0..30_u8).zip(ranges.iter().flat_map(|range| [range; 5])) {
        let period = [1, 2, 4, BYTES][usize::from(run) / 3 % 4];
        let value = std::array::from_fn(|at| run.wrapping_mul(7).wrapping_add((at % period) as u8));
        queue.batch(|queue| {
            queue.fill(x.slice_mut(range.clone())?, value)?;
            queue.copy(&x, &mut y)?;
            queue.fill(x.slice_mut(..1)?, [0; BYTES])
        })?;
        expected[range.clone()].fill(value);
        assert_eq!(fetch(queue, &y)?, expected, "run {run}, with elements of {BYTES} bytes");
        expected[0] = [0; BYTES];
    }
    assert!(rig.counters().batch_hits > hits, "{BYTES} bytes");
    Ok(())
}

fn b1_fills_of_every_width_may_change<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("compute")?;
    let checks = [
        check_fills::<B, 1>,
        check_fills::<B, 2>,
        check_fills::<B, 3>,
        check_fills::<B, 4>,
        check_fills::<B, 8>,
        check_fills::<B, 20>,
    ];
    checks.iter().try_for_each(|check| check(rig, &queue))
}

fn b1_2d_copies_may_change_their_shape_and_pitches<B: Backend>(rig: &Rig<B>) -> Verdict {
    const LEN: usize = 48;
    let (queue, values) = (rig.queue("compute")?, (1..=LEN as u32).collect::<Vec<_>>());
    let (x, mut y) = (queue.upload(&values)?, queue.zeros::<u32>(LEN)?);
    // Width, height, and the two pitches. Some have no gaps, one row, or no elements.
    let shapes = [
        [2, 3, 4, 5],
        [2, 3, 5, 4],
        [3, 4, 8, 3],
        [3, 4, 3, 3],
        [4, 1, 9, 7],
        [0, 3, 2, 2],
        [2, 0, 2, 2],
        [1, 5, 2, 7],
    ];
    for (run, [width, height, from, to]) in shapes.repeat(3).into_iter().enumerate() {
        let start = run % 5;
        queue.batch(|queue| {
            queue.fill(&mut y, 0)?;
            queue.copy_2d(x.slice(start..)?.pitched(width, height, from)?, y.pitched_mut(width, height, to)?)?;
            bump(rig, queue, &y, 100)
        })?;
        let mut expected = [100; LEN];
        for (row, column) in (0..height).flat_map(|row| (0..width).map(move |column| (row, column))) {
            expected[row * to + column] += values[start + row * from + column];
        }
        assert_eq!(fetch(&queue, &y)?, expected, "run {run}");
    }
    assert_cached(rig);
    Ok(())
}

fn b1_a_copy_may_change_its_direction<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y]) = (rig.queue("compute")?, ready(rig)?);
    let (mut input, mut output) = (rig.pinned::<u32>(4)?, rig.pinned::<u32>(4)?);
    for run in 1..=4 * RUNS {
        let (is_from_host, is_to_host) = (run / 3 % 2 == 1, run / 6 % 2 == 1);
        input.write()?.fill(run);
        queue.fill(&mut y, run)?;
        queue.batch(|queue| {
            if is_from_host { queue.copy(&input, &mut x) } else { queue.copy(&y, &mut x) }?;
            (0..3).try_for_each(|_| bump(rig, queue, &x, 100))?;
            if is_to_host { queue.copy(&x, &mut output) } else { queue.copy(&x, &mut y) }
        })?;
        let found = if is_to_host { output.read()?.to_vec() } else { fetch(&queue, &y)? };
        assert_eq!(found, [run + 300; 4]);
    }
    assert_cached(rig);
    Ok(())
}

fn b1_a_grid_may_change<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (meet, queue, [y]) = (meet(rig)?, rig.queue("compute")?, ready(rig)?);
    let mut counts = queue.zeros::<u32>(2)?;
    for (blocks, threads, shared_memory) in [(1, 1, 0), (2, 1, 0), (3, 32, 0), (3, 2, 1024), (1, 64, 16), (4, 1, 0)] {
        let grid = Grid::new([blocks, 1, 1], [threads, 1, 1]).shared_memory(shared_memory);
        queue.batch(|queue| {
            queue.fill(&mut counts, 0)?;
            queue.launch(&meet, grid.cooperative(), (&mut counts,))?;
            queue.launch(&rig.kernels.bump, if blocks == 3 { grid.cooperative() } else { grid }, (&y, 1))
        })?;
        assert_eq!(fetch(&queue, &counts)?, [blocks; 2]);
    }
    assert_eq!(fetch(&queue, &y)?, [6; 4]);
    assert_cached(rig);
    Ok(())
}

fn b1_arguments_may_come_to_alias_or_be_null<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (twice, queue, mut buffers) = (twice(rig)?, rig.queue("compute")?, ready::<B, 3>(rig)?);
    // The input, the bias and the output.
    let choices = [(0, Some(1), 2), (0, None, 2), (0, Some(0), 2), (0, Some(1), 0), (0, Some(0), 0), (2, Some(1), 1)];
    for (input, bias, output) in choices.repeat(3) {
        queue.batch(|queue| {
            buffers.iter_mut().zip([1, 10, 100]).try_for_each(|(buffer, value)| queue.fill(buffer, value))?;
            let arguments = Args::new().scalar(4_usize).read(&buffers[input]).read(bias.map(|at| &buffers[at]));
            let arguments = arguments.scalar(buffers[output].address()).declare(&buffers[output], Access::Write);
            // SAFETY: these are its parameters, and each thread reads its elements before it writes one.
            unsafe { queue.launch_with(&twice, Grid::linear(4), arguments) }?;
            buffers.iter().try_for_each(|buffer| bump(rig, queue, buffer, 1000))
        })?;
        let mut expected = [1, 10, 100];
        expected[output] = 2 * expected[input] + bias.map_or(0, |at| expected[at]);
        for (buffer, expected) in buffers.iter().zip(expected) {
            assert_eq!(fetch(&queue, buffer)?, [1000 + expected; 4], "{input}, {bias:?} and {output}");
        }
    }
    assert_cached(rig);
    Ok(())
}

fn b1_structs_tiles_and_declared_accesses_may_change<B: Backend>(rig: &Rig<B>) -> Verdict {
    const PAGES: usize = 6;
    let (to_pages, to_tile, queue) = (AddToPages::load(rig)?, AddToTile::load(rig)?, rig.queue("compute")?);
    let (mut pool, mut expected) = (queue.zeros::<u32>(PAGES * PAGE_LEN)?, [[0; PAGE_LEN]; PAGES]);
    for run in 1..=18_usize {
        let (pages, column, amount) = ([0, 1, 3].map(|page| (page + run) % PAGES), run % PAGE_LEN, run as u32);
        queue.batch(|queue| {
            to_pages.launch(queue, &pool, pages.map(|page| page as u32), amount)?;
            to_tile.launch(queue, pool.pitched_mut(PAGE_LEN, PAGES, PAGE_LEN)?.tile(column..=column, 4..)?, 100)?;
            queue.fill(pool.slice_mut(..PAGE_LEN)?, amount)
        })?;
        pages.iter().for_each(|page| expected[*page].iter_mut().for_each(|element| *element += amount));
        expected[4..].iter_mut().for_each(|page| page[column] += 100);
        expected[0].fill(amount);
        assert_eq!(fetch(&queue, &pool)?, expected.concat(), "run {run}");
    }
    assert_cached(rig);
    Ok(())
}

fn b1_a_kernel_may_be_dropped_and_loaded_again<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x]) = (rig.queue("compute")?, ready(rig)?);
    for round in 1..=3 {
        let mut kernel = Some(AddToTile::load(rig)?);
        for run in 1..=RUNS {
            queue.batch(|queue| {
                set(rig, queue, &mut x, run)?;
                kernel.as_ref().expect("until the last run").launch(queue, x.pitched_mut(2, 2, 2)?, 10 * round)?;
                drop(kernel.take_if(|_| run == RUNS));
                Ok(())
            })?;
            assert_eq!(fetch(&queue, &x)?, [run + 10 * round; 4]);
        }
    }
    assert_cached(rig);
    Ok(())
}
