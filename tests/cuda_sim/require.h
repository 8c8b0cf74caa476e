// Misuse ends the process, even where a real driver would return an error or get away with it.
#pragma once

#include <cstdlib>
#include <string>

#pragma GCC visibility push(default)
namespace sim {

// What is running, for the message.
extern std::string activity;

[[noreturn]] void refuse(const std::string& rule);

inline void require(bool holds, const char* rule) {
    if (!holds) {
        refuse(rule);
    }
}

}  // namespace sim
#pragma GCC visibility pop
