#include "registers.h"

#include <limits>
#include <optional>
#include <unordered_map>

#include "syntax.h"

namespace sim {
namespace {

struct Life {
    const Mention* first;
    const Mention* last;
    // Whether its value never outlasts one pass through one stretch.
    bool is_short;
    std::optional<RowIndex> row;
};

std::unordered_map<std::string, Life> trace(const std::vector<Mention>& mentions) {
    std::unordered_map<std::string, Life> lives;
    for (const Mention& mention : mentions) {
        Life& life =
            lives.try_emplace(mention.name, Life{&mention, nullptr, true, {}}).first->second;
        const bool at_start = mention.instruction == life.first->instruction;
        life.is_short &=
            mention.stretch == life.first->stretch && (mention.is_defined || !at_start);
        life.last = &mention;
    }
    return lives;
}

}  // namespace

RowIndex RowAllocator::take(bool is_wide) {
    const size_t row = used;
    used += is_wide ? 2 : 1;
    if (used > std::numeric_limits<RowIndex>::max()) {
        throw Invalid{"it has too many registers"};
    }
    return row;
}

// An instruction's outputs are mentioned before its inputs, so none takes the row of an input.
void RowAllocator::assign(const std::vector<Mention>& mentions) {
    std::unordered_map<std::string, Life> lives = trace(mentions);
    std::vector<RowIndex> free_narrow;
    std::vector<RowIndex> free_wide;
    for (const Mention& mention : mentions) {
        Life& life = lives.at(mention.name);
        std::vector<RowIndex>& free = mention.is_wide ? free_wide : free_narrow;
        if (!life.row && life.is_short && !free.empty()) {
            life.row = free.back();
            free.pop_back();
        } else if (!life.row) {
            life.row = take(mention.is_wide);
        }
        *mention.row = *life.row;
        // The row of an output that is never read must not go to the instruction's next output.
        if (life.is_short && life.last == &mention && !mention.is_defined) {
            free.push_back(*life.row);
        }
    }
}

}  // namespace sim
