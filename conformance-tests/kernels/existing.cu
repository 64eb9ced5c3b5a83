// Kernels as they are written with no thought of this library. `scripts/build-ptx` makes the PTX beside this file.

#define EACH(i, n) for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < (n); i += (size_t)gridDim.x * blockDim.x)

// `bias` may be null, and `y` may be `x`.
extern "C" __global__ void twice(size_t len, const unsigned* x, const unsigned* bias, unsigned* y) {
    EACH(i, len) y[i] = 2 * x[i] + (bias ? bias[i] : 0);
}

struct Request {
    unsigned pages[3];
    unsigned page_len;
    unsigned amount;
};

extern "C" __global__ void add_to_pages(unsigned* pool, Request request) {
    for (unsigned page : request.pages) EACH(i, request.page_len) pool[page * request.page_len + i] += request.amount;
}

extern "C" __global__ void sum_table(const unsigned* const* table, unsigned char count, unsigned* sum) {
    EACH(i, count) atomicAdd(sum, *table[i]);
}

extern "C" __global__ void add_to_tile(unsigned* tile, size_t width, size_t height, size_t pitch, unsigned amount) {
    EACH(i, width * height) tile[i / width * pitch + i % width] += amount;
}

extern "C" __global__ void rotate4(uint4* values, size_t len) {
    EACH(i, len / 4) {
        uint4 v = values[i];
        values[i] = make_uint4(v.y, v.z, v.w, v.x);
    }
}

extern "C" __global__ void put_half(unsigned short* values, size_t len, size_t at, unsigned short value) {
    if (at < len) values[at] = value;
}

// No block goes on until all have arrived, so they must all run at once.
extern "C" __global__ void meet(unsigned* counts, size_t) {
    if (threadIdx.x != 0) return;
    atomicAdd(&counts[0], 1);
    while (atomicAdd(&counts[0], 0) % gridDim.x != 0) {}
    atomicAdd(&counts[1], 1);
}

__constant__ unsigned factors[2] = {3, 5};
__device__ unsigned total = 100;

extern "C" __global__ void accumulate(unsigned first, unsigned second) {
    total += factors[0] * first + factors[1] * second;
}

extern "C" __global__ void get_total(unsigned* out) {
    *out = total;
}
