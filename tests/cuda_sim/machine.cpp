#include "machine.h"

#include <algorithm>
#include <cstdio>

#include "text.h"

namespace sim {

thread_local Device* bound_device = nullptr;
std::string activity;

void refuse(const std::string& rule) {
    std::fprintf(stderr, "cuda_sim: %s: %s\n", activity.c_str(), rule.c_str());
    std::_Exit(86);
}

long long setting(const char* name, long long otherwise, int index) {
    const char* text = std::getenv(name);
    if (text == nullptr) {
        return otherwise;
    }
    for (; index > 0 && std::strchr(text, ',') != nullptr; --index) {
        text = std::strchr(text, ',') + 1;
    }
    return std::atoll(text);
}

bool has_fault(const char* name) {
    const std::vector<std::string> faults = split(variable("CUDA_SIM_FAULT"), ",");
    return std::count(faults.begin(), faults.end(), name) > 0;
}

int Device::capability() const {
    return setting("CUDA_SIM_CAPABILITY", 86, index);
}

void Stream::add_kernel(const std::string& name, std::function<void()> work) {
    if (captured) {
        captured->push_back(name);
    } else {
        add(std::move(work));
    }
}

void Stream::add(std::function<void()> work) {
    require(!captured, "only kernels can be captured");
    queue.push_back(std::move(work));
    ++queued;
}

void Stream::run_until(size_t count) {
    require(!captured, "a stream is waited for while it is being captured");
    for (; done < count; ++done) {
        const std::function<void()> work = std::move(queue.front());
        queue.pop_front();
        if (device->failure == CUDA_SUCCESS) {
            work();
        }
    }
}

static std::recursive_mutex calls;

Call::Call(const char* name) : lock(calls) {
    static const char* const path = std::getenv("CUDA_SIM_LOG");
    static std::FILE* const log = path != nullptr ? std::fopen(path, "w") : nullptr;
    activity = name;
    if (log != nullptr) {
        std::fprintf(log, "%d %s\n", bound_device != nullptr ? bound_device->index : -1, name);
        std::fflush(log);
    }
}

Device& device() {
    require(bound_device != nullptr && bound_device->retained > 0, "no context is current");
    return *bound_device;
}

Stream& stream(CUstream handle) {
    const std::vector<Stream*>& live = device().streams;
    require(std::count(live.begin(), live.end(), reinterpret_cast<Stream*>(handle)) == 1,
            "the stream is not one of the current context's");
    return behind<Stream>(handle);
}

Range find(const std::map<const char*, Range>& allocations, const void* pointer, size_t bytes) {
    auto next = allocations.upper_bound(static_cast<const char*>(pointer));
    const bool held = next != allocations.begin() && (--next)->second.holds(pointer, bytes);
    return held ? next->second : Range{nullptr, 0};
}

Range require_memory(const void* pointer, size_t bytes) {
    const Range range = find(device().memory, pointer, bytes);
    require(range.start != nullptr, "a range is not within one allocation of the current device");
    return range;
}

}  // namespace sim
