//! Work that another library submits, with declared accesses.

use std::{
    any::{Any, TypeId},
    fmt,
    hash::Hash,
    sync::Arc,
};

use super::{Args, Arguments, KernelDef, Packed, RawArgs, Signature, check_signature};
use crate::{
    api::Queue,
    backend::{Backend, KernelCode},
    base::{OpName, Result, locks::Mutex},
    engine::{BufferAccess, ForeignKey, Operation},
    traits::Stream,
};

type Body<S> = Box<dyn for<'a> FnOnce(<S as Signature>::Host<'a>) + Send>;
type Native<'f, S> = Box<dyn FnOnce(&dyn Any, <S as Signature>::Raw) -> Result<()> + 'f>;

/// One call into a library such as cuBLAS or NCCL, with a CPU body for the emulator. See [`Queue::submit_foreign`].
///
/// ```
/// # use gpu_stream::{cpu::Cpu, prelude::*, Foreign};
/// # let device = Device::<Cpu>::open(0)?;
/// let queue = device.queue("library")?;
/// let mut keys = queue.upload(&[3_u32, 1, 2])?;
/// // For CUDA, add `.on(|stream: &CudaStream, (keys,)| ...)`, which calls the library.
/// let sort = Foreign::<(InOut<u32>,)>::new("sort", |(keys,)| keys.sort());
/// // SAFETY: there is only the CPU body.
/// unsafe { queue.submit_foreign(sort, (&mut keys,)) }?;
/// assert_eq!(queue.download(&keys)?.synchronize()?, [1, 2, 3]);
/// # gpu_stream::Result::<()>::Ok(())
/// ```
#[must_use = "foreign work does nothing until it is submitted"]
pub struct Foreign<'f, S: Signature> {
    name: Arc<str>,
    body: Body<S>,
    /// The latest closure given to `on`. It is apart from the earlier ones, so that a single one needs no list.
    native: Option<(TypeId, Native<'f, S>)>,
    earlier_natives: Vec<(TypeId, Native<'f, S>)>,
    key: Option<ForeignKey>,
}

/// Made only if the CPU body is to run, which spares other backends the allocations.
fn kernel_of<S: Signature>(name: &str, body: Body<S>) -> KernelCode {
    let body = Mutex::new(Some(body));
    let once = KernelDef::<S>::new(name, move |_, arguments| {
        let body = body.lock().take().expect("foreign work is submitted once");
        body(arguments);
    });
    once.code
}

impl<'f, S: Signature> Foreign<'f, S> {
    /// Work with the accesses of `S`, and the body that runs where no other is given. Its panic is a device fault.
    pub fn new(name: &str, body: impl for<'a> FnOnce(S::Host<'a>) + Send + 'static) -> Self {
        Self { name: name.into(), body: Box::new(body), native: None, earlier_natives: Vec::new(), key: None }
    }

    /// What to do on the backend whose raw stream is `N`: `submit` gets that stream and the pointers.
    ///
    /// It runs during the submission, and may not use a queue. Its error or panic is returned to the submitter.
    pub fn on<N: Stream>(mut self, submit: impl FnOnce(&N, S::Raw) -> Result<()> + 'f) -> Self {
        let native = |stream: &dyn Any, raw| submit(stream.downcast_ref().expect("picked by its type id"), raw);
        self.earlier_natives.extend(self.native.replace((TypeId::of::<N>(), Box::new(native))));
        self
    }

    /// Lets a [batch](Queue::batch) defer this work. `key` holds all that it depends on, except its name and its arguments.
    ///
    /// On CUDA the closure given to [`on`](Self::on) then gets a private stream under capture, and is not called again
    /// while the key and the arguments stay the same. Outside a batch the key changes nothing.
    ///
    /// # Safety
    /// - An equal name, key and arguments mean equal work. [`check_foreign_keys`](crate::DeviceOptions::check_foreign_keys) tests that.
    /// - All the device memory that the work touches is an argument, a library's workspace included.
    /// - Whatever else the work refers to, such as a library's plan, lives for as long as its key is used.
    /// - The closure uses only the stream that it gets, and does not wait for it.
    pub unsafe fn keyed(self, key: impl Hash) -> Self {
        Self { key: Some(ForeignKey::new(key)), ..self }
    }
}

