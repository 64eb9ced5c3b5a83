//! The findings do not depend on which work ran first, and a seed gives one execution.

use std::{ffi::c_void, ptr::null_mut, thread, time::Duration};

use cudarc::driver::sys;

use crate::{
    harness::{Run, check_with},
    order::{on_each_policy, races},
    order_support::*,
};

fn unwritten(bytes: usize) -> u64 {
    let mut address = 0;
    ok!(cuMemAlloc_v2(&mut address, bytes));
    address
}

#[test]
fn the_load_before_a_swap_is_no_poll_and_that_before_a_sum_is_a_read() {
    let programs: [fn(); 3] = [
        || {
            let (gpu, x, [first, second]) = (Gpu::open(), zeros(4), streams());
            ok!(cuMemsetD32Async(x, 0, 1, first));
            gpu.launch(second, "maximum", 1, [x, 0]);
            ok!(cuStreamSynchronize(first));
        },
        || {
            let (gpu, x, (_, mapped), [first, second]) = (Gpu::open(), zeros(4), mapped_word(), streams());
            gpu.launch(first, "store", 1, [x, 0]);
            gpu.launch(second, "maximum", 1, [mapped, 0]);
            gpu.launch(second, "load", 1, [x, 0]);
            ok!(cuStreamSynchronize(first));
        },
        || {
            let (gpu, x) = (Gpu::open(), zeros(4));
            streams::<2>().into_iter().for_each(|stream| gpu.launch(stream, "twice", 1, [x]));
        },
    ];
    programs.into_iter().for_each(|program| on_each_policy(program, races));
}

#[test]
fn the_host_learns_order_from_a_word_that_is_copied_to_it() {
    let program = || {
        let (gpu, x, (word, _), [first, second]) = (Gpu::open(), zeros(4), mapped_word(), streams());
        gpu.launch(first, "store", 1, [x, 0]);
        ok!(cuMemcpyDtoHAsync_v2(word.as_ptr().cast(), x, 4, first));
        spin_until_set(word);
        gpu.launch(second, "store", 1, [x, 0]);
    };
    on_each_policy(program, Run::is_quiet);
}

#[test]
fn to_wait_for_a_kernel_that_was_overtaken_is_to_follow_all_that_it_polled() {
    let program = || {
        let (gpu, x, [first, second, producer]) = (Gpu::open(), zeros(20), streams());
        let results = x + 16;
        let pairs = [(first, producer, x), (second, stream_with(1), x + 8)];
        for (consumer, _, data) in pairs {
            gpu.launch(consumer, "relay", 1, [data + 4, data, 0]);
            // With a seed, this returns once the kernel spins.
            // SAFETY: the stream is alive.
            assert_eq!(unsafe { sys::cuStreamQuery(consumer) }, sys::CUresult::CUDA_ERROR_NOT_READY);
        }
        for (consumer, producer, data) in pairs {
            gpu.launch(producer, "store", 1, [results, 0]);
            ok!(cuStreamWriteValue32_v2(producer, data + 4, 1, 0));
            ok!(cuStreamSynchronize(consumer));
        }
        gpu.launch(producer, "load", 1, [results, 0]);
    };
    on_each_policy(program, Run::is_quiet);
}

#[test]
fn a_signal_orders_work_that_ends_before_the_kernel_that_gave_it() {
    let programs: [fn(); 2] = [
        || {
            let (gpu, x, [consumer, producer]) = (Gpu::open(), zeros(12), streams());
            gpu.launch(consumer, "relay", 1, [x + 4, x, 0]);
            // SAFETY: the stream is alive.
            assert_eq!(unsafe { sys::cuStreamQuery(consumer) }, sys::CUresult::CUDA_ERROR_NOT_READY);
            gpu.launch(producer, "linger", 1, [x, x + 4, x + 8]);
            gpu.launch(consumer, "negate", 1, [x + 8]);
        },
        || {
            let (gpu, x, (word, flag), [consumer, producer]) = (Gpu::open(), zeros(8), mapped_word(), streams());
            gpu.launch(producer, "linger", 1, [x, flag, x + 4]);
            spin_until_set(word);
            gpu.launch(consumer, "load", 1, [x, 0]);
            ok!(cuStreamSynchronize(consumer));
            gpu.launch(consumer, "negate", 1, [x + 4]);
        },
    ];
    programs.into_iter().for_each(|program| check_with(&["--seed", "0"], program).is_quiet());
}

#[test]
fn the_plain_stores_of_a_kernel_that_signals_are_no_signals() {
    let program = || {
        let (gpu, x, [first, second]) = (Gpu::open(), zeros(12), streams());
        gpu.launch(first, "reduce", 1, [x, x + 4]);
        gpu.launch(second, "reduce", 1, [x, x + 8]);
    };
    on_each_policy(program, races);
}

