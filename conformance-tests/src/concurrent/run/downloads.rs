//! The ways to get a download's values.

use std::{ops::Range, sync::Mutex};

use gpu_stream::{Download, Result, prelude::*};

use crate::concurrent::{cells::Size, log::Seen, program::Fetch};

/// What a download is of, and where its cells go.
pub(super) struct Wanted {
    pub(super) size: Size,
    pub(super) cells: Range<usize>,
    pub(super) seen: Seen,
}

impl Wanted {
    pub(super) fn deliver(&self, elements: &[u32]) {
        self.seen.set(self.size.read(self.cells.clone(), elements)).expect("a download is collected once");
    }

    /// Submits the download. What is left to do needs no lock, so other threads may overwrite `buffer` meanwhile.
    #[track_caller]
    pub(super) fn start<B: Backend>(
        self,
        queue: &Queue<B>,
        buffer: &Buffer<B, u32>,
        fetch: Fetch,
    ) -> Result<Option<Started<B>>> {
        let source = buffer.slice(self.size.elements(&self.cells))?;
        if matches!(fetch, Fetch::Into | Fetch::Pinned) {
            let mut elements = vec![0; source.len()];
            queue.download_into(source, &mut elements)?;
            self.deliver(&elements);
            return Ok(None);
        }
        Ok(Some(Started { download: queue.download(source)?, wanted: self, fetch }))
    }
}

pub(super) struct Started<B: Backend> {
    download: Download<B, u32>,
    wanted: Wanted,
    fetch: Fetch,
}

/// Those that were left for later.
pub(super) struct Downloads<B: Backend>(Mutex<Vec<Started<B>>>);

impl<B: Backend> Default for Downloads<B> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<B: Backend> Downloads<B> {
    pub(super) fn finish(&self, started: Option<Started<B>>) -> Result<()> {
        let Some(started) = started else { return Ok(()) };
        match started.fetch {
            Fetch::Never => {}
            Fetch::Later => self.0.lock().unwrap().push(started),
            Fetch::Await => started.wanted.deliver(&pollster::block_on(started.download)?),
            _ => started.wanted.deliver(&started.download.synchronize()?),
        }
        Ok(())
    }

    /// Says whether there was one.
    pub(super) fn collect_one(&self) -> Result<bool> {
        let Some(started) = self.0.lock().unwrap().pop() else { return Ok(false) };
        started.wanted.deliver(&started.download.synchronize()?);
        Ok(true)
    }
}
