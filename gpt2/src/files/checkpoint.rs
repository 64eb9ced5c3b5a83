//! `model.safetensors`.

use half::{bf16, f16};
use safetensors::{
    Dtype, SafeTensorError, SafeTensors,
    tensor::{Metadata, TensorInfo},
};

use super::ModelFile;
use crate::{Config, Result, Tensors};

/// A mapped file of tensors in f32, f16 or bf16.
#[derive(Debug)]
pub struct Checkpoint {
    file: ModelFile,
    header: Metadata,
    data_start: usize,
    is_tied: bool,
}

impl Checkpoint {
    pub(super) fn new(file: ModelFile, config: &Config) -> Result<Self> {
        let (header_bytes, header) = SafeTensors::read_metadata(&file.bytes).map_err(|error| match error {
            SafeTensorError::MetadataIncompleteBuffer => {
                file.error("its length is not what its header says: was the download cut short?")
            }
            _ => file.error(format!("it is damaged, or is no safetensors file: {error}")),
        })?;
        let data_start = size_of::<u64>() + header_bytes;
        let checkpoint = Self { file, header, data_start, is_tied: config.tie_word_embeddings };
        match checkpoint.find(&format!("h.{}.ln_1.weight", config.n_layer)) {
            Some(_) => Err(checkpoint.file.error(format!("it has more layers than config.json's {}", config.n_layer))),
            None => Ok(checkpoint),
        }
    }

    /// `GPT2LMHeadModel` saves names with a prefix, and `GPT2Model` without. Of two tied tensors, either may be kept.
    fn find(&self, name: &str) -> Option<&TensorInfo> {
        let tied = || self.header.info("lm_head.weight").filter(|_| self.is_tied && name == "wte.weight");
        self.header.info(name).or_else(|| self.header.info(&format!("transformer.{name}"))).or_else(tied)
    }
}

impl Tensors for Checkpoint {
    fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let error = |problem: &str| self.file.error(format!("the tensor `{name}` {problem}"));
        let tensor = self.find(name).ok_or_else(|| error("is missing, and config.json calls for it"))?;
        if tensor.shape != shape {
            return Err(error(&format!("has the shape {:?}, but config.json calls for {shape:?}", tensor.shape)));
        }
        // `read_metadata` has checked the offsets against the shape and the file.
        let bytes = &self.file.bytes[self.data_start..][tensor.data_offsets.0..tensor.data_offsets.1];
        let values = match tensor.dtype {
            Dtype::F32 => convert(bytes, f32::from_le_bytes),
            Dtype::F16 => convert(bytes, |bytes| f16::from_le_bytes(bytes).to_f32()),
            Dtype::BF16 => convert(bytes, |bytes| bf16::from_le_bytes(bytes).to_f32()),
            other => return Err(error(&format!("is {other}, and must be F32, F16 or BF16"))),
        };
        match values.iter().find(|value| !value.is_finite()) {
            Some(value) => Err(error(&format!("is damaged: it holds {value}"))),
            None => Ok(values),
        }
    }
}

fn convert<const N: usize>(bytes: &[u8], to_f32: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|bytes| to_f32(*bytes)).collect()
}
