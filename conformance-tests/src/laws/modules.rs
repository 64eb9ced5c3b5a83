//! K2 and K5: a module's functions share its globals, and their parameters are checked against the code.

use gpu_stream::{Access, Args, Bare, Function, Module, Signature};

use super::{
    existing_kernels::{PTX, one_thread},
    support::*,
};

register! {
    k2_a_signature_that_the_code_does_not_have_is_refused_with_both_lists [modules];
    k2_a_list_that_the_code_does_not_take_is_refused_with_both_lists [modules];
    k2_a_misspelt_entry_is_refused_with_the_names_that_there_are [modules];
    k5_a_typed_kernel_needs_no_cpu_body [modules];
    k5_functions_of_one_module_share_its_globals_and_two_modules_do_not [modules];
    k5_typed_kernels_with_equal_code_share_a_module [modules];
    k5_a_typed_kernel_that_is_loaded_again_has_globals_of_its_own [modules];
    k5_a_global_is_ordered_like_any_buffer [modules];
    k5_a_global_keeps_its_history_while_nobody_has_it [modules, strict];
    k5_functions_globals_and_work_keep_their_module [modules];
    f2_a_global_that_cannot_be_had_is_refused [modules];
}

fn module<B: Backend>(rig: &Rig<B>) -> Result<Module<B>> {
    // SAFETY: it is PTX.
    unsafe { rig.module(GpuCode::ptx(PTX)) }
}

/// # Safety
/// - The kernel is launched only as its function allows.
unsafe fn typed<B: Backend, S: Signature>(rig: &Rig<B>, entry: &str) -> Result<Kernel<B, S>> {
    // SAFETY: the caller's duty.
    rig.load(&unsafe { KernelDef::from_gpu(GpuCode::ptx(PTX), entry) })
}

/// A module's two globals, and the function that does `total += factors[0] * first + factors[1] * second`.
struct Accumulator<B: Backend> {
    function: Function<B>,
    factors: Buffer<B, u32>,
    total: Buffer<B, u32>,
}

impl<B: Backend> Accumulator<B> {
    fn of(module: &Module<B>) -> Result<Self> {
        Ok(Self {
            function: module.function("accumulate")?,
            factors: module.global("factors")?,
            total: module.global("total")?,
        })
    }

    #[track_caller]
    fn launch(&self, queue: &Queue<B>, first: u32, second: u32) -> Result<()> {
        let arguments = Args::new().scalar(first).scalar(second);
        let arguments = arguments.declare(&self.factors, Access::Read).declare(&self.total, Access::Write);
        // SAFETY: these are its parameters, and the globals that it uses.
        unsafe { queue.launch_with(&self.function, one_thread(), arguments) }
    }
}

#[track_caller]
fn log_of<T: std::fmt::Debug>(refused: Result<T>) -> String {
    match refused {
        Err(Error::BadKernel { log, .. }) => log,
        other => panic!("expected `BadKernel`, got {other:?}"),
    }
}

fn k2_a_signature_that_the_code_does_not_have_is_refused_with_both_lists<B: Backend>(rig: &Rig<B>) -> Verdict {
    type Pointer = Bare<InOut<u32>>;
    // SAFETY: none of them is launched.
    let (too_few, too_small, not_bare) = unsafe {
        typed::<B, (Pointer, usize, usize, usize, u32)>(rig, "add_to_tile")?;
        (
            log_of(typed::<B, (Pointer, usize, usize, usize)>(rig, "add_to_tile")),
            log_of(typed::<B, (Pointer, u32, usize, usize, u32)>(rig, "add_to_tile")),
            log_of(typed::<B, (InOut<u32>, usize, usize, usize, u32)>(rig, "add_to_tile")),
        )
    };
    for (log, given) in [(&too_few, "[8, 8, 8, 8]"), (&too_small, "[8, 4, 8, 8, 4]"), (&not_bare, "[8, 8, 8, 8, 8, 4]")]
    {
        assert!(
            log.contains("takes 5, of [8, 8, 8, 8, 4] bytes") && log.contains(&format!("of {given} bytes")),
            "{log}"
        );
    }
    assert!(not_bare.contains("`Bare`") && !too_few.contains("`Bare`"));
    Ok(())
}

