//! M6: an access to a 2D region touches its rows, and not the gaps between them.

use gpu_stream::{LayoutProblem, Memory};

use super::{existing_kernels::AddToTile, support::*};

register! {
    m6_a_2d_copy_moves_exactly_its_rows_in_every_direction;
    m6_a_2d_copy_may_stay_within_one_image;
    m6_a_2d_copy_goes_between_devices [two_devices];
    m6_transfers_of_ordinary_slices_take_any_pitch_and_size [unseeded];
    m6_tiles_side_by_side_do_not_wait_for_each_other;
    m6_tiles_conflict_exactly_where_they_share_an_element [strict];
    m6_a_kernel_takes_a_tile [any_kernel];
    m6_a_guard_holds_only_its_own_bytes_of_an_image;
    m6_2d_copies_can_be_recorded;
    m6_a_2d_copy_counts_its_rows_against_the_budget;
    f2_a_region_that_does_not_fit_is_refused;
}

/// Where a region lies in its buffer.
#[derive(Clone, Copy, Debug)]
struct Placement {
    start: usize,
    pitch: usize,
}

/// `target` after a copy of `height` rows of `width` from `source`.
fn copied<T: Copy>(
    (source, from): (&[T], Placement),
    (target, to): (&[T], Placement),
    [width, height]: [usize; 2],
) -> Vec<T> {
    let mut result = target.to_vec();
    for row in (0..height).filter(|_| width > 0) {
        result[to.start + row * to.pitch..][..width].copy_from_slice(&source[from.start + row * from.pitch..][..width]);
    }
    result
}

fn copy<B: Backend, P, Q>(
    queue: &Queue<B>,
    (source, from): (&Memory<B, u8, P>, Placement),
    (target, to): (&mut Memory<B, u8, Q>, Placement),
    [width, height]: [usize; 2],
) -> Result<()> {
    let source = source.slice(from.start..)?.pitched(width, height, from.pitch)?;
    queue.copy_2d(source, target.slice_mut(to.start..)?.pitched(width, height, to.pitch)?)
}

fn m6_a_2d_copy_moves_exactly_its_rows_in_every_direction<B: Backend>(rig: &Rig<B>) -> Verdict {
    const LEN: usize = 2000;
    let (queue, values, mut pinned) = (rig.queue("copy")?, pattern(LEN), rig.pinned(LEN)?);
    let device = queue.upload(&values)?;
    pinned.write()?.copy_from_slice(&values);
    // Odd pitches and starts; no gaps on one side or on both; one row; one column; nothing; and a last row that ends its buffer.
    let cases = [
        ([5, 7], [3, 11], [1, 9]),
        ([64, 3], [0, 512], [256, 512]),
        ([5, 4], [0, 5], [2, 8]),
        ([5, 4], [7, 13], [0, 5]),
        ([5, 4], [1, 5], [2, 5]),
        ([9, 1], [1, 100], [2, 1 << 40]),
        ([1, 100], [1, 3], [0, 17]),
        ([0, 4], [0, 5], [0, 0]),
        ([4, 0], [0, 5], [LEN, 4]),
        ([10, 3], [LEN - 210, 100], [LEN - 32, 11]),
    ];
    for (shape, from, to) in cases {
        let [from, to] = [from, to].map(|[start, pitch]| Placement { start, pitch });
        let (mut on_device, mut on_host) =
            ([queue.zeros(LEN)?, queue.zeros(LEN)?], [rig.pinned(LEN)?, rig.pinned(LEN)?]);
        copy(&queue, (&device, from), (&mut on_device[0], to), shape)?;
        copy(&queue, (&pinned, from), (&mut on_device[1], to), shape)?;
        copy(&queue, (&device, from), (&mut on_host[0], to), shape)?;
        copy(&queue, (&pinned, from), (&mut on_host[1], to), shape)?;
        let expected = copied((&values, from), (&[0; LEN], to), shape);
        for side in 0..2 {
            assert!(fetch(&queue, &on_device[side])? == expected, "{shape:?} from {from:?} to {to:?}, to the device");
            assert!(*on_host[side].read()? == *expected, "{shape:?} from {from:?} to {to:?}, to the host");
        }
    }
    Ok(())
}

fn m6_a_2d_copy_may_stay_within_one_image<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("copy")?;
    let mut image = queue.upload(&[1_u16, 2, 0, 0, 3, 4, 0, 0, 5, 6, 0, 0])?;
    let (left, right) = image.pitched_mut(4, 3, 4)?.split_at_column(2)?;
    queue.copy_2d(left.tile(.., 1..)?, right.split_at_row(2)?.0)?;
    assert_eq!(fetch(&queue, &image)?, [1, 2, 3, 4, 3, 4, 5, 6, 5, 6, 0, 0]);
    Ok(())
}

