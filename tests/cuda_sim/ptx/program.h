// A kernel that is ready to run: decoded once, with every operand a row of the register file.
#pragma once

#include "instruction.h"
#include "syntax.h"

namespace sim {

// Where dynamic shared memory starts. Not 0, so that a null address is a bad one.
constexpr uint32_t SHARED_START = 1024;

// The first rows of every register file.
enum SpecialRow : RowIndex { THREAD_X, THREADS_X, BLOCK_X, BLOCK_Y, SPECIAL_ROWS };

// A value that all lanes have from the start.
struct Uniform {
    RowIndex row;
    bool is_wide;
    uint64_t value;
};

struct Program {
    std::vector<Instruction> code;
    // Of each instruction, for messages.
    std::vector<std::string> texts;
    std::vector<Uniform> literals;
    // A launch gives their values.
    std::vector<Uniform> parameters;
    size_t rows;
    unsigned max_threads;
};

// Throws `Invalid` for an instruction that is unknown, or that the module's target lacks.
Program decode(const Entry& entry, const ModuleText& module);

}  // namespace sim
