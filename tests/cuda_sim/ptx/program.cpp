#include "program.h"

#include <cctype>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "registers.h"

namespace sim {
namespace {

template <typename Value>
using ByName = std::unordered_map<std::string, Value>;

ByName<Opcode> all_opcodes() {
    ByName<Opcode> opcodes;
    for (auto table : {arithmetic_opcodes, memory_opcodes, collective_opcodes, control_opcodes}) {
        for (const Opcode& opcode : table()) {
            opcodes.emplace(opcode.name, opcode);
        }
    }
    return opcodes;
}

// The letter of `Opcode::operands` for a type such as `.f32`.
char kind_of_type(const std::string& type) {
    if (type == ".pred") {
        return 'p';
    }
    return type.find("64") != std::string::npos ? 'd' : 'w';
}

// An integer, or the bits of a float after `0f`.
uint64_t parse_number(const std::string& text) {
    char* end = nullptr;
    const bool is_float = text.rfind("0f", 0) == 0;
    const uint64_t value =
        std::strtoull(text.c_str() + (is_float ? 2 : 0), &end, is_float ? 16 : 0);
    if (*end != '\0') {
        throw Invalid{"`" + text + "` is no number"};
    }
    return value;
}

class Decoder {
public:
    Decoder(const Entry& entry, const ModuleText& module) : entry(entry), module(module) {}

    Program decode() {
        declare();
        // Mentions point into the code, so it gets its full size first.
        program.code.resize(entry.statements.size());
        for (const Statement& statement : entry.statements) {
            try {
                decode_statement(statement);
            } catch (const Invalid& invalid) {
                throw Invalid{invalid.reason + ", in `" + statement.text + "`"};
            }
            program.texts.push_back(statement.text);
            ++position;
        }
        allocator.assign(mentions);
        program.rows = allocator.rows();
        program.max_threads = entry.max_threads;
        return std::move(program);
    }

private:
    struct Fixed {
        RowIndex row;
        char kind;
    };

    void declare() {
        for (const Declaration& parameter : entry.parameters) {
            const char kind = kind_of_type(parameter.type);
            const RowIndex row = allocator.take(kind == 'd');
            fixed[parameter.name] = {row, kind};
            program.parameters.push_back({row, kind == 'd', 0});
        }
        for (const Declaration& family : entry.registers) {
            register_kinds[family.name] = kind_of_type(family.type);
        }
        for (size_t index = 0; index < entry.statements.size(); ++index) {
            for (const std::string& label : entry.statements[index].labels) {
                labels[label] = index;
            }
        }
    }

    const Opcode& find_opcode(const Statement& statement) const {
        static const ByName<Opcode> OPCODES = all_opcodes();
        const auto found = OPCODES.find(statement.opcode);
        if (found == OPCODES.end()) {
            throw Invalid{"the instruction is unknown"};
        }
        const Opcode& opcode = found->second;
        if (opcode.capability > module.target) {
            throw Invalid{"the instruction needs sm_" + std::to_string(opcode.capability)};
        }
        if (statement.operands.size() != std::strlen(opcode.operands)) {
            throw Invalid{"the instruction has another number of operands"};
        }
        return opcode;
    }

    void decode_statement(const Statement& statement) {
        const Opcode& opcode = find_opcode(statement);
        Instruction& instruction = program.code[position];
        instruction.execute = opcode.execute;
        instruction.flow = opcode.flow;
        stretch += statement.labels.empty() ? 0 : 1;
        const bool guarded = !statement.guard.empty();
        for (size_t index = 0; index < statement.operands.size(); ++index) {
            decode_operand(statement.operands[index], opcode.operands[index], guarded,
                           instruction.operands[index]);
        }
        if (guarded) {
            const bool negated = statement.guard.front() == '!';
            instruction.guard = negated ? Guard::IF_FALSE : Guard::IF_TRUE;
            decode_input(statement.guard.substr(negated ? 1 : 0), 'p', instruction.predicate);
        }
        stretch += opcode.flow == Flow::BRANCH ? 1 : 0;
    }

    void decode_operand(const std::string& text, char letter, bool guarded, RowIndex& row) {
        if (letter == 'l') {
            if (labels.count(text) == 0) {
                throw Invalid{"there is no such label"};
            }
            program.code[position].branch_target = labels.at(text);
        } else if (letter == 's' || letter == 'g') {
            decode_address(text, letter, row);
        } else if (std::isupper(letter) != 0) {
            decode_register(text, std::tolower(letter), !guarded, row);
        } else {
            decode_input(text, letter, row);
        }
    }

    // `base` or `base+offset`.
    void decode_address(const std::string& text, char space, RowIndex& row) {
        Instruction& instruction = program.code[position];
        const size_t plus = text.find('+');
        const std::string base = text.substr(0, plus);
        const int32_t offset = plus == std::string::npos ? 0 : parse_number(text.substr(plus + 1));
        const bool is_wide = space == 'g' || register_kind(base) == 'd';
        if (space == 'g') {
            instruction.global_offset = offset;
        } else {
            instruction.shared_offset = offset;
            instruction.shared_address_is_wide = is_wide;
        }
        decode_input(base, is_wide ? 'd' : 'w', row);
    }

    void decode_input(const std::string& text, char kind, RowIndex& row) {
        if (text == module.shared_name) {
            row = literal(SHARED_START, kind);
        } else if (std::isdigit(text[0]) != 0 || text[0] == '-') {
            row = literal(parse_number(text), kind);
        } else if (fixed.count(text) == 1 && fixed.at(text).kind == kind) {
            row = fixed.at(text).row;
        } else {
            decode_register(text, kind, false, row);
        }
    }

    void decode_register(const std::string& name, char kind, bool is_defined, RowIndex& row) {
        if (register_kind(name) != kind) {
            throw Invalid{"`" + name + "` is not declared, or has another type"};
        }
        mentions.push_back({name, kind == 'd', is_defined, position, stretch, &row});
    }

    // 0 for what is no register.
    char register_kind(const std::string& name) const {
        const std::string family = name.substr(0, name.find_last_not_of("0123456789") + 1);
        const auto found = register_kinds.find(family);
        return found == register_kinds.end() ? 0 : found->second;
    }

    RowIndex literal(uint64_t value, char kind) {
        const bool is_wide = kind == 'd';
        if (kind == 'p' && value != 0) {
            value = ALL_LANES;
        }
        for (const Uniform& known : program.literals) {
            if (known.value == value && known.is_wide == is_wide) {
                return known.row;
            }
        }
        program.literals.push_back({allocator.take(is_wide), is_wide, value});
        return program.literals.back().row;
    }

    const Entry& entry;
    const ModuleText& module;
    Program program;
    RowAllocator allocator{SPECIAL_ROWS};
    ByName<Fixed> fixed = {{"%tid.x", {THREAD_X, 'w'}},
                           {"%ntid.x", {THREADS_X, 'w'}},
                           {"%ctaid.x", {BLOCK_X, 'w'}},
                           {"%ctaid.y", {BLOCK_Y, 'w'}}};
    ByName<char> register_kinds;
    ByName<uint32_t> labels;
    std::vector<Mention> mentions;
    size_t position = 0;
    size_t stretch = 0;
};

}  // namespace

Program decode(const Entry& entry, const ModuleText& module) {
    return Decoder(entry, module).decode();
}

}  // namespace sim
