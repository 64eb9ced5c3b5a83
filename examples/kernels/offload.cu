// Replaces each number with the Collatz steps that take it to 1.
extern "C" __global__ void collatz(unsigned* numbers, size_t len) {
    size_t at = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    if (at >= len) return;
    unsigned steps = 0;
    for (unsigned long long n = numbers[at]; n > 1; n = n % 2 ? 3 * n + 1 : n / 2) steps++;
    numbers[at] = steps;
}
