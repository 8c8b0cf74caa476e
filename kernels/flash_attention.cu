// Attention on tensor cores over packed spans, with the online softmax of FlashAttention-2
// (Dao, 2023). A block has QUERIES queries, 16 to a warp, and meets the span's keys and values KEYS
// at a time. Shared memory has two stages, so the next tile arrives while this one is used.
// Rotary is applied as a tile arrives, and never costs a pass over global memory.

#include "attention.cuh"

constexpr int THREADS = 256;
constexpr int WARP_QUERIES = 16;
constexpr int QUERIES = THREADS / WARP_SIZE * WARP_QUERIES;
constexpr int KEYS = 64;
static_assert(QUERIES == 2 * KEYS, "a stage holds keys and values, or else the queries");
static_assert(THREADS == 2 * QUERIES, "each thread pads one row of shared memory");

// A head's rows in shared memory.
template <int Size>
struct Head {
    // Tensor cores take 16 columns a step.
    static constexpr int STEPS = (Size + 15) / 16;
    // The spare chunk spreads the eight rows of a matrix over all banks.
    static constexpr int STRIDE = 16 * STEPS + VECTOR_SIZE;
    static constexpr int HALF = Size / 2;
    // A piece is the fewest chunks that hold both members of their rotary pairs. One thread copies
    // it and turns it, so no barrier is needed between the two.
    static constexpr bool HALVES_ALIGNED = HALF % VECTOR_SIZE == 0;
    static constexpr int PIECE_PAIRS = HALVES_ALIGNED ? VECTOR_SIZE : HALF;
    static constexpr int PIECE_CHUNKS = 2 * PIECE_PAIRS / VECTOR_SIZE;
    static constexpr int CHUNK_DISTANCE = HALVES_ALIGNED ? HALF : VECTOR_SIZE;
    static constexpr int PIECES = HALF / PIECE_PAIRS;
};

// Eight neighbouring threads reach shared memory together. With four pieces a row they cover two
// rows, which share no bank only if they are four apart. `start` is the block's first piece.
template <int Size>
DEVICE int row_of_piece(int start) {
    constexpr int PIECES = Head<Size>::PIECES;
    if (PIECES != 4) {
        return (start + threadIdx.x) / PIECES;
    }
    return start / 4 + threadIdx.x / WARP_SIZE * 8 + (threadIdx.x & 4) + threadIdx.x / 8 % 4;
}

// Starts copying rows `first..first + Rows` of a span. Rows past its end become zeros.
template <int Size, int Rows, typename Operand>
DEVICE void copy_rows(Operand* tile, const Operand* span, unsigned pitch, int first, int length) {
    using Shape = Head<Size>;
#pragma unroll
    for (int start = 0; start < Rows * Shape::PIECES; start += THREADS) {
        const int row = row_of_piece<Size>(start);
        const int column = threadIdx.x % Shape::PIECES * VECTOR_SIZE;
        if (row >= Rows) {
            break;
        }
        const bool present = first + row < length;
        const Operand* source = span + size_t{pitch} * (present ? first + row : 0u);
#pragma unroll
        for (int chunk = 0; chunk < Shape::PIECE_CHUNKS; ++chunk) {
            const int at = column + chunk * Shape::CHUNK_DISTANCE;
            copy_async(tile + row * Shape::STRIDE + at, source + at, present);
        }
    }
}

