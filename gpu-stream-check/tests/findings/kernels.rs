//! What kernels are blamed for, what they print, and what cannot be run.

use std::{ffi::CString, ptr::null_mut, sync::Arc};

use cudarc::{
    driver::{
        CudaContext, CudaFunction, CudaModule, CudaStream, LaunchConfig, PushKernelArg, result,
        sys::{self, CUresult},
    },
    nvrtc::Ptx,
};

use crate::harness::{check, check_with};

/// The streams of a context that orders nothing by itself.
struct Gpu([Arc<CudaStream>; 2]);

impl Gpu {
    fn new(device: usize) -> Self {
        let context = CudaContext::new(device).unwrap();
        Self([(); 2].map(|()| context.new_stream().unwrap()))
    }

    /// Has a kernel `k` around `body`, whose first line is line 5. `%p` is its argument, `%t` the thread's index in its
    /// block and `%b` the block's. `%own` points to the `%t`-th word at `%p`.
    fn module(&self, items: &str, body: &str) -> Arc<CudaModule> {
        let text = format!(
            ".version 8.0 .target sm_80 .address_size 64 {}
            .entry k(.param .u64 p) {{ .reg .b64 %p, %own, %d; .reg .b32 %t, %b, %r, %s; .reg .pred %q; .shared .u32 word;
            ld.param.u64 %p, [p]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
            mad.wide.u32 %own, %t, 4, %p;
            {body} }}",
            items.replace('\n', " ")
        );
        self.0[0].context().load_module(Ptx::from_src(text)).unwrap()
    }

    fn kernel(&self, body: &str) -> CudaFunction {
        self.module("", body).load_function("k").unwrap()
    }

    fn allocate(&self, bytes: usize) -> u64 {
        // SAFETY: the stand-in checks each use.
        unsafe { result::malloc_sync(bytes) }.unwrap()
    }

    fn upload<T>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        // SAFETY: it has room for them.
        unsafe { result::memcpy_htod_sync(address, values) }.unwrap();
        self.finish().unwrap();
        address
    }

    fn download<const N: usize>(&self, address: u64) -> [u32; N] {
        let mut words = [0; N];
        self.finish().unwrap();
        // SAFETY: the stand-in checks the range.
        unsafe { result::memcpy_dtoh_sync(&mut words, address) }.unwrap();
        words
    }

    fn launch(&self, stream: usize, kernel: &CudaFunction, [blocks, threads]: [u32; 2], argument: u64) {
        let shape = LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the stand-in checks each access.
        unsafe { self.0[stream].launch_builder(kernel).arg(&argument).launch(shape) }.unwrap();
    }

    fn run(&self, body: &str, threads: u32, argument: u64) -> Result<(), CUresult> {
        self.launch(0, &self.kernel(body), [1, threads], argument);
        self.finish()
    }

    fn finish(&self) -> Result<(), CUresult> {
        self.0[0].context().synchronize().map_err(|error| error.0)
    }
}

#[test]
fn overrun_names_the_allocation_thread_stream_and_line() {
    let run = check(|| {
        let gpu = Gpu::new(0);
        assert_eq!(gpu.run("st.u32 [%own], 1;", 91, gpu.allocate(360)), Ok(()));
    });
    run.finds(&["out of bounds"]).says("out of bounds: kernel \"k\" wrote element 90 of allocation 1 (360 bytes");
    run.says("which has 90")
        .says("thread (90, 0, 0) of block (0, 0, 0)  at line 5 of the PTX")
        .says("launched on stream 1");
    assert!(run.findings()[0]["operations"][0]["at"].as_str().unwrap().contains("tests/findings/kernels.rs:"));
}

