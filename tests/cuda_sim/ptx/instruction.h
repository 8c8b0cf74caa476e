// Decoded instructions, and the tables of those that the simulator knows.
#pragma once

#include <cstdint>
#include <vector>

namespace sim {

constexpr int WARP_SIZE = 32;

// A bit for each lane of a warp.
using Lanes = uint32_t;
constexpr Lanes ALL_LANES = ~Lanes{0};

// A register is a row with a word for each lane. One of 64 bits takes two rows.
struct alignas(64) Row {
    uint32_t words[WARP_SIZE];
};
using RowIndex = uint16_t;

struct Warp;
struct Instruction;

// Does the work of an instruction for some lanes of a warp.
using Execute = void (*)(Warp& warp, const Instruction& instruction, Lanes lanes);

enum class Flow : uint8_t {
    ONWARD,
    // Goes onward once the whole warp is there.
    WHOLE_WARP,
    // Goes onward once the whole block is there.
    WHOLE_BLOCK,
    BRANCH,
    RETURN,
};

enum class Guard : uint8_t { NONE, IF_TRUE, IF_FALSE };

struct Instruction {
    Execute execute;
    Flow flow;
    Guard guard;
    // A shared address may be in a register of either size.
    bool shared_address_is_wide;
    RowIndex predicate;
    // In the order of the text. Literals and parameters are rows as well.
    RowIndex operands[14];
    int32_t shared_offset;
    int32_t global_offset;
    uint32_t branch_target;
};

struct Opcode {
    const char* name;
    // A letter for each operand, in upper case if it is written: `w` a word or half of one,
    // `d` a double word, `p` a predicate, `s` a shared address, `g` a global one, `l` a label.
    const char* operands;
    Execute execute;
    Flow flow = Flow::ONWARD;
    // The first compute capability that has it, times ten.
    int capability = 70;
};

std::vector<Opcode> arithmetic_opcodes();
std::vector<Opcode> memory_opcodes();
std::vector<Opcode> collective_opcodes();
std::vector<Opcode> control_opcodes();

}  // namespace sim
