// The GPU bodies of the suite's kernels. `scripts/build-ptx` makes the PTX beside this file.

#define EACH(i, n) for (size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x; i < (n); i += (size_t)gridDim.x * blockDim.x)

extern "C" __global__ void add(const unsigned* source, size_t, unsigned* target, size_t len) {
    EACH(i, len) target[i] += source[i];
}

extern "C" __global__ void bump(unsigned* counts, size_t len, unsigned amount) {
    EACH(i, len) atomicAdd(&counts[i], amount);
}

extern "C" __global__ void delay(unsigned long long micros) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    } while ((now - start) / 1000 <= micros);
}

extern "C" __global__ void trap() {
    __trap();
}
