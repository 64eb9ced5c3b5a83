//! Copies, fills and frees: which bytes they touch, and what order they give.

use std::ptr::{null, null_mut};

use cudarc::driver::{
    CudaContext,
    result::{self, event, stream},
    sys::{self, CUdeviceptr, CUmemorytype, CUresult, CUstream},
};

use crate::harness::{check, check_with};

const BYTES: usize = 256;

/// A non-blocking stream. Its methods are safe: these programs run on the stand-in alone, and keep their host memory.
#[derive(Clone, Copy)]
struct Stream(CUstream);

macro_rules! call {
    ($call:expr) => {
        // SAFETY: see `Stream`.
        unsafe { $call }
    };
}

impl Stream {
    /// Makes the device's context current.
    fn pair_on(device: usize) -> [Self; 2] {
        std::mem::forget(CudaContext::new(device).unwrap());
        [(); 2].map(|()| Self(stream::create(stream::StreamKind::NonBlocking).unwrap()))
    }

    fn allocate(self) -> CUdeviceptr {
        call!(result::malloc_async(self.0, BYTES)).unwrap()
    }

    fn free(self, address: CUdeviceptr) {
        call!(result::free_async(address, self.0)).unwrap();
    }

    fn fill(self, address: CUdeviceptr) {
        call!(result::memset_d8_async(address, 1, BYTES, self.0)).unwrap();
    }

    /// Eight rows, 32 bytes apart.
    fn fill_columns(self, address: CUdeviceptr, width: usize) {
        call!(sys::cuMemsetD2D8Async(address, 32, 1, width, 8, self.0)).result().unwrap();
    }

    fn copy(self, target: CUdeviceptr, source: CUdeviceptr, bytes: usize) {
        call!(sys::cuMemcpyAsync(target, source, bytes, self.0)).result().unwrap();
    }

    /// Eight rows, 32 bytes apart at both ends.
    fn copy_columns(self, target: CUdeviceptr, source: CUdeviceptr, width: usize) {
        let rectangle = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null(),
            srcDevice: source,
            srcArray: null_mut(),
            srcPitch: 32,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: target,
            dstArray: null_mut(),
            dstPitch: 32,
            WidthInBytes: width,
            Height: 8,
        };
        call!(sys::cuMemcpy2DAsync_v2(&rectangle, self.0)).result().unwrap();
    }

    fn launch(self, function: sys::CUfunction, mut address: CUdeviceptr) {
        call!(result::launch_kernel(function, (1, 1, 1), (1, 1, 1), 0, self.0, &mut [(&raw mut address).cast()]))
            .unwrap();
    }

    fn wait_for(self, other: Self) {
        let event = event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).unwrap();
        call!(event::record(event, other.0)).unwrap();
        call!(sys::cuStreamWaitEvent(self.0, event, 0)).result().unwrap();
    }

    fn synchronize(self) {
        call!(stream::synchronize(self.0)).unwrap();
    }
}

/// A kernel that adds one to the word at its argument.
fn load_increment() -> sys::CUfunction {
    let text = c".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry increment(.param .u64 p) {
        .reg .b32 %r; .reg .b64 %p; ld.param.u64 %p, [p]; ld.u32 %r, [%p]; add.u32 %r, %r, 1; st.u32 [%p], %r; ret; }";
    let module = call!(result::module::load_data(text.as_ptr().cast())).unwrap();
    call!(result::module::get_function(module, c"increment".into())).unwrap()
}

fn allocate() -> CUdeviceptr {
    call!(result::malloc_sync(BYTES)).unwrap()
}

fn free(address: CUdeviceptr) {
    call!(result::free_sync(address)).unwrap();
}

fn pageable(bytes: usize) -> CUdeviceptr {
    vec![0u8; bytes].leak().as_mut_ptr() as CUdeviceptr
}

#[test]
fn interleaved_columns_race_only_where_they_overlap() {
    fn interleave(width: usize) {
        let ([first, second], memory) = (Stream::pair_on(0), allocate());
        first.fill_columns(memory, width);
        second.copy_columns(memory + 8, memory + 16, 8);
    }
    check(|| interleave(8)).is_quiet();
    check(|| interleave(9)).finds(&["race"]).says("a fill").says("a copy");
}

#[test]
fn copies_may_share_a_source_but_not_a_target() {
    check(|| {
        let ([first, second], source) = (Stream::pair_on(0), allocate());
        [first, second].into_iter().for_each(|stream| stream.copy(allocate(), source, BYTES));
    })
    .is_quiet();
    check(|| {
        let ([first, second], target) = (Stream::pair_on(0), call!(result::malloc_host(BYTES, 0)).unwrap());
        [first, second].into_iter().for_each(|stream| stream.copy(target as CUdeviceptr, allocate(), BYTES));
    })
    .finds(&["race"])
    .says("pinned memory");
}

