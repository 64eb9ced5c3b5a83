//! What batches assume of graphs that are built node by node, and patched.

use gpu_stream_core::{
    Backend, Buffer, Device, GpuCode, Grid, Place, Queue, Result, Stream,
    backend::{Address, ArgumentSlot, ArgumentWords, CopyShape, ExecutableGraph, GraphNode, Region, Word},
};
use gpu_stream_cuda::{Cuda, CudaFunction};

use crate::{
    capture::assert_harmless,
    support::{Outcome, PTX, Test, current_context, one_thread, other_context, read, tests},
};

pub const TESTS: &[Test] = tests![
    nodes_follow_their_edges,
    a_patch_changes_only_later_launches_and_waits_for_nothing,
    a_launch_keeps_its_attributes_when_patched,
    a_fill_is_patched_or_says_that_it_is_not,
    a_copy_is_patched_or_says_that_it_is_not,
    a_copy_from_pinned_memory_reads_it_when_the_graph_runs,
    a_node_is_patched_after_its_memory_has_gone,
    a_row_may_be_wider_than_any_pitch,
    a_graph_may_be_dropped_while_it_is_queued,
    graphs_leave_another_context_current,
    graphs_leave_another_librarys_capture_intact,
];

/// Writes its blocks, its threads, its dynamic shared memory, and whether it has a cooperative launch's workspace.
const DESCRIBE_LAUNCH: &str = "
.version 6.0
.target sm_60
.address_size 64
.visible .entry describe(.param .u64 out) {
    .reg .b32 %r<6>;
    .reg .b64 %out;
    ld.param.u64 %out, [out];
    mov.u32 %r0, %nctaid.y;
    mov.u32 %r1, %ntid.z;
    mov.u32 %r2, %dynamic_smem_size;
    mov.b32 %r4, %envreg1;
    mov.b32 %r5, %envreg2;
    or.b32 %r3, %r4, %r5;
    min.u32 %r3, %r3, 1;
    st.v4.u32 [%out], {%r0, %r1, %r2, %r3};
    ret;
}";

const SLOTS: [ArgumentSlot; 3] =
    [ArgumentSlot { word: 0, bytes: 8 }, ArgumentSlot { word: 1, bytes: 8 }, ArgumentSlot { word: 2, bytes: 4 }];

pub type Node<'a> = GraphNode<'a, Cuda>;

/// Its calls are sound while the nodes stay within live buffers, which nothing else uses meanwhile.
pub struct Fixture {
    pub device: Device<Cuda>,
    pub queue: Queue<Cuda>,
    add: CudaFunction,
    grid: Grid,
}

fn function(device: &Device<Cuda>, ptx: &'static str, name: &str) -> Outcome<CudaFunction> {
    Ok(device.backend().load_module(&GpuCode::ptx(ptx), name)?.function(name)?.ok_or("no such kernel")?.function)
}

impl Fixture {
    pub fn new() -> Outcome<Self> {
        let device = Device::<Cuda>::open(0)?;
        Ok(Self { queue: device.queue("graphs")?, add: function(&device, PTX, "add")?, grid: Grid::linear(1), device })
    }

    /// The words are an address, a length and an amount.
    fn add<'a>(&'a self, words: &'a [u64; 3]) -> Node<'a> {
        Node::Launch { function: &self.add, grid: &self.grid, arguments: ArgumentWords { words, slots: &SLOTS } }
    }

    fn copy(&self, from: (Place, Address), to: Address, shape: CopyShape) -> Node<'_> {
        let region = |(place, address)| Region { owner: self.device.backend(), place, address };
        Node::Copy { from: region(from), to: region((Place::Device, to)), shape }
    }

    fn build<'a>(
        &self,
        nodes: impl IntoIterator<Item = (Node<'a>, &'a [u32])>,
        priority: i32,
    ) -> Outcome<Box<dyn ExecutableGraph<Cuda>>> {
        let mut builder = self.device.backend().graph_builder()?.ok_or("there are no graphs")?;
        // SAFETY: see the type.
        nodes.into_iter().try_for_each(|(node, after)| unsafe { builder.add(node, after, priority) })?;
        Ok(builder.instantiate()?)
    }

    pub fn single(&self, node: Node<'_>) -> Outcome<Box<dyn ExecutableGraph<Cuda>>> {
        self.build([(node, &[][..])], 0)
    }

    pub fn launch(&self, graph: &mut dyn ExecutableGraph<Cuda>) -> Result<()> {
        // SAFETY: see the type.
        unsafe { graph.launch(self.queue.raw()?) }
    }

    /// Runs `node` as a batch would: by a patch of the only node, or in a new graph. Says whether it was a patch.
    pub fn run_as<'a>(&self, graph: &mut Box<dyn ExecutableGraph<Cuda>>, node: impl Fn() -> Node<'a>) -> Outcome<bool> {
        let is_patched = patch(&mut **graph, 0, node())?;
        if !is_patched {
            *graph = self.single(node())?;
        }
        self.launch(&mut **graph)?;
        Ok(is_patched)
    }
}

