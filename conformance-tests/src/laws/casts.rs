//! M5: memory is bytes. Any `Pod` type can view them, and accesses conflict by the byte.

use gpu_stream::{Foreign, LayoutProblem, ViewMut};
use half::f16;

use super::{
    existing_kernels::{one_thread, put_half},
    support::*,
};

register! {
    m5_one_arena_holds_mixed_types;
    m5_a_cast_keeps_the_bytes_in_either_place;
    m5_accesses_conflict_by_the_byte [strict];
    m5_work_on_a_buffer_is_followed_after_its_cast;
    f2_one_launch_cannot_have_atomics_of_two_sizes_on_the_same_bytes;
    m5_an_upload_takes_bytes_at_any_alignment;
    f2_a_cast_that_does_not_fit_is_refused_and_loses_nothing;
    m4_a_function_can_narrow_a_view_and_return_it;
    m4_shared_accesses_to_halves_run_side_by_side [any_kernel];
    o1_an_output_that_is_not_zeroed_is_ordered_from_its_allocation;
    o3_an_output_that_is_not_zeroed_counts_as_written [strict];
}

fn m5_one_arena_holds_mixed_types<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [slow, fast] = rig.queues(["slow", "fast"])?;
    let mut arena = fast.zeros::<u8>(32)?;
    let (mut halves, mut words) = (arena.split_off(24)?.cast::<f16>()?, arena.cast::<u32>()?);
    let mut doubles = words.split_off(2)?.cast::<f64>()?;
    fast.synchronize()?;
    let gate = rig.hold(&slow)?;
    slow.fill(&mut doubles, 0.5)?;
    fast.fill(&mut halves, f16::ONE)?;
    fast.launch(&rig.kernels.bump, Grid::linear(2), (&words, 7))?;
    assert_eq!((fetch(&fast, &words)?, fetch(&fast, &halves)?), (vec![7; 2], vec![f16::ONE; 4]));
    gate.open();
    assert_eq!(fetch(&fast, &doubles)?, [0.5; 2]);
    Ok(())
}

fn m5_a_cast_keeps_the_bytes_in_either_place<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, mut host) = (rig.queue("cast")?, rig.pinned::<u64>(1)?);
    let mut floats = queue.upload(&[1.0_f32, -2.0, 0.0])?;
    assert_eq!(fetch(&queue, floats.slice(..2)?.cast::<u32>()?)?, [1.0_f32.to_bits(), (-2.0_f32).to_bits()]);
    queue.fill(floats.slice_mut(1..)?.cast::<u8>()?.narrow(..4)?, 0)?;
    queue.copy(floats.slice(..2)?.cast::<[u8; 2]>()?, host.view_mut().cast()?)?;
    assert_eq!(*host.cast::<f32>()?.read()?, [1.0, 0.0]);
    Ok(())
}

fn m5_accesses_conflict_by_the_byte<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [mut x]) = (rig.queues(["first", "second"])?, ready(rig)?);
    first.fill(x.view_mut().cast::<u8>()?.narrow(5..7)?, 1)?;
    second.fill(x.view_mut().cast::<u8>()?.narrow(4..5)?, 2)?;
    second.fill(x.view_mut().cast::<u8>()?.narrow(7..)?, 2)?;
    let Err(Error::Race(race)) = second.fill(x.view_mut().cast::<u16>()?.narrow(3..)?, 3) else {
        panic!("both have byte 6")
    };
    assert_eq!((race.elements.clone(), race.bytes.clone()), (1..2, 6..7));
    assert!(race.to_string().contains("bytes 6..7"), "{race}");
    assert_err!(second.download(x.slice(1..2)?), Error::Race(_));
    second.wait_for([&first])?;
    assert_eq!(fetch(&second, x.slice(1..2)?)?, [u32::from_ne_bytes([2, 1, 1, 2])]);
    Ok(())
}

fn m5_work_on_a_buffer_is_followed_after_its_cast<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([writer, reader], [mut x]) = (rig.queues(["writer", "reader"])?, ready(rig)?);
    let gate = rig.hold(&writer)?;
    writer.fill(&mut x, u32::MAX)?;
    let download = reader.download(&x.cast::<i64>()?)?;
    assert!(rig.is_stalled(&reader)?);
    gate.open();
    assert_eq!(download.synchronize()?, [-1; 2]);
    Ok(())
}

fn m5_an_upload_takes_bytes_at_any_alignment<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, file) = (rig.queue("load")?, pattern((2 << 20) + 64));
    for (start, bytes) in [(0, 0), (1, 8), (2, 24), (3, 40), (5, (2 << 20) + 8)] {
        let tensor = &file[start..start + bytes];
        assert_same(bytemuck::cast_slice(&fetch(&queue, &queue.upload_bytes::<f64>(tensor)?)?), tensor);
    }
    assert_err!(queue.upload_bytes::<f32>(&file[..6]), Error::PartialElement { bytes: 6, element: 4, .. });
    assert_err!(queue.upload_bytes::<()>(&[]), Error::BadLayout(LayoutProblem::ZeroSized));
    Ok(())
}