impl<S: Signature> fmt::Debug for Foreign<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Foreign").field("name", &self.name).finish_non_exhaustive()
    }
}

impl<B: Backend> Queue<B> {
    /// Submits foreign work, which is ordered and checked like a kernel with these arguments.
    ///
    /// # Safety
    /// - The closure given to [`Foreign::on`] puts its work on the stream that it gets, or joins it to that stream.
    /// - Of this library's memory, that work touches only the arguments, as declared.
    /// - The [`RawSlice`](crate::RawSlice)s are not used after the closure has returned.
    /// - The closure does not leave the stream in a capture, nor keep it to begin one later.
    #[track_caller]
    pub unsafe fn submit_foreign<'a, S: Signature>(
        &self,
        work: Foreign<'_, S>,
        arguments: impl Arguments<'a, B, S>,
    ) -> Result<()> {
        self.direct("foreign work")?;
        check_signature::<S>()?;
        let mut packed = Packed::new();
        packed.fill(arguments, self.device_core())?;
        // SAFETY: the caller's duty.
        unsafe { self.submit_packed(work, &packed.words, &packed.accesses) }
    }

    /// [`submit_foreign`](Self::submit_foreign) with a run-time list, which the bodies get as [`RawArgs`].
    ///
    /// ```
    /// # use gpu_stream::{cpu::Cpu, prelude::*, Args, Foreign, RawArgs};
    /// # let queue = Device::<Cpu>::open(0)?.queue("library")?;
    /// let mut parts = [queue.upload(&[2_u32, 1])?, queue.upload(&[5, 4, 3])?];
    /// let sort_each = Foreign::<RawArgs>::new("sort each", |arguments| {
    ///     for index in 0..arguments.len() {
    ///         // SAFETY: each is passed for writing, and none overlaps another.
    ///         unsafe { &mut *arguments.slice::<u32>(index).unwrap().as_ptr() }.sort();
    ///     }
    /// });
    /// let arguments = parts.iter_mut().fold(Args::new(), Args::write);
    /// // SAFETY: the body touches only its arguments.
    /// unsafe { queue.submit_foreign_with(sort_each, arguments) }?;
    /// assert_eq!(queue.download(&parts[1])?.synchronize()?, [3, 4, 5]);
    /// # gpu_stream::Result::<()>::Ok(())
    /// ```
    ///
    /// # Safety
    /// - As for [`submit_foreign`](Self::submit_foreign), where what the list declares counts as an argument.
    #[track_caller]
    pub unsafe fn submit_foreign_with(&self, work: Foreign<'_, RawArgs>, arguments: Args<'_, B>) -> Result<()> {
        arguments.check(self.device_core())?;
        // SAFETY: the caller's duty.
        unsafe { self.submit_packed(work, &arguments.0.words, &arguments.0.accesses) }
    }

    /// # Safety
    /// - As for [`submit_foreign`](Self::submit_foreign); and the words are arguments for `S`, with these accesses.
    #[track_caller]
    unsafe fn submit_packed<S: Signature>(
        &self,
        work: Foreign<'_, S>,
        words: &[u64],
        accesses: &[BufferAccess<'_, B>],
    ) -> Result<()> {
        let (core, backend) = (self.direct("foreign work")?, &self.device_core().backend);
        let name = OpName::Given(work.name);
        let operation = Operation { site: self.site(&name), accesses };
        // Left here if the operation is refused, so that it is not dropped under the queue's lock.
        let mut native = work
            .earlier_natives
            .into_iter()
            .chain(work.native)
            .rfind(|(stream, _)| *stream == TypeId::of::<B::Stream>());
        if native.is_none() {
            let (body, _) = backend.load(&kernel_of::<S>(name.as_str(), work.body))?;
            // SAFETY: the body was loaded just now, and the rest is the caller's duty.
            return unsafe { core.submit_body((operation, words), work.key, body) };
        }
        // SAFETY: these are the work's own arguments.
        let submit =
            |raw: &B::Stream| native.take().map_or(Ok(()), |(_, submit)| submit(raw, unsafe { S::raw(words) }));
        // SAFETY: the caller's duty.
        unsafe { core.submit_native((operation, words), work.key, submit) }
    }
}