// Turns the pieces that this thread copied in `copy_rows`.
template <int Size, int Rows, typename Operand>
DEVICE void rotate_rows(Operand* tile, const float* cosines, const float* sines, int first,
                        int length) {
    using Shape = Head<Size>;
    if (cosines == nullptr) {
        return;
    }
#pragma unroll 1
    for (int start = 0; start < Rows * Shape::PIECES; start += THREADS) {
        const int row = row_of_piece<Size>(start);
        const int column = threadIdx.x % Shape::PIECES * VECTOR_SIZE;
        if (row >= Rows || first + row >= length) {
            break;
        }
        Operand* piece = tile + row * Shape::STRIDE + column;
        Vector chunks[Shape::PIECE_CHUNKS];
#pragma unroll
        for (int chunk = 0; chunk < Shape::PIECE_CHUNKS; ++chunk) {
            chunks[chunk] = load_vector(piece + chunk * Shape::CHUNK_DISTANCE);
        }
        const size_t angles = static_cast<size_t>(first + row) * Shape::HALF + column;
        float cosine[4];
        float sine[4];
#pragma unroll
        for (int pair = 0; pair < Shape::PIECE_PAIRS; ++pair) {
            if (pair % 4 == 0) {
                load_floats(cosine, cosines + angles + pair);
                load_floats(sine, sines + angles + pair);
            }
            const int partner = pair + Shape::PIECE_PAIRS;
            rotate(chunks[pair / VECTOR_SIZE].value[pair % VECTOR_SIZE],
                   chunks[partner / VECTOR_SIZE].value[partner % VECTOR_SIZE], cosine[pair % 4],
                   sine[pair % 4]);
        }
#pragma unroll
        for (int chunk = 0; chunk < Shape::PIECE_CHUNKS; ++chunk) {
            store_vector(piece + chunk * Shape::CHUNK_DISTANCE, chunks[chunk]);
        }
    }
}

// What a warp keeps of its 16 queries. In a 16x8 fragment, lane l has columns 2(l % 4) and the
// next, of row l / 4 in its first two values and of row l / 4 + 8 in its last two.
template <int Size>
struct Queries {
    Chunk fragments[Head<Size>::STEPS];
    float context[Size / 8][4];
    float highest[2];  // the largest score so far, scaled to a power of two
    float total[2];    // this lane's share of the softmax's denominator
};

using Scores = float[KEYS / 8][4];

template <int Size, typename Operand>
DEVICE void score(Scores& scores, const Queries<Size>& queries, const Operand* keys) {
    using Shape = Head<Size>;
    const int lane = threadIdx.x % WARP_SIZE;
    const Operand* row = keys + (lane / 16 * 8 + lane % 8) * Shape::STRIDE + lane / 8 % 2 * 8;
#pragma unroll
    for (int step = 0; step < Shape::STEPS; ++step) {
#pragma unroll
        for (int group = 0; group < KEYS / 16; ++group) {
            const Chunk& left = queries.fragments[step];
            const Chunk right = load_matrices(row + 16 * group * Shape::STRIDE + 16 * step);
            multiply_add(Operand{}, scores[2 * group], left, right.word[0], right.word[1]);
            multiply_add(Operand{}, scores[2 * group + 1], left, right.word[2], right.word[3]);
        }
    }
}

DEVICE void hide_keys_past(Scores& scores, int keys) {
#pragma unroll
    for (int fragment = 0; fragment < KEYS / 8; ++fragment) {
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            const int key = 8 * fragment + threadIdx.x % 4 * 2 + index % 2;
            scores[fragment][index] = key < keys ? scores[fragment][index] : minus_infinity();
        }
    }
}

// Turns scores into weights relative to the highest so far, and rescales what came before.
template <int Size>
DEVICE void soften(Scores& scores, Queries<Size>& queries, float scale) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        float highest = minus_infinity();
#pragma unroll
        for (int fragment = 0; fragment < KEYS / 8; ++fragment) {
            highest =
                fmaxf(highest, fmaxf(scores[fragment][2 * row], scores[fragment][2 * row + 1]));
        }
        highest = fmaxf(queries.highest[row], row_max(highest) * scale);
        const float shrink = fast_exp2(queries.highest[row] - highest);
        queries.highest[row] = highest;
        queries.total[row] *= shrink;
#pragma unroll
        for (int index = 2 * row; index < 2 * row + 2; ++index) {
#pragma unroll
            for (int fragment = 0; fragment < Size / 8; ++fragment) {
                queries.context[fragment][index] *= shrink;
            }
#pragma unroll
            for (int fragment = 0; fragment < KEYS / 8; ++fragment) {
                scores[fragment][index] = fast_exp2(fmaf(scores[fragment][index], scale, -highest));
                queries.total[row] += scores[fragment][index];
            }
        }
    }
}

