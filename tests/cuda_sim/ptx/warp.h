// The state of a running warp, as its instructions see it.
#pragma once

#include "instruction.h"

namespace sim {

class Clock;
class GlobalMemory;
class SharedMemory;

// Lanes that are at the same instruction.
struct Path {
    uint32_t position;
    Lanes lanes;
};

// A `cp.async` that its thread has not yet waited for.
struct Copy {
    int lane;
    uint32_t target;
    const char* source;
    // The rest of the sixteen are zeros.
    uint32_t bytes;
};

struct Warp {
    Row* rows;
    SharedMemory* shared;
    GlobalMemory* global;
    Clock* clock;
    std::vector<Path> paths;
    std::vector<Copy> copies;

    // The value of each lane.
    template <typename Value = uint32_t>
    Value* operand(const Instruction& instruction, int index) const {
        return reinterpret_cast<Value*>(rows + instruction.operands[index]);
    }
};

// target[lane] = compute(lane) for each of `lanes`, in loops that the compiler vectorises. It may
// call `compute` for other lanes too, and `compute` may read no other lane of `target`.
template <typename Value, typename Compute>
inline void set_lanes(Value* target, Lanes lanes, Compute compute) {
    if (lanes == ALL_LANES) {
#pragma GCC ivdep
        for (int lane = 0; lane < WARP_SIZE; ++lane) {
            target[lane] = compute(lane);
        }
        return;
    }
#pragma GCC ivdep
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        const Value before = target[lane];
        const Value after = compute(lane);
        target[lane] = (lanes >> lane & 1) != 0 ? after : before;
    }
}

// The address of each lane, for the operand `index`.
inline Row shared_addresses(const Warp& warp, const Instruction& instruction, int index) {
    const uint32_t offset = instruction.shared_offset;
    Row addresses;
    if (instruction.shared_address_is_wide) {
        const uint64_t* bases = warp.operand<uint64_t>(instruction, index);
        set_lanes(addresses.words, ALL_LANES, [=](int lane) { return bases[lane] + offset; });
    } else {
        const uint32_t* bases = warp.operand(instruction, index);
        set_lanes(addresses.words, ALL_LANES, [=](int lane) { return bases[lane] + offset; });
    }
    return addresses;
}

}  // namespace sim
