//! A context's flags, limits and preferences. They are kept and read back, and change nothing else.

use super::{Context, primary::is_primary};
use crate::{
    abi::{Out, Result, Status, export, require},
    lock,
    stream::PRIORITIES,
};

export! {
    cuCtxGetFlags(flags: Out<u32>) => flags.set(current_flags()?);
    cuCtxSetFlags(flags: u32) => edit(|it| valid_flags(flags).map(|flags| it.flags = flags));
    cuCtxGetLimit(value: Out<usize>, limit: u32) => value.set(edit(|it| it.limit(limit).copied())?);
    cuCtxSetLimit(limit: u32, value: usize) => edit(|it| it.set_limit(limit, value));
    cuCtxGetCacheConfig(preference: Out<u32>) => preference.set(edit(|it| Ok(it.cache_preference))?);
    cuCtxSetCacheConfig(preference: u32) => edit(|it| require(preference <= 3).map(|()| it.cache_preference = preference));
    cuCtxGetSharedMemConfig(bank_size: Out<u32>) => Context::current().and_then(|_| bank_size.set(FOUR_BYTE_BANKS));
    cuCtxSetSharedMemConfig(bank_size: u32) => Context::current().and_then(|_| require(bank_size <= 2));
    cuCtxResetPersistingL2Cache() => Context::current().map(drop);
    cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) => priority_range(&least, &greatest);
}

const FOUR_BYTE_BANKS: u32 = 1;

const MAP_HOST: u32 = 8;

const STACK_SIZE: u32 = 0;
/// How deep nested kernels may synchronize, which none can since compute capability 9.0.
const SYNC_DEPTH: u32 = 3;
const MOST_STACK_BYTES: usize = 512 << 10;
/// By `CUlimit`: the stack, the `printf` buffer, the heap, the depth and the launches of nested kernels, the granularity of
/// L2 fetches, and persisting L2.
const DEFAULT_LIMITS: [usize; 7] = [1024, 8_650_752, 8 << 20, 2, 2048, 64, 0];

pub(super) struct Configuration {
    pub(super) flags: u32,
    limits: [usize; DEFAULT_LIMITS.len()],
    cache_preference: u32,
}

impl Configuration {
    pub(super) fn new(flags: u32) -> Self {
        Self { flags, limits: DEFAULT_LIMITS, cache_preference: 0 }
    }

    fn limit(&mut self, limit: u32) -> Result<&mut usize> {
        if limit == SYNC_DEPTH {
            return Err(Status::UNSUPPORTED_LIMIT);
        }
        self.limits.get_mut(limit as usize).ok_or(Status::INVALID_VALUE)
    }

    fn set_limit(&mut self, limit: u32, value: usize) -> Result {
        *self.limit(limit)? = match limit {
            STACK_SIZE => require(value <= MOST_STACK_BYTES).map(|()| value.next_multiple_of(16))?,
            _ => value,
        };
        Ok(())
    }
}

/// The lowest three bits are ways to wait, of which there can be one.
pub(super) fn valid_flags(flags: u32) -> Result<u32> {
    require(flags <= 0xFF && (flags & 7).count_ones() <= 1).map(|()| flags)
}

fn edit<R>(edit: impl FnOnce(&mut Configuration) -> Result<R>) -> Result<R> {
    edit(&mut lock(&Context::current()?.configuration))
}

fn current_flags() -> Result<u32> {
    let implied = if is_primary(Context::current()?.handle) { MAP_HOST } else { 0 };
    edit(|it| Ok(it.flags | implied))
}

fn priority_range(least: &Out<i32>, greatest: &Out<i32>) -> Result {
    Context::current()?;
    least.set_if_wanted(*PRIORITIES.end());
    greatest.set_if_wanted(*PRIORITIES.start());
    Ok(())
}
