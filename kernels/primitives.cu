// Each wrapper of primitives.cuh alone, for `infer doctor`. One warp runs a kernel. A lane has up
// to three chunks of input, WARP_SIZE apart, one of shared memory, and one of output.

#include "vector.cuh"

#define PRIMITIVE(name)                                               \
    DEVICE Chunk name(const Chunk* input);                            \
    KERNEL primitive_##name(const Chunk* input, Chunk* output) {      \
        store_chunk(output + threadIdx.x, name(input + threadIdx.x)); \
    }                                                                 \
    DEVICE Chunk name(const Chunk* input)

DEVICE Chunk* own_shared_chunk() {
    return static_cast<Chunk*>(shared_memory()) + threadIdx.x;
}

DEVICE float first_float(const Chunk* input) {
    return __uint_as_float(load_chunk(input).word[0]);
}

// Two floats packed, and then unpacked again.
template <typename Operand>
DEVICE Chunk convert(const Chunk* input) {
    const float high = __uint_as_float(load_chunk(input).word[1]);
    const unsigned word = pack(Operand{}, first_float(input), high);
    const Pair pair = unpack(Operand{}, word);
    return {{word, __float_as_uint(pair.low), __float_as_uint(pair.high), 0}};
}

template <typename Operand>
DEVICE Chunk multiply(const Chunk* input) {
    const Chunk right = load_chunk(input + WARP_SIZE);
    float sums[4];
    load_floats(sums, reinterpret_cast<const float*>(input + 2 * WARP_SIZE));
    multiply_add(Operand{}, sums, load_chunk(input), right.word[0], right.word[1]);
    return {{__float_as_uint(sums[0]), __float_as_uint(sums[1]), __float_as_uint(sums[2]),
             __float_as_uint(sums[3])}};
}

PRIMITIVE(copy) {
    return load_chunk(input);
}

PRIMITIVE(convert_f16) {
    return convert<Half>(input);
}

#if HAS_BF16
PRIMITIVE(convert_bf16) {
    return convert<Bfloat>(input);
}
#endif

PRIMITIVE(ex2) {
    return {{__float_as_uint(fast_exp2(first_float(input))), 0, 0, 0}};
}

PRIMITIVE(shuffle) {
    return {{__float_as_uint(shuffle_xor(first_float(input), 5)), 0, 0, 0}};
}

// Odd lanes ask for zeros.
PRIMITIVE(cp_async) {
    copy_async(own_shared_chunk(), input, threadIdx.x % 2 == 0);
    wait_for_copies();
    return load_chunk(own_shared_chunk());
}

#if HAS_MATRIX_INSTRUCTIONS
DEVICE Chunk* staged(const Chunk* input) {
    store_chunk(own_shared_chunk(), load_chunk(input));
    __syncwarp();
    return own_shared_chunk();
}

PRIMITIVE(ldmatrix) {
    return load_matrices(staged(input));
}

PRIMITIVE(ldmatrix_transposed) {
    return load_matrices_transposed(staged(input));
}

PRIMITIVE(mma_f16) {
    return multiply<Half>(input);
}
#endif

#if HAS_BF16
PRIMITIVE(mma_bf16) {
    return multiply<Bfloat>(input);
}
#endif