fn m6_a_2d_copy_goes_between_devices<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (here, there) = (rig.queue("here")?, rig.another(1, Waits::Auto)?.queue("there")?);
    let (source, mut target) = (here.upload(&[1, 2, 3, 4, 5, 6])?, there.zeros(6)?);
    there.copy_2d(source.pitched(2, 2, 3)?, target.pitched_mut(2, 2, 4)?)?;
    assert_eq!(fetch(&there, &target)?, [1, 2, 0, 0, 4, 5]);
    Ok(())
}

fn m6_transfers_of_ordinary_slices_take_any_pitch_and_size<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("transfer")?;
    // Within a slot; many rows to a slot; rows wider than a slot; and more than waits in pinned memory.
    for shape @ [width, height] in [[3, 2], [1921, 1500], [(2 << 20) + 3, 2], [1 << 20, 17]] {
        let [on_host, on_device] = [5, 2].map(|gap| Placement { start: 0, pitch: width + gap });
        let (values, len) = (pattern(height * on_host.pitch - 5), height * on_device.pitch);
        let mut image = queue.zeros::<u8>(len)?;
        queue.upload_2d(&values, on_host.pitch, image.pitched_mut(width, height, on_device.pitch)?)?;
        assert_same(&fetch(&queue, &image)?, &copied((&values, on_host), (&vec![0; len], on_device), shape));
        let mut back = vec![255; values.len()];
        let expected = copied((&values, on_host), (&back, on_host), shape);
        queue.download_2d(image.pitched(width, height, on_device.pitch)?, &mut back, on_host.pitch)?;
        assert_same(&back, &expected);
    }
    Ok(())
}

/// Four rows of six zeros that every queue may use at once.
fn ready_image<B: Backend>(queue: &Queue<B>) -> Result<Buffer<B, u32>> {
    let image = queue.zeros(24)?;
    queue.synchronize().map(|()| image)
}

fn m6_tiles_side_by_side_do_not_wait_for_each_other<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [slow, fast] = rig.queues(["slow", "fast"])?;
    let (mut image, gate) = (ready_image(&slow)?, rig.hold(&slow)?);
    let (left, mut right) = image.pitched_mut(6, 4, 6)?.split_at_column(2)?;
    slow.upload_2d(&[1; 8], 2, left)?;
    fast.upload_2d(&[2; 16], 4, &mut right)?;
    let mut values = [0; 16];
    fast.download_2d(&right, &mut values, 4)?;
    assert_eq!((values, rig.counters().waits_added), ([2; 16], 0));
    let across = fast.download(image.slice(5..7)?)?;
    assert!(rig.is_stalled(&fast)?);
    gate.open();
    assert_eq!(across.synchronize()?, [2, 1]);
    Ok(())
}

fn m6_tiles_conflict_exactly_where_they_share_an_element<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [first, second] = rig.queues(["first", "second"])?;
    let mut image = ready_image(&first)?;
    // Elements 8, 9, 14 and 15.
    first.upload_2d(&[1; 4], 2, image.pitched_mut(6, 4, 6)?.tile(2..4, 1..3)?)?;
    for (start, [width, height, pitch], shared) in [
        (0, [2, 4, 6], None),
        (4, [2, 4, 6], None),
        (10, [4, 1, 4], None),
        (2, [2, 2, 18], None),
        (1, [1, 4, 5], None),
        (15, [3, 2, 6], Some(15..16)),
        (0, [3, 2, 6], Some(8..9)),
        (10, [5, 1, 5], Some(14..15)),
        (4, [1, 3, 5], Some(14..15)),
    ] {
        let tile = image.slice_mut(start..)?.pitched(width, height, pitch)?;
        match (second.upload_2d(&[2; 8], width, tile), shared) {
            (Ok(()), None) => {}
            (Err(Error::Race(race)), Some(shared)) => assert_eq!(race.elements, shared),
            (outcome, _) => panic!("{height} rows of {width}, {pitch} apart from {start}, got {outcome:?}"),
        }
    }
    Ok(())
}

