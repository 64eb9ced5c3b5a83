//! A block with the record of who uses it. All parts and views of a buffer share one.

use std::{
    mem::ManuallyDrop,
    panic::Location,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{Block, loan::ReturnOnDrop};
use crate::{
    backend::Backend,
    base::{Access, AccessSet, BufferName, ElementType, Error, Extent, Place, Result, bookkeeping, locks::SpinLock},
    engine::{
        DeviceCore,
        batch::Home,
        timeline::{DeferredFree, OpStatus, QueuePosition, Timeline},
    },
    order::{History, Position, Positions},
    sync::Token,
};

/// The memory of one buffer, with its history. Its drop frees the memory after the work that uses it.
pub(crate) struct Allocation<B: Backend> {
    /// Taken by `drop`, which knows when it may be freed.
    pub(crate) block: ManuallyDrop<Block<B>>,
    pub(crate) bytes: usize,
    /// The order in which several are locked. Unlike that of addresses, it is the same in every run, as loom needs.
    pub(crate) serial: u64,
    pub(crate) state: SpinLock<AllocationState<B>>,
    pub(crate) device: Arc<DeviceCore<B>>,
    /// For a buffer that was made in a batch.
    home: Option<Home<B>>,
}

/// What an allocation's lock guards.
pub(crate) struct AllocationState<B: Backend> {
    pub(crate) history: History<Timeline<B>>,
    /// Each with the place where it was taken.
    pub(super) guards: AccessSet<&'static Location<'static>>,
    /// A graph has it, so a replay can use it whatever is borrowed.
    pub(crate) was_recorded: bool,
    pub(crate) is_read_only: bool,
    pub(crate) name: BufferName,
}

impl<B: Backend> AllocationState<B> {
    /// Whether such an access of `timeline` can neither be refused nor meet another queue's work.
    #[inline(always)]
    pub(crate) fn is_private(&self, access: Access, timeline: &Arc<Timeline<B>>) -> bool {
        self.guards.is_empty() && !self.is_read_only && self.history.is_private(access, timeline)
    }

    #[inline]
    pub(crate) fn check_writable(&self, access: Access) -> Result<()> {
        if self.is_read_only && access != Access::Read {
            return Err(Error::ReadOnly { buffer: self.name.to_string() });
        }
        Ok(())
    }

    /// Refuses a change to read-only memory, and an access that conflicts with a guard.
    #[inline(always)]
    pub(crate) fn check_access(&self, extent: &Extent, access: Access) -> Result<()> {
        self.check_writable(access)?;
        match self.guards.conflict(extent, access) {
            Some((_, taken_at)) => Err(Error::Guarded { buffer: self.name.to_string(), taken_at }),
            None => Ok(()),
        }
    }
}

impl<B: Backend> Allocation<B> {
    pub(crate) fn new(
        device: &Arc<DeviceCore<B>>,
        block: Block<B>,
        layout: (ElementType, usize),
        allocated_at: &'static Location<'static>,
    ) -> Arc<Self> {
        Self::with_home(device, (block, None), layout, allocated_at)
    }

    #[inline]
    pub(crate) fn with_home(
        device: &Arc<DeviceCore<B>>,
        (block, home): (Block<B>, Option<Home<B>>),
        (element, len): (ElementType, usize),
        allocated_at: &'static Location<'static>,
    ) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let name = BufferName { serial, given: None, allocated_at, element };
        let state = AllocationState {
            history: History::default(),
            guards: AccessSet::default(),
            was_recorded: false,
            is_read_only: false,
            name,
        };
        let block = ManuallyDrop::new(block);
        Arc::new(Self {
            block,
            bytes: element.size * len,
            serial,
            state: SpinLock::new(state),
            device: device.clone(),
            home,
        })
    }

    /// What reports call it.
    pub(crate) fn name(&self) -> String {
        self.state.lock().name.to_string()
    }

    /// Keeps `block` until the operations at `running` have finished.
    fn release_after(&self, mut block: Block<B>, running: &[QueuePosition<B>]) {
        if running.is_empty() {
            return;
        }
        block.count_as_dropped();
        running.iter().for_each(|position| self.device.timelines.note_wait_for(block.place, position));
        if let Some(last) = bookkeeping(|| follower_of_all(running)) {
            return last.queue.free_after(last.seq, DeferredFree::OneQueue(block));
        }
        let block = Arc::new(block);
        for position in running {
            position.queue.free_after(position.seq, DeferredFree::SeveralQueues(block.clone()));
        }
    }
}

/// The history's records follow all earlier accesses, so the block need only outlive them. That is why
/// an operation takes no reference to its buffers.
impl<B: Backend> Drop for Allocation<B> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        let mut running = Positions::default();
        self.state.lock().history.for_each_record(|record| {
            if !record.queue.frontier.has_completed(record.seq) {
                running.add(&record.queue, record.seq);
            }
        });
        let refused = match self.home.take() {
            Some(home) => home.take_back(block, &running),
            None => Some(block),
        };
        let Some(block) = refused else { return };
        let has_waiting_owner = block.is_on_loan() && block.place == Place::Device;
        self.release_after(block, &running);
        if has_waiting_owner && self.device.reactor_core().process.check().is_ok() {
            let last_work = Token::of_works(running.iter().cloned().map(Position::into_work).collect());
            last_work.keep(ReturnOnDrop::new(&self.device));
        }
    }
}

/// The one of `positions` that follows all the others, if there is one.
fn follower_of_all<B: Backend>(positions: &[QueuePosition<B>]) -> Option<&QueuePosition<B>> {
    if let [only] = positions {
        return Some(only);
    }
    positions.iter().find(|candidate| match candidate.queue.find(candidate.seq) {
        Ok(OpStatus::InFlight(op)) => positions.iter().all(|other| op.clock.covers(other.queue.frontier.id, other.seq)),
        _ => false,
    })
}