#[test]
fn only_calls_that_are_sure_to_wait_give_the_host_order() {
    fn between_fills(call: fn(Stream)) {
        let ([first, second], memory) = (Stream::pair_on(0), allocate());
        first.fill(memory);
        call(first);
        second.fill(memory);
    }
    check(|| between_fills(|_| free(allocate()))).is_quiet();
    check(|| between_fills(|stream| stream.copy(pageable(4), allocate(), 4))).is_quiet();
    check(|| between_fills(|stream| stream.copy(allocate(), pageable(4), 4))).finds(&["race"]);
    // It blocks, but the manual does not say so.
    check(|| {
        between_fills(|stream| stream.copy(call!(result::malloc_sync(4 << 20)).unwrap(), pageable(4 << 20), 4 << 20))
    })
    .finds(&["race"]);
}

#[test]
fn synchronous_upload_is_complete_but_a_synchronous_fill_is_not() {
    check(|| {
        let ([stream, _], memory) = (Stream::pair_on(0), allocate());
        call!(result::memcpy_htod_sync(memory, &[1u32])).unwrap();
        stream.fill(memory);
    })
    .is_quiet();
    check(|| {
        let ([stream, _], memory) = (Stream::pair_on(0), allocate());
        call!(result::memset_d8_sync(memory, 0, 4)).unwrap();
        stream.fill(memory);
    })
    .finds(&["race"])
    .says("the default stream");
}

#[test]
fn pooled_memory_is_used_between_its_allocation_and_its_free() {
    fn share(waits_for_allocation: bool, waits_for_use: bool) {
        let [owner, user] = Stream::pair_on(0);
        let memory = owner.allocate();
        if waits_for_allocation {
            user.wait_for(owner);
        }
        user.fill(memory);
        if waits_for_use {
            owner.wait_for(user);
        }
        owner.free(memory);
    }
    check(|| share(true, true)).is_quiet();
    check(|| share(false, true)).finds(&["race"]).says("the allocation");
    for seed in ["1", "2", "3"] {
        check_with(&["--seed", seed], || share(true, false)).finds(&["use after free"]);
    }
}

#[test]
fn free_that_overtakes_a_use_does_not_hide_its_race() {
    fn race_and_free(free: fn(Stream, CUdeviceptr)) {
        let [owner, user] = Stream::pair_on(0);
        let memory = owner.allocate();
        user.wait_for(owner);
        user.fill(memory);
        owner.copy(allocate(), memory, BYTES);
        free(owner, memory);
        owner.synchronize();
    }
    for seed in ["1", "2", "3", "4"] {
        check_with(&["--seed", seed], || race_and_free(Stream::free)).finds(&["race", "use after free"]);
        check_with(&["--seed", seed], || {
            race_and_free(|owner, memory| {
                owner.synchronize();
                free(memory);
            })
        })
        .finds(&["race", "use after free"]);
    }
}

#[test]
fn use_after_a_finished_free_is_found_or_refused() {
    check(|| {
        let [stream, _] = Stream::pair_on(0);
        let memory = stream.allocate();
        stream.free(memory);
        stream.synchronize();
        stream.copy(stream.allocate(), memory, 4);
    })
    .finds(&["use after free"]);
    check(|| {
        let ([stream, _], memory) = (Stream::pair_on(0), allocate());
        free(memory);
        assert_eq!(call!(sys::cuMemsetD8Async(memory, 0, 4, stream.0)), CUresult::CUDA_ERROR_INVALID_VALUE);
    })
    .is_quiet();
}

#[test]
fn host_waits_before_it_frees_plain_memory_but_not_pooled_memory() {
    fn free_after(allocate: fn(Stream) -> CUdeviceptr, wait: fn(Stream)) {
        let [stream, _] = Stream::pair_on(0);
        let memory = allocate(stream);
        stream.synchronize();
        stream.fill(memory);
        wait(stream);
        free(memory);
    }
    check(|| free_after(|_| allocate(), |_| ())).is_quiet();
    check(|| free_after(Stream::allocate, Stream::synchronize)).is_quiet();
    check(|| free_after(Stream::allocate, |_| ())).finds(&["use after free"]);
}

#[test]
fn copy_carries_unwritten_bytes_to_the_kernel_that_uses_them() {
    fn increment_in_copy(offset: u64) {
        let ([stream, _], source, target) = (Stream::pair_on(0), allocate(), allocate());
        stream.fill_columns(source, 8);
        stream.fill(target);
        stream.copy_columns(target, source, 16);
        stream.launch(load_increment(), target + offset);
        stream.copy(pageable(BYTES), target, BYTES);
    }
    check(|| increment_in_copy(32 + 4)).is_quiet();
    check(|| increment_in_copy(32 + 16)).is_quiet();
    check(|| increment_in_copy(32 + 8)).finds(&["uninitialised"]).says("increment");
}

#[test]
fn race_explains_the_unwritten_bytes_that_were_copied_on() {
    for seed in ["1", "2", "3", "4"] {
        check_with(&["--seed", seed], || {
            let ([reader, writer], [source, between, target]) = (Stream::pair_on(0), [(); 3].map(|()| allocate()));
            let increment = load_increment();
            reader.copy(between, source, BYTES);
            reader.copy(target, between, BYTES);
            reader.launch(increment, target);
            writer.fill(source);
        })
        .finds(&["race"]);
    }
}

