// The twin of kernels/primitives.cuh, and as much of CUDA C++ as the kernels use. It is included
// ahead of each kernel's source, where its guard keeps the original out.
#ifndef KERNELS_PRIMITIVES_CUH
#define KERNELS_PRIMITIVES_CUH

#include <math.h>

#include "numbers.h"
#include "types.cuh"
#include "warp.h"

#define __CUDA_ARCH__ 800
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx sim::thread_index
#define blockIdx sim::block_index
#define blockDim sim::block_size
#define __syncthreads() sim::barrier(__LINE__)
#define __syncwarp() sim::exchange(sim::synchronize_warp, {}, __LINE__)
#define __uint_as_float sim::bit_cast<float, unsigned>
#define __float_as_uint sim::bit_cast<unsigned, float>
#define __fdividef(dividend, divisor) ((dividend) / (divisor))
#define rsqrtf(value) (1.0f / sqrtf(value))

DEVICE void* shared_memory() {
    return sim::shared.start;
}

DEVICE void require_chunk(const void* chunk) {
    sim::shared.holds(chunk, 1) ? sim::require_shared(chunk) : sim::require_global(chunk);
}

DEVICE Chunk load_chunk(const void* source) {
    require_chunk(source);
    return *static_cast<const Chunk*>(source);
}

DEVICE void store_chunk(void* target, const Chunk& chunk) {
    require_chunk(target);
    *static_cast<Chunk*>(target) = chunk;
}

DEVICE unsigned pack(Half, float low, float high) {
    return sim::to_f16(low) | unsigned{sim::to_f16(high)} << 16;
}

DEVICE unsigned pack(Bfloat, float low, float high) {
    return sim::to_bf16(low) | unsigned{sim::to_bf16(high)} << 16;
}

DEVICE Pair unpack(Half, unsigned word) {
    return {sim::from_f16(word & 0xffff), sim::from_f16(word >> 16)};
}

DEVICE Pair unpack(Bfloat, unsigned word) {
    return {sim::from_bf16(word & 0xffff), sim::from_bf16(word >> 16)};
}

DEVICE float fast_exp2(float exponent) {
    return exponent < -126.0f ? 0.0f : exp2f(exponent);
}

DEVICE float shuffle_xor(float value, unsigned mask, int line = __builtin_LINE()) {
    const sim::Lane lane = {nullptr, {__float_as_uint(value), mask}, {}, {}};
    return __uint_as_float(sim::exchange(sim::shuffle, lane, line).result[0]);
}

DEVICE void copy_async(void* target, const void* source, bool present) {
    sim::start_copy(target, source, present);
}

DEVICE void wait_for_copies() {
    sim::finish_copies();
}

DEVICE Chunk load_by(sim::Exchange operation, const void* row, int line) {
    return sim::bit_cast<Chunk>(sim::exchange(operation, {row, {}, {}, {}}, line).result);
}

DEVICE Chunk load_matrices(const void* row, int line = __builtin_LINE()) {
    return load_by(sim::load_matrices, row, line);
}

DEVICE Chunk load_matrices_transposed(const void* row, int line = __builtin_LINE()) {
    return load_by(sim::load_matrices_transposed, row, line);
}

template <typename Operand>
DEVICE void multiply_add(Operand, float (&sums)[4], const Chunk& left, unsigned top,
                         unsigned bottom, int line = __builtin_LINE()) {
    const auto operation = std::is_same_v<Operand, Half> ? sim::multiply_f16 : sim::multiply_bf16;
    const sim::Lane lane = {nullptr,
                            {left.word[0], left.word[1], left.word[2], left.word[3], top, bottom},
                            {sums[0], sums[1], sums[2], sums[3]},
                            {}};
    std::memcpy(sums, sim::exchange(operation, lane, line).values, sizeof sums);
}

#endif
