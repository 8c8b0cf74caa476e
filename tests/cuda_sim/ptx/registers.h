// Giving each register of a kernel its row. PTX has thousands of registers, nearly all of them
// short-lived. Those share a few rows, which then stay in the processor's cache.
#pragma once

#include <string>

#include "instruction.h"

namespace sim {

// One use of a register.
struct Mention {
    std::string name;
    bool is_wide;
    // Whether the instruction replaces its value in every lane that gets there.
    bool is_defined;
    size_t instruction;
    // Which stretch of code with no label or branch inside it the instruction belongs to.
    size_t stretch;
    // Where to put the row.
    RowIndex* row;
};

class RowAllocator {
public:
    explicit RowAllocator(size_t reserved) : used(reserved) {}

    // A row that nothing else will get.
    RowIndex take(bool is_wide);
    // Fills in the rows of `mentions`, which are in the order of the code.
    void assign(const std::vector<Mention>& mentions);

    size_t rows() const {
        return used;
    }

private:
    size_t used;
};

}  // namespace sim
