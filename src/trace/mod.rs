//! Writing a [`Trace`] as a timeline: a track for each queue, or for each of its lanes, and an arrow for each wait.
//!
//! ```
//! use gpu_stream::{DeviceOptions, cpu::Cpu, prelude::*, trace};
//!
//! let device = Device::new(Cpu::open(0)?, DeviceOptions::default().trace(10_000));
//! let data = device.queue("up")?.upload(&[1, 2, 3])?;
//! device.queue("down")?.download(&data)?.synchronize()?;
//!
//! let mut picture = Vec::new();
//! trace::write_svg(&device.take_trace()?, &mut picture)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Trace`]: crate::Trace

mod chrome;
mod svg;
mod tracks;

pub use chrome::write_chrome_json;
pub use svg::write_svg;
