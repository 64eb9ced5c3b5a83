//! A stand-in for NVIDIA's driver, which runs a program's GPU work on the CPU and checks it.
//!
//! A call validates its arguments, turns its work into a [`Command`](engine::Command), and submits that to a
//! [`Stream`](stream::Stream). The work runs later, and then tells the engine which bytes it has touched.
//!
//! | Module | Holds |
//! | --- | --- |
//! | `abi` | Exporting a function, status codes, handles, and the program's pointers |
//! | `report` | Settings, call sites, and messages to the command |
//! | `races` | Sets of bytes, each allocation's history, and the conflicts in it |
//! | `engine` | Operations and their clocks, on the emulator's streams; and when they run |
//! | `entry_points` | Finding a function by name, and the functions that are not supported |
//! | The others | One part of the driver API each |
#![cfg(target_os = "linux")]

mod abi;
mod context;
mod device;
mod engine;
mod entry_points;
mod event;
mod graph;
mod kernel;
mod memory;
mod races;
mod report;
mod stream;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic ends only the call that it is in, and is reported there.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