fn patch(graph: &mut dyn ExecutableGraph<Cuda>, index: u32, node: Node<'_>) -> Result<bool> {
    // SAFETY: as for `Fixture`.
    unsafe { graph.patch(index, node) }
}

fn adding(amount: u64, values: &Buffer<Cuda, u32>) -> [u64; 3] {
    [values.address().0, values.len() as u64, amount]
}

fn row(bytes: usize) -> CopyShape {
    CopyShape::new(bytes, 1, bytes, bytes)
}

fn nodes_follow_their_edges() -> Outcome {
    let fixture = Fixture::new()?;
    let (a, b) = (fixture.queue.zeros::<u32>(4)?, fixture.queue.zeros::<u32>(4)?);
    let (to_a, to_b) = (adding(1, &a), adding(20, &b));
    let nodes = [
        (Node::Fill { address: a.address(), word: Word::U32(300), count: 4 }, &[][..]),
        (fixture.copy((Place::Device, a.address()), b.address(), row(16)), &[0]),
        (fixture.add(&to_a), &[1]),
        (fixture.add(&to_b), &[1]),
        (fixture.copy((Place::Device, a.address()), b.address(), row(8)), &[2, 3]),
    ];
    fixture.launch(&mut *fixture.build(nodes, fixture.device.info().priorities.greatest)?)?;
    assert_eq!(read(&fixture.queue, &b)?, [301, 301, 320, 320]);
    fixture.launch(&mut *fixture.build([], 0)?)?;
    Ok(fixture.queue.synchronize()?)
}

fn a_patch_changes_only_later_launches_and_waits_for_nothing() -> Outcome {
    let fixture = Fixture::new()?;
    let (a, b, gate) = (fixture.queue.zeros(2)?, fixture.queue.zeros(2)?, fixture.device.gate()?);
    fixture.queue.hold(&gate)?;
    let mut graph = fixture.single(fixture.add(&adding(1, &a)))?;
    fixture.launch(&mut *graph)?;
    for words in [adding(20, &a), adding(300, &b), adding(4000, &a)] {
        assert!(fixture.run_as(&mut graph, || fixture.add(&words))?);
    }
    assert!(!fixture.queue.is_done()?);
    gate.open();
    assert_eq!((read(&fixture.queue, &a)?, read(&fixture.queue, &b)?), (vec![4021; 2], vec![300; 2]));
    Ok(())
}

fn a_launch_keeps_its_attributes_when_patched() -> Outcome {
    let fixture = Fixture::new()?;
    let (function, out) = (function(&fixture.device, DESCRIBE_LAUNCH, "describe")?, fixture.queue.zeros::<u32>(4)?);
    let (words, most_shared) = ([out.address().0], fixture.device.info().shared_memory_per_block);
    let node = |grid| Node::Launch {
        function: &function,
        grid,
        arguments: ArgumentWords { words: &words, slots: &SLOTS[..1] },
    };
    let (plain, larger) = (one_thread(), Grid::new([1, 3, 1], [1, 1, 5]).shared_memory(most_shared));
    let (cooperative, larger_cooperative) = (plain.cooperative(), larger.cooperative());
    let mut graph = fixture.single(node(&plain))?;
    for (grid, is_patched) in [(&larger, true), (&cooperative, false), (&larger_cooperative, true), (&plain, false)] {
        assert_eq!(fixture.run_as(&mut graph, || node(grid))?, is_patched, "{grid:?}");
        let expected = [grid.blocks[1], grid.threads[2], grid.shared_memory, grid.is_cooperative.into()];
        assert_eq!(read(&fixture.queue, &out)?, expected);
    }
    Ok(())
}

