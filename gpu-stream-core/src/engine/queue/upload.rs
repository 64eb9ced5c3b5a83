//! Copying an ordinary slice to the device.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use arrayvec::ArrayVec;

use super::{
    Operation, QueueCore, WhenFull,
    staging::{HostRows, MOST_AT_ONCE, SLOT, slots_at_once},
};
use crate::{
    backend::{Attempt, Backend, FirstContents},
    base::{Access, ElementType, Error, Piece, Result, Site},
    engine::{
        Allocation, Command, Endpoint, QueuePosition, RunningCopy, copy_rows,
        memory::{Block, Heap, HostAccess, Span, Span2d},
    },
    sync::{Admission, Token},
};

/// Pinned memory for one piece of an upload, with its room in the queue's ring.
struct UploadSlot<'a, B: Backend> {
    piece: Piece,
    block: Block<B>,
    room: Admission<'a, QueuePosition<B>>,
}

/// A slot that the host is copying into. The fields are dropped in this order, so the copy ends first.
struct FillingSlot<'a, B: Backend> {
    copy: (RunningCopy, HostAccess<B>),
    slot: UploadSlot<'a, B>,
}

impl<B: Backend> QueueCore<B> {
    /// A new allocation with `bytes`, which are as many as `layout` has.
    pub(crate) fn upload_new(
        &self,
        site: Site<'_>,
        layout: (ElementType, usize),
        bytes: &[u8],
    ) -> Result<Arc<Allocation<B>>> {
        let write = |span: Span<'_, B>| self.upload(site, (bytes, bytes.len()), span.into());
        // SAFETY: the upload writes all of it.
        unsafe {
            match bytes.len() <= SLOT && self.is_batching() {
                true => self.alloc_temporary_with(site, layout, FirstContents::Written, write),
                false => self.alloc_with(site, layout, FirstContents::Written, write),
            }
        }
    }

    /// To every other operation it is one write. `bytes` has the target's rows, `pitch` apart.
    pub(crate) fn upload(&self, site: Site<'_>, (bytes, pitch): (&[u8], usize), target: Span2d<'_, B>) -> Result<()> {
        let source = HostRows::new(bytes, pitch, target.rows);
        let in_one_slot = || self.upload_pieces(site, source, target, [target.rows.as_piece()].into_iter());
        let in_slots = |target: Span2d<'_, B>| self.upload_pieces(site, source, target, target.rows.pieces(SLOT));
        if (1..=SLOT).contains(&target.bytes()) {
            return in_one_slot();
        }
        if target.bytes() == 0 && self.is_batching() {
            // SAFETY: the command touches nothing.
            return unsafe { self.defer_command(Operation { site, accesses: &[] }, &Command::NOTHING) }.map(drop);
        }
        // Orders or refuses the whole, before any of it is submitted.
        self.submit_empty(site, target, Access::Write)?;
        // The borrow keeps everything else from coming between two slots, except a graph's replay.
        if target.bytes() == 0 || !target.allocation.state.lock().was_recorded {
            return in_slots(target);
        }
        let packed = target.rows.packed();
        // SAFETY: the slots write all of it.
        match unsafe {
            self.alloc_with(site, (ElementType::BYTE, packed.bytes()), FirstContents::Written, |staged| {
                in_slots(staged.in_rows(packed))
            })
        } {
            Ok(staged) => self.copy_unbudgeted(site, Span::whole(&staged).in_rows(packed), target).map(drop),
            Err(Error::OutOfMemory { .. }) => in_one_slot(),
            Err(error) => Err(error),
        }
    }

    /// Each piece is one operation, through one pinned block.
    fn upload_pieces(
        &self,
        site: Site<'_>,
        source: HostRows,
        target: Span2d<'_, B>,
        pieces: impl Iterator<Item = Piece>,
    ) -> Result<()> {
        let (mut pieces, mut filling) = (pieces.peekable(), ArrayVec::<_, MOST_AT_ONCE>::new());
        loop {
            while let Some(&piece) = pieces.peek().filter(|_| filling.len() < slots_at_once(self.device())) {
                let slot = if filling.is_empty() { Some(self.wait_for_slot(piece)?) } else { self.slot_at_hand(piece) };
                let Some(slot) = slot else { break };
                filling.push(self.start_filling(source, slot)?);
                pieces.next();
            }
            let Some(FillingSlot { copy, slot }) = filling.pop_at(0) else { return Ok(()) };
            drop(copy);
            self.submit_slot(site, slot, target)?;
        }
    }

