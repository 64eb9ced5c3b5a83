//! Weights for a machine that has no model.

use crate::{Result, Tensors};

/// The same random weights on every machine, for each seed.
///
/// They are larger than a model's at the start of its training, which only repeats its last token. With these, each
/// token depends on all before it, so equal tokens on two backends mean something.
#[derive(Debug)]
pub struct RandomTensors(pub u64);

impl Tensors for RandomTensors {
    fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let (mean, deviation) = match shape {
            [_] if name.ends_with(".weight") => (1.0, 0.1),
            [_] => (0.0, 0.02),
            [inputs, _] if name.starts_with("h.") => (0.0, 1.5 / (*inputs as f32).sqrt()),
            _ => (0.0, 0.2),
        };
        let seed = name.bytes().fold(self.0, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
        let (mut random, range) = (fastrand::Rng::with_seed(seed), deviation * 12_f32.sqrt());
        Ok((0..shape.iter().product()).map(|_| mean + range * (random.f32() - 0.5)).collect())
    }
}
