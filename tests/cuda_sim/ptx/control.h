// Which lanes of a warp do which instruction next.
#pragma once

#include <optional>

#include "program.h"
#include "warp.h"

namespace sim {

// Runs a warp alone, and returns the position of the barrier that it reached, or none if it ended.
// Throws `Fault`.
std::optional<uint32_t> run_to_barrier(const Program& program, Warp& warp);

}  // namespace sim
