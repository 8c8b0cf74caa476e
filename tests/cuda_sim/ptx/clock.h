// The order of a block's accesses to memory, by which races are found.
//
// Between two barriers the warps run one after another. The clock ticks when a warp starts and at
// each `bar.warp.sync`, and an access is stamped with the time and its lane. An earlier access is
// ordered before this one if a barrier of the block lies between them, or one of the warp that made
// both, or if one lane made both. All else is a race if either writes, whether or not it changes
// the result here.
#pragma once

#include "instruction.h"

namespace sim {

using Stamp = int32_t;
constexpr Stamp NEVER = 0;
// The lane of reads that several lanes made.
constexpr int SEVERAL_LANES = WARP_SIZE;

// `Stamps` is one stamp, or a vector of them.
class Clock {
public:
    void pass_block_barrier() {
        block_barrier = now + TICK;
    }

    void start_warp() {
        now += TICK;
        warp_start = now;
    }

    void pass_warp_barrier() {
        now += TICK;
    }

    Stamp stamp(int lane) const {
        return now + lane;
    }

    template <typename Stamps>
    auto is_unordered(Stamps earlier, int lane) const {
        return is_of_other_warp(earlier) | is_of_other_lane(earlier, lane);
    }

    // One stamp for the earlier reads and this one: that which is unordered for the most writers.
    template <typename Stamps>
    Stamps with_read(Stamps earlier, int lane) const {
        const Stamps several = Stamps{} + stamp(SEVERAL_LANES);
        const Stamps in_warp = is_of_other_lane(earlier, lane) ? several : Stamps{} + stamp(lane);
        return is_of_other_warp(earlier) ? earlier : in_warp;
    }

private:
    static constexpr Stamp TICK = 2 * WARP_SIZE;

    template <typename Stamps>
    auto is_of_other_warp(Stamps earlier) const {
        return (earlier >= block_barrier) & (earlier < warp_start);
    }

    template <typename Stamps>
    auto is_of_other_lane(Stamps earlier, int lane) const {
        return (earlier >= now) & (earlier != stamp(lane));
    }

    Stamp block_barrier = TICK;
    Stamp warp_start = TICK;
    Stamp now = TICK;
};

}  // namespace sim