fn a_fill_is_patched_or_says_that_it_is_not() -> Outcome {
    const BYTES: usize = 4 << 20;
    let fixture = Fixture::new()?;
    let first = fixture.queue.zeros::<u8>(BYTES)?;
    let mut graph = fixture.single(Node::Fill { address: first.address(), word: Word::U32(1), count: 64 })?;
    let fills = [
        (0, Word::U32(0x0102_0304), 64),
        (4, Word::U32(5), 64),
        (0, Word::U32(6), BYTES / 4),
        (8, Word::U32(7), 1),
        (2, Word::U16(0x0809), 1001),
        (1, Word::U8(10), BYTES - 2),
        (0, Word::U8(0), 3),
    ];
    for (index, (offset, word, count)) in fills.into_iter().enumerate() {
        let (target, mut expected) = (fixture.queue.upload(&vec![255_u8; BYTES])?, vec![255; BYTES]);
        let node = || Node::Fill { address: target.address().offset(offset), word, count };
        let is_patched = fixture.run_as(&mut graph, node)?;
        assert!(is_patched || index > 0, "another value and buffer must be a patch");
        let bytes = match word {
            Word::U8(value) => value.to_le_bytes().repeat(count),
            Word::U16(value) => value.to_le_bytes().repeat(count),
            Word::U32(value) => value.to_le_bytes().repeat(count),
        };
        expected[offset..][..bytes.len()].copy_from_slice(&bytes);
        assert!(fixture.queue.download(&target)?.synchronize()? == expected, "fill {index}");
    }
    Ok(())
}

fn a_copy_is_patched_or_says_that_it_is_not() -> Outcome {
    const BYTES: usize = 4 << 20;
    let fixture = Fixture::new()?;
    let bytes = Vec::from_iter((0..BYTES).map(|index| (index % 251) as u8 + 1));
    let (source, first) = (fixture.queue.upload(&bytes)?, fixture.queue.zeros::<u8>(BYTES)?);
    let mut pinned = fixture.device.pinned(BYTES)?;
    pinned.write()?.copy_from_slice(&bytes);
    let (on_device, on_host) = ((Place::Device, source.address()), (Place::Pinned, pinned.address()));
    let mut graph = fixture.single(fixture.copy(on_device, first.address(), row(256)))?;
    let copies = [
        (on_device, 0, row(256)),
        (on_device, 3, row(255)),
        (on_device, 0, row(BYTES)),
        (on_device, 1, row(1)),
        (on_device, 0, CopyShape::new(5, 7, 9, 11)),
        (on_device, 2, CopyShape::new(5, 7, 9, 11)),
        (on_device, 0, CopyShape::new(500, 70, 512, 1024)),
        (on_device, 0, row(64)),
        (on_host, 0, row(64)),
        (on_host, 4, row(4)),
        (on_host, 0, row(BYTES)),
        (on_host, 0, CopyShape::new(5, 7, 9, 11)),
        (on_device, 0, row(64)),
    ];
    for (index, ((place, from), offset, shape)) in copies.into_iter().enumerate() {
        let (target, mut expected) = (fixture.queue.zeros::<u8>(BYTES)?, vec![0; BYTES]);
        let node = || fixture.copy((place, from.offset(offset)), target.address(), shape);
        let is_patched = fixture.run_as(&mut graph, node)?;
        assert!(is_patched || index > 0, "another buffer must be a patch");
        for row in 0..shape.height {
            let from = &bytes[offset + row * shape.from_pitch..][..shape.width];
            expected[row * shape.to_pitch..][..shape.width].copy_from_slice(from);
        }
        assert!(fixture.queue.download(&target)?.synchronize()? == expected, "copy {index}");
    }
    Ok(())
}

/// The driver puts a small upload's bytes into the stream's commands, which it must not do here.
fn a_copy_from_pinned_memory_reads_it_when_the_graph_runs() -> Outcome {
    let fixture = Fixture::new()?;
    let (mut pinned, target) = (fixture.device.pinned::<u32>(1)?, fixture.queue.zeros(1)?);
    let mut graph = fixture.single(fixture.copy((Place::Pinned, pinned.address()), target.address(), row(4)))?;
    for value in 1..4 {
        pinned.write()?[0] = value;
        fixture.launch(&mut *graph)?;
        assert_eq!(read(&fixture.queue, &target)?, [value]);
    }
    Ok(())
}

