#pragma once

#include <cstddef>
#include <cstdint>

namespace sim {

// An allocation.
struct Range {
    char* start;
    size_t bytes;

    bool holds(const void* pointer, size_t size) const {
        const size_t offset =
            reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(start);
        return size <= bytes && offset <= bytes - size;
    }
};

}  // namespace sim
