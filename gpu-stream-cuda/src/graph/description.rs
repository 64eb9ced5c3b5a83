//! Reading a captured graph back from the driver, to say how two of them differ.

use std::{
    ffi::{CStr, c_void},
    fmt,
    mem::MaybeUninit,
    ops::Range,
    ptr::{null, null_mut},
};

use cudarc::driver::sys::{self, CUgraphNodeType, CUresult};
use gpu_stream_core::Result;

use super::GraphTemplate;
use crate::driver::{Driver, check};

/// A `CUgraphNodeType` as a number, since a newer driver has kinds that the bindings lack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct NodeKind(u32);

impl NodeKind {
    const KERNEL: Self = Self(CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL as u32);
    const COPY: Self = Self(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMCPY as u32);
    const FILL: Self = Self(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET as u32);
    const HOST: Self = Self(CUgraphNodeType::CU_GRAPH_NODE_TYPE_HOST as u32);
    pub(super) const EMPTY: Self = Self(CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY as u32);
    const ALLOCATION: Self = Self(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC as u32);
    const FREE: Self = Self(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_FREE as u32);

    /// Only the kinds that every driver takes.
    pub(super) fn can_be_in_child(self) -> bool {
        matches!(self, Self::KERNEL | Self::COPY | Self::FILL | Self::HOST | Self::EMPTY)
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::KERNEL => f.write_str("a kernel"),
            Self::COPY => f.write_str("a copy"),
            Self::FILL => f.write_str("a fill"),
            Self::HOST => f.write_str("a host function"),
            Self::EMPTY => f.write_str("an empty node"),
            Self::ALLOCATION => f.write_str("an allocation"),
            Self::FREE => f.write_str("a free"),
            Self(other) => write!(f, "a node of type {other}"),
        }
    }
}

/// A graph's nodes, in the order in which they were captured.
pub(super) fn nodes(graph: &GraphTemplate) -> Result<Vec<(sys::CUgraphNode, NodeKind)>> {
    let (_entered, mut count) = (graph.context.enter_relaxed()?, 0);
    // SAFETY: the graph is alive, the list has room for `count` nodes, and a node's type is a 32-bit number.
    unsafe {
        check("cuGraphGetNodes", sys::cuGraphGetNodes(graph.handle, null_mut(), &mut count))?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            check("cuGraphGetNodes", sys::cuGraphGetNodes(graph.handle, nodes.as_mut_ptr(), &mut count))?;
        }
        let with_kind = |node| {
            let mut kind = 0_u32;
            check("cuGraphNodeGetType", sys::cuGraphNodeGetType(node, (&raw mut kind).cast()))?;
            Ok((node, NodeKind(kind)))
        };
        nodes.into_iter().map(with_kind).collect()
    }
}

/// One node as named values, with its kind first.
pub(super) type Properties = Vec<(String, String)>;

fn property(name: &str, value: impl fmt::Display) -> (String, String) {
    (name.to_owned(), value.to_string())
}

pub(super) fn describe(graph: &GraphTemplate) -> Result<Vec<Properties>> {
    let _entered = graph.context.enter_relaxed()?;
    let mut reader = NodeReader { driver: &graph.context.driver, allocations: Vec::new() };
    // SAFETY: the nodes are alive and of these kinds, and their context is current.
    nodes(graph)?.into_iter().map(|(node, kind)| unsafe { reader.read(node, kind) }).collect()
}

pub(super) fn first_difference(before: &[Properties], now: &[Properties]) -> Option<String> {
    if before.len() != now.len() {
        return Some(format!("the number of its operations was {}, and is now {}", before.len(), now.len()));
    }
    before.iter().zip(now).zip(1..).find_map(|((before, now), number)| {
        let ((name, old), (_, new)) = before.iter().zip(now).find(|(old, new)| old != new)?;
        Some(format!("in its operation {number}, {name} was {old}, and is now {new}"))
    })
}

