// Each output is the mean of a window of samples that starts at its own index.
extern "C" __global__ void smooth(const unsigned char* samples, size_t samples_len, unsigned char* means, size_t len) {
    size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x, window = samples_len - len + 1, sum = 0;
    if (at >= len) return;
    for (size_t offset = 0; offset < window; offset++) sum += samples[at + offset];
    means[at] = sum / window;
}
