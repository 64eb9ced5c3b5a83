//! Executable graphs, and their launches.

use std::{
    ffi::c_char,
    sync::{Arc, Mutex},
};

use foldhash::HashSet;

use super::{
    GraphMemory, capture,
    plan::{Plan, Schedule, Step},
    store::store,
    task::Task,
    user_objects::UserObject,
};
use crate::{
    abi::{Handle, Handles, Out, Result, Status, export, require},
    context::Context,
    engine::{Command, HostFunction, OperationName, Origin, Run, Submitted, Timeline, Work},
    lock,
    report::CallSite,
    stream::Stream,
};

export! {
    cuGraphInstantiate | cuGraphInstantiate_v2
        (executable: Out<Handle>, graph: Handle, culprit: Out<Handle>, log: Out<c_char>, log_bytes: usize) => {
        (0..log_bytes.min(1)).for_each(|_| log.set_if_wanted(0));
        let mut outcome = Outcome::default();
        let result = executable.set_with(|| instantiate(graph, 0, &mut outcome));
        culprit.set_if_wanted(outcome.culprit);
        result
    };
    cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) =>
        executable.set_with(|| instantiate(graph, flags, &mut Outcome::default()));
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz (executable: Out<Handle>, graph: Handle, parameters: Out<Parameters>) =>
        instantiate_with(&executable, graph, &parameters);
    cuGraphExecGetFlags(executable: Handle, flags: Out<u64>) => flags.set(lock(&*EXECUTABLES.get(executable)?).flags & !USE_NODE_PRIORITY);
    cuGraphExecDestroy(executable: Handle) => EXECUTABLES.remove(executable).map(drop);
    cuGraphUpload | cuGraphUpload_ptsz (executable: Handle, stream: Handle) => submit(executable, stream, false);
    cuGraphLaunch | cuGraphLaunch_ptsz (executable: Handle, stream: Handle) => submit(executable, stream, true);
}

/// Values of `CUgraphInstantiate_flags`.
const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
const USE_NODE_PRIORITY: u64 = 8;

/// Values of `CUgraphInstantiateResult`.
const ERROR: u32 = 1;
const INVALID_STRUCTURE: u32 = 2;
const NODE_OPERATION_NOT_SUPPORTED: u32 = 3;

pub(super) static EXECUTABLES: Handles<Mutex<Executable>> = Handles::new(Status::INVALID_VALUE);

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
struct Parameters {
    flags: u64,
    upload_stream: Handle,
    outcome: Outcome,
}

#[derive(Default)]
#[repr(C)]
struct Outcome {
    culprit: Handle,
    result: u32,
}

pub(super) struct Executable {
    pub(super) plan: Plan,
    schedule: Schedule,
    flags: u64,
    /// With the context of the stream that it was last launched on, whose faults stop them.
    lanes: Option<(Arc<Context>, Vec<Timeline>)>,
    last_launch: Option<Submitted>,
    pub(super) user_objects: Arc<UserObjects>,
    /// Its graph watches this.
    _instance: Arc<()>,
}

/// As the end of a launch, it keeps them alive until then.
pub(super) struct UserObjects(pub(super) Vec<Arc<UserObject>>);

impl Work for UserObjects {
    fn name(&self) -> OperationName {
        OperationName::Other("the end of a graph")
    }

    fn run(&self, _: &mut Run<'_>) -> Result {
        Ok(())
    }
}

fn instantiate_with(executable: &Out<Handle>, graph: Handle, parameters: &Out<Parameters>) -> Result {
    let (Parameters { flags, upload_stream, .. }, mut outcome) = (parameters.get()?, Outcome::default());
    let result = executable.set_with(|| {
        let executable = instantiate(graph, flags & !UPLOAD, &mut outcome)?;
        if flags & UPLOAD != 0 {
            submit(executable, upload_stream, false).inspect_err(|_| _ = EXECUTABLES.remove(executable))?;
        }
        Ok(executable)
    });
    if result.is_err() {
        outcome.result = outcome.result.max(ERROR);
    }
    parameters.set(Parameters { flags, upload_stream, outcome }).and(result)
}

fn instantiate(handle: Handle, flags: u64, outcome: &mut Outcome) -> Result<Handle> {
    Context::current()?;
    let is_for_device = flags & DEVICE_LAUNCH != 0;
    require(flags & !(if is_for_device { DEVICE_LAUNCH } else { AUTO_FREE_ON_LAUNCH } | USE_NODE_PRIORITY) == 0)?;
    let mut store = store();
    let graph = store.graph(handle)?;
    if graph.is_being_captured {
        return Err(Status::STREAM_CAPTURE_UNSUPPORTED);
    }
    if graph.instance.strong_count() > 0 || graph.is_child {
        graph.refuse_memory()?;
    }
    let mut blame = |culprit, result| {
        *outcome = Outcome { culprit, result };
        Status::INVALID_VALUE
    };
    let plan = Plan::of(&store, handle)?;
    let schedule = plan.schedule().map_err(|node| blame(node, INVALID_STRUCTURE))?;
    if is_for_device {
        let suits_device = |task: &Task| task.is_device_work() || matches!(task, Task::Child(_) | Task::Empty);
        if let Some(step) = plan.steps.iter().find(|step| !suits_device(&step.task)) {
            return Err(blame(step.node, NODE_OPERATION_NOT_SUPPORTED));
        }
        require(plan.steps.iter().any(|step| step.task.is_device_work()))?;
    }
    let (user_objects, instance) = (UserObjects(store.user_objects_within(handle)).into(), Arc::new(()));
    store.graph_mut(handle)?.instance = Arc::downgrade(&instance);
    let executable =
        Executable { plan, schedule, flags, lanes: None, last_launch: None, user_objects, _instance: instance };
    Ok(EXECUTABLES.add(Mutex::new(executable)))
}

