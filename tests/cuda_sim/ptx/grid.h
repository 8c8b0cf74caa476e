// Running a kernel: one block at a time, and between two barriers one warp at a time.
#pragma once

#include "program.h"
#include "range.h"

namespace sim {

struct Launch {
    unsigned blocks_x;
    unsigned blocks_y;
    unsigned threads;
    size_t shared_bytes;
    // The program's parameters, with their values.
    std::vector<Uniform> arguments;
    // The allocations that they point into.
    std::vector<Range> reachable;
};

// Throws `Fault`.
void run(const Program& program, const Launch& launch);

}  // namespace sim
