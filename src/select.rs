//! Choosing the backend at run time.

use std::{fmt, str::FromStr};

use crate::Error;

/// A backend by name: `cpu` or `cuda`. Both exist in every build; see [`with_backend!`](crate::with_backend).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// The emulator.
    #[default]
    Cpu,
    /// CUDA, which needs the feature `cuda`.
    Cuda,
}

impl BackendKind {
    #[doc(hidden)]
    pub fn not_compiled_in(self) -> Error {
        Error::Unavailable { what: "CUDA", reason: format!("this program was built without the feature `{self}`") }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        })
    }
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = [Self::Cpu, Self::Cuda].into_iter().find(|kind| name.eq_ignore_ascii_case(&kind.to_string()));
        known.ok_or_else(|| Error::other(format!("there is no backend {name:?}: choose cpu or cuda")))
    }
}

/// Evaluates an expression with a type name standing for the backend that a [`BackendKind`] names.
///
/// The expression is a `Result` whose error converts from [`Error`]. A backend that is not compiled in
/// gives [`Error::Unavailable`]: there is no silent fallback.
///
/// ```
/// use gpu_stream::{Result, prelude::*, with_backend};
///
/// fn name<B: Backend>() -> Result<String> {
///     Ok(Device::<B>::open(0)?.info().name.clone())
/// }
///
/// assert_eq!(with_backend!("cpu".parse()?, B => name::<B>())?, "CPU emulator");
/// # Result::<()>::Ok(())
/// ```
#[macro_export]
macro_rules! with_backend {
    ($kind:expr, $backend:ident => $body:expr) => {{
        let kind: $crate::BackendKind = $kind;
        match kind {
            $crate::BackendKind::Cpu => {
                type $backend = $crate::cpu::Cpu;
                $body
            }
            _ => $crate::__with_cuda!(kind, $backend => $body),
        }
    }};
}

// The feature is this crate's, so it cannot be tested where the macro is expanded.
cfg_if::cfg_if! {
    if #[cfg(feature = "cuda")] {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __with_cuda {
            ($kind:expr, $backend:ident => $body:expr) => {{
                type $backend = $crate::cuda::Cuda;
                $body
            }};
        }
    } else {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! __with_cuda {
            ($kind:expr, $backend:ident => $body:expr) => {
                ::core::result::Result::Err(::core::convert::From::from($kind.not_compiled_in()))
            };
        }
    }
}
