#include "faults.h"

#include <algorithm>

#include "machine.h"
#include "text.h"

namespace sim {
namespace {

const char* const EFFECTS[] = {"wrong",   "one-row",   "error",      "unsupported",
                               "no-plan", "arch-plan", "arch-create"};

bool holds(const std::string& condition, const Situation& situation) {
    const size_t equals = condition.find('=');
    const std::string name = condition.substr(0, equals);
    const int number = equals == std::string::npos ? 0 : std::atoi(&condition[equals + 1]);
    const std::optional<Product>& product = situation.product;
    const std::map<std::string, bool> conditions = {
        {"16-bit", product && product->operand_type != CUDA_R_32F},
        {"mixed", product && product->operand_type != product->result_type},
        {"adds", product && product->beta != 0.0f},
        {"bias", product && product->bias != nullptr},
        {"above", product && product->tokens > static_cast<size_t>(number)},
        {"candidates", situation.candidate && *situation.candidate < static_cast<size_t>(number)},
        {"other-parity", situation.other_parity},
        {"busy", device().downloads > 0},
        {"release", RELEASE == number},
        {"gpu", device().index == number},
    };
    require(conditions.count(name) == 1, "CUDA_SIM_PRODUCTS has an unknown condition");
    return conditions.at(name);
}

}  // namespace

bool is_planted(const char* effect, const Situation& situation) {
    for (const std::string& rule : split(variable("CUDA_SIM_PRODUCTS"), ",")) {
        const std::vector<std::string> parts = split(rule, ":");
        require(!parts.empty() && std::count(std::begin(EFFECTS), std::end(EFFECTS), parts[0]) == 1,
                "CUDA_SIM_PRODUCTS has an unknown effect");
        const auto is_met = [&](const std::string& part) { return holds(part, situation); };
        if (parts[0] == effect && std::all_of(parts.begin() + 1, parts.end(), is_met)) {
            return true;
        }
    }
    return false;
}

}  // namespace sim
