// The arithmetic of a matrix product, apart from cuBLASLt's descriptors.
#pragma once

#include "api.h"

namespace sim {

// output[tokens, outputs] = alpha input[tokens, inputs] weight[outputs, inputs]^T + beta output +
// bias
struct Product {
    size_t tokens;
    size_t inputs;
    size_t outputs;
    cudaDataType operand_type;
    cudaDataType result_type;
    float alpha;
    float beta;
    const void* input;
    const void* weight;
    const void* bias;  // may be null
    void* output;
    // A token whose result comes out doubled, as a planted fault.
    size_t spoiled_token = SIZE_MAX;
};

// Each sum runs in one order, whatever the number of tokens.
void multiply(const Product& product);

}  // namespace sim
