//! Code of the program's that runs in a stream's order.

use super::Stream;
use crate::{
    abi::{Handle, Result, Status, UserData, export, require},
    engine::{Command, HostFunction},
};

type Callback = extern "C" fn(Handle, Status, UserData);

export! {
    cuLaunchHostFunc | cuLaunchHostFunc_ptsz (stream: Handle, function: Option<extern "C" fn(UserData)>, data: UserData) =>
        Stream::get(stream)?.submit(Command::Host(HostFunction::Plain(function.ok_or(Status::INVALID_VALUE)?, data)));
    cuStreamAddCallback | cuStreamAddCallback_ptsz (stream: Handle, callback: Option<Callback>, data: UserData, flags: u32) =>
        add_callback(stream, callback, data, flags);
}

fn add_callback(handle: Handle, callback: Option<Callback>, data: UserData, flags: u32) -> Result {
    let (stream, callback) = (Stream::get(handle)?, callback.ok_or(Status::INVALID_VALUE)?);
    require(flags == 0)?;
    stream.submit_now(Command::Host(HostFunction::Callback(callback, handle, data))).map(drop)
}
