#pragma once

#include <cstdlib>
#include <string>
#include <vector>

namespace sim {

// The runs of characters between `separators`.
inline std::vector<std::string> split(const std::string& text, const char* separators) {
    std::vector<std::string> parts;
    size_t start = text.find_first_not_of(separators);
    while (start != std::string::npos) {
        const size_t end = text.find_first_of(separators, start);
        parts.push_back(text.substr(start, end - start));
        start = text.find_first_not_of(separators, end);
    }
    return parts;
}

// With one space for each run of blanks, and none at the ends.
inline std::string squeeze(const std::string& text) {
    std::string squeezed;
    for (const std::string& word : split(text, " \t\r\n")) {
        squeezed.append(squeezed.empty() ? "" : " ").append(word);
    }
    return squeezed;
}

// Of the environment, and empty if it is not set.
inline std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

}  // namespace sim
