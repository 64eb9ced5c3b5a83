//! What batches assume of foreign work that is captured, and becomes a child graph.

use std::{ffi::c_void, ptr::null_mut};

use cudarc::driver::{result, sys};
use gpu_stream_core::{
    Backend, Buffer, Error, EventKind, Result, Stream,
    backend::{Address, CapturedWork},
};
use gpu_stream_cuda::{Cuda, CudaStream};

use crate::{
    cublas::{Blas, Product, WORKSPACE_BYTES},
    graph_nodes::{Fixture, Node},
    support::{Outcome, PTX, Test, read, tests},
};

pub const TESTS: &[Test] = tests![
    it_runs_only_when_launched,
    a_child_is_swapped_or_says_that_it_is_not,
    the_capture_ends_after_an_error_or_a_panic,
    queries_and_allocations_meanwhile_leave_it_intact,
    work_that_allocates_runs_on_its_own,
];
pub const NEWER_DRIVER_TESTS: &[Test] = tests![each_difference_is_named];
pub const CUBLAS_TESTS: &[Test] = tests![cublas_is_a_child_that_differs_only_with_its_arguments];

type Captured = Box<dyn CapturedWork<Cuda>>;

fn capture(fixture: &Fixture, mut submit: impl FnMut(&CudaStream) -> Result<()>) -> Result<Captured> {
    let stream = fixture.queue.raw()?.sibling()?;
    // SAFETY: the stream is new.
    unsafe { fixture.device.backend().capture_foreign(&stream, &mut || submit(&stream)) }
}

fn launch(fixture: &Fixture, work: &Captured) -> Result<()> {
    // SAFETY: the tests' buffers outlive their work, and only this queue uses them.
    unsafe { work.launch(fixture.queue.raw()?) }
}

fn fill(stream: &CudaStream, address: Address, value: u32) -> Result<()> {
    // SAFETY: the tests pass the address of a `u32`.
    unsafe { sys::cuMemsetD32Async(address.0, value, 1, stream.cu_stream()) }.result().map_err(Error::other)
}

fn copy(stream: &CudaStream, from: Address, to: Address) -> Result<()> {
    // SAFETY: as for `fill`.
    unsafe { result::memcpy_dtod_async(to.0, from.0, 4, stream.cu_stream()) }.map_err(Error::other)
}

/// A kernel of `kernels.cu` with the parameters of `add`, as another library would have it.
#[derive(Clone, Copy)]
struct TheirKernel {
    function: sys::CUfunction,
    threads: u32,
    /// Whether the parameters go to the driver as one buffer.
    is_packed: bool,
}

impl TheirKernel {
    fn load(fixture: &Fixture, name: &str) -> Outcome<Self> {
        fixture.device.backend().context().bind_to_thread()?;
        // SAFETY: the text ends in a NUL, and the module is never unloaded.
        let function = unsafe {
            result::module::get_function(
                result::module::load_data(format!("{PTX}\0").as_ptr().cast())?,
                std::ffi::CString::new(name)?,
            )?
        };
        Ok(Self { function, threads: 1, is_packed: false })
    }

    fn add(self, stream: &CudaStream, address: Address, amount: u32) -> Result<()> {
        let (mut words, mut bytes) = ([address.0, 1, amount.into()], 20_usize);
        let mut pointers = words.each_mut().map(|word| std::ptr::from_mut(word).cast::<c_void>());
        let key = std::ptr::without_provenance_mut;
        let mut packed = [key(1), words.as_mut_ptr().cast(), key(2), (&raw mut bytes).cast(), null_mut()];
        let (pointers, packed) =
            if self.is_packed { (null_mut(), packed.as_mut_ptr()) } else { (pointers.as_mut_ptr(), null_mut()) };
        // SAFETY: these are the kernel's parameters, and the address is that of a `u32`.
        unsafe {
            sys::cuLaunchKernel(self.function, 1, 1, 1, self.threads, 1, 1, 0, stream.cu_stream(), pointers, packed)
        }
        .result()
        .map_err(Error::other)
    }
}

fn one_value(fixture: &Fixture) -> Result<Buffer<Cuda, u32>> {
    fixture.queue.zeros(1)
}

fn it_runs_only_when_launched() -> Outcome {
    let fixture = Fixture::new()?;
    let (kernel, value) = (TheirKernel::load(&fixture, "add")?, one_value(&fixture)?);
    let work = capture(&fixture, |stream| kernel.add(stream, value.address(), 5))?;
    assert!(!work.is_empty() && work.can_be_child() && capture(&fixture, |_| Ok(()))?.is_empty());
    fixture.device.backend().context().synchronize()?;
    assert_eq!(read(&fixture.queue, &value)?, [0]);
    launch(&fixture, &work)?;
    let mut graph = fixture.single(Node::Child(&*work))?;
    drop(work);
    fixture.device.trim()?;
    fixture.launch(&mut *graph)?;
    assert_eq!(read(&fixture.queue, &value)?, [10]);
    Ok(())
}

