// rows += bias, for a cuBLASLt whose own bias cannot be used.
// The grid is rows by slices of a row, with one thread a vector.

#include "vector.cuh"

template <typename Value>
DEVICE void add_bias(Value* rows, const Value* bias, int width) {
    const int column = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR_SIZE;
    if (column >= width) {
        return;
    }
    Value* part = rows + size_t{blockIdx.x} * width + column;
    Vector sum = load_vector(part);
    add_to(sum, load_vector(bias + column));
    store_vector(part, sum);
}

#define BIAS(name, Value)                                    \
    KERNEL name(Value* rows, const Value* bias, int width) { \
        add_bias(rows, bias, width);                         \
    }

BIAS(bias_f32, float)
BIAS(bias_f16, Half)
#if HAS_BF16
BIAS(bias_bf16, Bfloat)
#endif