fn k2_a_list_that_the_code_does_not_take_is_refused_with_both_lists<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (add, queue, [mut x]) = (module(rig)?.function("add_to_pages")?, rig.queue("compute")?, ready(rig)?);
    let mut launch = |rest: fn(Args<'_, B>) -> Args<'_, B>| {
        // SAFETY: the only list that fits has three pages of one element each.
        unsafe { queue.launch_with(&add, one_thread(), rest(Args::new().write(&mut x))) }
    };
    let logs = [
        (log_of(launch(|list| list)), "[8]"),
        (log_of(launch(|list| list.scalar([0_u32; 4]))), "[8, 16]"),
        (log_of(launch(|list| list.scalar([0_u32; 5]).null())), "[8, 20, 8]"),
    ];
    for (log, given) in logs {
        assert!(log.contains("takes 2, of [8, 20] bytes") && log.contains(&format!("of {given} bytes")), "{log}");
    }
    launch(|list| list.scalar([0_u32, 1, 3, 1, 7]))?;
    assert_eq!(fetch(&queue, &x)?, [7, 7, 0, 7]);
    Ok(())
}

fn k2_a_misspelt_entry_is_refused_with_the_names_that_there_are<B: Backend>(rig: &Rig<B>) -> Verdict {
    let module = module(rig)?;
    // SAFETY: it is not launched.
    for log in [log_of(module.function("acumulate")), log_of(unsafe { typed::<B, (u32, u32)>(rig, "acumulate") })] {
        assert!(log.contains(r#"no entry point "acumulate""#) && log.contains(r#"it has ["accumulate", "#), "{log}");
    }
    for name in ["", "total", "twice\0"] {
        assert!(log_of(module.function(name)).contains("no entry point"));
    }
    assert_err!(module.function("accumulate")?.aligned(0, 16), Error::BadArgument { .. });
    Ok(())
}

fn k5_a_typed_kernel_needs_no_cpu_body<B: Backend>(rig: &Rig<B>) -> Verdict {
    // SAFETY: it gets a whole buffer, which is aligned, and stays within the length.
    let (rotate, queue) = (unsafe { typed::<B, (InOut<u32>,)>(rig, "rotate4") }?, rig.queue("compute")?);
    let mut x = queue.upload(&[1, 2, 3, 4])?;
    queue.launch(&rotate, one_thread(), (&mut x,))?;
    assert_eq!((rotate.name(), fetch(&queue, &x)?), ("rotate4", vec![2, 3, 4, 1]));
    Ok(())
}

fn k5_functions_of_one_module_share_its_globals_and_two_modules_do_not<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (modules, queue, [mut out]) = ([module(rig)?, module(rig)?], rig.queue("compute")?, ready(rig)?);
    let (first, mut second) = (Accumulator::of(&modules[0])?, Accumulator::of(&modules[1])?);
    let get_total = modules[0].function("get_total")?;
    queue.upload_into(&[1000, 10_000], &mut second.factors)?;
    first.launch(&queue, 1, 2)?;
    second.launch(&queue, 1, 2)?;
    // SAFETY: it copies the global to its one parameter.
    unsafe {
        queue.launch_with(&get_total, one_thread(), Args::new().write(&mut out).declare(&first.total, Access::Read))
    }?;
    assert_eq!((fetch(&queue, &out)?[0], fetch(&queue, &second.total)?), (113, vec![21_100]));
    assert_eq!(fetch(&queue, &first.factors)?, [3, 5]);
    Ok(())
}

fn k5_typed_kernels_with_equal_code_share_a_module<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut out]) = (rig.queue("compute")?, ready(rig)?);
    // SAFETY: these are their parameters. One queue orders their use of the globals.
    let (accumulate, get_total) = unsafe {
        let equal_code = KernelDef::<(Bare<InOut<u32>>,)>::from_gpu(GpuCode::ptx(PTX.to_owned()), "get_total");
        (typed::<B, (u32, u32)>(rig, "accumulate")?, rig.load(&equal_code)?)
    };
    // SAFETY: the kernels take any factors, and one queue has all the work.
    let mut factors =
        unsafe { accumulate.module() }.expect("the backend runs its GPU body").global::<u32>("factors")?;
    queue.fill(&mut factors, 7)?;
    queue.launch(&accumulate, one_thread(), (1, 2))?;
    queue.launch(&get_total, one_thread(), (&mut out,))?;
    assert_eq!(fetch(&queue, &out)?[0], 121);
    Ok(())
}

