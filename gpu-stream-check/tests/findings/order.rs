//! What orders two operations, and what does not.

use std::{
    ffi::c_void,
    ptr::null_mut,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
};

use cudarc::driver::sys;

use crate::{
    harness::{Run, check, check_with},
    order_support::*,
};

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/two_readers.rs"]
mod two_readers;

/// Any three seeds in a row try each of the emulator's policies.
pub fn on_each_policy(program: fn(), judge: impl Fn(&Run)) {
    ["0", "1", "2"].iter().for_each(|seed| judge(&check_with(&["--seed", seed], program)));
}

pub fn races(run: &Run) {
    run.finds(&["race"]);
}

/// A store on one stream, `between`, and a store to the same words on another.
fn two_stores(between: impl FnOnce([Stream; 2])) {
    let (gpu, x, [first, second]) = (Gpu::open(), zeros(128), streams());
    gpu.launch(first, "store", 32, [x, 4]);
    between([first, second]);
    gpu.launch(second, "store", 32, [x, 4]);
    ok!(cuCtxSynchronize());
}

#[test]
fn safe_cudarc_code_races_with_two_readers_and_not_with_one() {
    on_each_policy(|| two_readers::read_and_then_overwrite(1).unwrap(), Run::is_quiet);
    on_each_policy(
        || two_readers::read_and_then_overwrite(2).unwrap(),
        |run| {
            run.finds(&["race"]).says("bytes 0..4096 of allocation 1 (4096 bytes of device memory, made at ");
            run.says("two_readers.rs:11)").says("read by a copy on stream 2").says("two_readers.rs:14");
            run.says("written by a fill on stream 1").says("two_readers.rs:16").says("make stream 1 wait");
        },
    );
}

#[test]
fn an_event_orders_only_what_came_before_its_record() {
    on_each_policy(|| two_stores(|_| {}), races);
    on_each_policy(|| two_stores(|[first, second]| ok!(cuStreamWaitEvent(second, record(first), 0))), Run::is_quiet);
    races(&check(|| two_stores(|[first, second]| ok!(cuStreamWaitEvent(first, record(second), 0)))));
}

#[test]
fn the_host_learns_order_from_each_synchronize_and_query() {
    let programs: [fn(); 7] = [
        || two_stores(|[first, _]| ok!(cuStreamSynchronize(first))),
        || two_stores(|[first, _]| ok!(cuEventSynchronize(record(first)))),
        || two_stores(|_| ok!(cuCtxSynchronize())),
        || {
            two_stores(|_| {
                let mut other = 0;
                ok!(cuMemAlloc_v2(&mut other, 4));
                ok!(cuMemFree_v2(other));
            });
        },
        // SAFETY: the stream is alive.
        || two_stores(|[first, _]| poll(|| unsafe { sys::cuStreamQuery(first) })),
        || {
            two_stores(|[first, _]| {
                let event = record(first);
                // SAFETY: the event is alive.
                poll(|| unsafe { sys::cuEventQuery(event) });
            });
        },
        || {
            two_stores(|[first, _]| {
                ok!(cuStreamDestroy_v2(first));
                ok!(cuCtxSynchronize());
            });
        },
    ];
    programs.into_iter().for_each(|program| check(program).is_quiet());
}

#[test]
fn the_host_learns_order_from_a_host_function_and_from_mapped_memory() {
    static HAS_RUN: AtomicU32 = AtomicU32::new(0);
    extern "C" fn tell(_: *mut c_void) {
        HAS_RUN.store(1, SeqCst);
    }
    let programs: [fn(); 3] = [
        || {
            two_stores(|[first, _]| {
                ok!(cuLaunchHostFunc(first, Some(tell), null_mut()));
                spin_until_set(&HAS_RUN);
            });
        },
        || {
            two_stores(|[first, _]| {
                let (word, address) = mapped_word();
                ok!(cuStreamWriteValue32_v2(first, address, 1, 0));
                spin_until_set(word);
            });
        },
        || {
            let (gpu, x, [first, second], (word, flag)) = (Gpu::open(), zeros(4), streams(), mapped_word());
            for _ in 0..50 {
                for stream in [first, second] {
                    gpu.launch(stream, "relay", 1, [0, x, flag]);
                    spin_until_set(word);
                    word.store(0, SeqCst);
                }
            }
        },
    ];
    programs.into_iter().for_each(|program| check(program).is_quiet());
}

