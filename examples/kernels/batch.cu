// Each thread has a walker, which is two words: the state of its random numbers, and its height above a floor.

// Takes `steps` steps, each of which goes up with a chance of `up` in 2^32.
extern "C" __global__ void walk(unsigned* walkers, size_t words, unsigned steps, unsigned up) {
    size_t at = 2 * (blockIdx.x * (size_t)blockDim.x + threadIdx.x);
    if (at + 1 >= words) return;
    unsigned random = walkers[at], height = walkers[at + 1];
    for (unsigned step = 0; step < steps; step++) {
        random ^= random << 13;
        random ^= random >> 17;
        random ^= random << 5;
        height = random < up ? height + 1 : height - (height > 0);
    }
    walkers[at] = random;
    walkers[at + 1] = height;
}

extern "C" __global__ void add_heights(const unsigned* walkers, size_t words, unsigned* total, size_t len) {
    size_t at = 2 * (blockIdx.x * (size_t)blockDim.x + threadIdx.x);
    if (at + 1 < words && len > 0) atomicAdd(total, walkers[at + 1]);
}
