//! The options of the driver's compiler. Only those that it answers in matter, as nothing is compiled.

use std::{ffi::c_void, time::Instant};

use super::code::Code;
use crate::{
    abi::{In, Result, require},
    report,
};

/// Values of `CUjit_option`.
const WALL_TIME: u32 = 2;
const INFO_LOG: [u32; 2] = [3, 4];
const ERROR_LOG: [u32; 2] = [5, 6];
const GLOBAL_SYMBOL_COUNT: u32 = 19;
const LAST_OPTION: u32 = 35;

/// The program's options, and a value for each.
#[derive(Default)]
pub(super) struct JitOptions<'a> {
    options: Vec<u32>,
    values: &'a mut [*mut c_void],
}

impl JitOptions<'_> {
    /// # Safety
    /// - `values` is null or has `count` values that nothing else uses while this lives. Each suits its option.
    pub(super) unsafe fn new(count: u32, options: &In<u32>, values: *mut *mut c_void) -> Result<Self> {
        if count == 0 {
            return Ok(Self::default());
        }
        let options = options.to_vec(count as usize)?;
        require(!values.is_null() && options.iter().all(|option| *option <= LAST_OPTION))?;
        // SAFETY: the caller's duty.
        Ok(Self { values: unsafe { std::slice::from_raw_parts_mut(values, options.len()) }, options })
    }

    fn value(&mut self, option: u32) -> Option<&mut *mut c_void> {
        self.options.iter().rposition(|given| *given == option).map(|index| &mut self.values[index])
    }

    pub(super) fn load(&mut self, image: &[u8]) -> Result<Code> {
        if self.value(GLOBAL_SYMBOL_COUNT).is_some_and(|count| count.addr() as u32 != 0) {
            return Err(report::unsupported("CU_JIT_GLOBAL_SYMBOL_NAMES"));
        }
        let (start, code) = (Instant::now(), Code::load(image));
        if let Some(time) = self.value(WALL_TIME) {
            *time = std::ptr::without_provenance_mut((start.elapsed().as_secs_f32() * 1e3).to_bits() as usize);
        }
        self.write_log(INFO_LOG, "");
        self.write_log(ERROR_LOG, code.as_ref().err().map_or("", |refusal| &refusal.log));
        code.map_err(|refusal| refusal.status)
    }

    /// Writes as much as fits before a NUL, and answers with the text's length or else the buffer's.
    fn write_log(&mut self, [buffer, size]: [u32; 2], text: &str) {
        let Some(buffer) = self.value(buffer).map(|buffer| buffer.cast::<u8>()) else { return };
        let Some(size) = self.value(size) else { return };
        let room = size.addr() as u32 as usize;
        if buffer.is_null() || room == 0 {
            return;
        }
        let len = text.len().min(room - 1);
        // SAFETY: the buffer has `room` bytes, by the duty of `new`.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr(), len);
            buffer.add(len).write(0);
        }
        *size = std::ptr::without_provenance_mut(text.len().min(room));
    }
}
