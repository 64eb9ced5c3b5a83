// Adds all the values to sum[0].
extern "C" __global__ void add_up(const unsigned* values, size_t len, unsigned long long* sum, size_t) {
    unsigned long long mine = 0;
    for (size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x; at < len; at += gridDim.x * (size_t)blockDim.x) {
        mine += values[at];
    }
    atomicAdd(sum, mine);
}
