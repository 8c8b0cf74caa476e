#include "product.h"

#include <algorithm>
#include <vector>

#include "numbers.h"

namespace sim {
namespace {

// A tile of sums that fits the registers.
constexpr size_t TILE_TOKENS = 6;
constexpr size_t LANES = 8;
constexpr size_t TILE_VECTORS = 2;
constexpr size_t TILE_OUTPUTS = TILE_VECTORS * LANES;
// As many tokens as stay in the cache while all the weights pass.
constexpr size_t BAND_TOKENS = 8 * TILE_TOKENS;
using Vector = float __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

void load(const void* matrix, cudaDataType type, size_t first, size_t count, float* values) {
    const uint16_t* halves = static_cast<const uint16_t*>(matrix) + first;
    if (type == CUDA_R_32F) {
        std::copy_n(static_cast<const float*>(matrix) + first, count, values);
    } else if (type == CUDA_R_16F) {
        std::transform(halves, halves + count, values, [](auto bits) { return from_f16(bits); });
    } else {
        std::transform(halves, halves + count, values, [](auto bits) { return from_bf16(bits); });
    }
}

void store(void* matrix, cudaDataType type, size_t first, size_t count, const float* values) {
    uint16_t* halves = static_cast<uint16_t*>(matrix) + first;
    if (type == CUDA_R_32F) {
        std::copy_n(values, count, static_cast<float*>(matrix) + first);
    } else if (type == CUDA_R_16F) {
        std::transform(values, values + count, halves, [](float value) { return to_f16(value); });
    } else {
        std::transform(values, values + count, halves, [](float value) { return to_bf16(value); });
    }
}

// [outputs / TILE_OUTPUTS, inputs, TILE_OUTPUTS], with zeros past the last output.
std::vector<float> pack_weights(const Product& product, size_t padded_outputs) {
    std::vector<float> panels(padded_outputs * product.inputs);
    std::vector<float> row(product.inputs);
    for (size_t output = 0; output < product.outputs; ++output) {
        load(product.weight, product.operand_type, output * row.size(), row.size(), row.data());
        const size_t column = output % TILE_OUTPUTS;
        float* panel = &panels[(output - column) * row.size()];
        for (size_t inner = 0; inner < row.size(); ++inner) {
            panel[inner * TILE_OUTPUTS + column] = row[inner];
        }
    }
    return panels;
}

void sum_tile(const float* rows, const float* panel, size_t inputs, float* tile, size_t pitch) {
    Vector sums[TILE_TOKENS][TILE_VECTORS] = {};
    const auto* weights = reinterpret_cast<const Vector*>(panel);
    for (size_t inner = 0; inner < inputs; ++inner) {
        for (size_t token = 0; token < TILE_TOKENS; ++token) {
            for (size_t part = 0; part < TILE_VECTORS; ++part) {
                sums[token][part] +=
                    rows[token * inputs + inner] * weights[inner * TILE_VECTORS + part];
            }
        }
    }
    for (size_t token = 0; token < TILE_TOKENS; ++token) {
        for (size_t part = 0; part < TILE_VECTORS; ++part) {
            reinterpret_cast<Vector*>(tile + token * pitch)[part] = sums[token][part];
        }
    }
}

// `row` is scratch space.
void finish(const Product& product, size_t token, const float* sums, const std::vector<float>& bias,
            std::vector<float>& row) {
    const size_t outputs = product.outputs;
    const float alpha = product.alpha;
    const float beta = product.beta;
    if (beta == 0.0f) {
        std::fill(row.begin(), row.end(), 0.0f);
    } else {
        load(product.output, product.result_type, token * outputs, outputs, row.data());
    }
    for (size_t output = 0; output < outputs; ++output) {
        row[output] = alpha * sums[output] + beta * row[output] + bias[output];
    }
    for (size_t output = 0; token == product.spoiled_token && output < outputs; ++output) {
        row[output] *= 2;
    }
    store(product.output, product.result_type, token * outputs, outputs, row.data());
}

}  // namespace

void multiply(const Product& product) {
    const size_t inputs = product.inputs;
    const size_t pitch = (product.outputs + TILE_OUTPUTS - 1) / TILE_OUTPUTS * TILE_OUTPUTS;
    const std::vector<float> panels = pack_weights(product, pitch);
    std::vector<float> bias(product.outputs);
    if (product.bias != nullptr) {
        load(product.bias, product.result_type, 0, bias.size(), bias.data());
    }
    std::vector<float> rows(BAND_TOKENS * inputs);
    std::vector<float> sums(BAND_TOKENS * pitch);
    std::vector<float> scratch(product.outputs);
    for (size_t band = 0; band < product.tokens; band += BAND_TOKENS) {
        const size_t tokens = std::min(BAND_TOKENS, product.tokens - band);
        load(product.input, product.operand_type, band * inputs, tokens * inputs, rows.data());
        for (size_t output = 0; output < pitch; output += TILE_OUTPUTS) {
            for (size_t token = 0; token < tokens; token += TILE_TOKENS) {
                sum_tile(&rows[token * inputs], &panels[output * inputs], inputs,
                         &sums[token * pitch + output], pitch);
            }
        }
        for (size_t token = 0; token < tokens; ++token) {
            finish(product, band + token, &sums[token * pitch], bias, scratch);
        }
    }
}

}  // namespace sim
