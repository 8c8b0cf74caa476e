// The text of a PTX module, taken apart. It follows NVIDIA's "Parallel Thread Execution ISA" 8.0,
// as far as NVRTC uses it for our kernels.
#pragma once

#include <string>
#include <vector>

namespace sim {

// Text that cannot be compiled.
struct Invalid {
    std::string reason;
};

// `@guard opcode operand, ...` with the labels before it. Vectors are flattened, and addresses
// lose their brackets.
struct Statement {
    std::vector<std::string> labels;
    std::string guard;
    std::string opcode;
    std::vector<std::string> operands;
    std::string text;
};

// A parameter, or registers: `%r<9>` has the name `%r`.
struct Declaration {
    std::string type;
    std::string name;
};

struct Entry {
    std::vector<Declaration> parameters;
    std::vector<Declaration> registers;
    unsigned max_threads;
    std::vector<Statement> statements;
};

struct EntryText {
    std::string name;
    // From the parameters on, with no comments, and with one space for each run of blanks.
    std::string text;
};

struct ModuleText {
    // The compute capability, times ten.
    int target;
    // The name of dynamic shared memory, if the module has any.
    std::string shared_name;
    std::vector<EntryText> entries;
};

ModuleText split_module(const std::string& ptx);
Entry parse_entry(const std::string& text);

}  // namespace sim
