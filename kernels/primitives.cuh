// Every instruction that C++ cannot express. The simulator defines this include guard in its own
// twin of the file, and `infer doctor` tests each wrapper alone (primitives.cu).
#ifndef KERNELS_PRIMITIVES_CUH
#define KERNELS_PRIMITIVES_CUH

#include "types.cuh"

// The block's dynamic shared memory, aligned to a chunk.
DEVICE void* shared_memory() {
    extern __shared__ uint4 shared_chunks[];
    return shared_chunks;
}

DEVICE Chunk load_chunk(const void* source) {
    const uint4 words = *static_cast<const uint4*>(source);
    return {{words.x, words.y, words.z, words.w}};
}

DEVICE unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Spelt out, since the compiler splits some stores of a uint4 into four. It knows each target's
// address space, so only one branch is left.
DEVICE void store_chunk(void* target, const Chunk& chunk) {
    if (__isShared(target)) {
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                     :
                     : "r"(shared_address(target)), "r"(chunk.word[0]), "r"(chunk.word[1]),
                       "r"(chunk.word[2]), "r"(chunk.word[3])
                     : "memory");
    } else {
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(__cvta_generic_to_global(target)), "r"(chunk.word[0]),
                       "r"(chunk.word[1]), "r"(chunk.word[2]), "r"(chunk.word[3])
                     : "memory");
    }
}

// Rounds to nearest, ties to even. A value out of range becomes an infinity.
DEVICE unsigned pack(Half, float low, float high) {
    unsigned word;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#else
    asm("{.reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; "
        "mov.b32 %0, {low, high};}"
        : "=r"(word)
        : "f"(low), "f"(high));
#endif
    return word;
}

#if HAS_BF16
DEVICE unsigned pack(Bfloat, float low, float high) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
#endif

DEVICE Pair unpack(Half, unsigned word) {
    Pair pair;
    asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
        : "=f"(pair.low), "=f"(pair.high)
        : "r"(word));
    return pair;
}

DEVICE Pair unpack(Bfloat, unsigned word) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000u)};
}

// Within two units in the last place. Results below 2^-126 become zero.
DEVICE float fast_exp2(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// The value of lane `lane ^ mask`. All lanes of the warp must call it.
DEVICE float shuffle_xor(float value, int mask) {
    return __shfl_xor_sync(0xffffffffu, value, mask);
}

// Starts copying a chunk from global to shared memory, or zeros if it is not `present`.
// Before Ampere, the copy goes through registers and is complete at once.
DEVICE void copy_async(void* target, const void* source, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(target)), "l"(__cvta_generic_to_global(source)),
                   "r"(present ? 16 : 0)
                 : "memory");
#else
    store_chunk(target, present ? load_chunk(source) : Chunk{});
#endif
}

// Makes this thread's copies visible to itself. Other threads need a barrier as well.
DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}

#if HAS_MATRIX_INSTRUCTIONS
// Four 8x8 matrices of 16-bit values from shared memory. Lane 8m + r points at row r of matrix m.
// Word m of lane l gets columns 2(l % 4) and the next, from row l / 4 of matrix m.
DEVICE Chunk load_matrices(const void* row) {
    Chunk out;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out.word[0]), "=r"(out.word[1]), "=r"(out.word[2]), "=r"(out.word[3])
                 : "r"(shared_address(row))
                 : "memory");
    return out;
}

// The same, with each matrix transposed.
DEVICE Chunk load_matrices_transposed(const void* row) {
    Chunk out;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out.word[0]), "=r"(out.word[1]), "=r"(out.word[2]), "=r"(out.word[3])
                 : "r"(shared_address(row))
                 : "memory");
    return out;
}

// sums[16x8] += left[16x16] right[16x8] on tensor cores, in the fragment layouts of mma.m16n8k16.
DEVICE void multiply_add(Half, float (&sums)[4], const Chunk& left, unsigned top, unsigned bottom) {
#if __CUDA_ARCH__ >= 800
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.word[0]), "r"(left.word[1]), "r"(left.word[2]), "r"(left.word[3]), "r"(top),
          "r"(bottom));
#else
    // Turing takes eight columns of the left operand at a time.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(left.word[2 * half]), "r"(left.word[2 * half + 1]),
              "r"(half == 0 ? top : bottom));
    }
#endif
}
#endif

#if HAS_BF16
DEVICE void multiply_add(Bfloat, float (&sums)[4], const Chunk& left, unsigned top,
                         unsigned bottom) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left.word[0]), "r"(left.word[1]), "r"(left.word[2]), "r"(left.word[3]), "r"(top),
          "r"(bottom));
}
#endif

#endif
