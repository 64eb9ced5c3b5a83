//! Contexts, and each thread's stack of them.

mod configuration;
mod primary;

use std::{
    cell::RefCell,
    collections::BTreeSet,
    mem::ManuallyDrop,
    sync::{Arc, Mutex},
};

use configuration::Configuration;
pub(crate) use primary::PrimaryContext;
use smallvec::SmallVec;

use crate::{
    abi::{Handle, Handles, In, Out, Result, Status, export, require},
    device::{self, Device},
    engine::ContextFault,
    event,
    graph::capture,
    lock,
    memory::{Free, MemoryKind, table},
    report::{self, CallSite},
    stream::{self, Streams},
};

export! {
    cuCtxCreate | cuCtxCreate_v2 (context: Out<Handle>, flags: u32, device: i32) => context.set_with(|| create(flags, device));
    cuCtxCreate_v3(context: Out<Handle>, _affinities: In<u8>, count: i32, flags: u32, device: i32) =>
        context.set_with(|| refuse_affinities(count != 0).and_then(|()| create(flags, device)));
    cuCtxCreate_v4(context: Out<Handle>, parameters: In<CreateParameters>, flags: u32, device: i32) =>
        context.set_with(|| refuse_affinities(parameters.get().is_ok_and(|it| it.has_any())).and_then(|()| create(flags, device)));
    cuCtxDestroy | cuCtxDestroy_v2 (context: Handle) => destroy(context);
    cuCtxGetCurrent(context: Out<Handle>) => context.set(current_handle());
    cuCtxSetCurrent(context: Handle) => set_current(context);
    cuCtxPushCurrent | cuCtxPushCurrent_v2 (context: Handle) => push(context);
    cuCtxPopCurrent | cuCtxPopCurrent_v2 (context: Out<Handle>) => pop().map(|popped| context.set_if_wanted(popped));
    cuCtxGetDevice(device: Out<i32>) => device.set(device_of(Handle::NULL)?);
    cuCtxGetDevice_v2(device: Out<i32>, context: Handle) => device.set(device_of(context)?);
    cuCtxGetId(context: Handle, id: Out<u64>) => id.set(Context::get_or_current(context)?.id.0);
    cuCtxGetApiVersion(context: Handle, version: Out<u32>) => Context::get_or_current(context).and_then(|_| version.set(API_VERSION));
    cuCtxSynchronize() => synchronize(&*Context::current()?);
    cuCtxSynchronize_v2(context: Handle) => synchronize(&*Context::get_or_current(context)?);
    cuCtxEnablePeerAccess(peer: Handle, flags: u32) => enable_peer_access(peer, flags);
    cuCtxDisablePeerAccess(peer: Handle) => disable_peer_access(peer);
}

const API_VERSION: u32 = 3020;

/// `CUctxCreateParams`.
#[repr(C)]
struct CreateParameters {
    affinities: In<u8>,
    affinity_count: i32,
    graphics: In<u8>,
}

impl CreateParameters {
    fn has_any(&self) -> bool {
        (!self.affinities.is_null() && self.affinity_count != 0) || !self.graphics.is_null()
    }
}

static CONTEXTS: Handles<Context> = Handles::new(Status::INVALID_CONTEXT);

thread_local! {
    /// It has no destructor, as a program may call from the destructors of its own.
    static STACK: RefCell<ManuallyDrop<SmallVec<[Handle; 8]>>> =
        const { RefCell::new(ManuallyDrop::new(SmallVec::new_const())) };
}

pub(crate) struct Context {
    /// A primary context has the same one after a reset.
    pub(crate) handle: Handle,
    id: Handle,
    pub(crate) device: &'static Device,
    pub(crate) fault: Arc<ContextFault>,
    pub(crate) streams: Mutex<Streams>,
    configuration: Mutex<Configuration>,
    /// The contexts whose memory its kernels can reach.
    peers: Mutex<BTreeSet<Handle>>,
}

impl Context {
    fn open(handle: Handle, device: &'static Device, flags: u32) -> Result<Arc<Self>> {
        device.fault.check()?;
        let context = Arc::new(Self {
            handle,
            id: Handle::unique(),
            device,
            fault: ContextFault::new(&device.fault),
            streams: Mutex::default(),
            configuration: Mutex::new(Configuration::new(flags)),
            peers: Mutex::default(),
        });
        CONTEXTS.insert(handle, context.clone());
        Ok(context)
    }

    pub(crate) fn get(handle: Handle) -> Result<Arc<Self>> {
        CONTEXTS.get(handle)
    }

    pub(crate) fn all() -> Vec<Arc<Self>> {
        CONTEXTS.all()
    }

    /// This thread's context, or its sticky fault.
    pub(crate) fn current() -> Result<Arc<Self>> {
        Self::current_even_if_faulted().and_then(|context| context.fault.check().map(|()| context))
    }

