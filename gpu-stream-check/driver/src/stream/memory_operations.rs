//! Waits for a word of memory, and writes of one.

use super::Stream;
use crate::{
    abi::{Handle, In, Result, Status, export, require},
    engine::{Command, Comparison, MemoryWait, MemoryWord, OperationName, Run, Work},
    graph::capture,
    races::Access,
};

export! {
    cuStreamWaitValue32 | cuStreamWaitValue32_ptsz | cuStreamWaitValue32_v2 | cuStreamWaitValue32_v2_ptsz
        (stream: Handle, address: u64, value: u32, flags: u32) => submit_one(stream, WAIT_32, address, value.into(), flags);
    cuStreamWaitValue64 | cuStreamWaitValue64_ptsz | cuStreamWaitValue64_v2 | cuStreamWaitValue64_v2_ptsz
        (stream: Handle, address: u64, value: u64, flags: u32) => submit_one(stream, WAIT_64, address, value, flags);
    cuStreamWriteValue32 | cuStreamWriteValue32_ptsz | cuStreamWriteValue32_v2 | cuStreamWriteValue32_v2_ptsz
        (stream: Handle, address: u64, value: u32, flags: u32) => submit_one(stream, WRITE_32, address, value.into(), flags);
    cuStreamWriteValue64 | cuStreamWriteValue64_ptsz | cuStreamWriteValue64_v2 | cuStreamWriteValue64_v2_ptsz
        (stream: Handle, address: u64, value: u64, flags: u32) => submit_one(stream, WRITE_64, address, value, flags);
    cuStreamBatchMemOp | cuStreamBatchMemOp_ptsz | cuStreamBatchMemOp_v2 | cuStreamBatchMemOp_v2_ptsz
        (stream: Handle, count: u32, operations: In<MemoryOperation>, flags: u32) => submit(&*Stream::get(stream)?, MemoryOperation::read(&operations, count, flags)?);
}

const MOST_BATCHED: u32 = 256;
/// A flag of a wait, for writes from other machines.
const FLUSH: u32 = 1 << 30;

/// Values of `CUstreamBatchMemOpType`.
const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const FLUSH_REMOTE_WRITES: u32 = 3;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;
const BARRIER: u32 = 6;

/// `CUstreamBatchMemOpParams`, as its waits and writes lay it out.
#[repr(C)]
pub(crate) struct MemoryOperation {
    pub(crate) kind: u32,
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
    require(flags == 0)?;
    Ok(WriteValue { word: MemoryWord::at(address, size)?, value }.into())
}

impl MemoryOperation {
    pub(crate) fn read(operations: &In<Self>, count: u32, flags: u32) -> Result<Vec<Self>> {
        require(flags == 0 && count <= MOST_BATCHED)?;
        operations.to_vec(count as usize)
    }

    pub(crate) fn commands(operations: &[Self]) -> Result<Vec<Command>> {
        let command = |&Self { kind, address, value, flags, .. }| match kind {
            WAIT_32 => wait(address, 4, value, flags),
            WRITE_32 => write(address, 4, value, flags),
            FLUSH_REMOTE_WRITES => Err(crate::report::unsupported("CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES")),
            WAIT_64 => wait(address, 8, value, flags),
            WRITE_64 => write(address, 8, value, flags),
            // Every operation here is one.
            BARRIER => Ok(Command::Marker),
            _ => Err(Status::INVALID_VALUE),
        };
        operations.iter().map(command).collect()
    }
}

fn submit_one(stream: Handle, kind: u32, address: u64, value: u64, flags: u32) -> Result {
    submit(&*Stream::get(stream)?, vec![MemoryOperation { kind, address, value, flags, _rest: [0; 2] }])
}

fn submit(stream: &Stream, operations: Vec<MemoryOperation>) -> Result {
    if capture::is_active(stream) {
        return capture::add_memory_operations(stream, operations);
    }
    MemoryOperation::commands(&operations)?.into_iter().try_for_each(|command| stream.submit(command))
}