template <int Size, typename Operand>
DEVICE void add_values(Queries<Size>& queries, const Scores& weights, const Operand* values) {
    using Shape = Head<Size>;
    const int lane = threadIdx.x % WARP_SIZE;
    const Operand* row = values + lane % 16 * Shape::STRIDE + lane / 16 * 8;
#pragma unroll
    for (int group = 0; group < KEYS / 16; ++group) {
        // Two result fragments side by side have the layout of one left operand.
        const float* near = weights[2 * group];
        const float* far = weights[2 * group + 1];
        const Chunk left = {{pack(Operand{}, near[0], near[1]), pack(Operand{}, near[2], near[3]),
                             pack(Operand{}, far[0], far[1]), pack(Operand{}, far[2], far[3])}};
        Chunk right;
#pragma unroll
        for (int fragment = 0; fragment < Size / 8; ++fragment) {
            const int side = fragment % 2;
            if (side == 0) {
                right = load_matrices_transposed(row + 16 * group * Shape::STRIDE + 8 * fragment);
            }
            multiply_add(Operand{}, queries.context[fragment], left, right.word[2 * side],
                         right.word[2 * side + 1]);
        }
    }
}

// Writes a warp's first `rows` rows, through shared memory so that they leave in whole chunks.
template <int Size, typename Operand>
DEVICE void store_context(Operand* target, size_t pitch, int rows, const Queries<Size>& queries,
                          Operand* scratch) {
    using Shape = Head<Size>;
    constexpr int ROW_CHUNKS = Size / VECTOR_SIZE;
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        const float share = 1.0f / row_sum(queries.total[row]);
        Operand* line = scratch + (lane / 4 + 8 * row) * Shape::STRIDE + lane % 4 * 2;
#pragma unroll
        for (int fragment = 0; fragment < Size / 8; ++fragment) {
            const float* sums = queries.context[fragment] + 2 * row;
            *reinterpret_cast<unsigned*>(line + 8 * fragment) =
                pack(Operand{}, sums[0] * share, sums[1] * share);
        }
    }
    __syncwarp();
#pragma unroll
    for (int start = 0; start < WARP_QUERIES * ROW_CHUNKS; start += WARP_SIZE) {
        const int row = (start + lane) / ROW_CHUNKS;
        const int column = (start + lane) % ROW_CHUNKS * VECTOR_SIZE;
        if (row < WARP_QUERIES && row < rows) {
            const Chunk chunk = load_chunk(scratch + row * Shape::STRIDE + column);
            store_chunk(target + row * pitch + column, chunk);
        }
    }
}

