//! What only the emulator offers: schedules, reports, injected failures and the tripwire.

mod chains;
mod devices;
mod explore;
mod host_code;
mod injection;
mod kept_faults;
mod large_models;
mod many_lists;
mod parallel;
mod rayon_kernels;
mod reentry;
mod replays;
mod seeded;
mod short_memory;
mod slow_code;
mod support;
mod tripwire;
mod verdicts;
