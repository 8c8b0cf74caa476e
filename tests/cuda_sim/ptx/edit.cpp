#include "edit.h"

#include "require.h"
#include "text.h"

namespace sim {
namespace {

constexpr size_t NOWHERE = std::string::npos;

struct Edit {
    std::string prefix;
    // Which match to replace, from 1, or 0 for all.
    int occurrence;
    std::string before;
    std::string after;
};

Edit parse_edit(const std::string& line) {
    const size_t colon = line.find(':');
    const size_t arrow = line.find("=>", colon);
    require(arrow != NOWHERE, "a line of CUDA_SIM_EDIT is not `PREFIX: OLD => NEW`");
    const std::string kernels = squeeze(line.substr(0, colon));
    const size_t hash = kernels.find('#');
    const int occurrence = hash == NOWHERE ? 0 : std::atoi(kernels.c_str() + hash + 1);
    const std::string before = squeeze(line.substr(colon + 1, arrow - colon - 1));
    require(!before.empty(), "a line of CUDA_SIM_EDIT has no old text");
    return {kernels.substr(0, hash), occurrence, before, squeeze(line.substr(arrow + 2))};
}

void apply(const Edit& edit, std::string& text) {
    std::string edited;
    size_t copied = 0;
    int matches = 0;
    for (size_t at = text.find(edit.before); at != NOWHERE; at = text.find(edit.before, copied)) {
        const bool chosen = ++matches == edit.occurrence || edit.occurrence == 0;
        edited.append(text, copied, at - copied).append(chosen ? edit.after : edit.before);
        copied = at + edit.before.size();
    }
    require(matches > 0 && matches >= edit.occurrence,
            "the old text of CUDA_SIM_EDIT is not there");
    text = edited.append(text, copied);
}

}  // namespace

bool apply_edits(EntryText& entry) {
    bool edited = false;
    for (const std::string& line : split(variable("CUDA_SIM_EDIT"), "\n")) {
        const Edit edit = parse_edit(line);
        if (entry.name.rfind(edit.prefix, 0) == 0) {
            apply(edit, entry.text);
            edited = true;
        }
    }
    return edited;
}

}  // namespace sim
