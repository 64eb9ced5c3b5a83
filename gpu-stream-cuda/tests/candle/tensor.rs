//! Test data, layouts, and the comparison with a reference.

use gpu_stream_core::{Args, Buffer, Pod, Queue, Result};
use gpu_stream_cuda::Cuda;
use half::{bf16, f16};

/// The shape of most tensors. They fill several blocks, and leave a tail after the last whole vector of 16 bytes.
pub const DIMS: [usize; 3] = [5, 7, 33];
pub const LEN: usize = DIMS[0] * DIMS[1] * DIMS[2];

/// What an output holds before its kernel runs. It is no whole number, so it is no result.
pub const UNTOUCHED: f32 = 0.5;

/// The references work in `f32`, and round once at the end.
pub trait Float: Pod + Send + Into<f32> {
    /// As in a kernel's name.
    const NAME: &str;
    const ROUND: fn(f32) -> Self;
}

impl Float for f32 {
    const NAME: &str = "f32";
    const ROUND: fn(f32) -> Self = |value| value;
}

impl Float for f16 {
    const NAME: &str = "f16";
    const ROUND: fn(f32) -> Self = Self::from_f32;
}

impl Float for bf16 {
    const NAME: &str = "bf16";
    const ROUND: fn(f32) -> Self = Self::from_f32;
}

/// Like `tests!`, with one test for each [`Float`].
macro_rules! tests_of_each_float {
    ($($test:ident),* $(,)?) => {
        &[$(
            tests_of_each_float!(@one $test, "f32", f32),
            tests_of_each_float!(@one $test, "f16", half::f16),
            tests_of_each_float!(@one $test, "bf16", half::bf16),
        )*]
    };
    (@one $test:ident, $name:literal, $float:ty) => {
        $crate::support::Test { name: concat!(module_path!(), "::", stringify!($test), "::", $name), run: $test::<$float> }
    };
}
pub(crate) use tests_of_each_float;

/// Scattered numbers below `bound`, which are the same in every run.
pub fn scattered(len: usize, bound: usize, seed: u64) -> impl Iterator<Item = usize> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(move |_| random.usize(..bound))
}

/// Whole numbers in -30..=30. Even `bf16` holds a sum of eight exactly, so no result depends on an order or a fusion.
pub fn numbers(len: usize, seed: u64) -> Vec<f32> {
    scattered(len, 61, seed).map(|number| number as f32 - 30.0).collect()
}

pub fn rounded<T: Float>(values: &[f32]) -> Vec<T> {
    values.iter().copied().map(T::ROUND).collect()
}

#[track_caller]
pub fn upload<T: Float>(queue: &Queue<Cuda>, values: &[f32]) -> Result<Buffer<Cuda, T>> {
    queue.upload(&rounded(values))
}

#[track_caller]
pub fn untouched<T: Float>(queue: &Queue<Cuda>, len: usize) -> Result<Buffer<Cuda, T>> {
    upload(queue, &vec![UNTOUCHED; len])
}

/// There is no tolerance. `case` names the failure.
#[track_caller]
pub fn assert_holds<T: Float>(
    queue: &Queue<Cuda>,
    buffer: &Buffer<Cuda, T>,
    expected: impl IntoIterator<Item = f32>,
    case: &str,
) -> Result<()> {
    let found: Vec<f32> = queue.download(buffer)?.synchronize()?.into_iter().map(T::into).collect();
    let expected: Vec<f32> = expected.into_iter().map(T::ROUND).map(T::into).collect();
    assert_eq!(found.len(), expected.len(), "{case}");
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert_eq!(found, expected, "element {index} of {case}");
    }
    Ok(())
}

/// The strides of a tensor of [`DIMS`]. The named ones stay within [`LEN`] elements.
#[derive(Clone, Copy, Debug)]
pub struct Strides(pub [usize; 3]);

impl Strides {
    pub const CONTIGUOUS: Self = Self([DIMS[1] * DIMS[2], DIMS[2], 1]);
    /// The first dimension is the innermost in memory.
    pub const TRANSPOSED: Self = Self([1, DIMS[0], DIMS[0] * DIMS[1]]);
    /// One row serves the whole of the middle dimension.
    pub const BROADCAST: Self = Self([DIMS[2], 0, 1]);
    pub const ALL: [Self; 3] = [Self::CONTIGUOUS, Self::TRANSPOSED, Self::BROADCAST];

    /// Where each element is, in the order of a contiguous tensor.
    pub fn offsets(self) -> impl Iterator<Item = usize> {
        coordinates(DIMS).map(move |at| at.iter().zip(self.0).map(|(index, stride)| index * stride).sum())
    }

    /// The tensor that these strides see in `storage`, made contiguous.
    pub fn view(self, storage: &[f32]) -> Vec<f32> {
        self.offsets().map(|offset| storage[offset]).collect()
    }
}

/// Every position in a tensor of `dims`. The last dimension changes fastest.
pub fn coordinates([planes, rows, columns]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..planes)
        .flat_map(move |plane| (0..rows).flat_map(move |row| (0..columns).map(move |column| [plane, row, column])))
}

/// A kernel's `info`: the dimensions, then the strides of each operand.
pub fn info(operands: &[Strides]) -> Vec<usize> {
    DIMS.into_iter().chain(operands.iter().flat_map(|strides| strides.0)).collect()
}

/// The count, the rank and the null `info` with which a list for contiguous tensors starts.
pub fn contiguous<'a>(len: usize) -> Args<'a, Cuda> {
    Args::new().scalar(len).scalar(1_usize).null()
}
