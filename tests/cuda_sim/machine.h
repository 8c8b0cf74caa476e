// The simulated GPUs: their memory, their streams, and the settings that shape them.
#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "api.h"
#include "range.h"
#include "require.h"

// The stand-ins for cuBLASLt are libraries of their own, and use this too.
#pragma GCC visibility push(default)
namespace sim {

// Entry `index` of the comma-separated numbers in an environment variable, or else its last.
long long setting(const char* name, long long otherwise, int index = 0);
// Whether CUDA_SIM_FAULT lists `name`.
bool has_fault(const char* name);

struct Device {
    int index = 0;
    int retained = 0;
    size_t used_bytes = 0;
    int launches = 0;
    // Those that are queued, and that nothing has waited for.
    int downloads = 0;
    // Once a kernel has failed, so does everything after it.
    CUresult failure = CUDA_SUCCESS;
    // By start.
    std::map<const char*, Range> memory;
    std::map<const char*, Range> pinned;
    std::vector<struct Stream*> streams;

    // Times ten.
    int capability() const;
};

// Work waits here until something waits for it, so that a missing synchronisation shows.
struct Stream {
    Device* device;
    std::deque<std::function<void()>> queue;
    size_t queued = 0;
    size_t done = 0;
    // While the stream is being captured, its kernels are only named here.
    std::optional<std::vector<std::string>> captured = {};

    void add_kernel(const std::string& name, std::function<void()> work);
    void add(std::function<void()> work);
    void run_until(size_t count);
};

// One call of the interface. Calls run one at a time, and are listed in the file CUDA_SIM_LOG.
class Call {
public:
    explicit Call(const char* name);

private:
    std::lock_guard<std::recursive_mutex> lock;
};

extern thread_local Device* bound_device;

// The device of this thread's context.
Device& device();
// The stream behind a handle, which must belong to that device.
Stream& stream(CUstream handle);
// The allocation that holds `bytes` bytes from `pointer`, or an empty range.
Range find(const std::map<const char*, Range>& allocations, const void* pointer, size_t bytes);
// The same in the device's memory, where there must be one.
Range require_memory(const void* pointer, size_t bytes);

// Handles are pointers to the simulator's own objects.
template <typename Object, typename Handle>
Object& behind(Handle handle) {
    require(handle != nullptr, "a handle is null");
    return *reinterpret_cast<Object*>(handle);
}

template <typename Handle, typename Object>
void hand_out(Handle* handle, Object* object) {
    *handle = reinterpret_cast<Handle>(object);
}

}  // namespace sim
#pragma GCC visibility pop
