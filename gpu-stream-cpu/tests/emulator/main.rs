//! What only the emulator offers: schedules, reports, injected failures and the tripwire.

mod devices;
mod explore;
mod injection;
mod parallel;
mod seeded;
mod support;
mod tripwire;
