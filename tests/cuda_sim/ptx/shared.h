// A block's shared memory, and the detector of races in it. Each word has the stamps of its last
// write and of its reads.
#pragma once

#include <cstring>
#include <limits>

#include "clock.h"
#include "fault.h"
#include "program.h"

namespace sim {

class SharedMemory {
public:
    SharedMemory(size_t bytes, const Clock& clock)
        : values(bytes / 4), write_stamps(bytes / 4), read_stamps(bytes / 4), clock(clock) {}

    void start_block() {
        write_stamps.assign(values.size(), NEVER);
        read_stamps.assign(values.size(), NEVER);
    }

    // Each of `lanes` reads its words, for itself or for the whole warp.
    template <int Words, bool ForWarp = false>
    void read(const uint32_t* addresses, Lanes lanes, uint32_t (*words)[Words]) {
        // Locals, since the compiler cannot tell that the stores below leave the members alone.
        const Clock time = clock;
        const size_t size = values.size();
        const uint32_t* const source = values.data();
        const Stamp* const writes = write_stamps.data();
        Stamp* const reads = read_stamps.data();
        Stamps<Words> bad = {};
        for (Lanes rest = lanes; rest != 0; rest &= rest - 1) {
            const int lane = __builtin_ctz(rest);
            const size_t word = locate<Words>(addresses[lane], size);
            const int reader = ForWarp ? SEVERAL_LANES : lane;
            const Stamps<Words> written = load<Words>(writes + word);
            bad |= (written == NEVER) | time.is_unordered(written, reader);
            const Stamps<Words> kept = time.with_read(load<Words>(reads + word), reader);
            std::memcpy(reads + word, &kept, sizeof kept);
            std::memcpy(words[lane], source + word, sizeof words[lane]);
        }
        if (any<Words>(bad)) {
            explain_bad_read<Words>(addresses, lanes);
        }
    }

    template <int Words>
    void write(uint32_t address, int lane, const uint32_t* words) {
        require_writable<Words>(address, lane);
        finish_write<Words>(address, lane, words);
    }

    // Nothing may touch the words until `finish_write`.
    template <int Words>
    void start_write(uint32_t address, int lane) {
        require_writable<Words>(address, lane);
        stamp<Words>(locate<Words>(address, values.size()), UNDER_WAY);
    }

    template <int Words>
    void finish_write(uint32_t address, int lane, const uint32_t* words) {
        const size_t word = locate<Words>(address, values.size());
        stamp<Words>(word, clock.stamp(lane));
        std::memcpy(&values[word], words, 4 * Words);
    }

private:
    static constexpr Stamp UNDER_WAY = std::numeric_limits<Stamp>::max();

    template <int Words>
    struct Vector {
        typedef Stamp Type __attribute__((vector_size(4 * Words)));
    };
    // The stamps of one access, compared all at once.
    template <int Words>
    using Stamps = typename Vector<Words>::Type;

    template <int Words>
    static Stamps<Words> load(const Stamp* first) {
        Stamps<Words> stamps;
        std::memcpy(&stamps, first, sizeof stamps);
        return stamps;
    }

    template <int Words>
    static bool any(Stamps<Words> flags) {
        Stamp all = 0;
        for (int index = 0; index < Words; ++index) {
            all |= flags[index];
        }
        return all != 0;
    }

    template <int Words>
    static size_t locate(uint32_t address, size_t size) {
        const size_t word = (address - SHARED_START) / 4;
        if (word + Words > size) {
            throw Fault{Fault::ILLEGAL_ADDRESS, "an address is outside shared memory"};
        }
        if (address % (4 * Words) != 0) {
            throw Fault{Fault::MISALIGNED_ADDRESS, "a shared address is not aligned"};
        }
        return word;
    }

    template <int Words>
    void stamp(size_t word, Stamp value) {
        const Stamps<Words> stamps = Stamps<Words>{} + value;
        std::memcpy(&write_stamps[word], &stamps, sizeof stamps);
    }

    template <int Words>
    void require_writable(uint32_t address, int lane) const {
        const size_t word = locate<Words>(address, values.size());
        const Stamps<Words> written = load<Words>(&write_stamps[word]);
        const Stamps<Words> seen = load<Words>(&read_stamps[word]);
        if (any<Words>(clock.is_unordered(written, lane))) {
            throw Fault{Fault::UNNOTICED, "a race: a write meets another write or a cp.async"};
        }
        if (any<Words>(clock.is_unordered(seen, lane))) {
            throw Fault{Fault::UNNOTICED, "a race: a write meets another thread's read"};
        }
    }

    template <int Words>
    [[noreturn]] void explain_bad_read(const uint32_t* addresses, Lanes lanes) const {
        for (; lanes != 0; lanes &= lanes - 1) {
            const size_t word = locate<Words>(addresses[__builtin_ctz(lanes)], values.size());
            const Stamps<Words> written = load<Words>(&write_stamps[word]);
            if (any<Words>(written == UNDER_WAY)) {
                throw Fault{Fault::UNNOTICED, "a race: a read meets an unfinished cp.async"};
            }
            if (any<Words>(written == NEVER)) {
                throw Fault{Fault::UNNOTICED, "a race or a gap: shared memory is read unwritten"};
            }
        }
        throw Fault{Fault::UNNOTICED, "a race: a read meets another thread's write"};
    }

    std::vector<uint32_t> values;
    std::vector<Stamp> write_stamps;
    std::vector<Stamp> read_stamps;
    const Clock& clock;
};

}  // namespace sim
