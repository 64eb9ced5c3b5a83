//! K1: a run-time list passes what it is given, and its work is ordered and checked by the accesses in it.

use gpu_stream::{
    Access, Args, Foreign, Hazard, LayoutProblem, Place, RawArgs,
    backend::{Region, Word},
};

use super::{
    existing_kernels::{AddToPages, PAGE_LEN, sum_table, twice},
    support::*,
};

register! {
    k1_a_pointer_may_be_null_or_optional [any_kernel];
    k1_one_buffer_may_be_both_input_and_output [any_kernel, strict];
    k1_a_launch_follows_the_accesses_in_its_list_and_keeps_their_memory [any_kernel];
    k1_pinned_memory_is_an_argument_like_any_other [any_kernel];
    k1_requests_on_different_pages_run_side_by_side [any_kernel];
    k1_requests_on_the_same_page_are_ordered [any_kernel];
    k1_a_declared_access_is_checked [any_kernel, strict];
    k1_memory_behind_a_table_of_pointers_is_ordered_and_kept [any_kernel];
    k1_lists_can_be_recorded [any_kernel];
    k1_foreign_work_gets_its_list_as_it_was_given;
    k1_foreign_work_with_hundreds_of_buffers_is_ordered_by_each;
    k1_reads_and_shared_accesses_in_a_list_conflict_as_any_do [strict];
    f2_a_list_that_nothing_can_take_is_refused;
}

fn k1_a_pointer_may_be_null_or_optional<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (twice, queue, [mut y]) = (twice(rig)?, rig.queue("compute")?, ready(rig)?);
    let (x, bias) = (queue.upload(&[1_u32, 2, 3, 4])?, queue.upload(&[10_u32; 4])?);
    for (bias, expected) in [(Some(&bias), [12, 14, 16, 18]), (None, [2, 4, 6, 8])] {
        let arguments = Args::new().scalar(x.len()).read(&x).read(bias).write(&mut y);
        // SAFETY: these are its parameters, and all are as long.
        unsafe { queue.launch_with(&twice, Grid::linear(4), arguments) }?;
        assert_eq!(fetch(&queue, &y)?, expected);
    }
    let arguments = Args::new().scalar(2_usize).read(x.slice(2..)?).null().write(y.slice_mut(1..3)?);
    // SAFETY: as above.
    unsafe { queue.launch_with(&twice, Grid::linear(2), arguments) }?;
    assert_eq!(fetch(&queue, &y)?, [2, 6, 8, 8]);
    Ok(())
}

fn k1_one_buffer_may_be_both_input_and_output<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (twice, [queue, other]) = (twice(rig)?, rig.queues(["compute", "other"])?);
    let mut x = queue.upload(&[1_u32, 2, 3])?;
    let by_address = Args::new().scalar(x.len()).scalar(x.address()).null().write(&mut x);
    // SAFETY: these are its parameters, and each thread reads its element before it writes it.
    unsafe { queue.launch_with(&twice, Grid::linear(3), by_address) }?;
    queue.synchronize()?;
    let by_declaration = Args::new().scalar(x.len()).read(&x).read(&x).read(&x).declare(&x, Access::Write);
    // SAFETY: as above.
    unsafe { queue.launch_with(&twice, Grid::linear(3), by_declaration) }?;
    assert_err!(other.download(&x), Error::Race(race) if race.hazard == Hazard::ReadAfterWrite);
    assert_eq!(fetch(&queue, &x)?, [6, 12, 18]);
    Ok(())
}

fn k1_a_launch_follows_the_accesses_in_its_list_and_keeps_their_memory<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (twice, [before, compute, after]) = (twice(rig)?, rig.queues(["before", "compute", "after"])?);
    let [mut x, mut y] = ready(rig)?;
    let gate = rig.hold(&before)?;
    before.fill(&mut x, 7)?;
    // SAFETY: these are its parameters, and both are as long.
    unsafe { compute.launch_with(&twice, Grid::linear(4), Args::new().scalar(x.len()).read(&x).null().write(&mut y)) }?;
    drop((x, twice));
    let download = after.download(&y)?;
    assert!(rig.is_stalled(&compute)? && rig.is_stalled(&after)?);
    gate.open();
    assert_eq!(download.synchronize()?, [14; 4]);
    Ok(())
}

fn k1_pinned_memory_is_an_argument_like_any_other<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (twice, queue, mut x, mut y) =
        (twice(rig)?, rig.queue("compute")?, rig.pinned::<u32>(3)?, rig.pinned::<u32>(3)?);
    x.write()?.copy_from_slice(&[1, 2, 3]);
    let launch = |x: &Pinned<B, u32>, y: &mut Pinned<B, u32>| {
        // SAFETY: these are its parameters, and both are as long.
        unsafe { queue.launch_with(&twice, Grid::linear(3), Args::new().scalar(x.len()).read(x).null().write(y)) }
    };
    let guard = y.read()?.into_owned();
    assert_err!(launch(&x, &mut y), Error::Guarded { .. });
    drop(guard);
    let gate = rig.hold(&queue)?;
    launch(&x, &mut y)?;
    let mut result = Box::pin(y.read_async());
    assert!(poll_once(&mut result).is_pending());
    gate.open();
    assert_eq!(*block_on(result)?, [2, 4, 6]);
    Ok(())
}

