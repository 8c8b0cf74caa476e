// output = silu(gate) * up, where a row of the input is `hidden` gates and then as many ups.
// The grid is rows by slices of a row, with one thread a vector.

#include "vector.cuh"

constexpr float LOG2_E = 1.44269504f;

template <typename Operand>
DEVICE void swiglu(const Operand* input, Operand* output, int hidden) {
    const int column = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR_SIZE;
    if (column >= hidden) {
        return;
    }
    const size_t row = size_t{blockIdx.x} * hidden;
    const Vector gates = load_vector(input + 2 * row + column);
    Vector products = load_vector(input + 2 * row + hidden + column);
#pragma unroll
    for (int index = 0; index < VECTOR_SIZE; ++index) {
        const float gate = gates.value[index];
        products.value[index] *= __fdividef(gate, 1.0f + fast_exp2(-LOG2_E * gate));
    }
    store_vector(output + row + column, products);
}

#define SWIGLU(name, Operand)                                        \
    KERNEL name(const Operand* input, Operand* output, int hidden) { \
        swiglu(input, output, hidden);                               \
    }

SWIGLU(swiglu_f32, float)
SWIGLU(swiglu_f16, Half)
#if HAS_BF16
SWIGLU(swiglu_bf16, Bfloat)
#endif