fn a_child_is_swapped_or_says_that_it_is_not() -> Outcome {
    let fixture = Fixture::new()?;
    let (kernel, value) = (TheirKernel::load(&fixture, "add")?, one_value(&fixture)?);
    let adding = |amounts: &[u32]| {
        capture(&fixture, |stream| amounts.iter().try_for_each(|amount| kernel.add(stream, value.address(), *amount)))
    };
    let mut graph = fixture.single(Node::Child(&*adding(&[1])?))?;
    for (amounts, is_swapped) in [(&[20][..], true), (&[300, 4000], false), (&[50_000, 600_000], true)] {
        let work = adding(amounts)?;
        assert_eq!(fixture.run_as(&mut graph, || Node::Child(&*work))?, is_swapped);
    }
    fixture.device.trim()?;
    fixture.launch(&mut *graph)?;
    assert_eq!(read(&fixture.queue, &value)?, [654_320 + 650_000]);
    Ok(())
}

fn the_capture_ends_after_an_error_or_a_panic() -> Outcome {
    let fixture = Fixture::new()?;
    let (stream, value) = (fixture.queue.raw()?.sibling()?, one_value(&fixture)?);
    let fill_and = |end: &dyn Fn() -> Result<()>| {
        let mut submit = || fill(&stream, value.address(), 7).and_then(|()| end());
        // SAFETY: no queue is on the stream.
        unsafe { fixture.device.backend().capture_foreign(&stream, &mut submit) }
    };
    let error = |end| fill_and(end).err().ok_or("it was captured");
    assert_eq!(error(&|| Err(Error::other("refused")))?.to_string(), "refused");
    assert!(matches!(error(&|| std::panic::resume_unwind(Box::new("on purpose")))?, Error::Panicked { .. }));
    let ruin = || {
        // SAFETY: the stream is alive.
        _ = unsafe { sys::cuStreamSynchronize(stream.cu_stream()) };
        Ok(())
    };
    assert!(matches!(error(&ruin)?, Error::Driver { call: "cuStreamEndCapture", .. }));
    assert_eq!(read(&fixture.queue, &value)?, [0]);
    launch(&fixture, &fill_and(&|| Ok(()))?)?;
    assert_eq!(read(&fixture.queue, &value)?, [7]);
    Ok(())
}

fn queries_and_allocations_meanwhile_leave_it_intact() -> Outcome {
    let fixture = Fixture::new()?;
    let (value, event) = (one_value(&fixture)?, fixture.queue.raw()?.event(EventKind::Plain)?);
    fixture.queue.raw()?.record(&event)?;
    fixture.queue.synchronize()?;
    let context = fixture.device.backend().context();
    let meanwhile = || {
        context.bind_to_thread()?;
        // SAFETY: the event is alive, and the memory is freed unused.
        unsafe {
            sys::cuEventQuery(event.cu_event()).result().and_then(|()| result::free_sync(result::malloc_sync(4)?))
        }
    };
    let work = capture(&fixture, |stream| {
        fill(stream, value.address(), 7)?;
        std::thread::scope(|scope| scope.spawn(meanwhile).join().unwrap())
            .and_then(|()| meanwhile())
            .map_err(Error::other)
    })?;
    launch(&fixture, &work)?;
    assert_eq!(read(&fixture.queue, &value)?, [7]);
    Ok(())
}

fn work_that_allocates_runs_on_its_own() -> Outcome {
    let fixture = Fixture::new()?;
    let (kernel, value) = (TheirKernel::load(&fixture, "add")?, one_value(&fixture)?);
    let through_scratch = |stream: &CudaStream| {
        // SAFETY: the stream is alive, and the memory is written before it is read.
        let scratch = Address(unsafe { result::malloc_async(stream.cu_stream(), 4) }.map_err(Error::other)?);
        copy(stream, value.address(), scratch)?;
        kernel.add(stream, scratch, 3)?;
        copy(stream, scratch, value.address())?;
        // SAFETY: it follows all uses.
        unsafe { result::free_async(scratch.0, stream.cu_stream()) }.map_err(Error::other)
    };
    let (work, again) = (capture(&fixture, through_scratch)?, capture(&fixture, through_scratch)?);
    assert!(!work.can_be_child() && fixture.single(Node::Child(&*work)).is_err());
    assert_eq!(work.difference(&*again)?, None);
    [&work, &work, &again].into_iter().try_for_each(|work| launch(&fixture, work))?;
    drop((work, again));
    assert_eq!(read(&fixture.queue, &value)?, [9]);
    Ok(())
}