/// The first element of each page.
fn page_values<B: Backend>(queue: &Queue<B>, pool: &Buffer<B, u32>) -> Result<Vec<u32>> {
    Ok(fetch(queue, pool)?.into_iter().step_by(PAGE_LEN).collect())
}

fn empty_pool<B: Backend>(queue: &Queue<B>) -> Result<Buffer<B, u32>> {
    let pool = queue.zeros(8 * PAGE_LEN)?.named("pool");
    queue.synchronize().map(|()| pool)
}

fn k1_requests_on_different_pages_run_side_by_side<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (add, [slow, fast]) = (AddToPages::load(rig)?, rig.queues(["slow", "fast"])?);
    let (pool, gate) = (empty_pool(&slow)?, rig.hold(&slow)?);
    add.launch(&slow, &pool, [0, 3, 6], 1)?;
    add.launch(&fast, &pool, [7, 1, 4], 10)?;
    assert_eq!(fetch(&fast, pool.slice(PAGE_LEN..2 * PAGE_LEN)?)?, [10; PAGE_LEN]);
    assert_eq!(rig.counters().waits_added, 0);
    gate.open();
    assert_eq!(page_values(&fast, &pool)?, [1, 10, 0, 1, 10, 0, 1, 10]);
    Ok(())
}

fn k1_requests_on_the_same_page_are_ordered<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (add, [first, second]) = (AddToPages::load(rig)?, rig.queues(["first", "second"])?);
    let (pool, gate) = (empty_pool(&first)?, rig.hold(&first)?);
    add.launch(&first, &pool, [0, 3, 6], 1)?;
    add.launch(&second, &pool, [1, 7, 3], 10)?;
    assert!(rig.is_stalled(&second)?);
    gate.open();
    assert_eq!(page_values(&second, &pool)?, [1, 10, 0, 11, 0, 0, 1, 10]);
    Ok(())
}

fn k1_a_declared_access_is_checked<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (add, [first, second]) = (AddToPages::load(rig)?, rig.queues(["first", "second"])?);
    let pool = empty_pool(&first)?;
    add.launch(&first, &pool, [0, 3, 6], 1)?;
    let Err(Error::Race(race)) = add.launch(&second, &pool, [1, 2, 6], 100) else { panic!("page 6 is in both") };
    assert_eq!((race.buffer.as_deref(), race.elements.clone()), (Some("pool"), 6 * PAGE_LEN..7 * PAGE_LEN));
    assert_eq!([race.earlier.location.file(), race.later.location.file()], [file!(); 2]);
    // The refused launch has left nothing on its other pages.
    add.launch(&first, &pool, [1, 2, 4], 1)?;
    second.wait_for([&first])?;
    add.launch(&second, &pool, [1, 2, 6], 10)?;
    assert_eq!(page_values(&second, &pool)?, [1, 11, 11, 1, 1, 0, 11, 0]);
    Ok(())
}

fn k1_memory_behind_a_table_of_pointers_is_ordered_and_kept<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (sum_table, [writer, compute]) = (sum_table(rig)?, rig.queues(["writer", "compute"])?);
    let (mut terms, [mut sum]) = (ready::<B, 3>(rig)?, ready(rig)?);
    let table = compute.upload(&terms.each_ref().map(Buffer::address))?;
    let gate = rig.hold(&writer)?;
    terms.iter_mut().zip([1, 20, 300]).try_for_each(|(term, value)| writer.fill(term, value))?;
    let arguments = Args::new().read(&table).scalar(3_u8).write(&mut sum);
    let arguments = terms.iter().fold(arguments, |arguments, term| arguments.declare(term, Access::Read));
    // SAFETY: these are its parameters, and it reads the table and the terms.
    unsafe { compute.launch_with(&sum_table, Grid::linear(3), arguments) }?;
    drop(terms);
    // These would get the terms' memory, if it were free.
    let _others = (0..3).map(|_| writer.upload(&[9_u32; 4])).collect::<Result<Vec<_>>>()?;
    assert!(rig.is_stalled(&compute)?);
    gate.open();
    assert_eq!(fetch(&compute, &sum)?[0], 321);
    Ok(())
}

fn k1_lists_can_be_recorded<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (add, [player, other]) = (AddToPages::load(rig)?, rig.queues(["player", "other"])?);
    let pool = empty_pool(&player)?;
    let graph = graph_of(rig, |left, right| {
        add.launch(left, &pool, [0, 1, 2], 1)?;
        Ok(add.launch(right, &pool, [2, 3, 4], 10)?)
    })?;
    let gate = rig.hold(&player)?;
    player.replay(&graph).and_then(|()| player.replay(&graph))?;
    add.launch(&other, &pool, [5, 6, 7], 100)?;
    other.synchronize()?;
    add.launch(&other, &pool, [4, 6, 7], 100)?;
    assert!(rig.is_stalled(&other)?);
    gate.open();
    assert_eq!(page_values(&other, &pool)?, [2, 2, 22, 20, 120, 100, 200, 200]);
    Ok(())
}

