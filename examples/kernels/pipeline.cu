// The CRC-32 of each 4,096-byte block. A warp takes a block, and each of its lanes a piece.
//
// A CRC is a polynomial over GF(2), and crc(a + b) = crc(a) * x^(bits in b) + crc(b). So each lane multiplies its
// piece's CRC by a fixed power of x, and the warp adds up the products. Bit 31 of a word is the coefficient of x^0.

constexpr int BLOCK = 4096, LANES = 32, PIECE = BLOCK / LANES;

__device__ constexpr unsigned times_x(unsigned a) { return (a >> 1) ^ (a & 1 ? 0xedb88320u : 0); }

__device__ constexpr unsigned times(unsigned a, unsigned b) {
    unsigned product = 0;
    for (int bit = 31; bit >= 0; bit--, a = times_x(a)) product ^= (b >> bit) & 1 ? a : 0;
    return product;
}

struct Tables {
    unsigned of_byte[256];
    unsigned of_lane[LANES];  // x^(bits in the pieces after this lane's)
};

__device__ constexpr Tables make_tables() {
    Tables tables{};
    for (unsigned byte = 0; byte < 256; byte++) {
        tables.of_byte[byte] = byte;
        for (int bit = 0; bit < 8; bit++) tables.of_byte[byte] = times_x(tables.of_byte[byte]);
    }
    unsigned one_piece = 1u << 31, power = 1u << 31;
    for (int bit = 0; bit < 8 * PIECE; bit++) one_piece = times_x(one_piece);
    for (int lane = LANES - 1; lane >= 0; lane--, power = times(power, one_piece)) tables.of_lane[lane] = power;
    return tables;
}

__device__ constexpr Tables TABLES = make_tables();

__device__ unsigned add_word(const unsigned* table, unsigned state, unsigned word) {
    state ^= word;
    for (int byte = 0; byte < 4; byte++) state = table[state & 0xff] ^ (state >> 8);
    return state;
}

__device__ unsigned crc32(const unsigned* table, const unsigned char* at, const unsigned char* end) {
    unsigned state = ~0u;
#pragma unroll 1
    for (; (size_t)at % 16 == 0 && end - at >= 16; at += 16) {
        uint4 words = *(const uint4*)at;
        state = add_word(table, add_word(table, state, words.x), words.y);
        state = add_word(table, add_word(table, state, words.z), words.w);
    }
#pragma unroll 1
    for (; at < end; at++) state = table[(state ^ *at) & 0xff] ^ (state >> 8);
    return ~state;
}

// Needs 256 threads a thread block, and a warp for each CRC.
extern "C" __global__ void block_crcs(const unsigned char* bytes, size_t len, unsigned* crcs, size_t count) {
    __shared__ unsigned table[256];
    table[threadIdx.x] = TABLES.of_byte[threadIdx.x];
    __syncthreads();

    size_t block = (blockIdx.x * (size_t)blockDim.x + threadIdx.x) / LANES;
    if (block >= count) return;
    const unsigned char* start = bytes + block * BLOCK;
    int lane = threadIdx.x % LANES, size = block + 1 < count ? BLOCK : len - block * BLOCK;

    // Pieces are counted from the end, so in a short block the first ones are short or empty, and the powers hold.
    int end = size - (LANES - 1 - lane) * PIECE;
    unsigned crc = times(crc32(table, start + max(end - PIECE, 0), start + max(end, 0)), TABLES.of_lane[lane]);
    for (int step = LANES / 2; step > 0; step /= 2) crc ^= __shfl_xor_sync(~0u, crc, step);
    if (lane == 0) crcs[block] = crc;
}
