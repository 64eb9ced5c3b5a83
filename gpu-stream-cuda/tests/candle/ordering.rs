//! A chain of launches over three queues, which only their argument lists connect.

use gpu_stream_core::{Buffer, Error, Function, Grid, Hazard, Queue, Result, Stream};
use gpu_stream_cuda::Cuda;

use crate::{
    indexing::{PICKED_LEN, PICKED_ROWS, launch_select, selected},
    kernels::{Kernels, from_ptx, strict_from_cubins},
    support::{Outcome, Test, give_others_a_turn, tests},
    tensor::{LEN, Strides, assert_holds, contiguous, info, numbers, untouched, upload},
};

pub const TESTS: &[Test] = tests![auto_orders_the_chain, strict_refuses_each_forgotten_wait];

/// It scales a tensor in place, picks rows from it, and squares it in place. Any other order gives other results.
struct Chain {
    queues: [Queue<Cuda>; 3],
    functions: [Function<Cuda>; 3],
    info: Buffer<Cuda, usize>,
    ids: Buffer<Cuda, u32>,
    tensor: Buffer<Cuda, f32>,
    picked: Buffer<Cuda, f32>,
}

impl Chain {
    /// All its buffers are ready for every queue.
    fn new(kernels: &Kernels) -> Result<Self> {
        let functions = [
            kernels.function("affine", "affine_f32")?,
            kernels.function("indexing", "is_u32_f32")?,
            kernels.function("unary", "usqr_f32")?,
        ];
        let device = &kernels.device;
        let queues = [device.queue("scale")?, device.queue("select")?, device.queue("square")?];
        let queue = &queues[0];
        let (info, ids) = (queue.upload(&info(&[Strides::CONTIGUOUS]))?, queue.upload(&PICKED_ROWS)?);
        let (tensor, picked) = (upload(queue, &numbers(LEN, 1))?.named("tensor"), untouched(queue, PICKED_LEN)?);
        device.synchronize()?;
        Ok(Self { queues, functions, info, ids, tensor, picked })
    }

    /// A chain whose kernels have run before. The driver may set up a kernel that can `assert` at its first launch, which
    /// would block behind a shut gate.
    fn rehearsed(kernels: &Kernels) -> Result<Self> {
        let mut rehearsal = Self::new(kernels)?;
        for step in 0..3 {
            rehearsal.launch(step)?;
            kernels.device.synchronize()?;
        }
        rehearsal.assert_results()?;
        Self::new(kernels)
    }

    fn launch(&mut self, step: usize) -> Result<()> {
        let (queue, function, grid) = (&self.queues[step], &self.functions[step], Grid::linear(LEN));
        let in_place = |tensor| contiguous(LEN).null().write(tensor);
        // SAFETY: the buffers are as `launch_select` asks. The other two take (count, rank, info, input, output), the first
        // also a factor and a term, and with two null pointers they touch `LEN` elements of the output.
        unsafe {
            match step {
                0 => queue.launch_with(function, grid, in_place(&mut self.tensor).scalar(2_f32).scalar(1_f32)),
                1 => launch_select(queue, function, (&self.info, &self.ids), &self.tensor, &mut self.picked),
                _ => queue.launch_with(function, grid, in_place(&mut self.tensor)),
            }
        }
    }

    fn assert_stalled_from(&self, step: usize) -> Result<()> {
        give_others_a_turn(&self.queues[0].device())?;
        for queue in &self.queues[step..] {
            assert!(!queue.is_done()?, "{:?} did not wait for {:?}", queue.name(), self.queues[step].name());
        }
        Ok(())
    }

    fn assert_results(&self) -> Result<()> {
        let scaled = Vec::from_iter(numbers(LEN, 1).iter().map(|x| 2.0 * x + 1.0));
        assert_holds(&self.queues[2], &self.picked, selected(&scaled), "the picked rows")?;
        assert_holds(&self.queues[2], &self.tensor, scaled.iter().map(|x| x * x), "the tensor")
    }
}

/// With the first queue held, a read must wait for a write. With the second, a write must wait for a read.
fn auto_orders_the_chain() -> Outcome {
    for held in [0, 1] {
        let (mut chain, gate) = (Chain::rehearsed(from_ptx())?, from_ptx().device.gate()?);
        chain.queues[held].hold(&gate)?;
        (0..3).try_for_each(|step| chain.launch(step))?;
        chain.assert_stalled_from(held)?;
        gate.open();
        chain.assert_results()?;
    }
    Ok(())
}

fn strict_refuses_each_forgotten_wait() -> Outcome {
    let (mut chain, gate) = (Chain::rehearsed(strict_from_cubins())?, strict_from_cubins().device.gate()?);
    chain.queues[0].hold(&gate)?;
    chain.launch(0)?;
    // So the last step lacks only its wait for the reader.
    chain.queues[2].wait_for([&chain.queues[0]])?;

    for (step, hazard) in [(1, Hazard::ReadAfterWrite), (2, Hazard::WriteAfterRead)] {
        let refusal = chain.launch(step);
        let Err(Error::Race(race)) = refusal else { panic!("step {step} gave {refusal:?}") };
        assert_eq!((race.hazard, race.buffer.as_deref(), &race.elements), (hazard, Some("tensor"), &(0..LEN)));
        for (side, step) in [(&race.earlier, step - 1), (&race.later, step)] {
            assert_eq!(side.operation(), chain.functions[step].name());
            assert_eq!(side.queue_name(), Some(chain.queues[step].name()));
        }
        chain.queues[step].wait_for([&chain.queues[step - 1]])?;
        chain.launch(step)?;
    }
    chain.assert_stalled_from(0)?;
    gate.open();
    Ok(chain.assert_results()?)
}