fn k1_foreign_work_gets_its_list_as_it_was_given<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut x, mut y]) = (rig.queue("theirs")?, ready(rig)?);
    queue.fill(&mut x, 7)?;
    let work = Foreign::<RawArgs>::new("their copy", |_| unreachable!()).on(|stream: &B::Stream, list| {
        assert_eq!((list.len(), list.scalar::<u8>(0)?, list.address(2)?.0), (6, 200, 0));
        assert_eq!((list.scalar::<[u16; 5]>(4)?, list.scalar::<f64>(5)?), ([1, 2, 3, 4, 5], 0.5));
        assert_err!(list.scalar::<u32>(0), Error::BadArgument { index: 0, .. });
        assert_err!(list.slice::<u32>(2), Error::BadArgument { index: 2, .. });
        assert_err!(list.slice::<[u32; 2]>(1), Error::BadArgument { index: 1, .. });
        assert_err!(list.address(6), Error::BadArgument { index: 6, .. });
        let (from, to) = (list.slice::<u32>(1)?, list.slice::<u32>(3)?);
        let region = |address| Region { owner: rig.backend(), place: Place::Device, address };
        // SAFETY: these are the list's two slices, which are as long.
        unsafe { rig.backend().copy(stream, region(from.address()), region(to.address()), 4 * from.len()) }
    });
    let arguments = Args::new().scalar(200_u8).read(x.slice(1..)?).null().write(y.slice_mut(..3)?);
    let arguments = arguments.declare(&x, Access::Read).scalar([1_u16, 2, 3, 4, 5]).bytes(&0.5_f64.to_ne_bytes());
    // SAFETY: the work goes on the given stream, and touches only its arguments.
    unsafe { queue.submit_foreign_with(work, arguments) }?;
    assert_eq!(fetch(&queue, &y)?, [7, 7, 7, 0]);
    Ok(())
}

fn k1_foreign_work_with_hundreds_of_buffers_is_ordered_by_each<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([writer, theirs, reader], mut buffers) = (rig.queues(["writer", "theirs", "reader"])?, ready::<B, 200>(rig)?);
    let gate = rig.hold(&writer)?;
    writer.fill(&mut buffers[150], 7)?;
    let work = Foreign::<RawArgs>::new("number them", |_| unreachable!()).on(|stream: &B::Stream, list| {
        (0..list.len()).try_for_each(|index| {
            // SAFETY: each argument is written, and has an element.
            unsafe { rig.backend().fill(stream, list.address(index)?, Word::U32(index as u32), 1) }
        })
    });
    // SAFETY: the work goes on the given stream, and touches only its arguments.
    unsafe { theirs.submit_foreign_with(work, buffers.iter_mut().fold(Args::new(), Args::write)) }?;
    let last = reader.download(&buffers[199])?;
    assert!(rig.is_stalled(&reader)?);
    gate.open();
    assert_eq!((last.synchronize()?, fetch(&reader, &buffers[150])?), (vec![199, 0, 0, 0], vec![150, 7, 7, 7]));
    Ok(())
}

fn k1_reads_and_shared_accesses_in_a_list_conflict_as_any_do<B: Backend>(rig: &Rig<B>) -> Verdict {
    let ([first, second], [x, y, z]) = (rig.queues(["first", "second"])?, ready(rig)?);
    let both = || Args::new().read(&x).shared(&y);
    claim(&first, both().declare(&z, Access::Read).declare(z.slice(2..3)?, Access::Shared))?;
    claim(&second, both().read(z.slice(..2)?).read(z.slice(3..)?))?;
    assert_err!(claim(&second, Args::new().shared(&x)), Error::Race(_));
    assert_err!(claim(&second, Args::new().read(&y)), Error::Race(_));
    // An element that one list has with two accesses conflicts as each of them does.
    for access in [Access::Read, Access::Shared] {
        assert_err!(claim(&second, Args::new().declare(z.slice(2..3)?, access)), Error::Race(race) if race.elements == (2..3));
    }
    Ok(())
}

fn f2_a_list_that_nothing_can_take_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (other, queue) = (rig.another(0, Waits::Auto)?, rig.queue("theirs")?);
    let [elsewhere] = ready(&other)?;
    assert_err!(claim(&queue, Args::new().read(&elsewhere)), Error::WrongDevice { .. });
    assert_err!(claim(&queue, Args::new().declare(&elsewhere, Access::Read)), Error::WrongDevice { .. });
    assert_err!(claim(&queue, Args::new().scalar(())), Error::BadLayout(LayoutProblem::ZeroSized));
    let largest = || Args::new().bytes(&[1; 32_764]);
    assert_err!(claim(&queue, largest().scalar(1_u8)), Error::BadLayout(LayoutProblem::TooManyParameterBytes));
    claim(&queue, largest())?;
    Ok(claim(&queue, Args::new())?)
}
