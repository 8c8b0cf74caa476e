// Loads, stores and asynchronous copies. Every access is checked.

#include "global.h"
#include "shared.h"
#include "warp.h"

namespace sim {
namespace {

constexpr int COPY_WORDS = 4;

// Where a lane's global address points, for the operand `index`.
template <int Words, Access Kind>
char* global_at(const Warp& warp, const Instruction& instruction, int index, int lane) {
    const uint64_t base = warp.operand<uint64_t>(instruction, index)[lane];
    return warp.global->touch<Words, Kind>(base + instruction.global_offset, lane);
}

template <typename Visit>
void for_each_lane(Lanes lanes, Visit visit) {
    for (; lanes != 0; lanes &= lanes - 1) {
        visit(__builtin_ctz(lanes));
    }
}

// From each lane's words to the registers that are the first operands.
template <int Words>
void scatter(Warp& warp, const Instruction& instruction, Lanes lanes,
             const uint32_t (*words)[Words]) {
    Row rows[Words];
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        for (int word = 0; word < Words; ++word) {
            rows[word].words[lane] = words[lane][word];
        }
    }
    for (int word = 0; word < Words; ++word) {
        const uint32_t* row = rows[word].words;
        set_lanes(warp.operand(instruction, word), lanes, [=](int lane) { return row[lane]; });
    }
}

// From the registers after the address to each lane's words.
template <int Words>
void gather(const Warp& warp, const Instruction& instruction, uint32_t (*__restrict words)[Words]) {
    const uint32_t* rows[Words];
    for (int word = 0; word < Words; ++word) {
        rows[word] = warp.operand(instruction, 1 + word);
    }
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        for (int word = 0; word < Words; ++word) {
            words[lane][word] = rows[word][lane];
        }
    }
}

template <int Words>
void load_global(Warp& warp, const Instruction& instruction, Lanes lanes) {
    uint32_t words[WARP_SIZE][Words];
    for_each_lane(lanes, [&](int lane) {
        const char* source = global_at<Words, Access::READ>(warp, instruction, Words, lane);
        std::memcpy(words[lane], source, 4 * Words);
    });
    scatter<Words>(warp, instruction, lanes, words);
}

template <int Words>
void store_global(Warp& warp, const Instruction& instruction, Lanes lanes) {
    uint32_t words[WARP_SIZE][Words];
    gather<Words>(warp, instruction, words);
    for_each_lane(lanes, [&](int lane) {
        char* target = global_at<Words, Access::WRITE>(warp, instruction, 0, lane);
        std::memcpy(target, words[lane], 4 * Words);
    });
}

template <int Words>
void load_shared(Warp& warp, const Instruction& instruction, Lanes lanes) {
    uint32_t words[WARP_SIZE][Words];
    warp.shared->read<Words>(shared_addresses(warp, instruction, Words).words, lanes, words);
    scatter<Words>(warp, instruction, lanes, words);
}

template <int Words>
void store_shared(Warp& warp, const Instruction& instruction, Lanes lanes) {
    const Row addresses = shared_addresses(warp, instruction, 0);
    uint32_t words[WARP_SIZE][Words];
    gather<Words>(warp, instruction, words);
    for_each_lane(lanes, [&](int lane) {
        warp.shared->write<Words>(addresses.words[lane], lane, words[lane]);
    });
}

void start_copies(Warp& warp, const Instruction& instruction, Lanes lanes) {
    const Row targets = shared_addresses(warp, instruction, 0);
    const uint32_t* sizes = warp.operand(instruction, 2);
    const uint32_t* source_sizes = warp.operand(instruction, 3);
    for_each_lane(lanes, [&](int lane) {
        if (sizes[lane] != 4 * COPY_WORDS || source_sizes[lane] > sizes[lane]) {
            throw Fault{Fault::UNNOTICED, "a copy is of 16 bytes, and reads no more than that"};
        }
        warp.shared->start_write<COPY_WORDS>(targets.words[lane], lane);
        const char* source = global_at<COPY_WORDS, Access::READ>(warp, instruction, 1, lane);
        warp.copies.push_back({lane, targets.words[lane], source, source_sizes[lane]});
    });
}

void finish_copies(Warp& warp, const Instruction&, Lanes lanes) {
    size_t left = 0;
    for (const Copy& copy : warp.copies) {
        if ((lanes >> copy.lane & 1) == 0) {
            warp.copies[left++] = copy;
            continue;
        }
        uint32_t words[COPY_WORDS] = {};
        std::memcpy(words, copy.source, copy.bytes);
        warp.shared->finish_write<COPY_WORDS>(copy.target, copy.lane, words);
    }
    warp.copies.resize(left);
}

}  // namespace

std::vector<Opcode> memory_opcodes() {
    return {
        {"ld.global.u32", "Wg", load_global<1>},
        {"ld.global.f32", "Wg", load_global<1>},
        {"ld.global.v4.u32", "WWWWg", load_global<4>},
        {"ld.global.v4.f32", "WWWWg", load_global<4>},
        {"st.global.v4.b32", "gwwww", store_global<4>},
        {"ld.shared.f32", "Ws", load_shared<1>},
        {"ld.shared.v4.u32", "WWWWs", load_shared<4>},
        {"ld.shared.v4.f32", "WWWWs", load_shared<4>},
        {"st.shared.u32", "sw", store_shared<1>},
        {"st.shared.f32", "sw", store_shared<1>},
        {"st.shared.v4.b32", "swwww", store_shared<4>},
        {"cp.async.cg.shared.global", "sgww", start_copies, Flow::ONWARD, 80},
        {"cp.async.wait_all", "", finish_copies, Flow::ONWARD, 80},
    };
}

}  // namespace sim
