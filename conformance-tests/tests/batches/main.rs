//! What only the emulator can show of laws B1 to B4. The rest is in `src/laws/batches`, for every backend.

mod callers;
mod memory;
mod reports;
mod seeds;
mod support;
mod warnings;
