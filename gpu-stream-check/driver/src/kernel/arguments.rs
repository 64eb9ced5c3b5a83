//! The two ways in which a program passes a kernel's arguments.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::abi::{In, Result, Status, require};

/// The keys of `extra`.
const END: usize = 0;
const BUFFER_POINTER: usize = 1;
const BUFFER_SIZE: usize = 2;

/// All of a launch's arguments, laid out as its kernel declares them.
pub(super) type Arguments = SmallVec<[u8; 64]>;

/// Copies them from `pointers`, which has one for each of `parameters`, or from the buffer in `extra`.
pub(super) fn copy(parameters: &[Range<u32>], pointers: &In<In<u8>>, extra: &In<usize>) -> Result<Arguments> {
    let mut arguments: Arguments = smallvec![0; parameters.last().map_or(0, |last| last.end as usize)];
    let fill = |bytes: &mut [u8], from: In<u8>| {
        bytes.iter_mut().enumerate().try_for_each(|(index, byte)| from.at(index).map(|value| *byte = value))
    };
    match buffer_in(extra)? {
        Some(_) if !pointers.is_null() => return Err(Status::INVALID_VALUE),
        Some((buffer, len)) => fill(arguments.get_mut(..len).ok_or(Status::LAUNCH_OUT_OF_RESOURCES)?, buffer)?,
        None => {
            for (index, range) in parameters.iter().enumerate() {
                fill(&mut arguments[range.start as usize..range.end as usize], pointers.at(index)?)?;
            }
        }
    }
    Ok(arguments)
}

/// The buffer and its length, if the list has one.
fn buffer_in(extra: &In<usize>) -> Result<Option<(In<u8>, usize)>> {
    let (mut buffer, mut len) = (None, None);
    for index in (0..).step_by(2).take_while(|index| extra.at(*index).is_ok_and(|key| key != END)) {
        match extra.at(index)? {
            BUFFER_POINTER => buffer = Some(extra.cast::<In<u8>>().at(index + 1)?),
            BUFFER_SIZE => len = Some(extra.cast::<In<usize>>().at(index + 1)?.get()?),
            _ => return Err(Status::INVALID_VALUE),
        }
    }
    require(buffer.is_none() || len.is_some())?;
    Ok(buffer.zip(len))
}
