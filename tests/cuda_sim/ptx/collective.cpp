// Instructions that the lanes of a warp do together. The layouts are those of the PTX manual's
// sections on ldmatrix and on the fragments of mma.m16n8k8 and mma.m16n8k16, where a lane's
// `group` is lane / 4, and its place in the group is lane % 4.

#include "numbers.h"
#include "shared.h"
#include "warp.h"

namespace sim {
namespace {

constexpr int GROUPS = 8;
constexpr int GROUP_LANES = 4;

void require_in_all_lanes(const uint32_t* values, uint32_t expected) {
    uint32_t differences = 0;
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        differences |= values[lane] ^ expected;
    }
    if (differences != 0) {
        throw Fault{Fault::UNNOTICED, "only the form for the whole warp is simulated"};
    }
}

void synchronize_warp(Warp& warp, const Instruction& instruction, Lanes) {
    require_in_all_lanes(warp.operand(instruction, 0), ALL_LANES);
    warp.clock->pass_warp_barrier();
}

void shuffle_butterfly(Warp& warp, const Instruction& instruction, Lanes) {
    require_in_all_lanes(warp.operand(instruction, 4), WARP_SIZE - 1);
    require_in_all_lanes(warp.operand(instruction, 5), ALL_LANES);
    const Row values = *warp.operand<Row>(instruction, 2);
    const uint32_t* masks = warp.operand(instruction, 3);
    set_lanes(warp.operand(instruction, 0), ALL_LANES,
              [&](int lane) { return values.words[(lane ^ masks[lane]) % WARP_SIZE]; });
    // The predicate says that the other lane exists.
    set_lanes(warp.operand(instruction, 1), ALL_LANES, [](int) { return ALL_LANES; });
}

// Lane 8m + r gives the address of row r of matrix m. A group gets one row, or one column.
template <bool Transposed>
void load_matrices(Warp& warp, const Instruction& instruction, Lanes) {
    uint32_t rows[WARP_SIZE][GROUP_LANES];
    warp.shared->read<GROUP_LANES, true>(shared_addresses(warp, instruction, 4).words, ALL_LANES,
                                         rows);
    for (int matrix = 0; matrix < 4; ++matrix) {
        uint16_t values[8][8];
        uint16_t arranged[8][8];
        std::memcpy(values, rows[8 * matrix], sizeof values);
        for (int group = 0; group < GROUPS; ++group) {
            for (int index = 0; index < 8; ++index) {
                arranged[group][index] = Transposed ? values[index][group] : values[group][index];
            }
        }
        std::memcpy(warp.operand(instruction, matrix), arranged, sizeof arranged);
    }
}

// An 8x8 matrix in one register. A group holds a line of it, and a lane two neighbours in that.
struct Fragment {
    float first[WARP_SIZE];
    float second[WARP_SIZE];
};

template <float (*Widen)(uint32_t)>
void widen(const uint32_t* words, Fragment& __restrict fragment) {
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        fragment.first[lane] = Widen(words[lane] & 0xffff);
        fragment.second[lane] = Widen(words[lane] >> 16);
    }
}

using ResultRow = float __attribute__((vector_size(8 * sizeof(float))));

// sums += left right. The lines of `left` are its rows, and those of `right` its columns.
void multiply_fragments(const Fragment& left, const Fragment& right, ResultRow (&sums)[GROUPS]) {
    for (int place = 0; place < GROUP_LANES; ++place) {
        ResultRow first;
        ResultRow second;
        for (int column = 0; column < GROUPS; ++column) {
            first[column] = right.first[GROUP_LANES * column + place];
            second[column] = right.second[GROUP_LANES * column + place];
        }
        for (int row = 0; row < GROUPS; ++row) {
            sums[row] += left.first[GROUP_LANES * row + place] * first;
            sums[row] += left.second[GROUP_LANES * row + place] * second;
        }
    }
}

// result[16x8] = left[16 x 8 Steps] right[8 Steps x 8] + addend. For each step, the left operand
// has a register for its upper eight rows and one for the lower, and the right operand has one.
template <float (*Widen)(uint32_t), int Steps>
void multiply_add(Warp& warp, const Instruction& instruction, Lanes) {
    constexpr int LEFT = 4;
    constexpr int RIGHT = LEFT + 2 * Steps;
    constexpr int ADDEND = RIGHT + Steps;
    ResultRow sums[2][GROUPS] = {};
    for (int step = 0; step < Steps; ++step) {
        Fragment left;
        Fragment right;
        widen<Widen>(warp.operand(instruction, RIGHT + step), right);
        for (int half = 0; half < 2; ++half) {
            widen<Widen>(warp.operand(instruction, LEFT + 2 * step + half), left);
            multiply_fragments(left, right, sums[half]);
        }
    }
    // Each half of the result takes two registers: the even columns, and the odd ones.
    for (int index = 0; index < 4; ++index) {
        const float* half = reinterpret_cast<const float*>(sums[index / 2]);
        const float* addend = warp.operand<float>(instruction, ADDEND + index);
        set_lanes(warp.operand<float>(instruction, index), ALL_LANES,
                  [=](int lane) { return addend[lane] + half[2 * lane + index % 2]; });
    }
}

}  // namespace

std::vector<Opcode> collective_opcodes() {
    constexpr Flow FLOW = Flow::WHOLE_WARP;
    return {
        {"bar.warp.sync", "w", synchronize_warp, FLOW},
        {"shfl.sync.bfly.b32", "WPwwww", shuffle_butterfly, FLOW},
        {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", "WWWWs", load_matrices<false>, FLOW, 75},
        {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", "WWWWs", load_matrices<true>, FLOW, 75},
        {"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32", "WWWWwwwwwww",
         multiply_add<from_f16, 1>, FLOW, 75},
        {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "WWWWwwwwwwwwww",
         multiply_add<from_f16, 2>, FLOW, 80},
        {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "WWWWwwwwwwwwww",
         multiply_add<from_bf16, 2>, FLOW, 80},
    };
}

}  // namespace sim
