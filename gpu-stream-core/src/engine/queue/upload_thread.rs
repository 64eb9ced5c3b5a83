//! The thread that makes a stream's asynchronous uploads, so that it blocks in an executor's place.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use crate::{
    base::{
        Awaited, Result, contain,
        locks::{self, Mutex},
    },
    sync::{HostTask, Token},
};

type Upload = Box<dyn FnOnce() + Send>;

/// The uploads that wait their turn; `None` while there is no thread. It starts on need, and exits when there are none.
#[derive(Default)]
pub(crate) struct UploadThread(Arc<Mutex<Option<VecDeque<Upload>>>>);

impl UploadThread {
    /// Runs `upload` after those that were given before it. Its panic is the token's outcome.
    pub(crate) fn run(&self, upload: impl FnOnce() + Send + 'static) -> Result<Token> {
        let mut waiting = self.0.lock();
        if waiting.is_none() {
            let thread = Self(self.0.clone());
            locks::spawn("gpu-stream-upload", move || {
                std::iter::from_fn(|| thread.next()).for_each(|upload| upload())
            })?;
        }
        let task = HostTask::new(Awaited::Device);
        let token = Token::of_task(task.clone());
        waiting.get_or_insert_default().push_back(Box::new(move || {
            let start = Instant::now();
            task.finish(contain(upload), start.elapsed());
        }));
        Ok(token)
    }

    fn next(&self) -> Option<Upload> {
        let mut waiting = self.0.lock();
        waiting.take_if(|uploads| uploads.is_empty());
        waiting.as_mut()?.pop_front()
    }
}
