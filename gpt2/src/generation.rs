//! Greedy decoding of several texts at once, with one batch for each step.

use gpu_stream::prelude::*;

use crate::{Error, Model, Request, Result, kernels::NO_TOKEN};

/// Texts that grow by a token with each step.
#[derive(Debug)]
pub struct Generation<'a, B: Backend> {
    model: &'a Model<B>,
    queue: &'a Queue<B>,
    texts: Vec<Text<B>>,
    /// A token for each text, so that one download gets them all.
    chosen: Buffer<B, u32>,
}

#[derive(Debug)]
struct Text<B: Backend> {
    tokens: Vec<u32>,
    request: Request<B>,
    is_done: bool,
}

impl<'a, B: Backend> Generation<'a, B> {
    /// Prepares to add `new` tokens to each prompt, or fewer if the model ends the text.
    pub fn new(model: &'a Model<B>, queue: &'a Queue<B>, prompts: &[Vec<u32>], new: usize) -> Result<Self> {
        let text = |prompt: &Vec<u32>| {
            let request = Request::new(queue, &model.config, model.config.length_of_text(prompt.len(), new)?)?;
            Ok(Text { tokens: prompt.clone(), request, is_done: new == 0 })
        };
        let texts = prompts.iter().map(text).collect::<Result<_>>()?;
        Ok(Self { model, queue, texts, chosen: queue.zeros(prompts.len())?.named("chosen") })
    }

    /// Whether all texts are complete.
    pub fn is_done(&self) -> bool {
        self.texts.iter().all(|text| text.is_done)
    }

    /// Each prompt, and what has followed it so far.
    pub fn tokens(&self) -> impl Iterator<Item = &[u32]> {
        self.texts.iter().map(|text| text.tokens.as_slice())
    }

    /// Feeds each text's next token to the model, and adds a token to those whose prompt is used up.
    pub fn step(&mut self) -> Result<()> {
        let Self { model, queue, texts, chosen } = self;
        // The texts come one after the other, on one queue. The batch sees that they are independent.
        queue.batch(|queue| {
            for (index, Text { tokens, request, .. }) in texts.iter_mut().enumerate().filter(|(_, text)| !text.is_done)
            {
                model.feed(queue, request, tokens[request.position])?;
                if request.position == tokens.len() {
                    model.choose(queue, request, chosen.slice_mut(index..=index)?)?;
                }
            }
            Ok(())
        })?;

        for (text, token) in texts.iter_mut().zip(queue.download(&*chosen)?.synchronize()?) {
            if text.is_done || text.request.position < text.tokens.len() {
                continue;
            }
            match token {
                NO_TOKEN => return Err(Error::Overflow),
                _ if Some(token) == model.config.eos_token_id => text.is_done = true,
                _ => {
                    text.tokens.push(token);
                    text.is_done = text.tokens.len() == text.request.capacity;
                }
            }
        }
        Ok(())
    }

    /// Starts again from each text's first token, in the same memory.
    pub(crate) fn rewind(&mut self) {
        for text in &mut self.texts {
            text.tokens.truncate(1);
            (text.request.position, text.is_done) = (0, false);
        }
    }
}
