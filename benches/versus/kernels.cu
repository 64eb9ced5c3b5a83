// The benchmark's GPU bodies. `scripts/build-ptx` makes the PTX beside this file.

extern "C" __global__ void empty(const float*, size_t, const float*, size_t, float*, size_t) {}

// Stands for a computation on its slice that takes this many cycles.
extern "C" __global__ void busy(float*, size_t, long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
}

extern "C" __global__ void empty_step(const float*, size_t, float*, size_t, unsigned) {}
