#include "grid.h"

#include <algorithm>
#include <numeric>

#include "control.h"
#include "global.h"
#include "shared.h"

namespace sim {
namespace {

void fill(Row* rows, const Uniform& uniform) {
    if (uniform.is_wide) {
        std::fill_n(reinterpret_cast<uint64_t*>(rows + uniform.row), WARP_SIZE, uniform.value);
    } else {
        std::fill_n(rows[uniform.row].words, WARP_SIZE, uniform.value);
    }
}

void prepare_registers(const Program& program, const Launch& launch, size_t warp, Row* rows) {
    // NaN, or a bad address, for a register that is read unwritten.
    std::memset(rows, 0xff, program.rows * sizeof(Row));
    std::iota(rows[THREAD_X].words, rows[THREAD_X].words + WARP_SIZE, warp * WARP_SIZE);
    fill(rows, {THREADS_X, false, launch.threads});
    for (const Uniform& literal : program.literals) {
        fill(rows, literal);
    }
    for (const Uniform& argument : launch.arguments) {
        fill(rows, argument);
    }
}

void run_block(const Program& program, std::vector<Warp>& warps, Clock& clock) {
    clock = {};
    std::optional<uint32_t> barrier;
    do {
        for (Warp& warp : warps) {
            clock.start_warp();
            const std::optional<uint32_t> reached = run_to_barrier(program, warp);
            if (&warp != &warps.front() && reached != barrier) {
                const std::string& text = program.texts[reached ? *reached : *barrier];
                throw Fault{Fault::UNNOTICED, "not every thread reached a barrier", text.c_str()};
            }
            barrier = reached;
        }
        clock.pass_block_barrier();
    } while (barrier);
}

}  // namespace

void run(const Program& program, const Launch& launch) {
    Clock clock;
    SharedMemory shared(launch.shared_bytes, clock);
    GlobalMemory global(launch.reachable, clock);
    std::vector<Warp> warps(launch.threads / WARP_SIZE);
    std::vector<Row> registers(warps.size() * program.rows);
    for (size_t index = 0; index < warps.size(); ++index) {
        warps[index] = {&registers[index * program.rows], &shared, &global, &clock, {}, {}};
        prepare_registers(program, launch, index, warps[index].rows);
    }
    for (unsigned y = 0; y < launch.blocks_y; ++y) {
        for (unsigned x = 0; x < launch.blocks_x; ++x) {
            for (Warp& warp : warps) {
                fill(warp.rows, {BLOCK_X, false, x});
                fill(warp.rows, {BLOCK_Y, false, y});
                warp.paths.push_back({0, ALL_LANES});
            }
            shared.start_block();
            global.start_block();
            run_block(program, warps, clock);
        }
    }
}

}  // namespace sim
