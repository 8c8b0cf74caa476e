// The stand-in driver's modules and launches. What runs is the PTX that it was given.

#include <algorithm>
#include <cstdio>

#include "machine.h"
#include "ptx/edit.h"
#include "ptx/fault.h"
#include "ptx/grid.h"

using namespace sim;

namespace {

constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10;

struct Function {
    Device* device;
    std::string name;
    // Queued launches hold it too.
    std::shared_ptr<const Program> program;
    unsigned max_shared_bytes = DEFAULT_SHARED_BYTES;
};

using Module = std::vector<Function>;

// For a block, from the CUDA programming guide's table of compute capabilities.
int most_shared_bytes(int capability) {
    switch (capability) {
        case 70:
            return 96 << 10;
        case 75:
            return 64 << 10;
        case 80:
            return 163 << 10;
        case 90:
        case 100:
            return 227 << 10;
        default:
            return 99 << 10;
    }
}

// Only a planted fault becomes an error code. A fallback would otherwise hide that the simulator
// does not know an instruction of a shipped kernel.
Function compile(EntryText entry, const ModuleText& module) {
    activity = entry.name;
    const bool edited = apply_edits(entry);
    try {
        const Program program = decode(parse_entry(entry.text), module);
        return {&device(), entry.name, std::make_shared<Program>(program)};
    } catch (const Invalid& invalid) {
        require(edited, invalid.reason.c_str());
        throw Invalid{entry.name + ": " + invalid.reason};
    }
}

CUresult load(CUmodule* handle, const void* image, std::string& log) {
    if (device().failure != CUDA_SUCCESS) {
        return device().failure;
    }
    try {
        const ModuleText text = split_module(static_cast<const char*>(image));
        if (text.target > device().capability()) {
            throw Invalid{".target sm_" + std::to_string(text.target) + " is newer than the GPU"};
        }
        Module module;
        for (const EntryText& entry : text.entries) {
            module.push_back(compile(entry, text));
        }
        hand_out(handle, new Module(std::move(module)));
        return CUDA_SUCCESS;
    } catch (const Invalid& invalid) {
        log = "error: " + invalid.reason;
        return CUDA_ERROR_INVALID_PTX;
    }
}

void bind_arguments(const Program& program, void** values, Launch& launch) {
    launch.arguments = program.parameters;
    for (Uniform& argument : launch.arguments) {
        std::memcpy(&argument.value, *values++, argument.is_wide ? 8 : 4);
        const Range range = find(device().memory, reinterpret_cast<void*>(argument.value), 1);
        if (argument.is_wide && range.start != nullptr) {
            launch.reachable.push_back(range);
        }
    }
}

// What becomes of the context.
CUresult execute(const Program& program, const Launch& launch) {
    try {
        run(program, launch);
        return CUDA_SUCCESS;
    } catch (const Fault& fault) {
        if (fault.kind == Fault::TRAP) {
            return CUDA_ERROR_LAUNCH_FAILED;
        }
        if (fault.kind == Fault::UNNOTICED || !has_fault("sticky-addresses")) {
            refuse(std::string(fault.rule) + ", in `" + fault.instruction + "`");
        }
        return fault.kind == Fault::ILLEGAL_ADDRESS ? CUDA_ERROR_ILLEGAL_ADDRESS
                                                    : CUDA_ERROR_MISALIGNED_ADDRESS;
    }
}

}  // namespace

EXPORT CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
    const Call call(__func__);
    std::string log;
    return load(handle, image, log);
}

EXPORT CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count,
                                   CUjit_option* options, void** values) {
    const Call call(__func__);
    char* buffer = nullptr;
    void** size = nullptr;
    for (unsigned index = 0; index < count; ++index) {
        if (options[index] == CU_JIT_ERROR_LOG_BUFFER) {
            buffer = static_cast<char*>(values[index]);
        } else {
            require(options[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                    "the option is not simulated");
            size = &values[index];
        }
    }
    require((buffer == nullptr) == (size == nullptr), "a log needs both its buffer and its size");
    std::string log;
    const CUresult result = load(handle, image, log);
    if (buffer != nullptr) {
        // The size stands in the place of a pointer, and becomes that of the log.
        std::snprintf(buffer, reinterpret_cast<size_t>(*size), "%s", log.c_str());
        *size = reinterpret_cast<void*>(std::strlen(buffer));
    }
    return result;
}

EXPORT CUresult cuModuleUnload(CUmodule handle) {
    const Call call(__func__);
    delete &behind<Module>(handle);
    return device().failure;
}

EXPORT CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module, const char* name) {
    const Call call(__func__);
    activity = name;
    for (Function& function : behind<Module>(module)) {
        if (function.name == name) {
            hand_out(handle, &function);
            return device().failure;
        }
    }
    refuse("there is no such kernel");
}

EXPORT CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    const Call call(__func__);
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "the attribute is not simulated");
    require(value <= most_shared_bytes(device().capability()),
            "the GPU has less shared memory than that");
    behind<Function>(handle).max_shared_bytes = value;
    return device().failure;
}

EXPORT CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                               unsigned block_x, unsigned block_y, unsigned block_z,
                               unsigned shared_bytes, CUstream queue, void** arguments,
                               void** extra) {
    const Call call(__func__);
    const Function function = behind<Function>(handle);
    const Call which(function.name.c_str());
    Device& gpu = device();
    require(function.device == &gpu, "the kernel belongs to another context");
    require(grid_z == 1 && block_y == 1 && block_z == 1 && extra == nullptr,
            "such a launch is not simulated");
    require(grid_x >= 1 && grid_x < 1u << 31 && grid_y >= 1 && grid_y < 1u << 16,
            "the grid is empty or too large");
    require(block_x >= 1 && block_x % WARP_SIZE == 0 && block_x <= function.program->max_threads,
            "the block is too large, or is not made of whole warps");
    require(shared_bytes <= function.max_shared_bytes, "that much shared memory needs an opt-in");

    Launch launch = {grid_x, grid_y, block_x, shared_bytes, {}, {}};
    bind_arguments(*function.program, arguments, launch);
    // As on a GPU, the launch succeeds, and the failure comes with the next wait.
    const bool fails = ++gpu.launches == setting("CUDA_SIM_FAILING_LAUNCH", 0, gpu.index);
    stream(queue).add_kernel(function.name, [function, launch, fails] {
        activity = function.name;
        function.device->failure =
            fails ? CUDA_ERROR_LAUNCH_FAILED : execute(*function.program, launch);
    });
    return gpu.failure;
}
