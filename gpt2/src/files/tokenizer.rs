//! `tokenizer.json`.

use std::fmt;

use tokenizers::{DecodeOptions, EncodeOptions};

use super::ModelFile;
use crate::{Config, Result};

/// Turns text into a model's tokens, and back.
pub struct Tokenizer {
    file: ModelFile,
    inner: tokenizers::Tokenizer,
    vocab_size: usize,
}

impl Tokenizer {
    pub(super) fn new(file: ModelFile, config: &Config) -> Result<Self> {
        // This comes first, as `tokenizers` allocates tables as long as the largest token.
        let json = file.json()?;
        let vocabulary = json["model"]["vocab"].as_object().into_iter().flat_map(|vocabulary| vocabulary.values());
        check_range(&file, vocabulary.filter_map(|token| token.as_u64()), config.vocab_size)?;
        let inner = tokenizers::from_str(file.text()?).map_err(|error| file.error(error))?;
        Ok(Self { file, inner, vocab_size: config.vocab_size })
    }

    /// The tokens of all of `text`.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        // A file that was saved after training often has that run's padding and truncation.
        let options = EncodeOptions::default().without_padding().without_truncation();
        let encodings = self.inner.encode(text, &options).wait().map_err(|error| self.file.error(error))?;
        let tokens: Vec<u32> = encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect();
        // Added tokens, such as one for padding, often lie beyond the model's. That matters only if the text has one.
        check_range(&self.file, tokens.iter().map(|token| u64::from(*token)), self.vocab_size)?;
        // BPE drops in silence what its vocabulary lacks.
        let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
        if self.inner.get_normalizers().is_empty()
            && !without_spaces(&self.decode(&tokens)?).contains(&without_spaces(text))
        {
            return Err(self.file.error("it loses a part of the prompt"));
        }
        Ok(tokens)
    }

    /// The text of `tokens`. Bytes that are no whole character become U+FFFD.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        if let Some(token) = tokens.iter().find(|token| self.inner.id_to_token(**token).is_none()) {
            return Err(self.file.error(format!("it lacks token {token}, which the model has")));
        }
        self.inner.decode(tokens, &DecodeOptions::keep_specials()).map_err(|error| self.file.error(error))
    }
}

fn check_range(file: &ModelFile, tokens: impl Iterator<Item = u64>, vocab_size: usize) -> Result<()> {
    match tokens.max().filter(|token| *token >= vocab_size as u64) {
        Some(token) => Err(file.error(format!("it has token {token}, but config.json's `vocab_size` is {vocab_size}"))),
        None => Ok(()),
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("path", &self.file.path).finish_non_exhaustive()
    }
}
