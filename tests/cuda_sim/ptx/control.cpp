// Lanes that a branch has parted run as separate paths. The path that is furthest behind goes
// first, so paths join again wherever they can.

#include "control.h"

#include <algorithm>

#include "fault.h"

namespace sim {
namespace {

void nothing(Warp&, const Instruction&, Lanes) {}

void trap(Warp&, const Instruction&, Lanes lanes) {
    if (lanes != 0) {
        throw Fault{Fault::TRAP, "a thread trapped"};
    }
}

void end_threads(Warp& warp, const Instruction&, Lanes lanes) {
    for (const Copy& copy : warp.copies) {
        if ((lanes >> copy.lane & 1) != 0) {
            throw Fault{Fault::UNNOTICED, "a thread ended with a copy under way"};
        }
    }
}

Lanes guarded(const Warp& warp, const Instruction& instruction, Lanes lanes) {
    if (instruction.guard == Guard::NONE) {
        return lanes;
    }
    const uint32_t* predicate = warp.rows[instruction.predicate].words;
    Lanes where_true = 0;
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        where_true |= predicate[lane] & Lanes{1} << lane;
    }
    return lanes & (instruction.guard == Guard::IF_TRUE ? where_true : ~where_true);
}

// Keeps the paths in order of position, with one for each.
void add_path(Warp& warp, Path path) {
    if (path.lanes == 0) {
        return;
    }
    const auto not_behind = [path](const Path& other) { return other.position >= path.position; };
    const auto next = std::find_if(warp.paths.begin(), warp.paths.end(), not_behind);
    if (next != warp.paths.end() && next->position == path.position) {
        next->lanes |= path.lanes;
    } else {
        warp.paths.insert(next, path);
    }
}

bool must_wait(const Instruction& instruction, Lanes lanes) {
    const bool joint =
        instruction.flow == Flow::WHOLE_WARP || instruction.flow == Flow::WHOLE_BLOCK;
    return joint && lanes != ALL_LANES;
}

// Runs a path until it forks, ends, waits, or comes to `next_path`. Returns whether it has passed
// a barrier of the block. `position` is left at the last instruction that it met.
bool follow(const Instruction* code, Warp& warp, Lanes lanes, uint32_t& position,
            uint32_t next_path) {
    for (;; ++position) {
        const Instruction& instruction = code[position];
        if (position == next_path || must_wait(instruction, lanes)) {
            add_path(warp, {position, lanes});
            return false;
        }
        const Lanes active = guarded(warp, instruction, lanes);
        if (active == 0) {
            continue;
        }
        if (must_wait(instruction, active)) {
            throw Fault{Fault::UNNOTICED, "a warp diverged at a warp-wide instruction"};
        }
        instruction.execute(warp, instruction, active);
        switch (instruction.flow) {
            case Flow::ONWARD:
            case Flow::WHOLE_WARP:
                continue;
            case Flow::WHOLE_BLOCK:
                add_path(warp, {position + 1, lanes});
                return true;
            case Flow::BRANCH:
                add_path(warp, {instruction.branch_target, active});
                [[fallthrough]];
            case Flow::RETURN:
                add_path(warp, {position + 1, lanes & ~active});
                return false;
        }
    }
}

}  // namespace

std::optional<uint32_t> run_to_barrier(const Program& program, Warp& warp) {
    const Instruction* code = program.code.data();
    const auto can_run = [code](const Path& path) {
        return !must_wait(code[path.position], path.lanes);
    };
    uint32_t position = 0;
    try {
        while (!warp.paths.empty()) {
            const auto first = std::find_if(warp.paths.begin(), warp.paths.end(), can_run);
            if (first == warp.paths.end()) {
                position = warp.paths.front().position;
                throw Fault{Fault::UNNOTICED, "a warp diverged at a warp-wide instruction"};
            }
            position = first->position;
            const Lanes lanes = first->lanes;
            const auto next = warp.paths.erase(first);
            const uint32_t next_path = next == warp.paths.end() ? UINT32_MAX : next->position;
            if (follow(code, warp, lanes, position, next_path)) {
                return position;
            }
        }
    } catch (Fault& fault) {
        fault.instruction = program.texts[position].c_str();
        throw;
    }
    return std::nullopt;
}

std::vector<Opcode> control_opcodes() {
    return {
        {"bra", "l", nothing, Flow::BRANCH},
        {"bra.uni", "l", nothing, Flow::BRANCH},
        {"bar.sync", "w", nothing, Flow::WHOLE_BLOCK},
        {"ret", "", end_threads, Flow::RETURN},
        {"trap", "", trap},
    };
}

}  // namespace sim
