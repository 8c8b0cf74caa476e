// Loads, stores and asynchronous copies. Every access is checked.

#include "shared.h"
#include "warp.h"

namespace sim {
namespace {

constexpr int COPY_WORDS = 4;

// The global addresses of one operand.
class GlobalAccess {
public:
    GlobalAccess(const Warp& warp, const Instruction& instruction, int index)
        : reachable(*warp.reachable),
          bases(warp.operand<uint64_t>(instruction, index)),
          offset(instruction.global_offset) {}

    template <int Words>
    char* at(int lane) {
        const uint64_t address = bases[lane] + offset;
        char* pointer = reinterpret_cast<char*>(address);
        if (!latest.holds(pointer, 4 * Words)) {
            latest = find(pointer, 4 * Words);
        }
        if (address % (4 * Words) != 0) {
            throw Fault{Fault::MISALIGNED_ADDRESS, "a global address is not aligned"};
        }
        return pointer;
    }

private:
    Range find(const char* pointer, size_t bytes) const {
        for (const Range& range : reachable) {
            if (range.holds(pointer, bytes)) {
                return range;
            }
        }
        throw Fault{Fault::ILLEGAL_ADDRESS, "an address is outside the kernel's memory"};
    }

    const std::vector<Range>& reachable;
    const uint64_t* bases;
    int64_t offset;
    Range latest = {};
};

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
    GlobalAccess access(warp, instruction, Words);
    uint32_t words[WARP_SIZE][Words];
    for_each_lane(lanes,
                  [&](int lane) { std::memcpy(words[lane], access.at<Words>(lane), 4 * Words); });
    scatter<Words>(warp, instruction, lanes, words);
}

template <int Words>
void store_global(Warp& warp, const Instruction& instruction, Lanes lanes) {
    GlobalAccess access(warp, instruction, 0);
    uint32_t words[WARP_SIZE][Words];
    gather<Words>(warp, instruction, words);
    for_each_lane(lanes,
                  [&](int lane) { std::memcpy(access.at<Words>(lane), words[lane], 4 * Words); });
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
    GlobalAccess sources(warp, instruction, 1);
    const uint32_t* sizes = warp.operand(instruction, 2);
    const uint32_t* source_sizes = warp.operand(instruction, 3);
    for_each_lane(lanes, [&](int lane) {
        if (sizes[lane] != 4 * COPY_WORDS || source_sizes[lane] > sizes[lane]) {
            throw Fault{Fault::UNNOTICED, "a copy is of 16 bytes, and reads no more than that"};
        }
        warp.shared->start_write<COPY_WORDS>(targets.words[lane], lane);
        warp.copies.push_back(
            {lane, targets.words[lane], sources.at<COPY_WORDS>(lane), source_sizes[lane]});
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
