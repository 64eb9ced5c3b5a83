// One step of heat flow around a ring, for the cells from `first` on.
extern "C" __global__ void diffuse(const unsigned* ring, size_t cells, unsigned* part, size_t len, size_t first) {
    size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x, cell = first + at;
    if (at < len) part[at] = (ring[(cell + cells - 1) % cells] + 2 * ring[cell % cells] + ring[(cell + 1) % cells]) / 4;
}
