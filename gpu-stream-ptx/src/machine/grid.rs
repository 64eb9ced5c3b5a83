//! What all blocks of a launch share.

use std::{
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use super::{memory::GlobalMemory, observer::Observer, races::GlobalShadow, warp::Group};
use crate::{
    Check, Kernel, Launch, Problem, Region, Report, SourceLine, ThreadAt, limits,
    module::KernelCore,
    observation::MemoryMap,
    program::{Pc, Program},
    registers::{LANES, Row},
    simd::Avx2,
};

/// The zeroed memory in which a cooperative launch has its grid's barrier.
#[derive(Default)]
#[repr(align(256))]
pub(super) struct Workspace([AtomicU64; 4]);

impl Workspace {
    pub(super) fn addresses(&self) -> Range<u64> {
        let start = self.0.as_ptr().expose_provenance() as u64;
        start..start + size_of_val(&self.0) as u64
    }
}

pub(super) struct Grid<'a> {
    pub(super) kernel: &'a KernelCore,
    pub(super) program: &'a Program,
    pub(super) launch: &'a Launch<'a>,
    pub(super) global: GlobalMemory<'a>,
    pub(super) global_shadow: Option<Mutex<GlobalShadow>>,
    pub(super) observer: Option<&'a Observer>,
    /// The arguments, laid out as the kernel declares them.
    pub(super) parameters: Vec<u32>,
    /// For each warp of a block, its lanes' `threadIdx` in x, y and z.
    pub(super) thread_ids: Vec<[Row; 3]>,
    pub(super) block_threads: u32,
    pub(super) dynamic_shared: Range<u32>,
    /// The address of the [`Workspace`], or zero.
    pub(super) workspace: u64,
    pub(super) avx2: Option<Avx2>,
    /// Whether some block has been stuck. Others then are likely to be, and are probed from their start.
    pub(super) has_stuck_block: AtomicBool,
    thread_state_bytes: AtomicU64,
}

/// The x, y and z of the item at `index` among `sizes`.
pub(super) fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    if index < x { [index as u32, 0, 0] } else { [index % x, index / x % y, index / x / y].map(|axis| axis as u32) }
}

fn reason_to_refuse(kernel: &Kernel, launch: &Launch<'_>) -> Option<String> {
    let Launch { blocks, threads, .. } = *launch;
    let (sizes, given) = (&kernel.0.program.parameters, launch.arguments.iter().map(|argument| argument.len()));
    let within = |sizes: [u32; 3], most: [u32; 3]| sizes.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
    Some(if !within(blocks, [i32::MAX as u32, 65_535, 65_535]) {
        format!("cannot have a grid of {blocks:?} blocks")
    } else if !within(threads, [1024, 1024, 64])
        || threads.iter().product::<u32>() > kernel.most_threads()
        || kernel.required_threads().is_some_and(|required| required != threads)
    {
        format!("cannot have blocks of {threads:?} threads")
    } else if launch.shared_memory > limits::SHARED_BYTES {
        format!("cannot have {} bytes of dynamic shared memory", launch.shared_memory)
    } else if !given.clone().eq(sizes.iter().map(Range::len)) {
        format!(
            "takes arguments of {:?} bytes, and was given {:?}",
            kernel.parameter_sizes(),
            given.collect::<Vec<_>>()
        )
    } else {
        return None;
    })
}

