// y += matrix * x, for a matrix in compressed rows. A thread takes a row.
// Indices are data, so no check at launch can vouch for them: those out of range are skipped.
extern "C" __global__ void multiply_add(const unsigned* row_starts, size_t, const unsigned* columns, size_t entries,
                                        const int* values, size_t, const int* x, size_t x_len, int* y, size_t rows) {
    size_t row = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (row >= rows) return;
    int sum = y[row];
    for (size_t entry = row_starts[row]; entry < row_starts[row + 1] && entry < entries; entry++) {
        if (columns[entry] < x_len) sum += values[entry] * x[columns[entry]];
    }
    y[row] = sum;
}
