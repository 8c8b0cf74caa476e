// Global memory as one launch sees it, and the detector of races in it. That remembers only the
// chunks of sixteen bytes that were touched lately, which covers a block and its neighbours.
#pragma once

#include "clock.h"
#include "fault.h"
#include "range.h"

namespace sim {

enum class Access { READ, WRITE };

class GlobalMemory {
public:
    // `reachable` are the allocations that the arguments point into: all that a kernel may touch.
    GlobalMemory(const std::vector<Range>& reachable, const Clock& clock)
        : reachable(reachable), clock(clock), chunks(CHUNKS_IN_A_LINE << LINE_BITS) {}

    void start_block() {
        ++block;
    }

    template <int Words, Access Kind>
    char* touch(uint64_t address, int lane) {
        static_assert(Kind == Access::READ || 4 * Words == CHUNK_BYTES, "a write fills a chunk");
        char* pointer = reinterpret_cast<char*>(address);
        if (!latest.holds(pointer, 4 * Words)) {
            latest = find(pointer, 4 * Words);
        }
        if (address % (4 * Words) != 0) {
            throw Fault{Fault::MISALIGNED_ADDRESS, "a global address is not aligned"};
        }
        Chunk& chunk = recall(address / CHUNK_BYTES);
        if (clock.is_unordered(chunk.written, lane)) {
            throw Fault{Fault::UNNOTICED, "a race in global memory with another thread's write"};
        }
        if (Kind == Access::READ) {
            chunk.seen = clock.with_read(chunk.seen, lane);
        } else if (chunk.is_seen_by_other_block || clock.is_unordered(chunk.seen, lane)) {
            throw Fault{Fault::UNNOTICED, "a race in global memory with another thread's read"};
        } else {
            chunk.written = clock.stamp(lane);
        }
        return pointer;
    }

private:
    static constexpr size_t CHUNK_BYTES = 16;
    // Neighbouring chunks are remembered side by side, in lines that are placed by a hash.
    static constexpr size_t CHUNKS_IN_A_LINE = 32;
    static constexpr int LINE_BITS = 7;

    struct Chunk {
        uint64_t number;
        uint32_t block;
        Stamp written;
        Stamp seen;
        bool is_seen_by_other_block;
    };

    Range find(const char* pointer, size_t bytes) const {
        for (const Range& range : reachable) {
            if (range.holds(pointer, bytes)) {
                return range;
            }
        }
        throw Fault{Fault::ILLEGAL_ADDRESS, "an address is outside the kernel's memory"};
    }

    // Nothing orders the accesses of two blocks.
    Chunk& recall(uint64_t number) {
        constexpr uint64_t GOLDEN_RATIO = 0x9e3779b97f4a7c15;
        const size_t line = number / CHUNKS_IN_A_LINE * GOLDEN_RATIO >> (64 - LINE_BITS);
        Chunk& chunk = chunks[line * CHUNKS_IN_A_LINE + number % CHUNKS_IN_A_LINE];
        const bool is_known = chunk.number == number;
        if (is_known && chunk.block == block) {
            return chunk;
        }
        if (is_known && chunk.written != NEVER) {
            throw Fault{Fault::UNNOTICED, "a race in global memory with another block's write"};
        }
        chunk = {number, block, NEVER, NEVER, is_known};
        return chunk;
    }

    const std::vector<Range>& reachable;
    const Clock& clock;
    std::vector<Chunk> chunks;
    Range latest = {};
    uint32_t block = 0;
};

}  // namespace sim
