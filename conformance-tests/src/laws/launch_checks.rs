//! K3 and K4: a launch that would fault or hang a GPU, for its alignment or its size, is refused on every backend.

use gpu_stream::{Args, Function};

use super::{
    existing_kernels::{AddToTile, meet, rotate4, twice},
    support::*,
};

register! {
    k3_a_misaligned_slice_is_refused [any_kernel];
    k3_an_alignment_holds_for_pointers_in_a_list_and_for_each_row [any_kernel];
    f2_an_alignment_that_means_nothing_is_refused;
    k4_all_blocks_of_a_cooperative_launch_run_at_once [any_kernel];
    k4_a_cooperative_launch_that_does_not_fit_is_refused [any_kernel];
    k4_a_cooperative_launch_is_ordered_and_can_be_recorded [any_kernel];
    k4_a_launch_can_have_the_shared_memory_that_the_device_reports [any_kernel];
    k4_free_memory_follows_the_buffers [unseeded];
}

fn k3_a_misaligned_slice_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (rotate, queue) = (rotate4(rig)?, rig.queue("compute")?);
    let (mut x, recorder) = (queue.upload(&[0, 1, 2, 3, 4, 5, 6, 7])?, rig.record_graph());
    for queue in [&queue, &recorder.queue("recording")?] {
        for start in 1..4 {
            let refusal = queue.launch(&rotate, Grid::linear(2), (x.slice_mut(start..)?,)).unwrap_err();
            assert_eq!(refusal.to_string(), r#"kernel "rotate4" requires that argument 0 is aligned to 16 bytes"#);
        }
    }
    queue.launch(&rotate, Grid::linear(2), (x.slice_mut(4..)?,))?;
    queue.launch(&rotate, Grid::linear(2), (x.slice_mut(1..1)?,))?;
    assert_eq!(fetch(&queue, &x)?, [0, 1, 2, 3, 5, 6, 7, 4]);
    Ok(())
}

fn k3_an_alignment_holds_for_pointers_in_a_list_and_for_each_row<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (plain, add) = (twice(rig)?, AddToTile(AddToTile::load(rig)?.0.aligned(0, 16)?));
    let (aligned, queue) = (plain.aligned(1, 8)?.aligned(2, 8)?, rig.queue("compute")?);
    let (x, mut y) = (queue.upload(&[1_u32, 2, 3])?, queue.zeros::<u32>(16)?);
    let mut launch = |function: &Function<B>, start: usize| {
        let arguments =
            Args::new().scalar(1_usize).scalar(x.slice(start..)?.address()).null().write(y.slice_mut(start..)?);
        // SAFETY: these are its parameters, and it touches one element of each.
        unsafe { queue.launch_with(function, Grid::linear(1), arguments.declare(&x, gpu_stream::Access::Read)) }
    };
    assert_err!(launch(&aligned, 1), Error::Rejected { requirement, .. } if requirement.starts_with("argument 1 "));
    launch(&aligned, 2)?;
    launch(&plain, 1)?;
    assert_err!(add.launch(&queue, y.pitched_mut(4, 2, 6)?, 100), Error::Rejected { .. });
    add.launch(&queue, y.pitched_mut(4, 1, 6)?, 10)?;
    add.launch(&queue, y.pitched_mut(1, 2, 4)?, 10)?;
    assert_eq!(fetch(&queue, y.slice(..6)?)?, [20, 14, 16, 10, 10, 0]);
    Ok(())
}

fn f2_an_alignment_that_means_nothing_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let bump = &rig.kernels.bump;
    for bytes in [0, 12, 512] {
        assert_err!(bump.aligned(0, bytes), Error::BadOptions { .. });
    }
    for index in [1, 2] {
        assert_err!(bump.aligned(index, 16), Error::BadArgument { index: named, .. } if named == index);
    }
    let (queue, [x]) = (rig.queue("compute")?, ready(rig)?);
    assert_err!(queue.launch(&bump.aligned(0, 256)?, Grid::linear(2), (x.slice(2..)?, 1)), Error::Rejected { .. });
    queue.launch(&bump.aligned(0, 256)?, Grid::linear(4), (&x, 1))?;
    assert_eq!(fetch(&queue, &x)?, [1; 4]);
    Ok(())
}