fn f2_a_cast_that_does_not_fit_is_refused_and_loses_nothing<B: Backend>(rig: &Rig<B>) -> Verdict {
    let queue = rig.queue("cast")?;
    let mut bytes = queue.upload(&[1_u8, 2, 3, 4, 5, 6])?;
    assert_err!(bytes.view().cast::<u32>(), Error::PartialElement { bytes: 6, element: 4, .. });
    assert_err!(bytes.slice_mut(2..)?.cast::<u32>(), Error::Misaligned { alignment: 4, excess: 2, .. });
    assert_err!(bytes.view().cast::<()>(), Error::BadLayout(LayoutProblem::ZeroSized));
    let refused = bytes.split_off(2)?.cast::<u32>().unwrap_err();
    assert!(matches!(refused.error, Error::Misaligned { alignment: 4, excess: 2, .. }), "{refused:?}");
    assert_eq!(fetch(&queue, &refused.value)?, [3, 4, 5, 6]);
    Ok(())
}

fn f2_one_launch_cannot_have_atomics_of_two_sizes_on_the_same_bytes<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [x]) = (rig.queue("shared")?, ready(rig)?);
    let submit = |words: std::ops::Range<usize>, bytes: std::ops::Range<usize>| {
        let nothing = Foreign::<(Shared<u32>, Shared<u8>)>::new("nothing", |_| {}).on(|_: &B::Stream, _| Ok(()));
        // SAFETY: it touches nothing.
        unsafe { queue.submit_foreign(nothing, (x.slice(words)?, x.view().cast()?.slice(bytes)?)) }
    };
    assert_err!(submit(1..2, 7..9), Error::Aliased { .. });
    Ok(submit(1..2, 8..9)?)
}

fn m4_a_function_can_narrow_a_view_and_return_it<B: Backend>(rig: &Rig<B>) -> Verdict {
    fn row<B: Backend>(matrix: ViewMut<'_, B, u32>, index: usize) -> Result<ViewMut<'_, B, u32>> {
        matrix.narrow(2 * index..2 * index + 2)
    }
    let (queue, [mut x]) = (rig.queue("fill")?, ready(rig)?);
    assert_eq!(row(x.view_mut(), 1)?.address(), x.address().offset(8));
    assert_err!(row(x.view_mut(), 2), Error::BadRange { .. });
    queue.fill(row(x.view_mut(), 1)?, 7)?;
    assert_eq!(fetch(&queue, &x)?, [0, 0, 7, 7]);
    Ok(())
}

fn m4_shared_accesses_to_halves_run_side_by_side<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (put, [slow, fast]) = (put_half(rig)?, rig.queues(["slow", "fast"])?);
    let halves = fast.zeros::<f16>(3)?;
    let gate = rig.hold(&slow)?;
    slow.launch(&put, one_thread(), (&halves, 0, f16::ONE))?;
    fast.launch(&put, one_thread(), (&halves, 1, f16::PI))?;
    fast.synchronize()?;
    let download = fast.download(&halves)?;
    assert!(rig.is_stalled(&fast)?);
    gate.open();
    assert_eq!(download.synchronize()?, [f16::ONE, f16::PI, f16::ZERO]);
    Ok(())
}

/// Each output may get the memory of the one before, whose work has yet to run.
fn o1_an_output_that_is_not_zeroed_is_ordered_from_its_allocation<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [owner, writer] = rig.queues(["owner", "writer"])?;
    let (gate, mut downloads) = (rig.hold(&owner)?, Vec::new());
    for value in 0..4 {
        // SAFETY: the fill writes all of it.
        let mut output = unsafe { owner.uninit::<u32>(4) }?;
        writer.fill(&mut output, value)?;
        downloads.push(owner.download(&output)?);
    }
    assert!(rig.is_stalled(&writer)?);
    let zeros = owner.zeros::<u32>(4)?;
    gate.open();
    for (value, download) in (0..).zip(downloads) {
        assert_eq!(download.synchronize()?, [value; 4]);
    }
    assert_eq!(fetch(&writer, &zeros)?, [0; 4]);
    Ok(())
}

fn o3_an_output_that_is_not_zeroed_counts_as_written<B: Backend>(rig: &Rig<B>) -> Verdict {
    let [owner, writer] = rig.queues(["owner", "writer"])?;
    // SAFETY: none is read.
    let (output, empty, too_large) =
        unsafe { (owner.uninit::<u32>(4), owner.uninit::<u8>(0), owner.uninit::<u32>(usize::MAX)) };
    assert_err!(writer.fill(&mut output?, 7), Error::Race(race) if race.earlier.operation() == "uninit");
    assert_err!(too_large, Error::BadLayout(LayoutProblem::Overflow));
    assert!(empty?.is_empty());
    Ok(())
}