#[test]
fn graph_that_uses_unregistered_memory_is_found_and_leaves_it_alone() {
    fn launch_late(submit: fn(Stream, CUdeviceptr)) {
        let ([stream, _], host) = (Stream::pair_on(0), vec![0u64; BYTES / 8].leak());
        let (mut graph, mut executable) = (null_mut(), null_mut());
        call!(sys::cuMemHostRegister_v2(host.as_mut_ptr().cast(), BYTES, 0)).result().unwrap();
        call!(sys::cuStreamBeginCapture_v2(stream.0, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))
            .result()
            .unwrap();
        submit(stream, host.as_mut_ptr() as CUdeviceptr);
        call!(sys::cuStreamEndCapture(stream.0, &mut graph)).result().unwrap();
        call!(sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0)).result().unwrap();
        call!(sys::cuMemHostUnregister(host.as_mut_ptr().cast())).result().unwrap();
        call!(sys::cuGraphLaunch(executable, stream.0)).result().unwrap();
        stream.synchronize();
        assert_eq!(host[0], 0);
    }
    check(|| launch_late(Stream::fill)).finds(&["use after free"]).says("registered memory");
    check(|| launch_late(|stream, host| stream.copy(host, allocate(), BYTES))).finds(&["use after free"]);
    check(|| launch_late(|stream, host| call!(sys::cuStreamWriteValue32_v2(stream.0, host, 1, 0)).result().unwrap()))
        .finds(&["use after free"]);
}

#[test]
fn scattered_frees_leave_the_process_its_mappings() {
    check(|| {
        let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
        Stream::pair_on(0);
        let (memory, before) = (Vec::from_iter((0..12_000).map(|_| allocate())), mappings());
        memory.into_iter().step_by(2).for_each(free);
        assert!(mappings() < before + 100);
    })
    .is_quiet();
}

#[test]
fn synchronous_copy_follows_another_devices_work_only_on_the_legacy_stream() {
    fn copy_after_per_thread_fills(entry_point: &str) {
        let [source, target] = [0, 1].map(|device| {
            Stream::pair_on(device);
            let memory = allocate();
            Stream(std::ptr::without_provenance_mut(2)).fill(memory);
            memory
        });
        let copy =
            call!(sys::culib().get::<extern "C" fn(u64, u64, usize) -> CUresult>(entry_point.as_bytes())).unwrap();
        copy(target, source, BYTES).result().unwrap();
    }
    check_with(&["--devices", "2"], || copy_after_per_thread_fills("cuMemcpy")).is_quiet();
    check_with(&["--devices", "2"], || copy_after_per_thread_fills("cuMemcpy_ptds"))
        .finds(&["race"])
        .says("written by a fill on the stream of thread 1 of device 0");
}

#[test]
fn copy_between_devices_is_ordered_by_events_and_by_a_free() {
    fn copy_across(waits: bool) {
        let ([producer, _], source) = (Stream::pair_on(0), allocate());
        producer.fill(source);
        let event = event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).unwrap();
        call!(event::record(event, producer.0)).unwrap();
        let [consumer, _] = Stream::pair_on(1);
        if waits {
            call!(sys::cuStreamWaitEvent(consumer.0, event, 0)).result().unwrap();
        }
        consumer.copy(allocate(), source, BYTES);
        free(source);
    }
    check_with(&["--devices", "2"], || copy_across(true)).is_quiet();
    check_with(&["--devices", "2"], || copy_across(false)).finds(&["race"]).says("of device 1");
}

#[test]
fn memory_is_counted_and_comes_back() {
    check(|| {
        let [stream, _] = Stream::pair_on(0);
        let (before, total) = result::mem_get_info().unwrap();
        let most = total / 4 * 3;
        for _ in 0..2 {
            let plain = call!(result::malloc_sync(most)).unwrap();
            assert_eq!(result::mem_get_info().unwrap().0, before - most);
            assert_eq!(call!(result::malloc_async(stream.0, most)).unwrap_err().0, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
            free(plain);
            stream.free(call!(result::malloc_async(stream.0, most)).unwrap());
            stream.synchronize();
        }
        assert_eq!(result::mem_get_info().unwrap().0, before);
    })
    .is_quiet();
}

#[test]
fn host_memory_that_does_not_exist_is_refused() {
    check(|| {
        let ([stream, _], memory) = (Stream::pair_on(0), allocate());
        for wild in [0x1000, memory + BYTES as u64, u64::MAX - 1] {
            assert_eq!(call!(sys::cuMemcpyAsync(wild, memory, 4, stream.0)), CUresult::CUDA_ERROR_INVALID_VALUE);
            assert_eq!(call!(sys::cuMemcpyAsync(memory, wild, 4, stream.0)), CUresult::CUDA_ERROR_INVALID_VALUE);
        }
    })
    .is_quiet();
}
