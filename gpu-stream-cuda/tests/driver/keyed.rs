//! Keyed foreign work inside batches, through the public API.

use std::cell::Cell;

use cudarc::driver::{result, sys};
use gpu_stream_core::{
    Backend, Buffer, Device, DeviceOptions, Error, Foreign, GpuCode, Grid, In, InOut, Kernel, Queue, Result, Stream,
    backend::Address,
};
use gpu_stream_cuda::{Cuda, CudaStream};

use crate::{
    cublas::{Blas, Product, WORKSPACE_BYTES},
    support::{Add, Outcome, PTX, Test, load_add, read, tests},
};

pub const TESTS: &[Test] = tests![
    it_is_called_again_only_for_another_key_or_address,
    keys_whose_work_differs_in_length_each_keep_a_graph,
    outside_a_batch_it_is_always_called,
    work_on_another_stream_is_an_empty_capture,
    an_incomplete_key_is_found_when_keys_are_checked,
    work_that_allocates_keeps_its_place_in_the_batch,
    its_error_or_panic_keeps_the_work_before_it,
];
pub const CUBLAS_TESTS: &[Test] = tests![cublas_is_called_once_for_each_product, cublas_has_its_key_checked];

/// Enough for a shape to be launched directly, then built, and then found in the cache.
const RUNS: u32 = 5;

struct Fixture {
    device: Device<Cuda>,
    queue: Queue<Cuda>,
    add: Kernel<Cuda, Add>,
    calls: Cell<u32>,
}

impl Fixture {
    fn new(options: DeviceOptions) -> Result<Self> {
        let device = Device::new(Cuda::open(0)?, options);
        let add = load_add(&device, GpuCode::ptx(PTX), "add")?;
        Ok(Self { queue: device.queue("keyed")?, add, calls: Cell::new(0), device })
    }

    fn add(&self, values: &mut Buffer<Cuda, u32>, amount: u32) -> Result<()> {
        self.queue.launch(&self.add, Grid::linear(values.len()), (values, amount))
    }

    /// `submit` gets the address of the buffer.
    fn keyed(
        &self,
        key: u32,
        value: &mut Buffer<Cuda, u32>,
        submit: impl FnOnce(&CudaStream, Address) -> Result<()>,
    ) -> Result<()> {
        let work = Foreign::<(InOut<u32>,)>::new("theirs", |_| unreachable!()).on(|stream: &CudaStream, (value,)| {
            self.calls.set(self.calls.get() + 1);
            submit(stream, value.address())
        });
        // SAFETY: the closures touch only that buffer. Those that break the key's other duties are refused, or harmless.
        unsafe { self.queue.submit_foreign(work.keyed(key), (value,)) }
    }

    /// A batch in which foreign work sets the value, between two kernels. Gives what it set.
    fn set(&self, key: u32, value: &mut Buffer<Cuda, u32>, to: u32) -> Result<u32> {
        self.queue.batch(|_| {
            self.add(value, 500)?;
            self.keyed(key, value, |stream, address| fill(stream, address, to))?;
            self.add(value, 1000)
        })?;
        Ok(read(&self.queue, value)?[0] - 1000)
    }
}

fn fill(stream: &CudaStream, address: Address, value: u32) -> Result<()> {
    // SAFETY: the tests pass the address of a `u32`.
    unsafe { sys::cuMemsetD32Async(address.0, value, 1, stream.cu_stream()) }.result().map_err(Error::other)
}

fn it_is_called_again_only_for_another_key_or_address() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default())?;
    let mut values = [fixture.queue.zeros(1)?, fixture.queue.zeros(1)?];
    for ((key, buffer), calls) in [(7, 0), (8, 0), (8, 1)].into_iter().zip(1..) {
        for _ in 0..RUNS {
            assert_eq!(fixture.set(key, &mut values[buffer], key)?, key);
            assert_eq!(fixture.calls.get(), calls);
        }
    }
    let counters = fixture.device.counters();
    assert_eq!((counters.foreign_captures, counters.batch_rebuilds, counters.batch_hits), (3, 1, 3 * RUNS as u64 - 2));
    assert_eq!(fixture.set(7, &mut values[0], 7)?, 7);
    Ok(())
}

