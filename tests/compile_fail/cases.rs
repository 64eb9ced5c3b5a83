//! Misuses that the compiler must reject, as doctests.
//!
//! Each case is compiled twice, with one part swapped. The accepted twin also runs, so a case cannot pass on a
//! typo, and no compiler's wording is pinned. `RUSTC_BOOTSTRAP=1` makes rustdoc check the error codes too.

macro_rules! program {
    ($attributes:expr, $($code:tt)*) => {
        concat!(
            "```", $attributes, "\n",
            "use gpu_stream::{cpu::Cpu, *};
            let device = Device::<Cpu>::open(0)?;
            let queue = device.queue(\"queue\")?;
            let (mut x, mut y, mut pinned) = (queue.zeros::<u32>(4)?, queue.zeros::<u32>(4)?, device.pinned::<u32>(4)?);
            let definition = KernelDef::<(In<u32>, InOut<u32>)>::new(\"nothing\", |_, _| {});
            let (kernel, grid) = (device.load(&definition)?, Grid::linear(4));\n",
            stringify!($($code)*),
            "\nResult::<()>::Ok(())\n```"
        )
    };
}

/// `name: code { before } [accepted] [rejected] { after }`
macro_rules! cases {
    ($($name:ident: $code:ident { $($before:tt)* } [$($accepted:tt)*] [$($rejected:tt)*] { $($after:tt)* })*) => {$(
        #[doc = program!("", $($before)* $($accepted)* $($after)*)]
        #[doc = program!(concat!("compile_fail,", stringify!($code)), $($before)* $($rejected)* $($after)*)]
        mod $name {}
    )*};
}

// Arguments.
cases! {
    a_launch_cannot_read_what_it_writes: E0502
        {} [queue.launch(&kernel, grid, (&x, &mut y))?;] [queue.launch(&kernel, grid, (&y, &mut y))?;] {}

    a_shared_borrow_cannot_be_written: E0277
        {} [queue.launch(&kernel, grid, (&x, &mut y))?;] [queue.launch(&kernel, grid, (&x, &y))?;] {}

    a_launch_needs_every_argument: E0277
        {} [queue.launch(&kernel, grid, (&x, &mut y))?;] [queue.launch(&kernel, grid, (&x,))?;] {}

    a_launch_needs_the_right_element_type: E0277
        {} [let x = queue.zeros::<u32>(4)?;] [let x = queue.zeros::<u8>(4)?;]
        { queue.launch(&kernel, grid, (&x, &mut y))?; }

    a_kernel_cannot_take_pinned_memory: E0277
        {} [let input = x;] [let input = pinned;] { queue.launch(&kernel, grid, (&input, &mut y))?; }

    a_list_keeps_its_buffers_borrowed: E0505
        { let list = Args::new().read(&x); } [drop(y);] [drop(x);] { drop(list); }

    a_list_cannot_write_through_a_shared_borrow: E0277
        {} [drop(Args::new().write(&mut x));] [drop(Args::new().write(&x));] {}

    a_2d_copy_cannot_overlap_itself: E0502
        {} [let source = x.pitched(1, 2, 2)?;] [let source = y.pitched(1, 2, 2)?;]
        { queue.copy_2d(source, y.pitched_mut(1, 2, 1)?)?; }

    a_copy_cannot_overlap_itself: E0502
        {} [queue.copy(x.slice(..3)?, y.slice_mut(1..)?)?;] [queue.copy(y.slice(..3)?, y.slice_mut(1..)?)?;] {}

    elements_must_allow_every_bit_pattern: E0277
        {} [type Element = u8;] [type Element = bool;] { queue.zeros::<Element>(4)?; }
}

// Views and parts.
cases! {
    a_view_cannot_outlive_its_buffer: E0505
        { let view = x.view(); } [] [drop(x);] { queue.copy(view, &mut y)?; }

    a_view_to_write_cannot_be_cloned: E0599
        {} [let view = x.view();] [let view = x.view_mut();] { view.clone(); }

    a_view_to_write_is_gone_once_split: E0382
        { let whole = x.view_mut(); let (first, _) = whole.split_at(2)?; }
        [queue.fill(first, 1)?;] [queue.fill(whole, 1)?;] {}

    a_buffer_cannot_be_cloned: E0599
        {} [let handle = queue;] [let handle = x;] { handle.clone(); }

    a_buffer_cannot_be_split_under_a_view: E0502
        { let view = x.view(); } [] [x.split_off(2)?;] { queue.copy(view, &mut y)?; }

    a_buffer_keeps_its_element_type_under_subtyping: E0308
        { type Any = std::marker::PhantomData<for<'a> fn(&'a u8)>; }
        [type Wanted = Any;] [type Wanted = std::marker::PhantomData<fn(&'static u8)>;]
        { fn convert(buffer: Buffer<Cpu, Any>) -> Buffer<Cpu, Wanted> { buffer } }
}

// The host's access.
cases! {
    the_host_cannot_read_device_memory: E0599
        {} [let memory = pinned;] [let memory = x;] { memory.read()?; }

    a_read_guard_cannot_write: E0594
        {} [let mut guard = pinned.write()?;] [let mut guard = pinned.read()?;] { guard[0] = 1; }

    a_copy_cannot_write_under_a_borrowed_guard: E0502
        { let guard = pinned.read()?; }
        [queue.copy(&pinned, &mut x)?;] [queue.copy(&x, &mut pinned)?;] { drop(guard); }

    elements_cannot_outlive_their_guard: E0505
        { let guard = pinned.read()?.into_owned(); let elements: &[u32] = &guard; }
        [] [drop(guard);] { assert_eq!(elements[0], 0); }

    a_token_cannot_hold_a_borrowed_guard: E0597
        {} [let guard = pinned.read()?.into_owned();] [let guard = pinned.read()?;]
        { queue.token()?.hold_guard(guard); }
}

// Code that runs later, or elsewhere.
cases! {
    a_kernel_body_cannot_keep_its_slices: E0521
        { let (sender, _receiver) = std::sync::mpsc::channel(); }
        [KernelDef::<(In<u32>,)>::new("keep", move |_, (slice,)| drop(sender.send(slice.to_vec())));]
        [KernelDef::<(In<u32>,)>::new("keep", move |_, (slice,)| drop(sender.send(slice)));] {}

    a_host_step_cannot_keep_its_slice: E0521
        { let (sender, _receiver) = std::sync::mpsc::channel(); }
        [queue.host_step_on(&mut pinned, move |slice| Ok(drop(sender.send(slice.to_vec()))))?;]
        [queue.host_step_on(&mut pinned, move |slice| Ok(drop(sender.send(slice))))?;] {}

    a_callback_cannot_borrow_from_the_stack: E0373
        { let local = 1; }
        [queue.notify(move |_| assert_eq!(local, 1));] [queue.notify(|_| assert_eq!(local, 1));] {}

    a_token_cannot_keep_what_is_not_send: E0277
        {} [let value = std::sync::Arc::new(1);] [let value = std::rc::Rc::new(1);] { queue.token()?.keep(value); }

    a_fork_cannot_join_twice: E0382
        { let pair = AuxStream::new(queue, Aux::On)?; let fork = pair.scope()?; fork.join()?; } [] [fork.join()?;] {}
}

// Promises that need `unsafe`, and traits that are closed.
cases! {
    a_gpu_body_needs_a_promise: E0133
        {} [unsafe] [] { { definition.gpu(GpuCode::ptx(""), "entry") }; }

    foreign_work_needs_a_promise: E0133
        {} [unsafe] [] { { queue.submit_foreign(Foreign::<()>::new("foreign", |()| {}), ()) }?; }

    a_queue_on_a_raw_stream_needs_a_promise: E0133
        { let stream = device.backend().stream(&"raw".into())?; } [unsafe] [] { { device.queue_on(stream, "raw") }?; }

    a_capture_needs_a_promise: E0133
        { let stream = device.backend().stream(&"raw".into())?; }
        [unsafe] [] { { device.backend().capture(&stream, &mut || Ok(())) }?; }

    a_run_time_list_needs_a_promise: E0133
        { let function = device.load(&KernelDef::<RawArgs>::new("nothing", |_, _| {}))?; }
        [unsafe] [] { { queue.launch_with(&function, grid, Args::new()) }?; }

    a_buffer_without_zeros_needs_a_promise: E0133
        {} [unsafe] [] { { queue.uninit::<u32>(4) }?; }

    a_raw_slice_cannot_be_forged: E0133
        {} [unsafe] [] { { <In<u32> as Param>::raw(&[256, 0]) }; }

    a_shared_slice_needs_elements_with_atomics: E0599
        {} [type Element = u32;] [type Element = u128;] { KernelDef::<(Shared<Element>,)>::new("shared", |_, _| {}); }

    a_queue_cannot_wait_for_an_event_without_a_clock: E0308
        {} [let event = device.event(EventKind::Plain)?;] [let event = device.backend().event(EventKind::Plain)?;]
        { queue.wait(&event)?; }
}
