//! One block of memory that a device can reach.

use std::{
    any::Any,
    collections::BTreeSet,
    ops::Range,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use gpu_stream_ptx::WrittenBytes;

use super::{
    advice::AdviceByPage,
    host_memory::READ_ONLY,
    pages::{GAP, Pages},
    pool::Pool,
};
use crate::{
    abi::{Handle, Result, Status},
    device::{Device, Reservation},
    engine::Operation,
    graph::GraphMemory,
    lock,
    races::History,
    report::CallSite,
};

/// A multiple of every system's page size.
const LARGEST_PAGE: u64 = 64 << 10;
/// An overrun into this much of the gap is a finding but no fault. A GPU maps whole pages, so it seldom notices one.
const PADDING: u64 = 64 << 10;
/// New device memory starts with junk, so that a missing write shows. More would commit pages that nothing may use.
const JUNK: (u8, usize) = (0xCD, 64 << 10);
/// How many copies back a race is looked for. They may form a cycle.
const MOST_COPIES_FOLLOWED: usize = 8;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Device,
    /// Allocated in stream order.
    Pooled {
        pool: Handle,
    },
    Managed,
    Pinned {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
    /// A `__device__` or `__constant__` variable.
    Variable {
        name: String,
        is_constant: bool,
        is_managed: bool,
    },
}

/// Who freed an allocation.
#[derive(Clone)]
pub(crate) struct Free {
    pub(crate) site: CallSite,
    /// `None` for the host.
    pub(crate) operation: Option<Arc<Operation>>,
}

impl From<&Arc<Operation>> for Free {
    fn from(operation: &Arc<Operation>) -> Self {
        Self { site: operation.origin.site, operation: Some(operation.clone()) }
    }
}

/// What the calls on memory keep with an allocation until it is freed.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) reservation: Option<Reservation>,
    pub(super) pool: Option<Arc<Pool>>,
    /// Whether each synchronous copy or fill of it blocks.
    pub(super) syncs_operations: bool,
    pub(super) advice: AdviceByPage,
    /// The contexts, but for its own, that have copied to or from it.
    pub(super) other_users: BTreeSet<Handle>,
}

enum Storage {
    Mapped(Pages),
    /// The program's or a module's, with whatever keeps it alive.
    Lent {
        _owner: Box<dyn Any + Send + Sync>,
    },
}

/// Its addresses are the host's. They stay valid while it lives, even once it is freed, unless they are the program's.
pub(crate) struct Allocation {
    pub(crate) addresses: Range<u64>,
    pub(crate) kind: MemoryKind,
    /// Counts from one.
    pub(crate) number: u64,
    pub(crate) device: usize,
    /// Null if it outlives all contexts, as pooled memory does.
    pub(crate) context: Handle,
    pub(crate) site: CallSite,
    /// `None` if all its bytes count as written, as the host can write them unseen.
    pub(crate) written: Option<WrittenBytes>,
    pub(crate) history: Mutex<History>,
    pub(super) notes: Mutex<Notes>,
    is_free_requested: AtomicBool,
    freed: Mutex<Option<Free>>,
    has_raced: AtomicBool,
    /// The source of the last copy that may have brought it unwritten bytes.
    copied_from: Mutex<Weak<Self>>,
    storage: Storage,
}

impl Allocation {
    /// New memory, on pages of its own. It is not yet in the table.
    pub(crate) fn new(kind: MemoryKind, bytes: usize, device: usize, context: Handle) -> Result<Self> {
        let mut pages = Pages::new(bytes)?;
        let (start, is_on_device) = (
            pages.bytes_mut().as_mut_ptr().expose_provenance() as u64,
            matches!(kind, MemoryKind::Device | MemoryKind::Pooled { .. }),
        );
        if is_on_device {
            pages.bytes_mut()[..bytes.min(JUNK.1)].fill(JUNK.0);
        }
        let allocation =
            Self::with_storage(kind, start..start + bytes as u64, (device, context), Storage::Mapped(pages));
        Ok(Self { written: is_on_device.then(|| WrittenBytes::new(start, bytes as u64)), ..allocation })
    }

    /// Memory that exists already. It is not yet in the table.
    ///
    /// # Safety
    /// - `addresses` are valid while `owner` lives, or are the program's and valid until it unregisters them.
    pub(crate) unsafe fn lent(
        kind: MemoryKind,
        addresses: Range<u64>,
        (device, context): (usize, Handle),
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self::with_storage(kind, addresses, (device, context), Storage::Lent { _owner: Box::new(owner) })
    }