fn keys_whose_work_differs_in_length_each_keep_a_graph() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default())?;
    let mut value = fixture.queue.zeros(1)?;
    for fills in (0..RUNS).flat_map(|_| [1, 2]) {
        let count_up = |stream: &CudaStream, address| (1..=fills).try_for_each(|to| fill(stream, address, to));
        fixture.queue.batch(|_| fixture.keyed(fills, &mut value, count_up))?;
        assert_eq!(read(&fixture.queue, &value)?, [fills]);
    }
    let counters = fixture.device.counters();
    assert_eq!((counters.batch_rebuilds, counters.batch_hits), (2, 2 * u64::from(RUNS - 2)));
    Ok(())
}

fn outside_a_batch_it_is_always_called() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default())?;
    let mut value = fixture.queue.zeros(1)?;
    (0..RUNS).try_for_each(|_| fixture.keyed(7, &mut value, |stream, address| fill(stream, address, 7)))?;
    assert_eq!(read(&fixture.queue, &value)?, [7]);
    assert_eq!((fixture.calls.get(), fixture.device.counters().foreign_captures), (RUNS, 0));
    Ok(())
}

fn work_on_another_stream_is_an_empty_capture() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default())?;
    let (mut value, unused) = (fixture.queue.zeros(1)?, fixture.queue.zeros::<u32>(1)?);
    let other = fixture.queue.raw()?.sibling()?;
    fixture.queue.synchronize()?;
    for _ in 0..RUNS {
        let refused = fixture.queue.batch(|_| fixture.keyed(7, &mut value, |_, _| fill(&other, unused.address(), 7)));
        assert!(matches!(&refused, Err(Error::EmptyCapture { name, .. }) if name == "theirs"), "{refused:?}");
    }
    other.synchronize()?;
    assert_eq!(fixture.set(7, &mut value, 7)?, 7);
    Ok(())
}

fn an_incomplete_key_is_found_when_keys_are_checked() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default().check_foreign_keys(true))?;
    let mut value = fixture.queue.zeros(1)?;
    for calls in 1..=RUNS {
        assert_eq!((fixture.set(7, &mut value, 7)?, fixture.calls.get()), (7, calls));
    }
    let refused = fixture.set(7, &mut value, 8).unwrap_err();
    assert!(matches!(&refused, Error::IncompleteKey { name, .. } if name == "theirs"), "{refused:?}");
    assert!(refused.to_string().contains("the fill's value was 7, and is now 8"), "{refused}");
    // The kernel before it has run, and nothing else.
    assert_eq!(read(&fixture.queue, &value)?, [1507]);
    assert_eq!(fixture.set(8, &mut value, 8)?, 8);
    Ok(())
}

fn work_that_allocates_keeps_its_place_in_the_batch() -> Outcome {
    let through_scratch = |stream: &CudaStream, value: Address| {
        let stream = stream.cu_stream();
        // SAFETY: the scratch memory is written, read and freed in the stream's order.
        unsafe {
            let scratch = result::malloc_async(stream, 4)?;
            result::memcpy_dtod_async(scratch, value.0, 4, stream)?;
            result::memcpy_dtod_async(value.0 + 4, scratch, 4, stream)?;
            result::free_async(scratch, stream)
        }
    };
    for check_keys in [false, true] {
        let fixture = Fixture::new(DeviceOptions::default().check_foreign_keys(check_keys))?;
        let mut pair = fixture.queue.zeros(2)?;
        for run in 1..=RUNS {
            fixture.queue.batch(|queue| {
                queue.fill(pair.slice_mut(..1)?, run)?;
                fixture
                    .keyed(0, &mut pair, |stream, address| through_scratch(stream, address).map_err(Error::other))?;
                fixture.add(&mut pair, 10)
            })?;
            assert_eq!(read(&fixture.queue, &pair)?, [run + 10; 2]);
        }
        assert_eq!(fixture.calls.get(), if check_keys { RUNS } else { 1 });
    }
    Ok(())
}

