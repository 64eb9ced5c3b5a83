//! An upload that blocks no executor.

use std::{panic::Location, sync::Arc};

use bytemuck::Pod;

use super::Queue;
use crate::{
    api::Buffer,
    backend::Backend,
    base::{OpName, Refused, Result, Site, locks::Mutex},
    sync::Token,
};

/// What a future shares with the thread that makes its upload.
struct Upload<B: Backend, T, V> {
    queue: Queue<B>,
    location: &'static Location<'static>,
    /// Dropped by a successful upload, as freeing much memory takes long too.
    values: Option<V>,
    outcome: Option<Result<Buffer<B, T>>>,
}

impl<B: Backend, T: Pod, V: AsRef<[T]>> Upload<B, T, V> {
    /// Does nothing the second time.
    fn run(&mut self) {
        let (None, Some(values)) = (&self.outcome, &self.values) else { return };
        let site = Site { location: self.location, ..self.queue.site(&OpName::Builtin("upload")) };
        if self.outcome.insert(self.queue.upload_at(site, bytemuck::cast_slice(values.as_ref()))).is_ok() {
            self.values = None;
        }
    }
}

impl<B: Backend> Queue<B> {
    /// [`upload`](Self::upload) as a future. Neither this call nor a poll blocks: a thread does the copying and the waiting.
    ///
    /// `values` is anything that owns the elements, such as a `Vec` or an `Arc<[T]>`. The upload takes its place in the
    /// queue's order at some time before the future is ready. Dropping the future does not block, and the upload may
    /// still be made.
    ///
    /// ```
    /// # use gpu_stream::{cpu::Cpu, prelude::*};
    /// # let queue = Device::<Cpu>::open(0)?.queue("copy")?;
    /// let values = pollster::block_on(async {
    ///     let buffer = queue.upload_async(vec![1_u32, 2, 3]).await?;
    ///     queue.download(&buffer)?.await
    /// })?;
    /// assert_eq!(values, [1, 2, 3]);
    /// # gpu_stream::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn upload_async<T: Pod, V: AsRef<[T]> + Send + 'static>(
        &self,
        values: V,
    ) -> impl Future<Output = Result<Buffer<B, T>, Refused<V>>> + Send + use<B, T, V> {
        let (bytes, location) = (size_of_val(values.as_ref()), Location::caller());
        let upload =
            Arc::new(Mutex::new(Upload { queue: self.clone(), location, values: Some(values), outcome: None }));
        let for_thread = upload.clone();
        let turn = self.start_upload(move || for_thread.lock().run());
        let queue = self.clone();
        async move {
            let waited = match turn {
                Ok(Some(turn)) => turn.await,
                Ok(None) => async { queue.direct("an upload")?.room_for_upload(bytes).await }.await,
                Err(error) => Err(error),
            };
            let mut upload = upload.lock();
            // With no thread, the upload is made here.
            let ran = waited.map(|()| upload.run());
            match upload.outcome.take().unwrap_or_else(|| Err(ran.expect_err("a run leaves an outcome"))) {
                Ok(buffer) => Ok(buffer),
                Err(error) => Err(Refused::new(error, upload.values.take().expect("only a success drops them"))),
            }
        }
    }

    /// A token for `upload`, unless the schedule allows no threads.
    fn start_upload(&self, upload: impl FnOnce() + Send + 'static) -> Result<Option<Token>> {
        let (core, reactor) = (self.direct("an upload")?, self.device_core().reactor_core());
        reactor.process.check()?;
        reactor.allows_threads().then(|| core.stream.upload_thread.run(upload)).transpose()
    }
}