/// An upload takes the same place in the order as a launch, and runs nothing.
fn submit(executable: Handle, stream: Handle, is_launch: bool) -> Result {
    let (executable, stream, site) = (EXECUTABLES.get(executable)?, Stream::get(stream)?, CallSite::capture());
    capture::refuse_use(&stream)?;
    stream.wait_for_room()?;
    let mut executable = lock(&executable);
    if is_launch {
        executable.check_memory()?;
    }
    let last_launch = executable.last_launch.take();
    let fork = |start: &Submitted| if is_launch { executable.submit_nodes(&stream, start, site) } else { Vec::new() };
    executable.last_launch = Some(stream.fork_and_join(site, last_launch.as_slice(), fork));
    drop(executable);
    Submitted::catch_up();
    Ok(())
}

impl Executable {
    pub(super) fn uses_node_priority(&self) -> bool {
        self.flags & USE_NODE_PRIORITY != 0
    }

    /// Refuses to allocate what is allocated, or to free what is not.
    fn check_memory(&self) -> Result {
        let mut allocated = HashSet::<*const GraphMemory>::default();
        for step in &self.plan.steps {
            if let Task::Allocate(memory) = &step.task {
                require(!memory.is_allocated() || self.flags & AUTO_FREE_ON_LAUNCH != 0)?;
                allocated.insert(Arc::as_ptr(memory));
            }
        }
        self.plan.steps.iter().try_for_each(|step| match &step.task {
            Task::Free(memory) => require(memory.is_allocated() || allocated.contains(&Arc::as_ptr(memory))),
            _ => Ok(()),
        })
    }

    /// Gives the last operation of each lane.
    fn submit_nodes(&mut self, stream: &Stream, start: &Submitted, site: CallSite) -> Vec<Submitted> {
        let Schedule { slots, lane_ends } = &self.schedule;
        self.lanes.take_if(|(context, _)| !Arc::ptr_eq(context, &stream.context));
        let (_, lanes) = self.lanes.get_or_insert_with(|| {
            (stream.context.clone(), lane_ends.iter().map(|_| Timeline::new(&stream.context.fault)).collect())
        });
        let mut submitted: Vec<Submitted> = Vec::with_capacity(slots.len());
        for slot in slots {
            let step = slot.step.map(|step| &self.plan.steps[step]).filter(|step| step.is_enabled);
            let last = submit_step(step, |command, also_after| {
                let origin =
                    Origin { graph_launch: Some(site), ..Origin::at(&command, step.map_or(site, |step| step.site)) };
                let after = slot.after.iter().map(|slot| &submitted[*slot]).chain(slot.is_root.then_some(start));
                lanes[slot.lane].submit(command, (origin, &stream.label), after.chain(&also_after))
            });
            submitted.push(last);
        }
        let mut ends = Vec::from_iter(lane_ends.iter().map(|slot| submitted[*slot].clone()));
        if let Some(lane) = lanes.first().filter(|_| !self.user_objects.0.is_empty()) {
            let command = Command::Work(self.user_objects.clone());
            let origin = Origin::at(&command, site);
            ends = vec![lane.submit(command, (origin, &stream.label), &ends)];
        }
        ends
    }
}

/// `submit` appends a command to the step's lane, behind one more operation if it is given one.
fn submit_step(step: Option<&Step>, submit: impl Fn(Command, Option<Submitted>) -> Submitted) -> Submitted {
    match step.map_or(&Task::Empty, |step| &step.task) {
        Task::Kernel(kernel) => submit(Command::Work(kernel.launch.clone()), None),
        Task::Copy(copy) => submit(Command::Work(copy.clone()), None),
        Task::Fill(fill) => submit(Command::Work(fill.clone()), None),
        Task::Host(function, data) => submit(Command::Host(HostFunction::Plain(*function, *data)), None),
        Task::Child(_) | Task::Empty => submit(Command::Marker, None),
        Task::WaitEvent(_, event) => submit(Command::Marker, event.record()),
        Task::RecordEvent(_, event) => {
            let record = submit(Command::Marker, None);
            event.set_record(record.clone());
            record
        }
        Task::Allocate(memory) => memory.submit_allocation(submit),
        Task::Free(memory) => memory.submit_free(|free| submit(free, None)),
        Task::MemoryOperations(batch) => batch
            .commands
            .iter()
            .fold(None, |_, command| Some(submit(command.clone(), None)))
            .expect("no batch is empty"),
    }
}
