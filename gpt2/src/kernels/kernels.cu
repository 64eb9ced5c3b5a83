// All of GPT-2 but its matrix products. Each kernel does everything that lies between two products.
// With line info.

constexpr unsigned WARP = 32;
// `mod.rs` has these too.
constexpr unsigned NORM_ITEMS = 4;
constexpr unsigned ATTEND_THREADS = 256;
constexpr unsigned ARGMAX_THREADS = 1024;
constexpr unsigned NO_TOKEN = ~0u;

// Combines the values of a block of whole warps, and gives each thread the result.
template <class T, class Combine>
__device__ T reduce(T value, T neutral, Combine combine) {
    __shared__ T of_warp[WARP];
    auto within_warp = [&](T value) {
        for (unsigned lanes = WARP / 2; lanes > 0; lanes /= 2) {
            value = combine(value, __shfl_xor_sync(~0u, value, lanes));
        }
        return value;
    };
    unsigned lane = threadIdx.x % WARP;
    value = within_warp(value);
    if (lane == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = within_warp(lane < blockDim.x / WARP ? of_warp[lane] : neutral);
    __syncthreads();  // The next call writes `of_warp` again.
    return value;
}

__device__ inline float lowest() { return -__int_as_float(0x7f800000); }

__device__ inline float block_sum(float value) {
    return reduce(value, 0.0f, [](float a, float b) { return a + b; });
}

__device__ inline float block_max(float value) {
    return reduce(value, lowest(), [](float a, float b) { return fmaxf(a, b); });
}

// Visits this thread's share of `width` elements. The loop is unrolled, so that arrays of items stay in registers.
template <class Visit>
__device__ void for_items(unsigned width, Visit visit) {
#pragma unroll
    for (unsigned item = 0; item < NORM_ITEMS; item++) {
        unsigned at = item * blockDim.x + threadIdx.x;
        if (at < width) visit(item, at);
    }
}

// Layer norm in one block: `hidden[i] = input(i)`, and `normed` is the norm of that.
template <class Input>
__device__ void layer_norm(Input input, const float* gain, const float* shift, float* hidden, float* normed,
                           unsigned width, float epsilon) {
    // All loads come first, so that the block waits for memory once.
    float values[NORM_ITEMS] = {}, gains[NORM_ITEMS] = {}, shifts[NORM_ITEMS] = {}, sum = 0, squares = 0;
    for_items(width, [&](unsigned item, unsigned at) {
        values[item] = input(at);
        gains[item] = gain[at];
        shifts[item] = shift[at];
    });
    for_items(width, [&](unsigned item, unsigned at) {
        hidden[at] = values[item];
        sum += values[item];
    });
    float mean = block_sum(sum) / width;
    for_items(width, [&](unsigned item, unsigned) { squares += (values[item] - mean) * (values[item] - mean); });
    float scale = rsqrtf(block_sum(squares) / width + epsilon);
    for_items(width, [&](unsigned item, unsigned at) {
        normed[at] = (values[item] - mean) * scale * gains[item] + shifts[item];
    });
}

// Starts the residual stream, `hidden`, from the embeddings of a token and of its position.
extern "C" __global__ void __launch_bounds__(1024)
    embed_norm(const float* of_token, const float* of_position, const float* gain, const float* shift, float* hidden,
               float* normed, unsigned width, float epsilon) {
    auto input = [=](unsigned at) { return of_token[at] + of_position[at]; };
    layer_norm(input, gain, shift, hidden, normed, width, epsilon);
}

// Adds a product and its bias to the residual stream.
extern "C" __global__ void __launch_bounds__(1024)
    add_norm(const float* product, const float* bias, const float* gain, const float* shift, float* hidden,
             float* normed, unsigned width, float epsilon) {
    auto input = [=](unsigned at) { return hidden[at] + (product[at] + bias[at]); };
    layer_norm(input, gain, shift, hidden, normed, width, epsilon);
}

extern "C" __global__ void bias_gelu(const float* bias, float* values, size_t len) {
    size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (at >= len) return;
    float x = values[at] + bias[at];
    values[at] = 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
}

// Eight f16 numbers, which is as much as one load gets. `cuda_fp16.h` would need a toolkit.
struct alignas(16) Chunk {
    unsigned short halves[8];

    __device__ float get(unsigned at) const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(halves[at]));
        return value;
    }

    __device__ void set(unsigned at, float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(halves[at]) : "f"(value)); }
};

