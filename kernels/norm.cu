// LayerNorm. One block a row and one thread a vector, so the row is read once and stays in
// registers. Blocks are whole warps, and have 2 * MAX_WARPS floats of shared memory.

#include "vector.cuh"

constexpr int MAX_WARPS = 32;

DEVICE float block_sum(float value, float* warp_sums) {
#pragma unroll
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) {
        value += shuffle_xor(value, mask);
    }
    if (threadIdx.x % WARP_SIZE == 0) {
        warp_sums[threadIdx.x / WARP_SIZE] = value;
    }
    __syncthreads();
    float sum = 0.0f;
#pragma unroll 1
    for (unsigned warp = 0; warp < blockDim.x / WARP_SIZE; ++warp) {
        sum += warp_sums[warp];
    }
    return sum;
}

// Threads past the end of the row pass zeros. The variance is taken around the mean, in a second
// pass, since the stream's mean can be large.
template <typename Output>
DEVICE void normalize(Vector part, Output* row, const float* weight, const float* bias,
                      float epsilon, int width) {
    float* warp_sums = static_cast<float*>(shared_memory());
    const int column = threadIdx.x * VECTOR_SIZE;
    const bool inside = column < width;

    float sum = 0.0f;
#pragma unroll
    for (int index = 0; index < VECTOR_SIZE; ++index) {
        sum += part.value[index];
    }
    const float mean = block_sum(sum, warp_sums) / width;

    float squares = 0.0f;
#pragma unroll
    for (int index = 0; index < VECTOR_SIZE; ++index) {
        part.value[index] -= mean;
        squares += part.value[index] * part.value[index];
    }
    const float variance = block_sum(inside ? squares : 0.0f, warp_sums + MAX_WARPS) / width;
    if (!inside) {
        return;
    }

    const float scale = rsqrtf(variance + epsilon);
    const Vector weights = load_vector(weight + column);
    const Vector biases = load_vector(bias + column);
#pragma unroll
    for (int index = 0; index < VECTOR_SIZE; ++index) {
        part.value[index] = part.value[index] * scale * weights.value[index] + biases.value[index];
    }
    store_vector(row + column, part);
}

// Rows are `pitch` values apart. `output` may be `input`.
template <typename Input, typename Output>
DEVICE void norm(const Input* input, Output* output, int pitch, const float* weight,
                 const float* bias, float epsilon, int width) {
    const size_t row = size_t{blockIdx.x} * pitch;
    const int column = threadIdx.x * VECTOR_SIZE;
    const Vector part = column < width ? load_vector(input + row + column) : Vector{};
    normalize(part, output + row, weight, bias, epsilon, width);
}

// stream += branch + branch_bias, and then, unless `weight` is null, branch = norm(stream).
template <typename Operand>
DEVICE void add_norm(float* stream, Operand* branch, const float* branch_bias, const float* weight,
                     const float* bias, float epsilon, int width) {
    const size_t row = size_t{blockIdx.x} * width;
    const int column = threadIdx.x * VECTOR_SIZE;
    Vector part = {};
    if (column < width) {
        part = load_vector(branch + row + column);
        add_to(part, load_vector(branch_bias + column));
        add_to(part, load_vector(stream + row + column));
        store_vector(stream + row + column, part);
    }
    if (weight != nullptr) {
        normalize(part, branch + row, weight, bias, epsilon, width);
    }
}

#define NORM(name, Input, Output)                                                \
    KERNEL __launch_bounds__(1024)                                               \
        name(const Input* input, Output* output, int pitch, const float* weight, \
             const float* bias, float epsilon, int width) {                      \
        norm(input, output, pitch, weight, bias, epsilon, width);                \
    }

NORM(norm_f32_f32, float, float)
NORM(norm_f32_f16, float, Half)
#if HAS_BF16
NORM(norm_f32_bf16, float, Bfloat)
#endif
NORM(norm_f16_f16, Half, Half)
#if HAS_BF16
NORM(norm_bf16_bf16, Bfloat, Bfloat)
#endif

#define ADD_NORM(name, Operand)                                                             \
    KERNEL __launch_bounds__(1024)                                                          \
        name(float* stream, Operand* branch, const float* branch_bias, const float* weight, \
             const float* bias, float epsilon, int width) {                                 \
        add_norm(stream, branch, branch_bias, weight, bias, epsilon, width);                \
    }

ADD_NORM(add_norm_f32, float)
ADD_NORM(add_norm_f16, Half)
#if HAS_BF16
ADD_NORM(add_norm_bf16, Bfloat)
#endif