/// A cached graph keeps no buffer alive. New device memory at the old address needs no patch. New pinned memory does:
/// without one, the driver crashes in the launch.
fn a_node_is_patched_after_its_memory_has_gone() -> Outcome {
    const LEN: usize = 16 << 20;
    let fixture = Fixture::new()?;
    let nodes = |[a, b]: [Address; 2], pinned| {
        [
            (Node::Fill { address: a, word: Word::U32(7), count: LEN }, &[][..]),
            (fixture.copy((Place::Pinned, pinned), a, row(4)), &[0]),
            (fixture.copy((Place::Device, a), b, row(4 * LEN)), &[1]),
        ]
    };
    let mut cached: Option<(Box<dyn ExecutableGraph<Cuda>>, _)> = None;
    for round in 0..6 {
        let shift = fixture.queue.zeros::<u32>(round / 2 * LEN)?;
        let (a, b, mut pinned) =
            (fixture.queue.zeros::<u32>(LEN)?, fixture.queue.zeros(LEN)?, fixture.device.pinned(1)?);
        pinned.write()?[0] = round as u32;
        let addresses = ([a.address(), b.address()], pinned.address());
        let (graph, known) = match &mut cached {
            Some(cached) => cached,
            None => cached.insert((fixture.build(nodes(addresses.0, addresses.1), 0)?, addresses)),
        };
        let has_moved = std::mem::replace(known, addresses) != addresses;
        for ((node, _), index) in nodes(addresses.0, addresses.1).into_iter().zip(0..) {
            if has_moved || matches!(node, Node::Copy { from: Region { place: Place::Pinned, .. }, .. }) {
                assert!(patch(&mut **graph, index, node)?, "node {index} in round {round}");
            }
        }
        fixture.launch(&mut **graph)?;
        let values = read(&fixture.queue, &b)?;
        assert!(values[0] == round as u32 && values[1..].iter().all(|value| *value == 7), "round {round}");
        drop((a, b, pinned, shift));
        fixture.device.synchronize()?;
        fixture.device.trim()?;
    }
    Ok(())
}

fn a_row_may_be_wider_than_any_pitch() -> Outcome {
    const BYTES: usize = (2 << 30) + 3;
    let fixture = Fixture::new()?;
    let (a, b) = (fixture.queue.zeros::<u8>(BYTES)?, fixture.queue.zeros::<u8>(BYTES)?);
    let nodes = [
        (Node::Fill { address: a.address(), word: Word::U8(9), count: BYTES }, &[][..]),
        (fixture.copy((Place::Device, a.address()), b.address(), row(BYTES - 1)), &[0]),
    ];
    fixture.launch(&mut *fixture.build(nodes, 0)?)?;
    assert_eq!(fixture.queue.download(b.slice(BYTES - 3..)?)?.synchronize()?, [9, 9, 0]);
    Ok(())
}

fn a_graph_may_be_dropped_while_it_is_queued() -> Outcome {
    let fixture = Fixture::new()?;
    let (values, gate) = (fixture.queue.zeros(1)?, fixture.device.gate()?);
    fixture.queue.hold(&gate)?;
    // Building each destroys the one before.
    (1..=20).try_for_each(|amount| {
        Outcome::Ok(fixture.launch(&mut *fixture.single(fixture.add(&adding(amount, &values)))?)?)
    })?;
    gate.open();
    assert_eq!(read(&fixture.queue, &values)?, [210]);
    Ok(())
}

/// Builds a graph with each kind of node, and patches and runs it.
fn use_a_graph(fixture: &Fixture, [a, b]: &[Buffer<Cuda, u32>; 2]) -> Outcome {
    let (first, second) = (adding(1, b), adding(2, b));
    let nodes = |value, words| {
        [
            (Node::Fill { address: a.address(), word: Word::U32(value), count: 1 }, &[][..]),
            (fixture.copy((Place::Device, a.address()), b.address(), row(4)), &[0]),
            (fixture.add(words), &[1]),
        ]
    };
    let mut graph = fixture.build(nodes(10, &first), 0)?;
    for ((node, _), index) in nodes(20, &second).into_iter().zip(0..) {
        assert!(patch(&mut *graph, index, node)?);
    }
    fixture.launch(&mut *graph)?;
    assert_eq!(read(&fixture.queue, b)?, [22]);
    Ok(())
}

fn graphs_leave_another_context_current() -> Outcome {
    let fixture = Fixture::new()?;
    let (buffers, other) = ([fixture.queue.zeros(1)?, fixture.queue.zeros(1)?], other_context()?);
    use_a_graph(&fixture, &buffers)?;
    assert_eq!(current_context(), other.cu_ctx());
    Ok(())
}

fn graphs_leave_another_librarys_capture_intact() -> Outcome {
    let fixture = Fixture::new()?;
    let buffers = [fixture.queue.zeros(1)?, fixture.queue.zeros(1)?];
    assert_harmless(|| (0..2).try_for_each(|_| use_a_graph(&fixture, &buffers)))
}