#[test]
fn work_that_has_finished_unseen_or_that_the_host_waits_for_too_late_is_not_ordered() {
    races(&check(|| {
        let (gpu, [first, second], (word, address)) = (Gpu::open(), streams(), mapped_word());
        gpu.launch(first, "store", 1, [address, 0]);
        spin_until_set(word);
        gpu.launch(second, "load", 1, [address, 0]);
    }));
    races(&check(|| {
        let (gpu, x, [first, second, other]) = (Gpu::open(), zeros(4), streams());
        gpu.launch(first, "store", 1, [x, 0]);
        gpu.launch(second, "load", 1, [x, 0]);
        ok!(cuStreamSynchronize(first));
        // Enough for any history to be swept.
        for _ in 0..300 {
            ok!(cuEventSynchronize(record(other)));
        }
        ok!(cuStreamSynchronize(second));
    }));
}

#[test]
fn a_host_that_reads_pinned_memory_too_early_sees_old_values() {
    let program = || {
        let (gpu, [stream], (word, address)) = (Gpu::open(), streams(), mapped_word());
        // A host that is held up for long lets the work run, so it has many tries.
        let is_stale = |_| {
            word.store(0, SeqCst);
            gpu.launch(stream, "store", 1, [address, 0]);
            let early = word.load(SeqCst);
            ok!(cuStreamSynchronize(stream));
            assert_eq!(word.load(SeqCst), 7);
            early == 0
        };
        assert!((0..20).filter(|index| is_stale(*index)).count() >= 10);
    };
    check(program).is_quiet();
}

#[test]
fn exact_bytes_and_atomics_raise_no_false_alarm() {
    fn side_by_side(launches: [(&str, u64, u64); 2]) {
        let (gpu, x) = (Gpu::open(), zeros(1024));
        for ((kernel, start, stride), stream) in launches.into_iter().zip(streams::<2>()) {
            gpu.launch(stream, kernel, 64, [x + start, stride]);
        }
    }
    check(|| side_by_side([("store", 0, 4), ("store", 256, 4)])).is_quiet();
    check(|| side_by_side([("store", 0, 12), ("store", 4, 12)])).is_quiet();
    check(|| side_by_side([("add", 0, 0), ("add", 0, 0)])).is_quiet();
    check(|| side_by_side([("maximum", 0, 0), ("maximum", 0, 0)])).is_quiet();
    check(|| side_by_side([("store", 0, 4), ("load", 252, 4)])).finds(&["race"]).says("to bytes 252..256 of");
    check(|| side_by_side([("store", 0, 8), ("store", 0, 12)])).finds(&["race"]).says("88 of the bytes 0..508 of");
    races(&check(|| side_by_side([("add", 0, 0), ("store", 0, 0)])));
    races(&check(|| side_by_side([("add", 0, 0), ("load", 0, 0)])));
}

#[test]
fn a_race_in_a_loop_is_one_finding_and_two_races_are_two() {
    let program = || {
        let (gpu, x, [first, second]) = (Gpu::open(), zeros(8), streams());
        for _ in 0..100 {
            gpu.launch(first, "store", 1, [x, 0]);
            gpu.launch(second, "load", 1, [x, 0]);
        }
        gpu.launch(first, "store", 1, [x + 4, 0]);
        gpu.launch(second, "load", 1, [x + 4, 0]);
    };
    on_each_policy(program, |run| _ = run.finds(&["race", "race"]));
}