__device__ inline void prefetch(const Chunk* chunk) { asm volatile("prefetch.global.L2 [%0];" : : "l"(chunk)); }

// One block for each head. It appends this position's key and value to the cache, and attends to all positions so far.
// The cache is laid out as [position][head][chunk], and a head's last chunk is padded with zeros.
extern "C" __global__ void __launch_bounds__(ATTEND_THREADS)
    attend(const float* qkv, const float* bias, Chunk* keys, Chunk* values, float* mixed, unsigned head_size,
           unsigned position, float scale) {
    extern __shared__ float scores[];
    __shared__ float query[ATTEND_THREADS], partial_sums[ATTEND_THREADS * 8];
    unsigned thread = threadIdx.x, heads = gridDim.x, chunks = (head_size + 7) / 8;
    unsigned width = heads * head_size, element = blockIdx.x * head_size + thread;
    auto row = [&](unsigned position) { return ((size_t)position * heads + blockIdx.x) * chunks; };

    // The weights have pushed the keys and values out of L2 since the last step.
    for (unsigned past = thread; past < position; past += ATTEND_THREADS) {
        prefetch(&keys[row(past)]);
        prefetch(&values[row(past)]);
    }
    if (thread < chunks * 8) {
        auto biased = [&](unsigned at) { return thread < head_size ? qkv[at] + bias[at] : 0; };
        float q = biased(element), k = biased(width + element), v = biased(2 * width + element);
        query[thread] = q * scale;
        keys[row(position) + thread / 8].set(thread % 8, k);
        values[row(position) + thread / 8].set(thread % 8, v);
    }
    __syncthreads();

    // The softmax, with one thread for each position. The division by `total` comes last.
    float top = lowest(), total = 0;
    for (unsigned past = thread; past <= position; past += ATTEND_THREADS) {
        float score = 0;
#pragma unroll 8
        for (unsigned chunk = 0; chunk < chunks; chunk++) {
            Chunk key = keys[row(past) + chunk];
            for (unsigned at = 0; at < 8; at++) score += query[chunk * 8 + at] * key.get(at);
        }
        scores[past] = score;
        top = fmaxf(top, score);
    }
    top = block_max(top);
    for (unsigned past = thread; past <= position; past += ATTEND_THREADS) {
        scores[past] = expf(scores[past] - top);
        total += scores[past];
    }
    total = block_sum(total);

    // The weighted sum of the values. Groups of `chunks` threads share out the positions.
    unsigned groups = ATTEND_THREADS / chunks, group = thread / chunks;
    if (group < groups) {
        float sums[8] = {};
#pragma unroll 4
        for (unsigned past = group; past <= position; past += groups) {
            Chunk value = values[row(past) + thread % chunks];
            for (unsigned at = 0; at < 8; at++) sums[at] += scores[past] * value.get(at);
        }
        for (unsigned at = 0; at < 8; at++) partial_sums[thread * 8 + at] = sums[at];
    }
    __syncthreads();
    if (thread < head_size) {
        float sum = 0;
        for (unsigned group = 0; group < groups; group++) sum += partial_sums[group * chunks * 8 + thread];
        mixed[element] = sum / total;
    }
}

// In one block: the first token with the highest logit, or `NO_TOKEN` if none is a number.
extern "C" __global__ void __launch_bounds__(ARGMAX_THREADS) argmax(const float* logits, size_t len, unsigned* token) {
    // A thread loads this many logits before it compares any, so that it does not wait for each in turn.
    constexpr unsigned ITEMS = 32;
    float best = lowest(), loaded[ITEMS];
    unsigned best_at = NO_TOKEN;
    for (unsigned start = threadIdx.x; start < (unsigned)len; start += ITEMS * ARGMAX_THREADS) {
        auto at = [=](unsigned item) { return start + item * ARGMAX_THREADS; };
        for (unsigned item = 0; item < ITEMS; item++) {
            loaded[item] = at(item) < (unsigned)len ? logits[at(item)] : lowest();
        }
        for (unsigned item = 0; item < ITEMS; item++) {
            if (loaded[item] > best) best = loaded[item], best_at = at(item);
        }
    }
    unsigned candidate = best == block_max(best) ? best_at : NO_TOKEN;
    unsigned first = reduce(candidate, NO_TOKEN, [](unsigned a, unsigned b) { return min(a, b); });
    if (threadIdx.x == 0) *token = first;
}
