// totals += frame
extern "C" __global__ void accumulate(const unsigned* frame, size_t, unsigned* totals, size_t len) {
    size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (at < len) totals[at] += frame[at];
}