#[test]
fn a_race_with_an_allocation_gives_way_to_one_with_its_first_write() {
    fn use_elsewhere(is_filled: bool, kernel: &str) {
        let (gpu, mut x, [owner, other]) = (Gpu::open(), 0, streams());
        ok!(cuMemAllocAsync(&mut x, 128, owner));
        if is_filled {
            ok!(cuMemsetD8Async(x, 0, 128, owner));
        }
        gpu.launch(other, kernel, 32, [x, 4]);
        ok!(cuStreamSynchronize(other));
    }
    for seed in ["0", "1", "2", "4", "5"] {
        check_with(&["--seed", seed], || use_elsewhere(true, "load")).finds(&["race"]).says("after the fill");
    }
    on_each_policy(|| use_elsewhere(true, "store"), |run| _ = run.finds(&["race"]).says("after the fill"));
    on_each_policy(|| use_elsewhere(false, "store"), |run| _ = run.finds(&["race"]).says("after the allocation"));
}

#[test]
fn a_free_that_follows_nothing_is_one_finding() {
    fn free_elsewhere(has_use: bool) {
        let (gpu, mut x, [user, other]) = (Gpu::open(), 0, streams());
        ok!(cuMemAllocAsync(&mut x, 8, user));
        if has_use {
            gpu.launch(user, "store", 1, [x, 0]);
        }
        ok!(cuMemFreeAsync(x, other));
    }
    on_each_policy(|| free_elsewhere(true), |run| _ = run.finds(&["use after free"]).says("written by kernel"));
    on_each_policy(|| free_elsewhere(false), |run| _ = run.finds(&["use after free"]).says("by the allocation"));
}

#[test]
fn a_reader_that_wins_its_race_by_far_is_no_read_of_unwritten_memory() {
    extern "C" fn dawdle(_: *mut c_void) {
        thread::sleep(Duration::from_millis(80));
    }
    let programs: [fn(); 3] = [
        || {
            let (gpu, x, [writer, reader]) = (Gpu::open(), unwritten(4), streams());
            ok!(cuLaunchHostFunc(writer, Some(dawdle), null_mut()));
            gpu.launch(writer, "store", 1, [x, 0]);
            gpu.launch(reader, "load", 1, [x, 0]);
            ok!(cuStreamSynchronize(reader));
        },
        || {
            let (gpu, x, [writer, first, second]) = (Gpu::open(), unwritten(4), streams());
            gpu.launch(writer, "store", 1, [x, 0]);
            [first, second].repeat(520).into_iter().for_each(|reader| gpu.launch(reader, "load", 1, [x, 0]));
            ok!(cuStreamWaitEvent(first, record(second), 0));
            ok!(cuStreamSynchronize(first));
        },
        || {
            let (gpu, x, y, [writer, reader]) = (Gpu::open(), unwritten(4), unwritten(4), streams());
            gpu.launch(writer, "store", 1, [x, 0]);
            ok!(cuMemcpyDtoDAsync_v2(y, x, 4, reader));
            gpu.launch(reader, "load", 1, [y, 0]);
            ok!(cuStreamSynchronize(reader));
        },
    ];
    // This seed runs the writer as late as it can.
    programs.into_iter().for_each(|program| races(&check_with(&["--seed", "0"], program)));
}

#[test]
fn a_seed_gives_one_execution_with_host_functions_and_queries_too() {
    extern "C" fn nothing(_: *mut c_void) {}
    const ROUNDS: usize = 12;
    let program = || {
        let (gpu, mut order) = (Gpu::open(), [0_u32; 1 + 4 * ROUNDS]);
        let (list, streams) = (zeros(size_of_val(&order)), streams::<4>());
        for round in 0..ROUNDS {
            (0..).zip(streams).for_each(|(index, stream)| gpu.launch(stream, "append", 1, [list, index]));
            ok!(cuLaunchHostFunc(streams[round % 3], Some(nothing), null_mut()));
            // SAFETY: the stream is alive.
            poll(|| unsafe { sys::cuStreamQuery(streams[round % 4]) });
        }
        ok!(cuCtxSynchronize());
        ok!(cuMemcpyDtoH_v2(order.as_mut_ptr().cast(), list, size_of_val(&order)));
        eprintln!("{order:?}");
    };
    // A process that is held up for long lets work run unasked, so not all runs need agree.
    let usual_order = |seed| {
        let mut orders = Vec::new();
        let repeated = (0..6).find_map(|_| {
            let order = check_with(&["--seed", seed], program).stderr;
            orders.push(order.clone());
            (orders.iter().filter(|other| **other == order).count() == 3).then_some(order)
        });
        repeated.unwrap_or_else(|| panic!("{orders:#?}"))
    };
    assert_ne!(usual_order("2"), usual_order("5"));
}
