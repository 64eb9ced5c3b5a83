// The backward pass of the layer y = x * w. All matrices are row-major and `width` wide; a thread makes one element.

__device__ size_t thread_index() { return blockIdx.x * (size_t)blockDim.x + threadIdx.x; }

// dx = dy * transpose(w)
extern "C" __global__ void data_gradient(const float* dy, size_t, const float* w, size_t, float* dx, size_t len,
                                         size_t width) {
    size_t at = thread_index(), row = at / width, column = at % width;
    if (at >= len) return;
    float sum = 0;
    for (size_t k = 0; k < width; k++) sum += dy[row * width + k] * w[column * width + k];
    dx[at] = sum;
}

// dw = transpose(x) * dy
extern "C" __global__ void weight_gradient(const float* x, size_t x_len, const float* dy, size_t, float* dw,
                                           size_t len, size_t width) {
    size_t at = thread_index(), row = at / width, column = at % width;
    if (at >= len) return;
    float sum = 0;
    for (size_t start = 0; start < x_len; start += width) sum += x[start + row] * dy[start + column];
    dw[at] = sum;
}

// w -= rate * dw
extern "C" __global__ void descend(const float* dw, size_t, float* w, size_t len, float rate) {
    size_t at = thread_index();
    if (at < len) w[at] -= rate * dw[at];
}