/// The structure that `get` fills in.
///
/// # Safety
/// - On success, `get` leaves a valid `T` where there were zeros.
unsafe fn parameters<T>(call: &'static str, get: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut parameters = MaybeUninit::zeroed();
    check(call, get(parameters.as_mut_ptr()))?;
    // SAFETY: the caller's duty.
    Ok(unsafe { parameters.assume_init() })
}

struct NodeReader<'a> {
    driver: &'a Driver,
    /// What the graph has allocated so far. Each capture gets other addresses, which is no difference.
    allocations: Vec<Range<u64>>,
}

impl NodeReader<'_> {
    /// # Safety
    /// - `node` is alive and of this kind, and its context is current.
    unsafe fn read(&mut self, node: sys::CUgraphNode, kind: NodeKind) -> Result<Properties> {
        let mut properties = vec![property("the kind", kind)];
        // SAFETY: the caller's duty; and each call fills in the structure of its kind.
        unsafe {
            match kind {
                NodeKind::KERNEL => {
                    let get = |launch| sys::cuGraphKernelNodeGetParams_v2(node, launch);
                    properties.extend(self.launch(&parameters("cuGraphKernelNodeGetParams_v2", get)?)?);
                }
                NodeKind::COPY => {
                    let get = |copy| sys::cuGraphMemcpyNodeGetParams(node, copy);
                    properties.extend(self.copy(&parameters("cuGraphMemcpyNodeGetParams", get)?));
                }
                NodeKind::FILL => {
                    let fill =
                        parameters("cuGraphMemsetNodeGetParams", |fill| sys::cuGraphMemsetNodeGetParams(node, fill))?;
                    properties.extend([
                        property("the fill's target", self.word(fill.dst)),
                        property("the fill's value", fill.value),
                        property("the fill's word size", fill.elementSize),
                        property("the fill's width", fill.width),
                        property("the fill's height", fill.height),
                        property("the fill's pitch", if fill.height > 1 { fill.pitch } else { 0 }),
                    ]);
                }
                NodeKind::ALLOCATION => {
                    let get = |allocation| sys::cuGraphMemAllocNodeGetParams(node, allocation);
                    let allocation = parameters("cuGraphMemAllocNodeGetParams", get)?;
                    self.allocations.push(allocation.dptr..allocation.dptr + allocation.bytesize as u64);
                    properties.push(property("the allocation's size", allocation.bytesize));
                }
                _ => {}
            }
        }
        Ok(properties)
    }

    /// A value that may be an address.
    fn word(&self, word: u64) -> String {
        match self.allocations.iter().rposition(|allocation| allocation.contains(&word)) {
            Some(index) => format!("byte {} of its allocation {}", word - self.allocations[index].start, index + 1),
            None => format!("{word:#x}"),
        }
    }

    fn copy(&self, copy: &sys::CUDA_MEMCPY3D) -> [(String, String); 4] {
        let side = |kind, (host, device): (usize, u64), offset: [usize; 3]| {
            let start = self.word(if kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST { host as u64 } else { device });
            if offset == [0; 3] { start } else { format!("{offset:?} from {start}") }
        };
        let (from, to) = ([copy.srcXInBytes, copy.srcY, copy.srcZ], [copy.dstXInBytes, copy.dstY, copy.dstZ]);
        let pitches = [copy.srcPitch, copy.srcHeight, copy.dstPitch, copy.dstHeight];
        [
            property("the copy's source", side(copy.srcMemoryType, (copy.srcHost.addr(), copy.srcDevice), from)),
            property("the copy's target", side(copy.dstMemoryType, (copy.dstHost.addr(), copy.dstDevice), to)),
            property("the copy's size", format_args!("{:?}", [copy.WidthInBytes, copy.Height, copy.Depth])),
            property("the copy's layout", format_args!("{pitches:?}")),
        ]
    }

    /// # Safety
    /// - `launch` is what the driver says of a live node.
    unsafe fn launch(&self, launch: &sys::CUDA_KERNEL_NODE_PARAMS) -> Result<Properties> {
        // SAFETY: the caller's duty.
        let (kernel, values) = unsafe { (self.kernel_name(launch), self.parameter_values(launch)?) };
        let of_kernel = |what: &str, value: String| (format!("{what} of kernel {kernel}"), value);
        let mut properties = vec![
            property(
                "the kernel",
                format_args!("{kernel} ({:p})", if launch.func.is_null() { launch.kern.cast() } else { launch.func }),
            ),
            of_kernel("the grid", format!("{:?}", [launch.gridDimX, launch.gridDimY, launch.gridDimZ])),
            of_kernel("the block", format!("{:?}", [launch.blockDimX, launch.blockDimY, launch.blockDimZ])),
            of_kernel("the shared memory", launch.sharedMemBytes.to_string()),
        ];
        for (index, value) in values.into_iter().enumerate() {
            for (offset, bytes) in (0..).step_by(8).zip(value.chunks(8)) {
                let mut word = [0; 8];
                word[..bytes.len()].copy_from_slice(bytes);
                let part = if value.len() > 8 { format!("the word at byte {offset} in ") } else { String::new() };
                properties.push(of_kernel(&format!("{part}parameter {index}"), self.word(u64::from_le_bytes(word))));
            }
        }
        Ok(properties)
    }

    /// # Safety
    /// - As for [`launch`](Self::launch).
    unsafe fn kernel_name(&self, launch: &sys::CUDA_KERNEL_NODE_PARAMS) -> String {
        let mut name = null();
        // SAFETY: the caller's duty; and a name is a C string that lasts as long as its function.
        unsafe {
            match &self.driver.reflection {
                Some(reflection) if (reflection.function_name)(&mut name, launch.func) == CUresult::CUDA_SUCCESS => {
                    format!("{:?}", CStr::from_ptr(name))
                }
                _ => "without a name".to_owned(),
            }
        }
    }

    /// The bytes of each parameter. There are none if the driver does not tell their sizes.
    ///
    /// # Safety
    /// - As for [`launch`](Self::launch).
    unsafe fn parameter_values<'l>(&self, launch: &'l sys::CUDA_KERNEL_NODE_PARAMS) -> Result<Vec<&'l [u8]>> {
        let Some(reflection) = self.driver.reflection.as_ref().filter(|_| !launch.func.is_null()) else {
            return Ok(Vec::new());
        };
        // SAFETY: the caller's duty. The node owns a copy of each parameter, in one of the two forms that a launch takes.
        unsafe {
            let packed = packed_parameters(launch.extra);
            let value = |(index, bytes): (usize, Range<usize>)| match launch.kernelParams.is_null() {
                false => Some(std::slice::from_raw_parts(launch.kernelParams.add(index).read().cast(), bytes.len())),
                true => packed.get(bytes),
            };
            Ok(reflection.parameters(launch.func)?.into_iter().enumerate().map_while(value).collect())
        }
    }
}

/// The buffer that a launch's `extra` list names, or an empty one.
///
/// # Safety
/// - `extra` is null, or such a list, which lives for `'l`.
unsafe fn packed_parameters<'l>(mut extra: *mut *mut c_void) -> &'l [u8] {
    // `CU_LAUNCH_PARAM_BUFFER_POINTER` and `_SIZE`. Each is followed by its value, and a null ends the list.
    const POINTER: usize = 1;
    const SIZE: usize = 2;
    let (mut start, mut len) = (null::<u8>(), 0);
    // SAFETY: the caller's duty.
    unsafe {
        while !extra.is_null() && !extra.read().is_null() {
            match (extra.read().addr(), extra.add(1).read()) {
                (POINTER, value) => start = value.cast(),
                (SIZE, value) => len = value.cast::<usize>().read(),
                _ => {}
            }
            extra = extra.add(2);
        }
        if start.is_null() { &[] } else { std::slice::from_raw_parts(start, len) }
    }
}
