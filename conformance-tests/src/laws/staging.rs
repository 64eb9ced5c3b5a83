//! O1 and T4 for transfers of ordinary slices, at the sizes where the library changes its method.

use super::support::*;

register! {
    o1_transfers_of_about_one_slot_keep_every_byte;
    o1_transfers_of_about_the_snapshot_size_keep_every_byte [unseeded];
    o1_a_transfer_larger_than_the_ring_keeps_every_byte [unseeded];
    o1_elements_may_straddle_the_slot_size;
    o1_a_transfer_touches_only_its_range;
    o1_an_upload_takes_its_values_at_the_call;
    o1_a_download_has_the_values_at_its_place_in_the_order;
    o3_a_refused_upload_of_several_slots_writes_nothing [strict];
    o3_a_refused_large_download_orders_nothing [strict];
    m3_an_upload_takes_no_more_pinned_memory_than_the_ring [unseeded];
    t4_a_large_download_is_not_held_up_by_later_work;
}

const SLOT: usize = 2 << 20;
/// Above this a download waits in device memory.
const SNAPSHOT: usize = 16 << 20;
const RING: usize = 64 << 20;

fn assert_round_trips<B: Backend, T: Pod + Send>(rig: &Rig<B>, values: &[T]) -> Verdict {
    let [up, down] = rig.queues(["up", "down"])?;
    let (buffer, mut slice) = (up.upload(values)?, bytemuck::zeroed_vec(values.len()));
    down.download_into(&buffer, &mut slice)?;
    assert_same(&slice, values);
    assert_same(&fetch(&down, &buffer)?, values);
    assert_same(&block_on(down.download(&buffer)?)?, values);
    Ok(())
}

fn o1_transfers_of_about_one_slot_keep_every_byte<B: Backend>(rig: &Rig<B>) -> Verdict {
    [1, 4097, SLOT - 1, SLOT, SLOT + 1].into_iter().try_for_each(|bytes| assert_round_trips(rig, &pattern(bytes)))
}

fn o1_transfers_of_about_the_snapshot_size_keep_every_byte<B: Backend>(rig: &Rig<B>) -> Verdict {
    [SNAPSHOT, SNAPSHOT + 1].into_iter().try_for_each(|bytes| assert_round_trips(rig, &pattern(bytes)))
}

fn o1_a_transfer_larger_than_the_ring_keeps_every_byte<B: Backend>(rig: &Rig<B>) -> Verdict {
    assert_round_trips(rig, &pattern(RING + SLOT + 1))
}

fn o1_elements_may_straddle_the_slot_size<B: Backend>(rig: &Rig<B>) -> Verdict {
    assert_round_trips::<B, [u8; 3]>(rig, bytemuck::cast_slice(&pattern(3 * (SLOT / 3 + 2))))
}

fn o1_a_transfer_touches_only_its_range<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("transfer")?;
    for bytes in [5, SLOT + 5] {
        let (values, mut buffer) = (pattern(bytes), queue.zeros::<u8>(bytes + 10)?);
        queue.upload_into(&values, buffer.slice_mut(3..bytes + 3)?)?;
        assert_same(&fetch(&queue, &buffer)?, &[&[0; 3], &values[..], &[0; 7]].concat());
        assert_same(&fetch(&queue, buffer.slice(4..bytes + 3)?)?, &values[1..]);
    }
    Ok(())
}

fn o1_an_upload_takes_its_values_at_the_call<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("up")?;
    for bytes in [16, 2 * SLOT + 1] {
        let (gate, mut values) = (rig.hold(&queue)?, pattern(bytes));
        let buffer = queue.upload(&values)?;
        values.fill(0);
        gate.open();
        assert_same(&fetch(&queue, &buffer)?, &pattern(bytes));
    }
    Ok(())
}

fn o1_a_download_has_the_values_at_its_place_in_the_order<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [down, writer] = rig.queues(["down", "writer"])?;
    for bytes in [16, SLOT + 1, SNAPSHOT + 1] {
        let values = pattern(bytes);
        let mut buffer = writer.upload(&values)?;
        let gate = rig.hold(&down)?;
        let download = down.download(&buffer)?;
        writer.fill(&mut buffer, 0)?;
        drop(buffer);
        assert!(!download.is_done()?);
        gate.open();
        writer.synchronize()?;
        assert_same(&download.synchronize()?, &values);
    }
    Ok(())
}

fn o3_a_refused_upload_of_several_slots_writes_nothing<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [first, second] = rig.queues(["first", "second"])?;
    let mut buffer = first.zeros::<u8>(SLOT + 1)?;
    first.synchronize()?;
    first.fill(buffer.slice_mut(SLOT..)?, 0)?;
    assert_err!(second.upload_into(&pattern(SLOT + 1), &mut buffer), Error::Race(_));
    assert_same(&fetch(&first, &buffer)?, &vec![0; SLOT + 1]);
    Ok(())
}

fn o3_a_refused_large_download_orders_nothing<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([writer, reader], [mut small]) = (rig.queues(["writer", "reader"])?, ready(rig)?);
    let blocking = rig.queue(StreamOptions::new("blocking").kind(StreamKind::Blocking))?;
    let large = writer.zeros::<u8>(SNAPSHOT + 1)?;
    rig.default_queue()?.fill(&mut small, 7)?;
    let before = rig.counters().device_bytes;
    assert_err!(blocking.download(&large), Error::Race(_));
    assert_eq!(rig.counters().device_bytes, before);
    // Any operation on the blocking queue would follow the fill, and this would then observe it.
    blocking.synchronize()?;
    assert_err!(reader.download(&small), Error::Race(_));
    Ok(())
}

fn m3_an_upload_takes_no_more_pinned_memory_than_the_ring<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, values) = (rig.queue("up")?, pattern(RING + 2 * SLOT));
    std::thread::scope(|scope| {
        let gate = rig.hold(&queue)?;
        let upload = scope.spawn(|| queue.upload(&values));
        poll_until(|| Ok(upload.is_finished() || rig.counters().pinned_bytes >= RING))?;
        rig.settle()?;
        assert_eq!((upload.is_finished(), rig.counters().pinned_bytes), (false, RING));
        gate.open();
        assert_same(&fetch(&queue, joined(upload)?.slice(RING - 5..)?)?, &values[RING - 5..]);
        Ok(())
    })
}

fn t4_a_large_download_is_not_held_up_by_later_work<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, values) = (rig.queue("down")?, pattern(SNAPSHOT + 1));
    let buffer = queue.upload(&values)?;
    let early = rig.hold(&queue)?;
    let mut download = queue.download(&buffer)?;
    let _late = rig.hold(&queue)?;
    assert!(poll_once(&mut download).is_pending());
    early.open();
    assert_same(&block_on(download)?, &values);
    Ok(())
}
