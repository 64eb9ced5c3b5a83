//! B1 to B4: the laws of batches. Those that only the emulator can show are in `tests/batches`.

mod calls;
mod demand;
mod keyed;
mod memory;
mod order;
mod patches;
mod reports;
mod support;

use gpu_stream::Backend;

use crate::harness::Law;

/// This folder's laws.
pub fn laws<B: Backend>() -> Vec<Law<B>> {
    let files = [calls::laws, patches::laws, keyed::laws, reports::laws, order::laws, demand::laws, memory::laws];
    files.into_iter().flat_map(|laws| laws()).collect()
}
