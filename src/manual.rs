//! Makes the manual's snippets doctests.
//!
//! One that includes a file must be marked `standalone_crate`, or rustdoc builds every snippet alone, which is slow.

macro_rules! pages {
    ($($(#[$attribute:meta])* $name:ident $path:literal)*) => {$(
        $(#[$attribute])*
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

pages! {
    readme "../README.md"
    guide "../docs/guide.md"
    kernels "../docs/kernels.md"
    modules "../docs/modules.md"
    porting "../docs/porting.md"
    testing "../docs/testing.md"
    #[cfg(feature = "cuda")] interop "../docs/interop.md"
    #[cfg(feature = "trace")] tracing "../docs/tracing.md"
}
