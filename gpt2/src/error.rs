//! What can go wrong.

use std::path::PathBuf;

/// A result with this package's error.
pub type Result<T> = std::result::Result<T, Error>;

/// Why no text was generated.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One of the model's files is missing, is damaged, or does not fit the others.
    #[error("{}: {problem}", path.display())]
    #[allow(missing_docs, reason = "the message shows them")]
    BadFile { path: PathBuf, problem: String },

    /// The request is longer than the model's context.
    #[error("too many tokens: {prompt} in the prompt and {new} to add, but the model's context is {context}")]
    #[allow(missing_docs, reason = "the message shows them")]
    BeyondContext { prompt: usize, new: usize, context: usize },

    /// There is no token to start from.
    #[error("the prompt is empty, and the model has no `bos_token_id` to start from")]
    EmptyPrompt,

    /// No logit was a number.
    #[error("the model's numbers overflowed: the weights in model.safetensors are damaged, or too large for f16 keys")]
    Overflow,

    /// The device refused or failed.
    #[error(transparent)]
    Device(#[from] gpu_stream::Error),
}