fn cooperative(blocks: u32) -> Grid {
    Grid::new([blocks, 1, 1], [128, 1, 1]).cooperative()
}

fn k4_all_blocks_of_a_cooperative_launch_run_at_once<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (meet, queue) = (meet(rig)?, rig.queue("compute")?);
    let (most, mut counts) = (rig.resident_blocks(&meet, cooperative(1))?, queue.zeros::<u32>(2)?);
    assert!(most > 0 && most.is_multiple_of(rig.info().multiprocessors), "{most} on {:?}", rig.info());
    queue.launch(&meet, cooperative(most), (&mut counts,))?;
    assert_eq!(fetch(&queue, &counts)?, [most; 2]);
    Ok(())
}

fn k4_a_cooperative_launch_that_does_not_fit_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (meet, queue) = (meet(rig)?, rig.queue("compute")?);
    let (mut counts, shared) = (queue.zeros::<u32>(2)?, rig.info().shared_memory_per_block);
    let [most, with_shared] = [0, shared].map(|bytes| rig.resident_blocks(&meet, cooperative(1).shared_memory(bytes)));
    let (most, with_shared) = (most?, with_shared?);
    assert_eq!(with_shared, rig.info().multiprocessors);
    let in_two_dimensions = Grid::new([2, most / 2 + 1, 1], [128, 1, 1]).cooperative();
    for grid in [cooperative(most + 1), cooperative(with_shared + 1).shared_memory(shared), in_two_dimensions] {
        assert_err!(queue.launch(&meet, grid, (&mut counts,)), Error::BadGrid { what, .. } if what.contains("cooperative"));
    }
    assert_err!(rig.resident_blocks(&meet, Grid::new([1; 3], [0; 3])), Error::BadGrid { .. });
    queue.launch(&meet, cooperative(2), (&mut counts,))?;
    assert_eq!(fetch(&queue, &counts)?, [2; 2]);
    Ok(())
}

fn k4_a_cooperative_launch_is_ordered_and_can_be_recorded<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (meet, [before, compute]) = (meet(rig)?, rig.queues(["before", "compute"])?);
    let mut counts = compute.zeros::<u32>(2)?;
    let graph = graph_of(rig, |queue, _| Ok(queue.launch(&meet, cooperative(8), (&mut counts,))?))?;
    let gate = rig.hold(&before)?;
    before.fill(&mut counts, 80)?;
    compute.launch(&meet, cooperative(8), (&mut counts,))?;
    compute.replay(&graph)?;
    assert!(rig.is_stalled(&compute)?);
    gate.open();
    assert_eq!(fetch(&before, &counts)?, [96; 2]);
    Ok(())
}

fn k4_a_launch_can_have_the_shared_memory_that_the_device_reports<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x], info) = (rig.queue("compute")?, ready(rig)?, rig.info());
    assert!(info.compute_capability >= (5, 0) && info.shared_memory_per_block >= 48 << 10, "{info:?}");
    let launch = |bytes| queue.launch(&rig.kernels.bump, Grid::linear(4).shared_memory(bytes), (&x, 1));
    assert_err!(launch(info.shared_memory_per_block + 1), Error::BadGrid { .. });
    launch(info.shared_memory_per_block)?;
    assert_eq!(fetch(&queue, &x)?, [1; 4]);
    Ok(())
}

/// The buffer is large beside what a driver takes for itself meanwhile.
fn k4_free_memory_follows_the_buffers<B: Backend>(rig: &Rig<B>) -> Verdict {
    const BYTES: usize = 128 << 20;
    let (queue, before) = (rig.queue("alloc")?, rig.free_memory()?);
    assert!((BYTES..=rig.info().memory).contains(&before));
    // SAFETY: it is never read.
    let buffer = unsafe { queue.uninit::<u8>(BYTES) }?;
    let taken = before - rig.free_memory()?;
    assert!(taken.abs_diff(BYTES) < BYTES / 4, "{taken}");
    drop(buffer);
    queue.synchronize()?;
    assert!(rig.free_memory()?.abs_diff(before) < BYTES / 4);
    Ok(())
}
