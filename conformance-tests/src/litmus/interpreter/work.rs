//! Each kind of [`Work`] as calls of the library's public API.

use gpu_stream::{Error, Pod, Result, bytemuck, prelude::*};

use super::{Buffers, Memory, Stop, views::with_element};
use crate::litmus::{
    region::Region,
    work::{Contents, Pattern, Recorded, Work},
};

/// Each byte of a host slice that lies between the rows.
const PADDING: u8 = 0xee;

impl<B: Backend> Buffers<B> {
    pub(super) fn submit(&mut self, queue: &Queue<B>, work: &Work) -> Result<(), Stop> {
        match work {
            Work::Alloc { name, len, contents } => {
                self.0.insert(name.clone(), Memory::Device(alloc(queue, *len, *contents)?.named(&**name)));
            }
            Work::Fill(..) | Work::Copy { .. } => self.submit_recordable(queue, work)?,
            Work::Upload { to, padding, pattern } => {
                with_element!(to.element, T => self.upload::<T>(queue, to, *padding, *pattern))?;
            }
            Work::Download { from, padding, expected } => {
                let found = with_element!(from.element, T => self.download::<T>(queue, from, *padding))?;
                if found != padded(expected, from, *padding) {
                    return Err(Stop::Wrong(format!("it gave {found:?}, where the padding was {PADDING}")));
                }
            }
            Work::Bump(..) | Work::Foreign { .. } | Work::Replay(_) => unreachable!("`{work}` needs more than buffers"),
        }
        Ok(())
    }

    fn submit_recordable(&mut self, queue: &Queue<B>, work: &Work) -> Result<()> {
        match work {
            Work::Fill(to, pattern) => with_element!(to.element, T => {
                let value = bytemuck::pod_read_unaligned::<T>(&pattern.bytes(to.element));
                queue.fill(to.row_of_mut(self.on_device(&to.buffer))?, value)
            }),
            Work::Copy { from, to } => with_element!(to.element, T => match self.pair(&from.buffer, &to.buffer) {
                [Memory::Device(source), Memory::Device(target)] => copy::<B, T, _, _>(queue, (from, source), (to, target)),
                [Memory::Device(source), Memory::Pinned(target)] => copy::<B, T, _, _>(queue, (from, source), (to, target)),
                [Memory::Pinned(source), Memory::Device(target)] => copy::<B, T, _, _>(queue, (from, source), (to, target)),
                _ => unreachable!("`{work}` has no side on the device"),
            }),
            _ => unreachable!("`{work}` cannot be recorded"),
        }
    }

    fn upload<T: Pod>(&mut self, queue: &Queue<B>, to: &Region, padding: usize, pattern: Pattern) -> Result<()> {
        let values: Vec<T> = bytemuck::pod_collect_to_vec(&padded(&pattern.bytes(to.bytes().count()), to, padding));
        queue.upload_2d(&values, to.width + padding, to.tile_of_mut(self.on_device(&to.buffer))?)
    }

    fn download<T: Pod>(&mut self, queue: &Queue<B>, from: &Region, padding: usize) -> Result<Vec<u8>> {
        let pitch = from.width + padding;
        let mut values: Vec<T> = bytemuck::pod_collect_to_vec(&vec![PADDING; from.height * pitch * from.element]);
        queue.download_2d(from.tile_of(self.on_device(&from.buffer))?, &mut values, pitch)?;
        Ok(bytemuck::pod_collect_to_vec(&values))
    }

    /// Under Strict, the recording gets the waits that the model asks for, once it has refused to go without.
    pub(super) fn replay(&mut self, queue: &Queue<B>, label: &str, graph: &[Recorded]) -> Result<(), Stop> {
        let device = queue.device();
        let (recorder, mut queues) = (device.record_graph(), Vec::new());
        for Recorded { work, follows } in graph {
            let recording = recorder.queue("recording")?.labelled(label);
            if device.waits() == Waits::Strict && !follows.is_empty() {
                match self.submit_recordable(&recording, work) {
                    Err(Error::Race(_)) => recording.wait_for(follows.iter().map(|index| &queues[*index]))?,
                    Err(other) => return Err(other.into()),
                    Ok(()) => return Err(Stop::Wrong(format!("`{work}` was recorded without its wait"))),
                }
            }
            self.submit_recordable(&recording, work)?;
            queues.push(recording);
        }
        Ok(queue.replay(&recorder.finish()?)?)
    }
}

fn alloc<B: Backend>(queue: &Queue<B>, len: usize, contents: Contents) -> Result<Buffer<B, u32>> {
    let bytes = len * size_of::<u32>();
    match contents {
        // SAFETY: a script's next access to the buffer writes all of it.
        Contents::Uninit => unsafe { queue.uninit(len) },
        Contents::Bytes(pattern) => {
            let shifted = [vec![PADDING], pattern.bytes(bytes)].concat();
            Ok(queue.upload_bytes::<u16>(&shifted[1..])?.cast()?)
        }
        Contents::Async(pattern) => Ok(pollster::block_on(queue.upload_async(pattern.bytes(bytes)))?.cast()?),
    }
}

fn copy<B: Backend, T: Pod, P, Q>(
    queue: &Queue<B>,
    (from, source): (&Region, &gpu_stream::Memory<B, u32, P>),
    (to, target): (&Region, &mut gpu_stream::Memory<B, u32, Q>),
) -> Result<()> {
    match to.height {
        1 => queue.copy(from.row_of::<B, T, P>(source)?, to.row_of_mut(target)?),
        _ => queue.copy_2d(from.tile_of::<B, T, P>(source)?, to.tile_of_mut(target)?),
    }
}

/// The bytes of `region`, with `padding` elements after each row.
fn padded(bytes: &[u8], region: &Region, padding: usize) -> Vec<u8> {
    let (width, padding) = (region.width * region.element, vec![PADDING; padding * region.element]);
    (0..region.height).flat_map(|row| [&bytes[row * width..][..width], &padding].concat()).collect()
}