fn m6_a_kernel_takes_a_tile<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (add, [slow, fast]) = (AddToTile::load(rig)?, rig.queues(["slow", "fast"])?);
    let (mut image, gate) = (ready_image(&slow)?, rig.hold(&slow)?);
    add.launch(&slow, image.pitched_mut(6, 2, 6)?.tile(..3, ..)?, 1)?;
    add.launch(&fast, image.pitched_mut(6, 2, 6)?.tile(3.., ..)?, 10)?;
    fast.synchronize()?;
    add.launch(&fast, image.pitched_mut(6, 2, 6)?.tile(2..4, 1..)?, 100)?;
    assert!(rig.is_stalled(&fast)?);
    gate.open();
    assert_eq!(fetch(&fast, image.slice(..12)?)?, [1, 1, 1, 10, 10, 10, 1, 1, 101, 110, 10, 10]);
    Ok(())
}

fn m6_a_guard_holds_only_its_own_bytes_of_an_image<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut frame) = (rig.queue("down")?, rig.pinned::<u8>(8)?);
    let (source, gap) = (queue.upload(&[7_u8; 6])?, frame.slice(2..4)?.read()?.into_owned());
    assert_err!(queue.copy_2d(source.pitched(3, 2, 3)?, frame.pitched_mut(3, 2, 4)?), Error::Guarded { .. });
    queue.copy_2d(source.pitched(2, 2, 2)?, frame.pitched_mut(2, 2, 4)?)?;
    assert_eq!((&*gap, &*frame.read()?), (&[0; 2][..], &[7, 7, 0, 0, 7, 7, 0, 0][..]));
    Ok(())
}

fn m6_2d_copies_can_be_recorded<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([player, other], mut input, mut output) = (rig.queues(["player", "other"])?, rig.pinned(4)?, rig.pinned(5)?);
    let mut image = ready_image(&player)?;
    let graph = graph_of(rig, |up, down| {
        let (mut left, right) = image.pitched_mut(6, 2, 6)?.split_at_column(2)?;
        let mut middle = right.tile(..2, ..)?;
        up.copy_2d(input.pitched(2, 2, 2)?, &mut left)?;
        down.copy_2d(&left, &mut middle)?;
        Ok(up.copy_2d(&middle, output.pitched_mut(2, 2, 3)?)?)
    })?;
    input.write()?.copy_from_slice(&[1, 2, 3, 4]);
    let gate = rig.hold(&player)?;
    player.replay(&graph)?;
    other.upload_2d(&[9; 4], 2, image.pitched_mut(6, 2, 6)?.tile(4.., ..)?)?;
    other.synchronize()?;
    gate.open();
    assert_eq!(*output.read()?, [1, 2, 0, 3, 4]);
    assert_eq!(fetch(&other, image.slice(..12)?)?, [1, 2, 1, 2, 9, 9, 3, 4, 3, 4, 9, 9]);
    Ok(())
}

fn m6_a_2d_copy_counts_its_rows_against_the_budget<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue(StreamOptions::new("copy").copy_budget(1000))?;
    let (frame, mut image) = (rig.pinned::<u32>(24)?, ready_image(&queue)?);
    let _gate = rig.hold(&queue)?;
    queue.copy_2d(frame.pitched(2, 4, 6)?, image.pitched_mut(2, 4, 6)?)?;
    assert_eq!(queue.bytes_in_flight(), 2 * 4 * size_of::<u32>());
    Ok(())
}

fn f2_a_region_that_does_not_fit_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("copy")?;
    let (source, mut target) = (ready_image(&queue)?, ready_image(&queue)?);
    assert_err!(source.pitched(5, 2, 4), Error::OverlappingRows { width: 5, pitch: 4, .. });
    assert_err!(source.pitched(1, 1, usize::MAX), Error::BadLayout(LayoutProblem::Overflow));
    for [width, height, pitch] in [[7, 4, 7], [1, 5, 6], [1, usize::MAX, 2], [25, 1, 25]] {
        assert_err!(source.pitched(width, height, pitch), Error::BadRegion { len: 24, .. });
    }
    let image = source.pitched(4, 4, 6)?;
    assert_err!(image.tile(..5, ..), Error::BadTile { axis: "columns", end: 5, len: 4, .. });
    assert_err!(image.split_at_row(5), Error::BadTile { axis: "rows", .. });
    assert_err!(
        queue.copy_2d(image, target.pitched_mut(2, 8, 3)?),
        Error::ShapeMismatch { from: [4, 4], to: [2, 8], .. }
    );
    assert_err!(
        queue.upload_2d(&[1; 6], 4, target.pitched_mut(3, 2, 6)?),
        Error::BadRegion { within: "host slice", len: 6, .. }
    );
    assert_err!(queue.download_2d(image, &mut [0; 24], 3), Error::OverlappingRows { .. });
    queue.copy_2d(image.tile(4.., 4..)?, target.pitched_mut(0, 0, 0)?)?;
    assert_eq!(fetch(&queue, &target)?, [0; 24]);
    Ok(())
}
