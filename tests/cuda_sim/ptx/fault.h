#pragma once

namespace sim {

// Thrown when a running kernel breaks a rule.
struct Fault {
    // What a real GPU would make of it.
    enum Kind { UNNOTICED, ILLEGAL_ADDRESS, MISALIGNED_ADDRESS, TRAP };

    Kind kind;
    const char* rule;
    // Filled in on the way out.
    const char* instruction = "";
};

}  // namespace sim
