// `scripts/build-ptx` makes the PTX beside this file.

extern "C" __global__ void add(unsigned* values, size_t len, unsigned amount) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < len) values[i] += amount;
}

// As existing kernels are written: bare pointers, and scalars of mixed sizes.
extern "C" __global__ void mix(unsigned char small, const unsigned* source, double large, unsigned* target) {
    *target = *source + small + (unsigned)large;
}

extern "C" __global__ void crash() {
    __trap();
}

// Needs 8 KiB of stack, which is more than the driver reserves by default.
extern "C" __global__ void deep_stack(unsigned* values, size_t, unsigned amount) {
    volatile unsigned frame[2048];
#pragma unroll 1
    for (unsigned i = 0; i < 2048; i++) frame[i] = i;
    values[threadIdx.x] += frame[amount % 2048];
}