// `qkv` is [tokens, 3 * heads * Size] and `context` [tokens, heads * Size]. `cosines` and `sines`
// are [positions, Size / 2], or null. Shared memory is 2 * QUERIES * STRIDE operands.
template <int Size, typename Operand>
DEVICE void flash_attention(const Operand* qkv, Operand* context, const Chunk* tiles,
                            const float* cosines, const float* sines, int heads) {
    using Shape = Head<Size>;
    constexpr int STAGE = QUERIES * Shape::STRIDE;
    constexpr int VALUES = KEYS * Shape::STRIDE;
    const Work work = block_work(tiles, heads);
    const unsigned width = heads * Size;
    const unsigned pitch = 3 * width;
    const Operand* span = qkv + size_t{work.first_row} * pitch + work.head * Size;
    const float scale = LOG2_E / sqrtf(Size);
    const int lane = threadIdx.x % WARP_SIZE;
    const int warp_row = threadIdx.x / WARP_SIZE * WARP_QUERIES;
    // A warp with no queries still does its share of copying.
    const int rows = work.length - work.first_query - warp_row;

    Operand* const stages = static_cast<Operand*>(shared_memory());
    if (Size % 16 != 0) {
        store_chunk(stages + threadIdx.x * Shape::STRIDE + Size, Chunk{});
    }
    // The queries borrow the second stage until they are in registers.
    copy_rows<Size, QUERIES>(stages + STAGE, span, pitch, work.first_query, work.length);
    copy_rows<Size, KEYS>(stages, span + width, pitch, 0, work.length);
    copy_rows<Size, KEYS>(stages + VALUES, span + 2 * width, pitch, 0, work.length);
    wait_for_copies();
    rotate_rows<Size, QUERIES>(stages + STAGE, cosines, sines, work.first_query, work.length);
    __syncthreads();

    Queries<Size> queries = {{}, {}, {minus_infinity(), minus_infinity()}, {}};
    const Operand* query = stages + STAGE + (warp_row + lane % 16) * Shape::STRIDE + lane / 16 * 8;
#pragma unroll
    for (int step = 0; step < Shape::STEPS; ++step) {
        queries.fragments[step] = load_matrices(query + 16 * step);
    }

    int current = 0;
    for (int first = 0; first < work.length; first += KEYS) {
        wait_for_copies();
        rotate_rows<Size, KEYS>(stages + current, cosines, sines, first, work.length);
        // Past this, the current stage is complete, and no warp reads the other any more.
        __syncthreads();
        const int next = STAGE - current;
        if (first + KEYS < work.length) {
            copy_rows<Size, KEYS>(stages + next, span + width, pitch, first + KEYS, work.length);
            copy_rows<Size, KEYS>(stages + next + VALUES, span + 2 * width, pitch, first + KEYS,
                                  work.length);
        }
        if (rows > 0) {
            Scores scores = {};
            score(scores, queries, stages + current);
            if (first + KEYS > work.length) {
                hide_keys_past(scores, work.length - first);
            }
            soften(scores, queries, scale);
            add_values(queries, scores, stages + current + VALUES);
        }
        current = next;
    }

    // Nothing was copied into the stage that would have come next, so it is free.
    if (rows > 0) {
        const size_t row = work.first_row + work.first_query + warp_row;
        store_context(context + row * width + work.head * Size, width, rows, queries,
                      stages + current + warp_row * Shape::STRIDE);
    }
}

// Two blocks on a multiprocessor leave 128 registers a thread, too few for the widest head.
// Turing's shared memory has room for only one block of head size 64.
#define WIDEST_HEAD_IN_PAIRS (__CUDA_ARCH__ >= 800 ? 64 : 32)

#define FLASH_ATTENTION(name, Operand, size)                                                 \
    KERNEL __launch_bounds__(THREADS, size <= WIDEST_HEAD_IN_PAIRS ? 2 : 1)                  \
        name(const Operand* qkv, Operand* context, const Chunk* tiles, const float* cosines, \
             const float* sines, int heads, int /* size */) {                                \
        flash_attention<size>(qkv, context, tiles, cosines, sines, heads);                   \
    }

FLASH_ATTENTION(flash_attention_f16_16, Half, 16)
FLASH_ATTENTION(flash_attention_f16_24, Half, 24)
FLASH_ATTENTION(flash_attention_f16_32, Half, 32)
FLASH_ATTENTION(flash_attention_f16_64, Half, 64)
// This needs 68 KiB of shared memory, and Turing has 64.
#if __CUDA_ARCH__ >= 800
FLASH_ATTENTION(flash_attention_f16_128, Half, 128)
#endif
#if HAS_BF16
FLASH_ATTENTION(flash_attention_bf16_16, Bfloat, 16)
FLASH_ATTENTION(flash_attention_bf16_24, Bfloat, 24)
FLASH_ATTENTION(flash_attention_bf16_32, Bfloat, 32)
FLASH_ATTENTION(flash_attention_bf16_64, Bfloat, 64)
FLASH_ATTENTION(flash_attention_bf16_128, Bfloat, 128)
#endif