    fn with_storage(
        kind: MemoryKind,
        addresses: Range<u64>,
        (device, context): (usize, Handle),
        storage: Storage,
    ) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            addresses,
            kind,
            number: COUNT.fetch_add(1, Relaxed) + 1,
            device,
            context,
            site: CallSite::capture(),
            written: None,
            history: Mutex::default(),
            notes: Mutex::default(),
            is_free_requested: AtomicBool::new(false),
            freed: Mutex::default(),
            has_raced: AtomicBool::new(false),
            copied_from: Mutex::default(),
            storage,
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }

    /// No other memory has an address from its start up to this.
    pub(super) fn end_with_gap(&self) -> u64 {
        self.addresses.end + if matches!(self.storage, Storage::Mapped(_)) { GAP as u64 } else { 0 }
    }

    /// Whether it is of a pool or a graph that lets `device` access it.
    pub(crate) fn is_shared_with(&self, device: &Device) -> bool {
        let pool = lock(&self.notes).pool.clone();
        pool.is_some_and(|pool| pool.is_accessible_from(device))
            || GraphMemory::starting_at(self.addresses.start).is_some_and(|memory| memory.is_shared_with(device))
    }

    pub(super) fn is_freed_by_host(&self) -> bool {
        lock(&self.freed).as_ref().is_some_and(|free| free.operation.is_none())
    }

    /// Then its addresses may be unmapped or in other use, so work that a graph has kept must leave them alone.
    pub(crate) fn is_unregistered(&self) -> bool {
        matches!(self.kind, MemoryKind::Registered { .. }) && self.is_freed_by_host()
    }

    pub(crate) fn is_registered_read_only(&self) -> bool {
        matches!(self.kind, MemoryKind::Registered { flags } if flags & READ_ONLY != 0)
    }

    /// Valid memory after its end, which belongs to nothing.
    pub(crate) fn padding(&self) -> Range<u64> {
        self.addresses.end..self.end_with_gap().min(self.addresses.end + PADDING)
    }

    pub(crate) fn is_visible_to_host(&self) -> bool {
        self.is_managed() || matches!(self.kind, MemoryKind::Pinned { .. } | MemoryKind::Registered { .. })
    }

    pub(crate) fn is_managed(&self) -> bool {
        matches!(self.kind, MemoryKind::Managed | MemoryKind::Variable { is_managed: true, .. })
    }

    /// Notes a call that frees it, now or in stream order. A second one is refused.
    pub(crate) fn request_free(&self) -> Result {
        if self.is_free_requested.swap(true, Relaxed) { Err(Status::INVALID_VALUE) } else { Ok(()) }
    }

    pub(crate) fn is_free_requested(&self) -> bool {
        self.is_free_requested.load(Relaxed)
    }

    /// The free, once it has taken place.
    pub(crate) fn freed(&self) -> Option<Free> {
        lock(&self.freed).clone()
    }

    /// From now on each access is a finding. Its pages go back to the system.
    pub(crate) fn mark_freed(&self, free: Free) {
        *lock(&self.freed) = Some(free);
        *lock(&self.notes) = Notes::default();
        if let Storage::Mapped(pages) = &self.storage {
            pages.discard_all();
        }
    }

    /// Zeroes most of `bytes` by giving their pages back to the system, and says which. Lent memory is left alone.
    pub(super) fn discard_pages_within(&self, bytes: &Range<u64>) -> Option<Range<u64>> {
        let Storage::Mapped(pages) = &self.storage else { return None };
        let whole = bytes.start.next_multiple_of(LARGEST_PAGE)..bytes.end - bytes.end % LARGEST_PAGE;
        let offset = |address: u64| (address - self.addresses.start) as usize;
        (!whole.is_empty() && pages.discard(offset(whole.start)..offset(whole.end))).then_some(whole)
    }

    /// Makes it like new, as each launch of a graph does with that graph's allocations.
    pub(crate) fn renew(&self) {
        if lock(&self.freed).take().is_some()
            && let Some(written) = &self.written
        {
            let Range { start, end } = self.addresses;
            written.copy(start, &WrittenBytes::new(start, end - start), start, end - start);
        }
    }

    pub(crate) fn note_race(&self) {
        self.has_raced.store(true, Relaxed);
    }

    pub(super) fn note_copy_from(&self, source: &Arc<Self>) {
        *lock(&self.copied_from) = Arc::downgrade(source);
    }

    /// Whether a race or a use after free, here or where it was copied from, may explain a read of unwritten bytes.
    pub(crate) fn has_raced(&self) -> bool {
        let source_of = |target: &Self| lock(&target.copied_from).upgrade();
        let sources = std::iter::successors(source_of(self), |target| source_of(target));
        self.has_raced.load(Relaxed) || sources.take(MOST_COPIES_FOLLOWED).any(|source| source.has_raced.load(Relaxed))
    }

    /// What a finding about a call at `user` calls it. Where one function makes many buffers, its callers tell them apart.
    pub(crate) fn name_for(&self, user: CallSite) -> String {
        let memory = match &self.kind {
            MemoryKind::Variable { name, .. } => return format!("the variable {name:?}"),
            MemoryKind::Device | MemoryKind::Pooled { .. } => "device",
            MemoryKind::Managed => "managed",
            MemoryKind::Pinned { .. } => "pinned",
            MemoryKind::Registered { .. } => "registered",
        };
        let [made_at, _] = CallSite::tell_apart([self.site, user]);
        format!("allocation {} ({} bytes of {memory} memory, made at {made_at})", self.number, self.len())
    }
}