#[test]
fn short_overrun_hides_no_later_finding_and_a_long_one_faults() {
    fn program() {
        let gpu = Gpu::new(0);
        let memory = gpu.upload(&[0u32; 90]);
        assert_eq!(gpu.run("ld.u32 %r, [%own]; add.u32 %r, %r, 1; st.u32 [%own], %r;", 1024, memory), Ok(()));
        assert_eq!(gpu.download(memory), [1; 90]);
        assert_eq!(gpu.run("ld.u32 %r, [%own]; st.u32 [%own], %r;", 1, gpu.allocate(4)), Ok(()));
        assert_eq!(gpu.run("\n st.u32 [%p+100000], 1;", 1, memory), Err(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
    }
    check(program).finds(&["out of bounds", "uninitialised", "out of bounds"]).says("read element 90 of");
    check_with(&["--allow", "out of bounds"], program)
        .finds(&["uninitialised"])
        .says("this is allowed, but has stopped its context: kernel \"k\" wrote element 25000");
}

#[test]
fn wild_and_freed_pointers_are_told_apart() {
    check(|| assert!(Gpu::new(0).run("st.u32 [%p], 1;", 1, 0).is_err()))
        .finds(&["out of bounds"])
        .says("wrote 4 bytes at address 0x0, which is in no memory that a device can reach");
    check(|| {
        let gpu = Gpu::new(0);
        let memory = gpu.allocate(4);
        // SAFETY: it is allocated.
        unsafe { result::free_sync(memory) }.unwrap();
        _ = gpu.run("ld.u32 %r, [%p];", 1, memory);
    })
    .finds(&["use after free"]);
}

#[test]
fn pointer_near_a_variable_is_not_said_to_be_meant_for_it() {
    check(|| {
        let gpu = Gpu::new(0);
        let module = gpu.module(".global .u32 count;", "st.u32 [%p], 1;");
        let count = module.get_global("count", &gpu.0[0]).unwrap();
        let (address, _) = cudarc::driver::DevicePtr::device_ptr(&count, &gpu.0[0]);
        gpu.launch(0, &module.load_function("k").unwrap(), [1, 1], address + 4096);
        assert_eq!(gpu.finish(), Err(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS));
    })
    .finds(&["out of bounds"])
    .says("in no memory that a device can reach");
}

#[test]
fn freed_memory_of_another_device_is_called_freed() {
    check_with(&["--devices", "2"], || {
        let owner = Gpu::new(1);
        let memory = owner.allocate(4);
        // SAFETY: it is allocated.
        unsafe { result::free_sync(memory) }.unwrap();
        _ = Gpu::new(0).run("st.u32 [%p], 1;", 1, memory);
    })
    .finds(&["use after free"]);
}

#[test]
fn kernel_that_a_trap_has_stopped_is_not_blamed_for_the_end_of_its_context() {
    for seed in ["1", "2", "3", "4"] {
        check_with(&["--seed", seed], || {
            let gpu = Gpu::new(0);
            let (flag, spin, trap) = (gpu.upload(&[0u32]), gpu.kernel(SPIN), gpu.kernel("trap;"));
            gpu.launch(0, &spin, [1, 1], flag);
            gpu.launch(1, &trap, [1, 1], 0);
            assert!(gpu.0[1].synchronize().is_err());
            // SAFETY: nothing uses the context again.
            _ = unsafe { sys::cuDevicePrimaryCtxReset_v2(0) };
            std::mem::forget((gpu, spin, trap));
        })
        .is_quiet();
    }
}

/// Makes each mistake that a GPU runs past, several times.
fn mistakes_that_do_not_stop_a_kernel() {
    let gpu = Gpu::new(0);
    let kernel = gpu.kernel(
        "ld.u32 %r, [%own];
        st.shared.u32 [word], %t;
        setp.lt.u32 %q, %t, 32; @%q bar.sync 0;
        @!%q bar.sync 0; st.u32 [%own], %t;",
    );
    for _ in 0..3 {
        let memory = gpu.allocate(256);
        gpu.launch(0, &kernel, [1, 64], memory);
        assert_eq!(gpu.download::<64>(memory), std::array::from_fn(|index| index as u32));
    }
}

#[test]
fn kernel_runs_on_where_a_gpu_would_and_each_mistake_is_found_once() {
    check(mistakes_that_do_not_stop_a_kernel).finds(&["uninitialised", "shared memory race", "barrier"]);
    check_with(&["--allow", "uninitialised", "--allow", "barrier"], mistakes_that_do_not_stop_a_kernel)
        .finds(&["shared memory race"]);
}

const SPIN: &str = "again: ld.volatile.u32 %r, [%p]; setp.eq.u32 %q, %r, 0; @%q bra again;";

#[test]
fn spinning_is_a_deadlock_unless_other_work_ends_it() {
    check(|| {
        let gpu = Gpu::new(0);
        assert_eq!(gpu.run(SPIN, 1, gpu.upload(&[0u32])), Err(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT));
    })
    .finds(&["deadlock"]);
    check(|| {
        let gpu = Gpu::new(0);
        let consumer = gpu.kernel(&format!("{SPIN} ld.u32 %r, [%p+4]; st.u32 [%p+8], %r;"));
        let (producer, memory) =
            (gpu.kernel("st.u32 [%p+4], 7; membar.gl; st.volatile.u32 [%p], 1;"), gpu.upload(&[0u32; 3]));
        gpu.launch(0, &consumer, [1, 1], memory);
        gpu.launch(1, &producer, [1, 1], memory);
        assert_eq!(gpu.download(memory), [1, 7, 7]);
    })
    .is_quiet();
}

#[test]
fn interleaved_bytes_and_atomics_of_two_streams_do_not_race() {
    check(|| {
        let gpu = Gpu::new(0);
        let (bytes, counter) = (gpu.kernel("st.u8 [%own], 1;"), gpu.kernel("red.add.u32 [%p], 1;"));
        let swap = gpu.kernel(
            "ld.u32 %r, [%p]; again: mov.u32 %s, %r; add.u32 %r, %s, 1;
            atom.cas.b32 %r, [%p], %s, %r; setp.ne.u32 %q, %r, %s; @%q bra again;",
        );
        let memory = gpu.upload(&[0u32; 102]);
        for stream in [0, 1] {
            gpu.launch(stream, &bytes, [1, 100], memory + 8 + stream as u64);
            gpu.launch(stream, &counter, [2, 50], memory);
            gpu.launch(stream, &swap, [2, 50], memory + 4);
        }
        assert_eq!(gpu.download(memory), [200, 200, 0x101]);
    })
    .is_quiet();
}

#[test]
fn races_are_found_through_tables_of_pointers_and_on_variables() {
    check(|| {
        let gpu = Gpu::new(0);
        let kernel = gpu.kernel("mad.wide.u32 %d, %t, 8, %p; ld.u64 %d, [%d]; st.u32 [%d], 1;");
        let table = gpu.upload(&[(); 199].map(|()| gpu.allocate(4)));
        gpu.launch(0, &kernel, [1, 100], table);
        gpu.launch(1, &kernel, [1, 100], table + 8 * 99);
        gpu.finish().unwrap();
    })
    .finds(&["race"])
    .says("bytes 0..4 of allocation 100 ");
    check(|| {
        let gpu = Gpu::new(0);
        let module = gpu.module(".const .u32 before[3]; .const .u32 factors[4];", "ld.const.u32 %r, [factors+8];");
        gpu.launch(0, &module.load_function("k").unwrap(), [1, 1], 0);
        for name in ["before", "factors"] {
            gpu.0[1].memset_zeros(&mut module.get_global(name, &gpu.0[1]).unwrap()).unwrap();
        }
        gpu.finish().unwrap();
    })
    .finds(&["race"])
    .says("bytes 8..12 of the variable \"factors\"");
}

#[test]
fn memory_of_another_device_needs_peer_access() {
    fn store_to_other_device(has_access: bool) -> Result<(), CUresult> {
        let owner = Gpu::new(1);
        let (memory, gpu) = (owner.allocate(4), Gpu::new(0));
        if has_access {
            // SAFETY: the context is alive.
            unsafe { sys::cuCtxEnablePeerAccess(owner.0[0].context().cu_ctx(), 0) }.result().unwrap();
        }
        gpu.run("st.u32 [%p], 1;", 1, memory)
    }
    check_with(&["--devices", "2"], || assert_eq!(store_to_other_device(true), Ok(()))).is_quiet();
    check_with(&["--devices", "2"], || {
        assert_eq!(store_to_other_device(false), Err(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS))
    })
    .finds(&["out of bounds"])
    .says("which is on device 1, to which device 0 has no peer access");
}

#[test]
fn seed_picks_the_order_of_blocks() {
    let order_with = |seed| {
        let run = check_with(&["--seed", seed], || {
            let gpu = Gpu::new(0);
            let kernel = gpu.kernel("atom.add.u32 %r, [%p], 1; mad.wide.u32 %d, %r, 4, %p; st.u32 [%d+4], %b;");
            let memory = gpu.upload(&[0u32; 17]);
            gpu.launch(0, &kernel, [16, 1], memory);
            eprintln!("{:?}", gpu.download::<17>(memory));
        });
        run.stderr.lines().find(|line| line.starts_with("[16, ")).unwrap().to_owned()
    };
    let [first, again, other] = ["1", "1", "2"].map(order_with);
    assert!(first == again && first != other, "{first} {again} {other}");
}

#[test]
fn printing_keeps_its_place_among_the_hosts_and_an_assertion_is_no_finding() {
    check(|| {
        let gpu = Gpu::new(0);
        let items =
            ".global .u8 text[3] = {107, 10, 0}; .extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
            .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);";
        let kernel = |call| gpu.module(items, &format!("cvta.global.u64 %d, text; {call}")).load_function("k").unwrap();
        let (print, fail) = (kernel("call (%r), vprintf, (%d, 0);"), kernel("call __assertfail, (%d, %d, 7, %d, 1);"));
        // SAFETY: these take descriptors and C strings. Standard output goes to standard error until it is restored.
        unsafe {
            let output = libc::dup(1);
            libc::dup2(2, 1);
            gpu.launch(0, &print, [1, 2], 0);
            libc::puts(c"before".as_ptr());
            gpu.finish().unwrap();
            libc::puts(c"after".as_ptr());
            libc::fflush(null_mut());
            libc::dup2(output, 1);
        }
        gpu.launch(0, &fail, [1, 1], 0);
        assert_eq!(gpu.finish(), Err(CUresult::CUDA_ERROR_ASSERT));
    })
    .says("before\nk\nk\nafter\n")
    .says("block: [0,0,0], thread: [0,0,0] Assertion `k\n` failed.")
    .is_quiet();
}

#[test]
fn mistake_in_a_large_module_shows_once_its_kernel_is_needed() {
    check(|| {
        let gpu = Gpu::new(0);
        let others: String = (0..1000).map(|index| format!(".entry other_{index}(.param .u64 p) {{ ret; }}")).collect();
        let module = gpu.module(&others, "mov.u32 undeclared, 1;");
        gpu.launch(0, &module.load_function("other_999").unwrap(), [1, 1], 0);
        assert_eq!(module.load_function("k").unwrap().num_regs().unwrap_err().0, CUresult::CUDA_ERROR_INVALID_PTX);
    })
    .finds(&[])
    .says("kernel \"k\" has bad PTX at line 5");
}

#[test]
fn what_cannot_be_run_is_named_and_is_no_finding() {
    check(|| {
        let gpu = Gpu::new(0);
        for image in [&b"\x7FELF\x02\x01"[..], b"\x50\xED\x55\xBA\x01"] {
            let image = CString::new(image).unwrap();
            // SAFETY: the stand-in reads no more than a C string.
            let loaded = unsafe { sys::cuModuleLoadData(&mut null_mut(), image.as_ptr().cast()) };
            assert_eq!(loaded, CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU);
        }
        // SAFETY: it is given no options.
        let linker = unsafe { sys::cuLinkCreate_v2(0, null_mut(), null_mut(), &mut null_mut()) };
        assert_eq!(linker, CUresult::CUDA_ERROR_NOT_SUPPORTED);

        let module = gpu.module(".entry plain(.param .u64 p) { ret; }", "cp.async.ca.shared.global [word], [%p], 4;");
        let unsupported = module.load_function("k").unwrap();
        // SAFETY: it does not run.
        let launched =
            unsafe { gpu.0[0].launch_builder(&unsupported).arg(&0u64).launch(LaunchConfig::for_num_elems(1)) };
        assert_eq!(launched.unwrap_err().0, CUresult::CUDA_ERROR_NOT_SUPPORTED);
        gpu.launch(0, &module.load_function("plain").unwrap(), [1, 1], 0);
        gpu.finish().unwrap();
    })
    .finds(&[])
    .says("a cubin")
    .says("a fatbin")
    .says("cuLinkCreate")
    .says("kernel \"k\" (line 5 of its PTX: ")
    .says("cp.async");
}
