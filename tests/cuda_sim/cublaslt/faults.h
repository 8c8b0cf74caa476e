// The faults that CUDA_SIM_PRODUCTS plants in the stand-in for cuBLASLt.
#pragma once

#include <optional>

#include "product.h"

namespace sim {

// 12 or 13. The build makes a library for each.
extern const int RELEASE;

// What is known at a call. A condition on what is not known yet does not hold.
struct Situation {
    std::optional<Product> product;
    // The algorithm's place in the heuristic's list, from 0.
    std::optional<uint64_t> candidate;
    // Whether just one of the product and its plan has an odd number of tokens.
    bool other_parity;
};

// Whether a rule with this effect holds.
bool is_planted(const char* effect, const Situation& situation);

}  // namespace sim
