// The stand-in for libcuda: devices, memory, streams and events. Kernels are in module.cpp.

#include <algorithm>
#include <cstdio>

#include "machine.h"

using namespace sim;

namespace {

constexpr int MAX_DEVICES = 16;
Device devices[MAX_DEVICES];
bool started = false;
// The contexts under this thread's current one.
thread_local std::vector<Device*> covered_devices;

// CUDA 12.0 has no such code.
constexpr auto LATER_ERROR = static_cast<CUresult>(225);

struct ErrorText {
    const char* name;
    const char* meaning;
};

#define ERROR_TEXT(code, meaning) \
    {                             \
        code, {                   \
            #code, meaning        \
        }                         \
    }

const std::map<CUresult, ErrorText> ERROR_TEXTS = {
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR_TEXT(CUDA_ERROR_OPERATING_SYSTEM, "OS call failed"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR_TEXT(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
};

struct Event {
    Stream* stream = nullptr;
    size_t count = 0;
};

int device_count() {
    return std::min<int>(setting("CUDA_SIM_DEVICES", 1), MAX_DEVICES);
}

Device& numbered(CUdevice index) {
    require(started, "cuInit has not succeeded");
    require(index >= 0 && index < device_count(), "there is no such device");
    devices[index].index = index;
    return devices[index];
}

size_t total_bytes(const Device& gpu) {
    return setting("CUDA_SIM_MEMORY", 8LL << 30, gpu.index);
}

// Filled with NaN of every type.
char* allocate(std::map<const char*, Range>& allocations, size_t bytes) {
    require(bytes > 0, "an allocation is empty");
    void* start = nullptr;
    require(posix_memalign(&start, 256, bytes) == 0, "the host is out of memory");
    std::memset(start, 0xff, bytes);
    allocations[static_cast<char*>(start)] = {static_cast<char*>(start), bytes};
    return static_cast<char*>(start);
}

size_t release(std::map<const char*, Range>& allocations, void* start) {
    for (const Stream* queue : device().streams) {
        require(queue->queue.empty(), "memory is freed while work is queued");
    }
    const auto entry = allocations.find(static_cast<char*>(start));
    require(entry != allocations.end(), "that is no allocation of the current device");
    const size_t bytes = entry->second.bytes;
    allocations.erase(entry);
    std::free(start);
    return bytes;
}

void* pointer(CUdeviceptr address, size_t bytes) {
    require_memory(reinterpret_cast<void*>(address), bytes);
    return reinterpret_cast<void*>(address);
}

bool is_pinned(const void* host, size_t bytes) {
    return find(device().pinned, host, bytes).start != nullptr;
}

CUresult queue_copy(void* target, const void* source, size_t bytes, CUstream handle) {
    stream(handle).add([=] { std::memcpy(target, source, bytes); });
    return device().failure;
}

}  // namespace

EXPORT CUresult cuInit(unsigned flags) {
    const Call call(__func__);
    require(flags == 0, "the flags must be 0");
    if (has_fault("stub")) {
        return CUDA_ERROR_STUB_LIBRARY;
    }
    if (has_fault("mismatch")) {
        return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    }
    if (has_fault("unknown-code")) {
        return LATER_ERROR;
    }
    started = device_count() > 0;
    return started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

EXPORT CUresult cuGetErrorName(CUresult error, const char** text) {
    *text = ERROR_TEXTS.count(error) == 1 ? ERROR_TEXTS.at(error).name : nullptr;
    return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

EXPORT CUresult cuGetErrorString(CUresult error, const char** text) {
    *text = ERROR_TEXTS.count(error) == 1 ? ERROR_TEXTS.at(error).meaning : nullptr;
    return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

EXPORT CUresult cuDriverGetVersion(int* version) {
    *version = setting("CUDA_SIM_DRIVER", 12000);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetCount(int* count) {
    *count = device_count();
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGet(CUdevice* handle, int ordinal) {
    const Call call(__func__);
    *handle = numbered(ordinal).index;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetName(char* name, int length, CUdevice) {
    std::snprintf(name, length, "Simulated card");
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice handle) {
    const Call call(__func__);
    const int capability = numbered(handle).capability();
    const bool major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    require(major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            "the attribute is not simulated");
    *value = major ? capability / 10 : capability % 10;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice handle) {
    const Call call(__func__);
    *bytes = total_bytes(numbered(handle));
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice handle) {
    const Call call(__func__);
    ++numbered(handle).retained;
    hand_out(context, &numbered(handle));
    return CUDA_SUCCESS;
}

EXPORT CUresult cuDevicePrimaryCtxRelease_v2(CUdevice handle) {
    const Call call(__func__);
    Device& gpu = numbered(handle);
    require(gpu.retained-- > 0, "the context is not retained");
    const bool empty = gpu.memory.empty() && gpu.pinned.empty() && gpu.streams.empty();
    require(gpu.retained > 0 || empty, "memory or a stream outlives its context");
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxSetCurrent(CUcontext context) {
    bound_device = &behind<Device>(context);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxPushCurrent_v2(CUcontext context) {
    covered_devices.push_back(bound_device);
    return cuCtxSetCurrent(context);
}

EXPORT CUresult cuCtxPopCurrent_v2(CUcontext* context) {
    const Call call(__func__);
    require(!covered_devices.empty(), "no context was pushed");
    if (context != nullptr) {
        hand_out(context, bound_device);
    }
    bound_device = covered_devices.back();
    covered_devices.pop_back();
    return CUDA_SUCCESS;
}

EXPORT CUresult cuCtxSynchronize() {
    const Call call(__func__);
    for (Stream* queue : device().streams) {
        queue->run_until(queue->queued);
    }
    return device().failure;
}

EXPORT CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
    const Call call(__func__);
    *total = total_bytes(device());
    *free = *total - device().used_bytes;
    return device().failure;
}

EXPORT CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
    const Call call(__func__);
    if (device().failure != CUDA_SUCCESS) {
        return device().failure;
    }
    Device& gpu = device();
    const size_t taken = setting("CUDA_SIM_TAKEN", 0, gpu.index);
    if (gpu.used_bytes + taken + bytes > total_bytes(gpu)) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    gpu.used_bytes += bytes;
    *address = reinterpret_cast<CUdeviceptr>(allocate(gpu.memory, bytes));
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemFree_v2(CUdeviceptr address) {
    const Call call(__func__);
    device().used_bytes -= release(device().memory, reinterpret_cast<void*>(address));
    return device().failure;
}

EXPORT CUresult cuMemHostAlloc(void** start, size_t bytes, unsigned flags) {
    const Call call(__func__);
    require(flags == 0, "memory that the CPU reads must be plain");
    if (device().failure != CUDA_SUCCESS) {
        return device().failure;
    }
    if (bytes > static_cast<size_t>(setting("CUDA_SIM_PINNED", INT64_MAX))) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *start = allocate(device().pinned, bytes);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuMemFreeHost(void* start) {
    const Call call(__func__);
    release(device().pinned, start);
    return device().failure;
}

// A copy that involves pageable memory is deferred too: the manual allows it to be.
EXPORT CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr target, const void* source, size_t bytes,
                                     CUstream handle) {
    const Call call(__func__);
    const Call kind(is_pinned(source, bytes) ? "(pinned upload)" : "(pageable upload)");
    return queue_copy(pointer(target, bytes), source, bytes, handle);
}

EXPORT CUresult cuMemcpyDtoHAsync_v2(void* target, CUdeviceptr source, size_t bytes,
                                     CUstream handle) {
    const Call call(__func__);
    const Call kind(is_pinned(target, bytes) ? "(pinned download)" : "(pageable download)");
    std::memset(target, 0xff, bytes);
    const CUresult result = queue_copy(target, pointer(source, bytes), bytes, handle);
    Device* gpu = &device();
    ++gpu->downloads;
    stream(handle).add([gpu] { --gpu->downloads; });
    return result;
}

EXPORT CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                                     CUstream handle) {
    const Call call(__func__);
    return queue_copy(pointer(target, bytes), pointer(source, bytes), bytes, handle);
}

EXPORT CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes,
                                CUstream handle) {
    const Call call(__func__);
    void* start = pointer(target, bytes);
    stream(handle).add([=] { std::memset(start, value, bytes); });
    return device().failure;
}

EXPORT CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
    const Call call(__func__);
    require(flags == CU_STREAM_NON_BLOCKING, "only non-blocking streams are simulated");
    if (device().failure != CUDA_SUCCESS) {
        return device().failure;
    }
    device().streams.push_back(new Stream{&device(), {}});
    hand_out(handle, device().streams.back());
    return CUDA_SUCCESS;
}

EXPORT CUresult cuStreamDestroy_v2(CUstream handle) {
    const Call call(__func__);
    Stream* queue = &stream(handle);
    require(queue->queue.empty(), "a stream is destroyed while work is queued");
    std::vector<Stream*>& live = device().streams;
    live.erase(std::find(live.begin(), live.end(), queue));
    delete queue;
    return device().failure;
}

EXPORT CUresult cuStreamSynchronize(CUstream handle) {
    const Call call(__func__);
    stream(handle).run_until(stream(handle).queued);
    return device().failure;
}

EXPORT CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    const Call call(__func__);
    const Event point = behind<Event>(event);
    require(flags == 0 && point.stream != nullptr, "the event was never recorded");
    stream(handle).add([point] { point.stream->run_until(point.count); });
    return device().failure;
}

EXPORT CUresult cuEventCreate(CUevent* event, unsigned flags) {
    const Call call(__func__);
    require(flags == (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), "a wait must not spin");
    if (device().failure != CUDA_SUCCESS) {
        return device().failure;
    }
    hand_out(event, new Event);
    return CUDA_SUCCESS;
}

EXPORT CUresult cuEventDestroy_v2(CUevent event) {
    const Call call(__func__);
    delete &behind<Event>(event);
    return device().failure;
}

EXPORT CUresult cuEventRecord(CUevent event, CUstream handle) {
    const Call call(__func__);
    behind<Event>(event) = {&stream(handle), stream(handle).queued};
    return device().failure;
}

EXPORT CUresult cuEventSynchronize(CUevent event) {
    const Call call(__func__);
    const Event point = behind<Event>(event);
    require(point.stream != nullptr, "the event was never recorded");
    point.stream->run_until(point.count);
    return point.stream->device->failure;
}
