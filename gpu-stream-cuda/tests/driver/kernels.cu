// `scripts/build-ptx` makes the PTX beside this file.

extern "C" __global__ void add(unsigned* values, size_t len, unsigned amount) {
    size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (i < len) values[i] += amount;
}

// As existing kernels are written: bare pointers, and scalars of mixed sizes.
extern "C" __global__ void mix(unsigned char small, const unsigned* source, double large, unsigned* target) {
    *target = *source + small + (unsigned)large;
}
