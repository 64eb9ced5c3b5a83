//! The calls that launch a kernel, and the limits of a launch.

use std::sync::Arc;

use gpu_stream_ptx::Kernel;

use super::{
    Function,
    arguments::{self, Arguments},
    occupancy::{Occupancy, largest_cluster},
};
use crate::{
    abi::{Handle, In, Result, Status, export, require},
    device::limits::{MOST_BLOCKS, MOST_THREADS, MULTIPROCESSORS},
    graph::capture,
    report,
    stream::Stream,
};

export! {
    cuLaunchKernel | cuLaunchKernel_ptsz (
        function: Handle, blocks_x: u32, blocks_y: u32, blocks_z: u32, x: u32, y: u32, z: u32, shared_bytes: u32,
        stream: Handle, pointers: In<In<u8>>, extra: In<usize>
    ) => {
        let shape = Shape { blocks: [blocks_x, blocks_y, blocks_z], threads: [x, y, z], shared_bytes, is_cooperative: false };
        launch(function, stream, |function| KernelLaunch::new(function, shape, &pointers, &extra))
    };
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz (
        function: Handle, blocks_x: u32, blocks_y: u32, blocks_z: u32, x: u32, y: u32, z: u32, shared_bytes: u32,
        stream: Handle, pointers: In<In<u8>>
    ) => {
        let shape = Shape { blocks: [blocks_x, blocks_y, blocks_z], threads: [x, y, z], shared_bytes, is_cooperative: true };
        launch(function, stream, |function| KernelLaunch::new(function, shape, &pointers, &In::NULL))
    };
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz (
        configuration: In<Configuration>, function: Handle, pointers: In<In<u8>>, extra: In<usize>
    ) => {
        let configuration = configuration.get()?;
        launch(function, configuration.stream, |function| {
            let (shape, _) = configuration.shape_and_cluster(&function)?;
            KernelLaunch::new(function, shape, &pointers, &extra)
        })
    };
}

/// Values of `CUlaunchAttributeID`. The others up to the last are hints, or allow an overlap that need not happen.
const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const PROGRAMMATIC_EVENT: u32 = 7;
const LAUNCH_COMPLETION_EVENT: u32 = 12;
const DEVICE_UPDATABLE_KERNEL_NODE: u32 = 13;
const LAST_ATTRIBUTE: u32 = 16;

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct Configuration {
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    pub(super) stream: Handle,
    attributes: In<Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`. A program need not fill in more of the value than its kind has.
#[repr(C, align(8))]
struct Attribute {
    id: u32,
    _padding: u32,
    value: [u32; 16],
}

impl Configuration {
    /// Also gives the blocks of a cluster. A kernel that the interpreter runs cannot tell whether it is in one.
    pub(super) fn shape_and_cluster(&self, function: &Function) -> Result<(Shape, Option<u32>)> {
        let Self { blocks, threads, shared_bytes, .. } = *self;
        let (mut shape, mut cluster) = (Shape { blocks, threads, shared_bytes, is_cooperative: false }, None);
        for index in 0..self.attribute_count as usize {
            let Attribute { id, value, .. } = self.attributes.at(index)?;
            match id {
                COOPERATIVE => shape.is_cooperative = value[0] != 0,
                CLUSTER_DIMENSION if value[..3] != [0; 3] => cluster = Some([value[0], value[1], value[2]]),
                PROGRAMMATIC_EVENT => return Err(report::unsupported("CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT")),
                LAUNCH_COMPLETION_EVENT => {
                    return Err(report::unsupported("CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT"));
                }
                DEVICE_UPDATABLE_KERNEL_NODE if value[0] != 0 => {
                    return Err(report::unsupported("CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE"));
                }
                _ => require(id <= LAST_ATTRIBUTE)?,
            }
        }
        let Some(cluster) = cluster else { return Ok((shape, None)) };
        let divides_grid = blocks.iter().zip(cluster).all(|(blocks, size)| size > 0 && blocks.is_multiple_of(size));
        match divides_grid && product(cluster) <= largest_cluster(function)? {
            true => Ok((shape, Some(product(cluster)))),
            false => Err(Status::INVALID_CLUSTER_SIZE),
        }
    }
}

fn product(sizes: [u32; 3]) -> u32 {
    sizes.into_iter().fold(1, u32::saturating_mul)
}

/// The size of a launch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) blocks: [u32; 3],
    pub(crate) threads: [u32; 3],
    /// Dynamic ones, for each block.
    pub(crate) shared_bytes: u32,
    pub(crate) is_cooperative: bool,
}

impl Shape {
    pub(super) fn block_threads(&self) -> u32 {
        product(self.threads)
    }

    fn suits(&self, kernel: &Kernel) -> bool {
        let within =
            |sizes: [u32; 3], most: [u32; 3]| sizes.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
        within(self.blocks, MOST_BLOCKS)
            && within(self.threads, MOST_THREADS)
            && self.block_threads() <= kernel.most_threads()
            && kernel.required_threads().is_none_or(|required| required == self.threads)
    }
}

/// A launch that is within the card's limits, with a copy of its arguments.
#[derive(Clone)]
pub(crate) struct KernelLaunch {
    pub(crate) function: Arc<Function>,
    pub(crate) shape: Shape,
    pub(super) kernel: Kernel,
    /// How many of its blocks the card holds at once.
    pub(super) resident_blocks: u32,
    arguments: Arguments,
}

impl KernelLaunch {
    /// The last two are the program's `kernelParams` and `extra`.
    pub(crate) fn new(
        function: Arc<Function>,
        mut shape: Shape,
        pointers: &In<In<u8>>,
        extra: &In<usize>,
    ) -> Result<Self> {
        let kernel = function.entry().kernel()?.clone();
        // A block of one thread stands for the shape that the kernel requires.
        shape.threads = kernel.required_threads().filter(|_| shape.threads == [1; 3]).unwrap_or(shape.threads);
        require(shape.suits(&kernel))?;
        let resident_blocks =
            MULTIPROCESSORS * Occupancy::of(&function)?.blocks(shape.block_threads(), shape.shared_bytes as usize);
        require(resident_blocks > 0)?;
        let arguments = arguments::copy(kernel.parameter_ranges(), pointers, extra)?;
        Self { function, shape, kernel, resident_blocks, arguments }.with_cooperation(shape.is_cooperative)
    }

    pub(crate) fn with_cooperation(self, is_cooperative: bool) -> Result<Self> {
        if is_cooperative && product(self.shape.blocks) > self.resident_blocks {
            return Err(Status::COOPERATIVE_LAUNCH_TOO_LARGE);
        }
        Ok(Self { shape: Shape { is_cooperative, ..self.shape }, ..self })
    }

    /// The bytes of each.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.kernel.parameter_ranges().iter().map(|range| &self.arguments[range.start as usize..range.end as usize])
    }
}

fn launch(function: Handle, stream: Handle, prepare: impl FnOnce(Arc<Function>) -> Result<KernelLaunch>) -> Result {
    let stream = Stream::get(stream)?;
    let function = Function::resolve(function, || Ok(stream.context.clone()))?;
    if !Arc::ptr_eq(&function.module.context, &stream.context) {
        return Err(Status::INVALID_HANDLE);
    }
    stream.submit(prepare(function).inspect_err(|_| capture::ruin(&stream))?)
}