impl<'a> Grid<'a> {
    /// # Safety
    /// - As for [`Kernel::run`] or [`Kernel::observe`], while this lives.
    pub(super) unsafe fn new(
        kernel: &'a Kernel,
        launch: &'a Launch<'a>,
        workspace: &'a Workspace,
        observed: Option<(&'a dyn MemoryMap, &'a Observer)>,
    ) -> Result<Self, Box<Report>> {
        if let Some(reason) = reason_to_refuse(kernel, launch) {
            return Err(report(&kernel.0, Problem::BadLaunch { reason }, ThreadAt::default()));
        }
        let (kernel, program) = (&*kernel.0, &kernel.0.program);
        let mut parameters = vec![0_u32; program.parameters.last().map_or(0, |last| last.end.div_ceil(4)) as usize];
        for (range, argument) in program.parameters.iter().zip(launch.arguments) {
            bytemuck::cast_slice_mut(&mut parameters)[range.start as usize..range.end as usize]
                .copy_from_slice(argument);
        }
        let block_threads: u32 = launch.threads.iter().product();
        let mut thread_ids = vec![[Row::default(); 3]; (block_threads as usize).div_ceil(LANES)];
        for thread in 0..block_threads as usize {
            let (rows, id) = (&mut thread_ids[thread / LANES], coordinates(thread as u64, launch.threads));
            rows.iter_mut().zip(id).for_each(|(row, axis)| row.0[thread % LANES] = axis);
        }
        let alignment = program.dynamic_shared.as_ref().map_or(1, |(_, alignment)| 16.max(*alignment));
        let dynamic_start = program.next_shared_address().next_multiple_of(alignment);
        let workspace = launch.is_cooperative.then(|| {
            let Range { start, end } = workspace.addresses();
            Region::writable("the grid's barrier", start, end - start)
        });
        let (map, observer) = observed.unzip();
        Ok(Self {
            kernel,
            program,
            launch,
            // SAFETY: the caller vouches for the launch's regions and the map's, and the workspace is borrowed atomics.
            global: unsafe { GlobalMemory::new(launch.memory.iter().copied().chain(workspace), &kernel.module, map) },
            observer,
            global_shadow: launch
                .checks
                .has(Check::GlobalRace)
                .then(|| Mutex::new(GlobalShadow::new(program.global_sizes))),
            parameters,
            thread_ids,
            block_threads,
            dynamic_shared: dynamic_start..dynamic_start + launch.shared_memory,
            workspace: workspace.map_or(0, |region| region.address),
            avx2: Avx2::detect(),
            has_stuck_block: AtomicBool::new(false),
            thread_state_bytes: AtomicU64::new(0),
        })
    }

    /// Whether one shared variable, or dynamic shared memory, has all `bytes` at `address`.
    #[inline]
    pub(super) fn is_in_shared_variable(&self, address: u64, bytes: u64) -> bool {
        let variables = &self.program.shared_variables;
        let next = variables.get(variables.partition_point(|variable| u64::from(variable.addresses.end) <= address));
        let Range { start, end } = *next.map_or(&self.dynamic_shared, |variable| &variable.addresses);
        u64::from(start) <= address && address + bytes <= end.into()
    }

    /// Makes `rows` at least `len` long, unless the launch's threads have too much already. Says whether it is.
    #[inline]
    pub(super) fn grow(&self, rows: &mut Vec<Row>, len: u32) -> bool {
        let more = (len as usize).saturating_sub(rows.len());
        if more == 0 {
            return true;
        }
        let bytes = (more * size_of::<Row>()) as u64;
        let has_room = self.thread_state_bytes.fetch_add(bytes, Relaxed) + bytes <= limits::THREAD_STATE_BYTES
            && rows.try_reserve(more).is_ok();
        if has_room {
            rows.resize(len as usize, Row::default());
        }
        has_room
    }

    /// `thread` and `block` are indices. `in_kernel` is the kernel's own instruction: `pc`, or the call that led to it.
    #[cold]
    pub(super) fn thread_at(&self, block: u64, thread: usize, pc: Pc, in_kernel: Pc) -> ThreadAt {
        let ([line, in_kernel], files) =
            ([pc, in_kernel].map(|pc| self.program.lines[pc as usize]), &self.kernel.module.outline.files);
        let source_line = |(file, line)| Some(SourceLine { file: files.get(&file)?.path.clone(), line });
        ThreadAt {
            thread: coordinates(thread as u64, self.launch.threads),
            block: coordinates(block, self.launch.blocks),
            ptx_line: line.ptx,
            source: line.source.and_then(source_line),
            called_from: in_kernel
                .outermost
                .filter(|caller| line.source.is_some_and(|own| own != *caller))
                .and_then(source_line),
        }
    }

    /// The same for a thread whose stack is not at hand, and of whose calls only the innermost is known.
    pub(super) fn thread_near(&self, block: u64, thread: usize, group: &Group) -> ThreadAt {
        self.thread_at(
            block,
            thread,
            group.site(self),
            if group.frame.depth > 0 { group.frame.call_site } else { group.pc },
        )
    }

    pub(super) fn report(&self, problem: Problem, thread: ThreadAt) -> Box<Report> {
        report(self.kernel, problem, thread)
    }
}

#[cold]
fn report(kernel: &KernelCore, problem: Problem, thread: ThreadAt) -> Box<Report> {
    Box::new(Report { problem, kernel: kernel.text().name.clone(), access: None, thread, other: None, origin: None })
}