    fn current_even_if_faulted() -> Result<Arc<Self>> {
        match current_handle() {
            Handle::NULL => Err(Status::INVALID_CONTEXT),
            handle => Self::get(handle).or(Err(Status::CONTEXT_IS_DESTROYED)),
        }
    }

    pub(crate) fn get_or_current(handle: Handle) -> Result<Arc<Self>> {
        if handle == Handle::NULL { Self::current_even_if_faulted() } else { Self::get(handle) }
    }

    pub(crate) fn has_peer(&self, context: Handle) -> bool {
        lock(&self.peers).contains(&context)
    }

    /// Blocks until all its work so far is done. What the host submits from then on follows that.
    pub(crate) fn synchronize(&self) -> Result {
        let tails = lock(&self.streams).unobserved_tails();
        tails.iter().try_for_each(|tail| tail.synchronize())?;
        self.fault.check()
    }

    /// Blocks in the same way, for a call that the manual does not promise to. It orders nothing.
    pub(crate) fn block_until_idle(&self) -> Result {
        let tails = lock(&self.streams).unobserved_tails();
        tails.iter().try_for_each(|tail| tail.block())?;
        self.fault.check()
    }

    /// Lets its work end, and then destroys all that it owns.
    fn close(&self) {
        // After a fault there is no work to wait for.
        _ = self.synchronize();
        self.fault.stop_work();
        _ = CONTEXTS.remove(self.handle);
        capture::abandon_all_of(self);
        stream::destroy_all_of(self);
        event::destroy_all_of(self);
        crate::kernel::destroy_all_of(self);
        for allocation in table::all_where(|it| it.context == self.handle && !it.is_free_requested()) {
            match allocation.kind {
                MemoryKind::Registered { .. } => table::remove(&allocation),
                _ => table::retire(&allocation, Free { site: CallSite::capture(), operation: None }),
            }
        }
    }
}

fn synchronize(context: &Context) -> Result {
    capture::refuse_in_context(context).and_then(|()| context.synchronize())
}

fn refuse_affinities(has_any: bool) -> Result {
    if has_any { Err(report::unsupported("a context with an execution affinity or for graphics")) } else { Ok(()) }
}

fn create(flags: u32, device: i32) -> Result<Handle> {
    let handle = Context::open(Handle::unique(), device::get(device)?, configuration::valid_flags(flags)?)?.handle;
    push(handle).map(|()| handle)
}

fn destroy(handle: Handle) -> Result {
    require(handle != Handle::NULL)?;
    let context = Context::get(handle)?;
    if primary::is_primary(handle) {
        return Err(Status::INVALID_CONTEXT);
    }
    context.close();
    if current_handle() == handle {
        pop()?;
    }
    Ok(())
}

fn current_handle() -> Handle {
    STACK.with_borrow(|stack| stack.last().copied().unwrap_or_default())
}

fn device_of(handle: Handle) -> Result<i32> {
    let if_primary =
        |refusal| primary::device_of(if handle == Handle::NULL { current_handle() } else { handle }).ok_or(refusal);
    Context::get_or_current(handle)
        .map(|context| context.device.ordinal)
        .or_else(if_primary)
        .map(|ordinal| ordinal as i32)
}

/// A primary context can be current while it is not active.
fn check_exists(handle: Handle) -> Result {
    Context::get(handle).map(drop).or_else(|refusal| if primary::is_primary(handle) { Ok(()) } else { Err(refusal) })
}

fn set_current(handle: Handle) -> Result {
    let replacement = (handle != Handle::NULL).then(|| check_exists(handle).map(|()| handle)).transpose()?;
    STACK.with_borrow_mut(|stack| {
        stack.pop();
        stack.extend(replacement);
    });
    Ok(())
}

fn push(handle: Handle) -> Result {
    require(handle != Handle::NULL)?;
    check_exists(handle).map(|()| STACK.with_borrow_mut(|stack| stack.push(handle)))
}

fn pop() -> Result<Handle> {
    STACK.with_borrow_mut(|stack| stack.pop()).ok_or(Status::INVALID_CONTEXT)
}

fn enable_peer_access(peer: Handle, flags: u32) -> Result {
    let (context, peer) = (Context::current()?, Context::get(peer)?);
    require(flags == 0)?;
    if peer.device.ordinal == context.device.ordinal {
        return Err(Status::PEER_ACCESS_UNSUPPORTED);
    }
    if lock(&context.peers).insert(peer.handle) { Ok(()) } else { Err(Status::PEER_ACCESS_ALREADY_ENABLED) }
}

fn disable_peer_access(peer: Handle) -> Result {
    let (context, peer) = (Context::current()?, Context::get(peer)?);
    // Kernels that were launched with the access keep it.
    context.block_until_idle()?;
    if lock(&context.peers).remove(&peer.handle) { Ok(()) } else { Err(Status::PEER_ACCESS_NOT_ENABLED) }
}
