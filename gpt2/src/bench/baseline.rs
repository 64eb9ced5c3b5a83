//! The same kernels and products by hand: untracked cudarc, with a stream and a cuBLAS handle for each request.

use std::{error::Error, ptr::null_mut, sync::Arc};

use cudarc::{
    cublas::CudaBlas,
    driver::{
        CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PinnedHostSlice, PushKernelArg,
        result, sys,
    },
    nvrtc::Ptx,
};
use gpu_stream::{Buffer, Grid};
use gpu_stream_cuda::Cuda;

use crate::{
    Config, Model,
    kernels::{Chunk, PTX, argmax_grid, attend_grid, norm_grid},
    product::{Matrix, WORKSPACE_BYTES, gemv, new_handle, set_workspace},
    weights::{Linear, Norm},
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// It reads the model's own weights, so their upload must have finished.
pub struct Baseline<'a> {
    model: &'a Model<Cuda>,
    embed_norm: CudaFunction,
    add_norm: CudaFunction,
    attend: CudaFunction,
    bias_gelu: CudaFunction,
    argmax: CudaFunction,
    requests: Vec<Request>,
    capacity: usize,
}

struct Request {
    stream: Arc<CudaStream>,
    blas: CudaBlas,
    caches: Vec<[u64; 2]>,
    /// The addresses of `hidden`, `normed`, `qkv`, `mixed`, `inner`, `update`, `logits` and the chosen token.
    scratch: [u64; 8],
    _memory: Vec<CudaSlice<u8>>,
    token_on_host: *mut u32,
    _pinned: PinnedHostSlice<u32>,
}

impl Request {
    fn new(context: &Arc<CudaContext>, config: &Config, capacity: usize) -> Result<Self> {
        let (stream, mut memory) = (context.new_stream()?, Vec::new());
        let mut allocate = |bytes: usize| {
            let slice = stream.alloc_zeros::<u8>(bytes)?;
            let address = slice.device_ptr(&stream).0;
            memory.push(slice);
            Result::Ok(address)
        };
        let (width, cache_bytes) = (config.n_embd, config.cache_chunks(capacity) * size_of::<Chunk>());
        let caches = (0..config.n_layer).map(|_| Ok([allocate(cache_bytes)?, allocate(cache_bytes)?]));
        let caches = caches.collect::<Result<_>>()?;
        let mut scratch =
            [width, width, 3 * width, width, config.inner(), width, config.vocab_size, 1].map(|len| len as u64);
        for slot in &mut scratch {
            *slot = allocate(*slot as usize * size_of::<f32>())?;
        }
        let blas = new_handle(&stream)?;
        // SAFETY: the workspace is a whole allocation, and this handle's alone. The token is written before it is read.
        let mut pinned = unsafe {
            set_workspace(&blas, allocate(WORKSPACE_BYTES)?, WORKSPACE_BYTES)?;
            context.alloc_pinned_with_flags(1, 0)?
        };
        Ok(Self {
            stream,
            blas,
            caches,
            scratch,
            _memory: memory,
            token_on_host: pinned.as_mut_ptr()?,
            _pinned: pinned,
        })
    }
}

impl<'a> Baseline<'a> {
    pub fn new(ordinal: usize, model: &'a Model<Cuda>, requests: usize, capacity: usize) -> Result<Self> {
        let context = CudaContext::new(ordinal)?;
        // SAFETY: each slice of this handle is used on one stream.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(Ptx::from_src(PTX))?;
        Ok(Self {
            model,
            embed_norm: module.load_function("embed_norm")?,
            add_norm: module.load_function("add_norm")?,
            attend: module.load_function("attend")?,
            bias_gelu: module.load_function("bias_gelu")?,
            argmax: module.load_function("argmax")?,
            requests: (0..requests).map(|_| Request::new(&context, &model.config, capacity)).collect::<Result<_>>()?,
            capacity,
        })
    }