fn its_error_or_panic_keeps_the_work_before_it() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default())?;
    let mut value = fixture.queue.zeros(1)?;
    let mut ending_with = |end: fn() -> Result<()>| {
        fixture.queue.batch(|_| {
            fixture.add(&mut value, 1)?;
            fixture.keyed(7, &mut value, |stream, address| fill(stream, address, 99).and_then(|()| end()))
        })
    };
    for _ in 0..RUNS {
        assert_eq!(ending_with(|| Err(Error::other("refused"))).unwrap_err().to_string(), "refused");
        let panicked = ending_with(|| std::panic::resume_unwind(Box::new("on purpose")));
        assert!(matches!(panicked, Err(Error::Panicked { .. })), "{panicked:?}");
    }
    assert_eq!(read(&fixture.queue, &value)?, [2 * RUNS]);
    assert_eq!(fixture.set(7, &mut value, 7)?, 7);
    Ok(())
}

/// Products with one square matrix of ones.
struct Layer {
    blas: Blas,
    ones: Buffer<Cuda, f32>,
    workspace: Buffer<Cuda, u8>,
}

impl Layer {
    const SIDE: usize = 256;

    fn new(fixture: &Fixture) -> Result<Self> {
        let ones = fixture.queue.upload(&vec![1.0; Self::SIDE * Self::SIDE])?;
        Ok(Self { blas: Blas::new(&fixture.device)?, ones, workspace: fixture.queue.zeros(WORKSPACE_BYTES)? })
    }

    fn apply(&mut self, fixture: &Fixture, x: &Buffer<Cuda, f32>, factor: f32, key: u32) -> Result<Buffer<Cuda, f32>> {
        let (mut y, product) =
            (fixture.queue.zeros(x.len())?, Product { side: Self::SIDE, columns: x.len() / Self::SIDE, factor });
        let work = Foreign::<(In<f32>, In<f32>, InOut<f32>, InOut<u8>)>::new("product", |_| unreachable!()).on(
            |stream: &CudaStream, (ones, x, y, workspace)| {
                fixture.calls.set(fixture.calls.get() + 1);
                // SAFETY: these are the matrices and the workspace.
                unsafe {
                    self.blas.multiply(stream, product, [ones.address(), x.address(), y.address(), workspace.address()])
                }
            },
        );
        // SAFETY: it touches only its arguments. A key that lacks the factor is refused.
        unsafe { fixture.queue.submit_foreign(work.keyed(key), (&self.ones, x, &mut y, &mut self.workspace)) }?;
        Ok(y)
    }
}

fn cublas_is_called_once_for_each_product() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default())?;
    let mut layer = Layer::new(&fixture)?;
    for (columns, factor) in [(1, 1.0_f32), (1, 0.5), (8, 0.5), (200, 2.0), (1, 1.0)] {
        let mut out = fixture.queue.zeros::<f32>(columns * Layer::SIDE)?;
        let mut calls_after = |runs: u32| {
            for run in 1..=runs {
                fixture.queue.batch(|queue| {
                    let x = queue.upload(&vec![run as f32; out.len()])?;
                    let hidden = layer.apply(&fixture, &x, factor, factor.to_bits())?;
                    queue.copy(&layer.apply(&fixture, &hidden, factor, factor.to_bits())?, &mut out)
                })?;
                let expected = run as f32 * (factor * Layer::SIDE as f32).powi(2);
                assert_eq!(fixture.queue.download(&out)?.synchronize()?, vec![expected; out.len()]);
            }
            Result::<_>::Ok((fixture.calls.get(), fixture.device.counters().batch_hits))
        };
        let (calls, hits) = calls_after(RUNS)?;
        assert_eq!(calls_after(RUNS)?, (calls, hits + u64::from(RUNS)));
    }
    Ok(())
}

fn cublas_has_its_key_checked() -> Outcome {
    let fixture = Fixture::new(DeviceOptions::default().check_foreign_keys(true))?;
    let mut layer = Layer::new(&fixture)?;
    for columns in [1, 8, 200] {
        let x = fixture.queue.zeros(columns * Layer::SIDE)?;
        let mut run = |factor| fixture.queue.batch(|_| layer.apply(&fixture, &x, factor, 0).map(drop));
        (0..RUNS).try_for_each(|_| run(2.0))?;
        assert!(matches!(run(3.0), Err(Error::IncompleteKey { .. })));
    }
    Ok(fixture.queue.synchronize()?)
}
