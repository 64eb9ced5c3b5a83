//! What a GPU cannot be asked about: bad input, limits, and the checks. `forms` and `programs` compare with a GPU.

mod branches;
mod compilers;
mod exercise;
mod liveness;
mod loading;
mod memory;
mod mutations;
mod observation;
mod races;
mod support;
mod text;
mod threads;