fn k5_a_typed_kernel_that_is_loaded_again_has_globals_of_its_own<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (queue, [mut out]) = (rig.queue("compute")?, ready(rig)?);
    let load_both = || {
        // SAFETY: these are their parameters, and one queue orders their use of the globals. The first is refused.
        unsafe {
            assert_err!(typed::<B, (u32,)>(rig, "accumulate"), Error::BadKernel { .. });
            let accumulate = typed::<B, (u32, u32)>(rig, "accumulate")?;
            assert_err!(typed::<B, ()>(rig, "get_total"), Error::BadKernel { .. });
            Verdict::Ok((accumulate, typed::<B, (Bare<InOut<u32>>,)>(rig, "get_total")?))
        }
    };
    for ((accumulate, get_total), amount) in [load_both()?, load_both()?].iter().zip([1, 2]) {
        queue.launch(accumulate, one_thread(), (amount, 0))?;
        queue.launch(get_total, one_thread(), (&mut out,))?;
        assert_eq!(fetch(&queue, &out)?[0], 100 + 3 * amount);
    }
    Ok(())
}

fn k5_a_global_is_ordered_like_any_buffer<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (mut sum, [before, compute, after]) =
        (Accumulator::of(&module(rig)?)?, rig.queues(["before", "compute", "after"])?);
    let graph = graph_of(rig, |queue, _| Ok(sum.launch(queue, 1, 0)?))?;
    let gate = rig.hold(&before)?;
    before.upload_into(&[20], sum.factors.slice_mut(1..)?)?;
    sum.launch(&compute, 1, 1)?;
    after.replay(&graph)?;
    assert!(rig.is_stalled(&compute)? && rig.is_stalled(&after)?);
    gate.open();
    assert_eq!(fetch(&before, &sum.total)?, [126]);
    Ok(())
}

fn k5_a_global_keeps_its_history_while_nobody_has_it<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (module, [first, second]) = (module(rig)?, rig.queues(["first", "second"])?);
    Accumulator::of(&module)?.launch(&first, 1, 1)?;
    let total = module.global::<u32>("total")?;
    assert_err!(second.download(&total), Error::Race(race) if race.buffer.as_deref() == Some("total"));
    second.wait_for([&first])?;
    assert_eq!(fetch(&second, &total)?, [108]);
    Ok(())
}

fn k5_functions_globals_and_work_keep_their_module<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (sum, queue) = (Accumulator::of(&module(rig)?)?, rig.queue("compute")?);
    rig.trim()?;
    let gate = rig.hold(&queue)?;
    sum.launch(&queue, 1, 1)?;
    let total = queue.download(&sum.total)?;
    // Unloading would wait for the gate.
    drop(sum);
    gate.open();
    assert_eq!(total.synchronize()?, [108]);
    let only_global = module(rig)?.global::<u32>("factors")?;
    rig.trim()?;
    assert_eq!(fetch(&queue, &only_global)?, [3, 5]);
    Ok(())
}

fn f2_a_global_that_cannot_be_had_is_refused<B: Backend>(rig: &Rig<B>) -> Verdict {
    let (module, queue) = (module(rig)?, rig.queue("compute")?);
    for name in ["totl", "twice", "", "total\0"] {
        assert_err!(module.global::<u32>(name), Error::NoSuchGlobal { .. });
    }
    assert_err!(module.global::<[u8; 3]>("total"), Error::PartialElement { .. });
    let total = module.global::<u8>("total")?;
    assert_err!(module.global::<u32>("total"), Error::StillShared { .. });
    let refused = queue.release_raw(total).unwrap_err();
    assert!(matches!(refused.error, Error::NotOwned { .. }), "{refused:?}");
    assert_eq!(fetch(&queue, &refused.value)?, 100_u32.to_ne_bytes());
    Ok(())
}
