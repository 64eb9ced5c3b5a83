//! Nodes that launch a kernel, and their attributes.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    nodes::{add, read_task, set},
    task::Task,
    update::patch,
};
use crate::{
    abi::{Handle, In, Out, Result, Status, export, require},
    context::Context,
    kernel::{Function, KernelLaunch, Shape},
    report,
    stream::Stream,
};

export! {
    cuGraphAddKernelNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, kernel: In<OldParameters>) =>
        add(&node, graph, (&after, count), KernelParameters::from(kernel.get()?).task()?);
    cuGraphAddKernelNode_v2(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, kernel: In<KernelParameters>) =>
        add(&node, graph, (&after, count), kernel.get()?.task()?);
    cuGraphKernelNodeSetParams(node: Handle, kernel: In<OldParameters>) => set(node, KernelParameters::from(kernel.get()?).task()?);
    cuGraphKernelNodeSetParams_v2(node: Handle, kernel: In<KernelParameters>) => set(node, kernel.get()?.task()?);
    cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, kernel: In<OldParameters>) =>
        patch(executable, node, KernelParameters::from(kernel.get()?).task()?);
    cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, kernel: In<KernelParameters>) =>
        patch(executable, node, kernel.get()?.task()?);
    cuGraphKernelNodeGetParams(node: Handle, parameters: Out<OldParameters<*const usize>>) =>
        read_task!(node, Task::Kernel(kernel) => parameters.set(kernel.parameters().old));
    cuGraphKernelNodeGetParams_v2(node: Handle, parameters: Out<KernelParameters<*const usize>>) =>
        read_task!(node, Task::Kernel(kernel) => parameters.set(kernel.parameters()));
    cuGraphKernelNodeGetAttribute(node: Handle, id: u32, value: Out<u32>) =>
        read_task!(node, Task::Kernel(kernel) => kernel.tell_attribute(id, &value));
    cuGraphKernelNodeSetAttribute(node: Handle, id: u32, value: In<u32>) =>
        read_task!(node, Task::Kernel(kernel) => kernel.set_attribute(id, value.to_vec(words_of_attribute(id)?)?));
    cuGraphKernelNodeCopyAttributes(to: Handle, from: Handle) => {
        let from = read_task!(from, Task::Kernel(kernel) => Ok(kernel.clone()))?;
        read_task!(to, Task::Kernel(kernel) => kernel.clone().with_attributes_of(&from).map(|changed| *kernel = changed))
    };
}

/// Values of `CUlaunchAttributeID`.
const COOPERATIVE: u32 = 2;
const CLUSTER_DIMENSION: u32 = 4;
const PRIORITY: u32 = 8;
const DEVICE_UPDATABLE: u32 = 13;