#[test]
fn a_reader_that_wins_its_race_is_no_read_of_unwritten_memory() {
    let program = || {
        let (gpu, [writer, reader], mut x) = (Gpu::open(), streams(), 0);
        ok!(cuMemAlloc_v2(&mut x, 128));
        gpu.launch(writer, "store", 32, [x, 4]);
        gpu.launch(reader, "load", 32, [x, 4]);
        ok!(cuStreamSynchronize(reader));
    };
    on_each_policy(program, races);
}

#[test]
fn a_wait_on_memory_follows_the_write_that_satisfied_it_and_no_later_one() {
    fn with_flag(is_flag_set_after_the_store: bool) {
        let (gpu, x, flag, [first, second]) = (Gpu::open(), zeros(4), zeros(4), streams());
        ok!(cuStreamWaitValue32_v2(second, flag, 1, 0));
        gpu.launch(second, "load", 1, [x, 0]);
        ok!(cuStreamWriteValue32_v2(first, flag, (!is_flag_set_after_the_store).into(), 0));
        gpu.launch(first, "store", 1, [x, 0]);
        ok!(cuStreamWriteValue32_v2(first, flag, 2, 0));
        ok!(cuStreamSynchronize(first));
    }
    on_each_policy(|| with_flag(true), Run::is_quiet);
    on_each_policy(|| with_flag(false), races);
}

#[test]
fn a_wait_for_the_hosts_write_follows_what_the_host_knew_then() {
    fn with_gate(opens_after_the_synchronize: bool) {
        let (gpu, x, (word, gate), [first, second]) = (Gpu::open(), zeros(4), mapped_word(), streams());
        ok!(cuStreamWaitValue32_v2(second, gate, 1, 0));
        gpu.launch(second, "load", 1, [x, 0]);
        gpu.launch(first, "store", 1, [x, 0]);
        word.store((!opens_after_the_synchronize).into(), SeqCst);
        ok!(cuStreamSynchronize(first));
        word.store(1, SeqCst);
        ok!(cuStreamSynchronize(second));
    }
    on_each_policy(|| with_gate(true), Run::is_quiet);
    on_each_policy(|| with_gate(false), races);
}

#[test]
fn a_kernel_that_spins_on_a_flag_follows_whoever_sets_it() {
    fn with_setter(set: fn(&Gpu, Stream, u64, u64)) {
        let (gpu, x, flag, [consumer, producer]) = (Gpu::open(), zeros(4), zeros(4), streams());
        gpu.launch(consumer, "relay", 1, [flag, x, 0]);
        gpu.launch(producer, "store", 1, [x, 0]);
        set(&gpu, producer, x, flag);
        ok!(cuStreamSynchronize(consumer));
    }
    on_each_policy(|| with_setter(|gpu, stream, x, flag| gpu.launch(stream, "relay", 1, [0, x, flag])), Run::is_quiet);
    on_each_policy(|| with_setter(|_, stream, _, flag| ok!(cuMemsetD32Async(flag, 1, 1, stream))), Run::is_quiet);
    check(|| {
        let (gpu, x, (word, flag), [consumer, producer]) = (Gpu::open(), zeros(4), mapped_word(), streams());
        gpu.launch(consumer, "relay", 1, [flag, x, 0]);
        // SAFETY: the stream is alive.
        assert_eq!(unsafe { sys::cuStreamQuery(consumer) }, sys::CUresult::CUDA_ERROR_NOT_READY);
        gpu.launch(producer, "store", 1, [x, 0]);
        ok!(cuStreamSynchronize(producer));
        word.store(1, SeqCst);
        ok!(cuStreamSynchronize(consumer));
    })
    .is_quiet();
}

#[test]
fn a_program_ends_although_its_streams_wait_for_the_host() {
    check(|| {
        let (gpu, x, (_, flag), [held, spinning]) = (Gpu::open(), zeros(4), mapped_word(), streams());
        ok!(cuStreamWaitValue32_v2(held, flag, 1, 0));
        gpu.launch(spinning, "relay", 1, [flag, x, 0]);
    })
    .is_quiet();
}