fn each_difference_is_named() -> Outcome {
    type Work<'a> = &'a dyn Fn(&CudaStream) -> Result<()>;
    let fixture = Fixture::new()?;
    let (add, other) = (TheirKernel::load(&fixture, "add")?, TheirKernel::load(&fixture, "deep_stack")?);
    let (wider, packed) = (TheirKernel { threads: 2, ..add }, TheirKernel { is_packed: true, ..add });
    let buffers = [one_value(&fixture)?, one_value(&fixture)?];
    let [a, b] = buffers.each_ref().map(|buffer| buffer.address());
    let cases: [(Work, Work, &str); 10] = [
        (&|on| add.add(on, a, 1), &|on| add.add(on, a, 2), "parameter 2 of kernel \"add\" was 0x1, and is now 0x2"),
        (&|on| packed.add(on, a, 1), &|on| packed.add(on, a, 2), "parameter 2 of kernel \"add\" was 0x1, and"),
        (&|on| add.add(on, a, 1), &|on| add.add(on, b, 1), "parameter 0"),
        (&|on| add.add(on, a, 1), &|on| wider.add(on, a, 1), "was [1, 1, 1], and is now [2, 1, 1]"),
        (&|on| add.add(on, a, 1), &|on| other.add(on, a, 1), "and is now \"deep_stack\""),
        (&|on| add.add(on, a, 1), &|on| fill(on, a, 1), "was a kernel, and is now a fill"),
        (&|on| fill(on, a, 1), &|on| fill(on, a, 2), "the fill's value was 1, and is now 2"),
        (&|on| fill(on, a, 1), &|on| fill(on, a, 1).and(fill(on, a, 1)), "operations was 1, and is now 2"),
        (
            &|on| fill(on, a, 1).and(fill(on, a, 1)),
            &|on| fill(on, a, 1).and(fill(on, b, 1)),
            "operation 2, the fill's target",
        ),
        (&|on| copy(on, a, b), &|on| copy(on, b, a), "the copy's source"),
    ];
    for (before, now, expected) in cases {
        let first = capture(&fixture, before)?;
        assert_eq!((first.difference(&*first)?, first.difference(&*capture(&fixture, before)?)?), (None, None));
        let difference = first.difference(&*capture(&fixture, now)?)?.unwrap_or_default();
        assert!(difference.contains(expected), "{difference:?} lacks {expected:?}");
    }
    Ok(())
}

/// Leaves `byte` where a library's uninitialised padding would find it.
#[inline(never)]
fn scribble_on_the_stack(byte: u8) {
    std::hint::black_box(&mut [byte; 256 << 10]);
}

fn cublas_is_a_child_that_differs_only_with_its_arguments() -> Outcome {
    let fixture = Fixture::new()?;
    let (blas, workspace) = (Blas::new(&fixture.device)?, fixture.queue.zeros::<u8>(WORKSPACE_BYTES)?);
    let mut graph = None;
    for (side, columns) in [(768, 1), (768, 2), (768, 8), (64, 64), (768, 100), (1024, 1024), (2048, 16), (768, 1)] {
        let ones = |len| fixture.queue.upload(&vec![1.0_f32; len]);
        let (a, b, c) = (ones(side * side)?, ones(side * columns)?, ones(side * columns)?);
        let multiply = |factor, scribble| {
            let addresses = [a.address(), b.address(), c.address(), workspace.address()];
            capture(&fixture, |stream| {
                scribble_on_the_stack(scribble);
                // SAFETY: the matrices have these sizes.
                unsafe { blas.multiply(stream, Product { side, columns, factor }, addresses) }
            })
        };
        let (work, again, scaled) = (multiply(2.0, 1)?, multiply(2.0, 2)?, multiply(3.0, 2)?);
        assert!(work.can_be_child());
        assert_eq!(work.difference(&*again)?, None);
        assert!(work.difference(&*scaled)?.is_some());
        let graph = match &mut graph {
            Some(graph) => graph,
            None => graph.insert(fixture.single(Node::Child(&*scaled))?),
        };
        fixture.run_as(graph, || Node::Child(&*work))?;
        let values = fixture.queue.download(&c)?.synchronize()?;
        assert!(values.iter().all(|value| *value == 2.0 * side as f32), "{side} by {columns}");
    }
    Ok(())
}
