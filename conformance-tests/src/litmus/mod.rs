//! Litmus programs: a few lines of stream code with a known outcome.
