// The erf form of GELU, in place. cuBLASLt's epilogue has only the tanh form.

#include "vector.cuh"

constexpr int THREADS = 256;
// All are loaded before any is used, to keep enough reads in flight.
constexpr int VECTORS_PER_THREAD = 2;

// x P(X < x) = max(x, 0) - |x| P(X > |x|) for a normal X. The polynomial is a minimax fit of the
// tail's base-2 logarithm that falls without bound, and leaves the result within 1e-7 for any x.
// With erff, which takes twice the instructions, arithmetic would rival memory as the limit.
DEVICE float gelu(float x) {
    const float size = fabsf(x);
    float logarithm = -2.14159627e-06f;
    logarithm = fmaf(logarithm, size, 3.12038937e-05f);
    logarithm = fmaf(logarithm, size, -1.48052961e-04f);
    logarithm = fmaf(logarithm, size, -2.27049182e-04f);
    logarithm = fmaf(logarithm, size, 7.17807608e-03f);
    logarithm = fmaf(logarithm, size, -5.25729209e-02f);
    logarithm = fmaf(logarithm, size, -4.59184051e-01f);
    logarithm = fmaf(logarithm, size, -1.15110779f);
    logarithm = fmaf(logarithm, size, -1.0f);
    return fmaf(-size, fast_exp2(logarithm), fmaxf(x, 0.0f));
}

template <typename Operand>
DEVICE void gelu_in_place(Operand* values, size_t count) {
    constexpr int STEP = THREADS * VECTOR_SIZE;
    const size_t first = size_t{blockIdx.x} * VECTORS_PER_THREAD * STEP + threadIdx.x * VECTOR_SIZE;
    if (first >= count) {
        return;
    }
    Vector vectors[VECTORS_PER_THREAD];
#pragma unroll
    for (int step = 0; step < VECTORS_PER_THREAD; ++step) {
        // Reading the first again spares a branch between the loads.
        const size_t at = first + step * STEP;
        vectors[step] = load_vector(values + (at < count ? at : first));
    }
#pragma unroll
    for (int step = 0; step < VECTORS_PER_THREAD; ++step) {
#pragma unroll
        for (int index = 0; index < VECTOR_SIZE; ++index) {
            vectors[step].value[index] = gelu(vectors[step].value[index]);
        }
        if (first + step * STEP < count) {
            store_vector(values + first + step * STEP, vectors[step]);
        }
    }
}

#define GELU(name, Operand)                                                 \
    KERNEL __launch_bounds__(THREADS) name(Operand* values, size_t count) { \
        gelu_in_place(values, count);                                       \
    }

GELU(gelu_f32, float)
GELU(gelu_f16, Half)
#if HAS_BF16
GELU(gelu_bf16, Bfloat)
#endif