/// How much of a `CUlaunchAttributeValue` an attribute of a node uses.
fn words_of_attribute(id: u32) -> Result<usize> {
    const ACCESS_POLICY_WINDOW: u32 = 1;
    const PREFERRED_CLUSTER_DIMENSION: u32 = 11;
    match id {
        ACCESS_POLICY_WINDOW => Ok(7),
        CLUSTER_DIMENSION | PREFERRED_CLUSTER_DIMENSION => Ok(3),
        // The numbers are hints: for clusters, for domains of synchronization, and for shared memory.
        COOPERATIVE | PRIORITY | DEVICE_UPDATABLE | 5 | 9 | 10 | 14 => Ok(1),
        _ => Err(Status::INVALID_VALUE),
    }
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub(super) struct OldParameters<Pointer = In<usize>> {
    function: Handle,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    pointers: Pointer,
    extra: Pointer,
}

/// `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
pub(super) struct KernelParameters<Pointer = In<usize>> {
    old: OldParameters<Pointer>,
    /// A library's kernel, which counts if there is no function.
    kernel: Handle,
    context: Handle,
}

impl From<OldParameters> for KernelParameters {
    fn from(old: OldParameters) -> Self {
        Self { old, kernel: Handle::NULL, context: Handle::NULL }
    }
}

impl KernelParameters {
    pub(super) fn task(self) -> Result<Task> {
        let OldParameters { function, blocks, threads, shared_bytes, pointers, extra } = self.old;
        let function = if function == Handle::NULL { self.kernel } else { function };
        require(function != Handle::NULL)?;
        let function = Function::resolve(function, || Context::get_or_current(self.context))?;
        let shape = Shape { blocks, threads, shared_bytes, is_cooperative: false };
        Ok(Task::Kernel(KernelNode::new(KernelLaunch::new(function, shape, &pointers.cast(), &extra)?.into())))
    }
}

/// A launch's arguments in the form of `kernelParams`.
struct ArgumentList {
    _values: Vec<Vec<u128>>,
    addresses: Vec<usize>,
}

impl ArgumentList {
    fn of(launch: &KernelLaunch) -> Self {
        let word = |bytes: &[u8]| u128::from_ne_bytes(std::array::from_fn(|index| *bytes.get(index).unwrap_or(&0)));
        let values = Vec::from_iter(launch.arguments().map(|bytes| Vec::from_iter(bytes.chunks(16).map(word))));
        Self { addresses: values.iter().map(|value| value.as_ptr().expose_provenance()).collect(), _values: values }
    }
}

#[derive(Clone)]
pub(super) struct KernelNode {
    pub(super) launch: Arc<KernelLaunch>,
    /// Those that are not all zeros. Only cooperation changes how the kernel runs.
    attributes: BTreeMap<u32, Vec<u32>>,
    /// It is made when the program asks for it, and lasts until the node changes.
    argument_list: Option<Arc<ArgumentList>>,
}

impl KernelNode {
    fn new(launch: Arc<KernelLaunch>) -> Self {
        Self { launch, attributes: BTreeMap::new(), argument_list: None }
    }

    pub(super) fn captured(launch: Arc<KernelLaunch>, stream: &Stream) -> Self {
        let attributes = [(COOPERATIVE, launch.shape.is_cooperative.into()), (PRIORITY, stream.priority() as u32)];
        let attributes = attributes.into_iter().filter(|(_, value)| *value != 0).map(|(id, value)| (id, vec![value]));
        Self { attributes: attributes.collect(), ..Self::new(launch) }
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.launch.function.module.context
    }

    pub(super) fn priority(&self) -> i32 {
        self.attributes.get(&PRIORITY).map_or(0, |value| value[0] as i32)
    }

    pub(super) fn with_attributes_of(mut self, other: &Self) -> Result<Self> {
        self.set_cooperative(other.launch.shape.is_cooperative)?;
        Ok(Self { attributes: other.attributes.clone(), ..self })
    }

    fn set_cooperative(&mut self, is_cooperative: bool) -> Result {
        if is_cooperative != self.launch.shape.is_cooperative {
            self.launch = Arc::new(KernelLaunch::clone(&self.launch).with_cooperation(is_cooperative)?);
        }
        Ok(())
    }

    fn set_attribute(&mut self, id: u32, value: Vec<u32>) -> Result {
        let is_set = value.iter().any(|word| *word != 0);
        match id {
            COOPERATIVE => self.set_cooperative(is_set)?,
            DEVICE_UPDATABLE if is_set => {
                return Err(report::unsupported("CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE"));
            }
            _ => {}
        }
        _ = if is_set { self.attributes.insert(id, value) } else { self.attributes.remove(&id) };
        Ok(())
    }

    fn tell_attribute(&self, id: u32, value: &Out<u32>) -> Result {
        let word = |index| self.attributes.get(&id).map_or(0, |words: &Vec<u32>| words[index]);
        (0..words_of_attribute(id)?).try_for_each(|index| value.set_at(index, word(index)))
    }

    fn parameters(&mut self) -> KernelParameters<*const usize> {
        let list = self.argument_list.get_or_insert_with(|| ArgumentList::of(&self.launch).into());
        let (pointers, extra) =
            (list.addresses.first().map_or(std::ptr::null(), |_| list.addresses.as_ptr()), std::ptr::null());
        let Shape { blocks, threads, shared_bytes, .. } = self.launch.shape;
        let old =
            OldParameters { function: self.launch.function.handle, blocks, threads, shared_bytes, pointers, extra };
        KernelParameters { old, kernel: Handle::NULL, context: self.context().handle }
    }
}
