//! What only the emulator offers: schedules, reports, injected failures and the tripwire.

mod devices;
mod explore;
mod host_code;
mod injection;
mod parallel;
mod rayon_kernels;
mod reentry;
mod replays;
mod seeded;
mod short_memory;
mod support;
mod tripwire;
mod verdicts;
