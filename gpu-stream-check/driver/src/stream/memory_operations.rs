//! Waits for a word of memory, and writes of one.

use super::Stream;
use crate::{
    abi::{Handle, In, Result, Status, export, require},
    engine::{Command, Comparison, MemoryWait, MemoryWord, OperationName, Run, Work},
    races::Access,
};

export! {
    cuStreamWaitValue32 | cuStreamWaitValue32_ptsz | cuStreamWaitValue32_v2 | cuStreamWaitValue32_v2_ptsz
        (stream: Handle, address: u64, value: u32, flags: u32) => Stream::get(stream)?.submit(wait(address, 4, value.into(), flags)?);
    cuStreamWaitValue64 | cuStreamWaitValue64_ptsz | cuStreamWaitValue64_v2 | cuStreamWaitValue64_v2_ptsz
        (stream: Handle, address: u64, value: u64, flags: u32) => Stream::get(stream)?.submit(wait(address, 8, value, flags)?);
    cuStreamWriteValue32 | cuStreamWriteValue32_ptsz | cuStreamWriteValue32_v2 | cuStreamWriteValue32_v2_ptsz
        (stream: Handle, address: u64, value: u32, flags: u32) => Stream::get(stream)?.submit(write(address, 4, value.into(), flags)?);
    cuStreamWriteValue64 | cuStreamWriteValue64_ptsz | cuStreamWriteValue64_v2 | cuStreamWriteValue64_v2_ptsz
        (stream: Handle, address: u64, value: u64, flags: u32) => Stream::get(stream)?.submit(write(address, 8, value, flags)?);
    cuStreamBatchMemOp | cuStreamBatchMemOp_ptsz | cuStreamBatchMemOp_v2 | cuStreamBatchMemOp_v2_ptsz
        (stream: Handle, count: u32, operations: In<BatchedOperation>, flags: u32) => batch(&*Stream::get(stream)?, count, &operations, flags);
}

const MOST_BATCHED: u32 = 256;
/// A flag of a wait, for writes from other machines.
const FLUSH: u32 = 1 << 30;

/// `CUstreamBatchMemOpParams`, as its waits and writes lay it out.
#[repr(C)]
struct BatchedOperation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    _rest: [u64; 2],
}

struct WriteValue {
    word: MemoryWord,
    value: u64,
}

impl Work for WriteValue {
    fn name(&self) -> OperationName {
        OperationName::Other("a write of a value")
    }

    fn run(&self, run: &mut Run<'_>) -> Result {
        let MemoryWord { allocation, address, size } = &self.word;
        allocation.written.iter().for_each(|written| written.mark(*address, *size));
        self.word.store(self.value);
        run.touch(allocation, Access::Release, self.word.bytes());
        Ok(())
    }
}

fn wait(address: u64, size: u64, value: u64, flags: u32) -> Result<Command> {
    let comparisons = [Comparison::AtLeast, Comparison::Equal, Comparison::And, Comparison::Nor];
    let comparison = *comparisons.get((flags & !FLUSH) as usize).ok_or(Status::INVALID_VALUE)?;
    if flags & FLUSH != 0 {
        return Err(crate::report::unsupported("CU_STREAM_WAIT_VALUE_FLUSH"));
    }
    Ok(Command::Wait(MemoryWait { word: MemoryWord::at(address, size)?, comparison, value }))
}

fn write(address: u64, size: u64, value: u64, flags: u32) -> Result<Command> {
    require(flags <= 1)?;
    Ok(WriteValue { word: MemoryWord::at(address, size)?, value }.into())
}

fn batch(stream: &Stream, count: u32, operations: &In<BatchedOperation>, flags: u32) -> Result {
    require(flags == 0 && (1..=MOST_BATCHED).contains(&count))?;
    let command = |BatchedOperation { kind, address, value, flags, .. }| match kind {
        1 => wait(address, 4, value, flags),
        2 => write(address, 4, value, flags),
        3 => Err(crate::report::unsupported("CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES")),
        4 => wait(address, 8, value, flags),
        5 => write(address, 8, value, flags),
        // A barrier, which every operation here is.
        6 => Ok(Command::Marker),
        _ => Err(Status::INVALID_VALUE),
    };
    let commands = operations.to_vec(count as usize)?.into_iter().map(command).collect::<Result<Vec<_>>>()?;
    commands.into_iter().try_for_each(|command| stream.submit(command))
}