    fn wait_for_slot(&self, piece: Piece) -> Result<UploadSlot<'_, B>> {
        let room = self.admit(&self.stream.staging, Heap::<B>::pinned_size(piece.bytes()))?;
        Ok(UploadSlot { piece, block: self.device().pinned_block(piece.bytes())?, room })
    }

    /// Waiting for room or memory while holding other slots could deadlock with another upload.
    fn slot_at_hand(&self, piece: Piece) -> Option<UploadSlot<'_, B>> {
        let (device, size) = (self.device(), Heap::<B>::pinned_size(piece.bytes()));
        let room = self.stream.staging.try_admit(size).ok()?;
        let cached = || device.heap.cached_pinned_block(size);
        let swept = || {
            device.timelines.sweep_some();
            cached()
        };
        // Pinning is slow, and pays only for a whole slot, which the next pieces use again.
        let new = || (size == SLOT).then(|| device.heap.new_pinned_block(size, Attempt::First).ok()).flatten();
        Some(UploadSlot { piece, block: cached().or_else(swept).or_else(new)?, room })
    }

    fn start_filling<'a>(&self, source: HostRows, slot: UploadSlot<'a, B>) -> Result<FillingSlot<'a, B>> {
        let access = slot.block.host_access(0, slot.piece.bytes(), Access::Write)?;
        // SAFETY: the upload borrows the source until it has dropped the result. The block is pinned, as large as its
        // piece, and nobody else's.
        let copy = unsafe { self.device().staging_threads.start(source.copy_to_slot(slot.piece, slot.block.address)) };
        Ok(FillingSlot { copy: (copy, access), slot })
    }

    fn submit_slot(&self, site: Site<'_>, slot: UploadSlot<'_, B>, target: Span2d<'_, B>) -> Result<()> {
        let (UploadSlot { piece, block, room }, backend) = (slot, &*self.device().backend);
        let (is_deferred, target) = (target.bytes() <= SLOT && self.is_batching(), target.piece(piece));
        let submitted = self.within_budget(piece.bytes(), WhenFull::Block, || {
            let operation = Operation { site, accesses: &[target.with_access(Access::Write)] };
            let source = (block.region(0), target.rows.packed());
            // SAFETY: the target is this device's and has these rows; its claim orders it, and the block is kept below.
            let seq = unsafe {
                match is_deferred {
                    true => self.defer_command(
                        operation,
                        &Command::Copy { from: Endpoint::at(source), to: Endpoint::of(target) },
                    ),
                    false => self.submit(operation, |raw| copy_rows(backend, raw, source, target.region())),
                }
            }?;
            Ok((seq, seq))
        });
        self.keep_slot(submitted.as_ref().ok().copied(), block);
        room.until(self.position(submitted?));
        Ok(())
    }

    /// Ends at a moment when an upload of `bytes` would wait for no work but its own. It orders nothing.
    pub(crate) async fn room_for_upload(&self, bytes: usize) -> Result<()> {
        let mut awaited = None;
        // Other uploads may take the room before this is polled again.
        while !self.has_room_for_upload(bytes) && awaited < Some(self.last_seq.load(Relaxed)) {
            let seq = self.record()?.seq;
            Token::of_works(vec![self.position(seq).into_work()]).await?;
            awaited = Some(seq);
        }
        Ok(())
    }

    fn has_room_for_upload(&self, bytes: usize) -> bool {
        let in_slots = bytes - bytes % SLOT + Heap::<B>::pinned_size(bytes % SLOT);
        let operations = self.queued() + bytes.div_ceil(SLOT) as u64;
        operations < self.device.stream_depth
            && self.stream.staging.is_within_limit(in_slots)
            && self.stream.copy_budget.as_ref().is_none_or(|budget| budget.is_within_limit(bytes))
    }
}
