//! O1 for fills and copies: each changes exactly its range, for any element type and in any direction.

use std::fmt::Debug;

use gpu_stream::Memory;

use super::support::*;

register! {
    o1_a_fill_sets_exactly_its_range_for_any_element;
    o1_copies_move_exactly_their_range_in_every_direction;
    o1_a_copy_may_stay_within_one_buffer;
    o1_a_copy_between_pinned_buffers_keeps_its_place_in_the_order;
    o1_empty_buffers_work_everywhere;
}

fn assert_fills<B: Backend, T: Pod + Send + PartialEq + Debug>(queue: &Queue<B>, value: T) -> Verdict {
    for range in [0..37, 1..36, 3..4, 5..5, 36..37] {
        let (mut buffer, mut expected) = (queue.zeros::<T>(37)?, vec![T::zeroed(); 37]);
        queue.fill(buffer.slice_mut(range.clone())?, value)?;
        expected[range.clone()].fill(value);
        assert_eq!(fetch(queue, &buffer)?, expected, "{range:?} of {}", std::any::type_name::<T>());
    }
    Ok(())
}

fn o1_a_fill_sets_exactly_its_range_for_any_element<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("fill")?;
    assert_fills(&queue, 0xA7_u8)?;
    assert_fills(&queue, 0x1234_u16)?;
    assert_fills(&queue, -1.5_f32)?;
    assert_fills(&queue, std::f64::consts::PI)?;
    assert_fills(&queue, u64::MAX)?;
    assert_fills(&queue, 0x0102_0304_0506_0708_090A_0B0C_0D0E_0F10_u128)?;
    assert_fills(&queue, [1_u8, 2, 3])?;
    assert_fills(&queue, [9_u8; 7])?;
    assert_fills(&queue, [1_u16, 2, 3])
}

/// Copies elements 1..4 of 1 to 8 over elements 4..7 of zeros.
fn copy_range<B: Backend, P, Q>(queue: &Queue<B>, from: &Memory<B, u16, P>, to: &mut Memory<B, u16, Q>) -> Result<()> {
    queue.copy(from.slice(1..4)?, to.slice_mut(4..7)?)
}

fn o1_copies_move_exactly_their_range_in_every_direction<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (values, expected) = ([1_u16, 2, 3, 4, 5, 6, 7, 8], [0, 0, 0, 0, 2, 3, 4, 0]);
    let [maker, copier] = rig.queues(["maker", "copier"])?;
    let (device, mut pinned) = (maker.upload(&values)?, rig.pinned(8)?);
    pinned.write()?.copy_from_slice(&values);
    let (mut on_device, mut on_host) = ([maker.zeros(8)?, maker.zeros(8)?], [rig.pinned(8)?, rig.pinned(8)?]);
    copy_range(&copier, &device, &mut on_device[0])?;
    copy_range(&copier, &pinned, &mut on_device[1])?;
    copy_range(&copier, &device, &mut on_host[0])?;
    copy_range(&copier, &pinned, &mut on_host[1])?;
    assert_eq!([fetch(&maker, &on_device[0])?, fetch(&maker, &on_device[1])?], [expected; 2]);
    assert_eq!([on_host[0].read()?.to_vec(), on_host[1].read()?.to_vec()], [expected; 2]);
    Ok(())
}

fn o1_a_copy_may_stay_within_one_buffer<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("copy")?;
    let mut x = queue.upload(&[1_u8, 2, 3, 4, 5, 6])?;
    let (front, back) = x.view_mut().split_at(3)?;
    queue.copy(&back, front)?;
    assert_eq!(fetch(&queue, &x)?, [4, 5, 6, 4, 5, 6]);
    Ok(())
}

fn o1_a_copy_between_pinned_buffers_keeps_its_place_in_the_order<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second, third], [mut x, mut y]) = (rig.queues(["first", "second", "third"])?, ready(rig)?);
    let (mut from, mut to) = (rig.pinned::<u32>(4)?, rig.pinned::<u32>(4)?);
    let gate = rig.hold(&first)?;
    first.fill(&mut x, 7)?;
    first.copy(&x, &mut from)?;
    second.copy(&from, &mut to)?;
    drop(from);
    third.copy(&to, &mut y)?;
    assert!(rig.is_stalled(&third)?);
    gate.open();
    assert_eq!(fetch(&third, &y)?, [7; 4]);
    Ok(())
}

fn o1_empty_buffers_work_everywhere<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("empty")?;
    let (x, mut y, mut host) = (queue.upload::<u32>(&[])?, queue.zeros::<u32>(0)?, rig.pinned::<u32>(0)?);
    queue.fill(&mut y, 7)?;
    rig.kernels.add(&queue, &x, &mut y)?;
    queue.copy(&x, &mut y)?;
    queue.copy(&y, &mut host)?;
    queue.upload_into(&[], &mut y)?;
    queue.download_into(&y, &mut [])?;
    assert!(host.write()?.is_empty() && fetch(&queue, &y)?.is_empty() && block_on(queue.download(&x)?)?.is_empty());
    Ok(())
}