    /// Feeds each text's last token, and appends the next. All requests are submitted before any is waited for.
    pub fn step(&self, texts: &mut [Vec<u32>]) -> Result<()> {
        for (request, text) in self.requests.iter().zip(&*texts) {
            self.submit(request, text[text.len() - 1] as usize, text.len() - 1)?;
            let (from, to) = (request.scratch[7], request.token_on_host.cast());
            // SAFETY: both hold one token, and the host reads its copy only after the stream has finished.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, size_of::<u32>(), request.stream.cu_stream()) }.result()?;
        }
        for (request, text) in self.requests.iter().zip(texts) {
            request.stream.synchronize()?;
            // SAFETY: the copy has finished.
            text.push(unsafe { request.token_on_host.read() });
        }
        Ok(())
    }

    /// How many kernels a step runs, cuBLAS's included. It captures one request's step, and counts the nodes.
    pub fn count_kernels(&self) -> Result<usize> {
        let (request, mut nodes) = (&self.requests[0], 0);
        request.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        self.submit(request, 0, 0)?;
        // SAFETY: the stream is being captured, and the graph is destroyed after its last use.
        unsafe {
            let graph = result::stream::end_capture(request.stream.cu_stream())?;
            sys::cuGraphGetNodes(graph, null_mut(), &mut nodes).result()?;
            result::graph::destroy(graph)?;
        }
        Ok(nodes * self.requests.len())
    }

    fn submit(&self, request: &Request, token: usize, position: usize) -> Result<()> {
        let Model { config, weights, .. } = self.model;
        assert!(token < config.vocab_size && position < self.capacity);
        let [hidden, normed, qkv, mixed, inner, update, logits, chosen] = request.scratch;
        let (width, head_size, epsilon) = (config.n_embd as u32, config.head_size() as u32, config.layer_norm_epsilon);
        let at = |buffer: &Buffer<Cuda, f32>| buffer.address().0;
        let row = |table, index: usize| at(table) + (index * config.n_embd * size_of::<f32>()) as u64;

        macro_rules! launch {
            ($kernel:ident, $grid:expr, $($argument:expr),*) => {
                // SAFETY: the arguments are those of `Model::feed`, and all that is written belongs to this stream.
                unsafe { request.stream.launch_builder(&self.$kernel)$(.arg(&$argument))*.launch(configure($grid)) }
            };
        }
        let multiply = |Matrix { values, layout }: &Matrix<Cuda>, outputs: usize, input, output| {
            // SAFETY: as for the launches.
            unsafe { gemv(&request.blas, (*layout, outputs, values.len() / outputs), at(values), input, output) }
        };
        let linear =
            |Linear { matrix, bias }: &Linear<Cuda>, input, output| multiply(matrix, bias.len(), input, output);
        let add_norm = |Linear { bias, .. }: &Linear<Cuda>, Norm { gain, shift }: &Norm<Cuda>| {
            launch!(add_norm, norm_grid(width), update, at(bias), at(gain), at(shift), hidden, normed, width, epsilon)
        };

        let (of_token, of_position) = (row(&weights.of_tokens.values, token), row(&weights.of_positions, position));
        let (gain, shift) = (at(&weights.first_norm.gain), at(&weights.first_norm.shift));
        launch!(embed_norm, norm_grid(width), of_token, of_position, gain, shift, hidden, normed, width, epsilon)?;
        let (position, grid) = (position as u32, attend_grid(config.n_head as u32, self.capacity as u32));
        for (layer, &[keys, values]) in weights.layers.iter().zip(&request.caches) {
            linear(&layer.qkv, normed, qkv)?;
            let (bias, scale) = (at(&layer.qkv.bias), layer.attention_scale);
            launch!(attend, grid, qkv, bias, keys, values, mixed, head_size, position, scale)?;
            linear(&layer.attention_out, mixed, update)?;
            add_norm(&layer.attention_out, &layer.middle_norm)?;
            linear(&layer.up, normed, inner)?;
            launch!(bias_gelu, Grid::linear(config.inner()), at(&layer.up.bias), inner, config.inner())?;
            linear(&layer.down, inner, update)?;
            add_norm(&layer.down, &layer.next_norm)?;
        }
        multiply(weights.head(), config.vocab_size, normed, logits)?;
        launch!(argmax, argmax_grid(), logits, config.vocab_size, chosen)?;
        Ok(())
    }
}

fn configure(grid: Grid) -> LaunchConfig {
    LaunchConfig { grid_dim: grid.blocks.into(), block_dim: grid.threads.into(), shared_mem_bytes: grid.shared_memory }
}
