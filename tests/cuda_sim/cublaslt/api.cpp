// The stand-in for libcublasLt. It takes only what the manual's table for cublasLtMatmul lists.
//
// The real library makes and checks descriptors without a GPU. If CUDA_SIM_MIRROR is its path,
// it gets each such call as well, and must accept it.

#include <dlfcn.h>

#include <algorithm>

#include "faults.h"
#include "machine.h"

using namespace sim;

namespace {

constexpr int CANDIDATES = 8;

struct Handle {
    Device* device;
    int release;
};

struct Description {
    cublasLtMatmulDesc_t real = nullptr;
    int32_t transpose_a = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void* bias = nullptr;
};

struct Layout {
    cublasLtMatrixLayout_t real;
    cudaDataType type;
    uint64_t rows;
    uint64_t columns;
};

struct Preference {
    cublasLtMatmulPreference_t real = nullptr;
    uint64_t workspace_bytes = 0;
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

template <typename... Types, typename... Values>
cublasStatus_t mirror(cublasStatus_t (*)(Types...), const char* name, Values... values) {
    static const char* const path = std::getenv("CUDA_SIM_MIRROR");
    if (path != nullptr) {
        static void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        require(library != nullptr, "CUDA_SIM_MIRROR cannot be loaded");
        const auto real = reinterpret_cast<cublasStatus_t (*)(Types...)>(dlsym(library, name));
        require(real != nullptr && real(values...) == CUBLAS_STATUS_SUCCESS,
                "the real cuBLASLt refuses this call");
    }
    return CUBLAS_STATUS_SUCCESS;
}

#define MIRROR(function, ...) mirror(function, #function, __VA_ARGS__)

template <typename Field>
void assign(Field& field, const void* value, size_t bytes) {
    require(bytes == sizeof field, "the attribute has another size");
    std::memcpy(&field, value, bytes);
}

size_t type_bytes(cudaDataType type) {
    return type == CUDA_R_32F ? 4 : 2;
}

void require_matrix(const void* start, cudaDataType type, size_t count) {
    require(reinterpret_cast<uintptr_t>(start) % 256 == 0,
            "the heuristic assumed 256-byte alignment");
    require_memory(start, count * type_bytes(type));
}

void require_own(cublasLtHandle_t handle) {
    require(behind<Handle>(handle).device == &device(), "the handle belongs to another device");
    require(behind<Handle>(handle).release == RELEASE, "the handle belongs to another library");
}

// The shape and types of a product. Its scalars and addresses are left to the caller.
Product describe(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                 cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
    require_own(handle);
    const Description& description = behind<Description>(operation);
    const Layout& weight = behind<Layout>(a);
    const Layout& input = behind<Layout>(b);
    const Layout& output = behind<Layout>(d);
    require(description.transpose_a == CUBLAS_OP_T && c == d, "only TN, in place, is simulated");
    require(weight.rows == input.rows && output.rows == weight.columns &&
                output.columns == input.columns && input.columns > 0,
            "the shapes do not agree");
    require(weight.type == input.type && (output.type == input.type || output.type == CUDA_R_32F),
            "the manual does not list these types together");
    require(input.rows % 8 == 0 && output.rows % 8 == 0, "tensor cores need 16-byte columns");
    const bool biased = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
    require(biased || description.epilogue == CUBLASLT_EPILOGUE_DEFAULT, "unknown epilogue");
    require(biased == (description.bias != nullptr), "the bias and the epilogue do not agree");
    return {input.columns, input.rows, output.rows, input.type,       output.type, 1.0f,
            0.0f,          nullptr,    nullptr,     description.bias, nullptr};
}

// The words of an algorithm. Those before these say what it is good for.
constexpr size_t PARITY = 6;
constexpr size_t CANDIDATE = 7;

cublasLtMatmulAlgo_t algorithm_for(const Product& product, uint64_t workspace_bytes,
                                   uint64_t candidate) {
    const uint64_t types = product.operand_type << 8 | product.result_type;
    return {{product.inputs, product.outputs, types, product.bias != nullptr, workspace_bytes,
             static_cast<uint64_t>(RELEASE), product.tokens % 2, candidate}};
}

cublasStatus_t planning_status(const Product& product) {
    const int capability = device().capability();
    // CUDA 13 dropped Volta.
    if ((RELEASE >= 13 && capability < 75) || is_planted("arch-plan", {product, {}, false})) {
        return CUBLAS_STATUS_ARCH_MISMATCH;
    }
    const bool lacks_type = product.operand_type == CUDA_R_16BF && capability < 80;
    return lacks_type ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

}  // namespace

EXPORT size_t cublasLtGetVersion() {
    return setting("CUDA_SIM_CUBLASLT", 10000 * RELEASE);
}

EXPORT cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
    const Call call(__func__);
    if (is_planted("arch-create", {})) {
        return CUBLAS_STATUS_ARCH_MISMATCH;
    }
    hand_out(handle, new Handle{&device(), RELEASE});
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    const Call call(__func__);
    require_own(handle);
    delete &behind<Handle>(handle);
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle,
                                               cublasComputeType_t sums, cudaDataType_t scale) {
    const Call call(__func__);
    require(sums == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "sums must be true f32");
    hand_out(handle, new Description);
    return MIRROR(cublasLtMatmulDescCreate, &behind<Description>(*handle).real, sums, scale);
}

EXPORT cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                                     cublasLtMatmulDescAttributes_t attribute,
                                                     const void* value, size_t bytes) {
    const Call call(__func__);
    Description& description = behind<Description>(handle);
    if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) {
        assign(description.transpose_a, value, bytes);
    } else if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) {
        assign(description.epilogue, value, bytes);
    } else {
        require(attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER, "the attribute is not simulated");
        assign(description.bias, value, bytes);
    }
    return MIRROR(cublasLtMatmulDescSetAttribute, description.real, attribute, value, bytes);
}

EXPORT cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
    const Call call(__func__);
    const std::unique_ptr<Description> description(&behind<Description>(handle));
    return MIRROR(cublasLtMatmulDescDestroy, description->real);
}

EXPORT cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                                 uint64_t rows, uint64_t columns, int64_t pitch) {
    const Call call(__func__);
    require(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF, "unknown type");
    require(static_cast<uint64_t>(pitch) == rows, "only packed matrices are simulated");
    hand_out(handle, new Layout{nullptr, type, rows, columns});
    Layout& layout = behind<Layout>(*handle);
    return MIRROR(cublasLtMatrixLayoutCreate, &layout.real, type, rows, columns, pitch);
}

EXPORT cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                       cublasLtMatrixLayoutAttribute_t attribute,
                                                       const void* value, size_t bytes) {
    const Call call(__func__);
    Layout& layout = behind<Layout>(handle);
    require(attribute == CUBLASLT_MATRIX_LAYOUT_COLS, "the attribute is not simulated");
    assign(layout.columns, value, bytes);
    return MIRROR(cublasLtMatrixLayoutSetAttribute, layout.real, attribute, value, bytes);
}

EXPORT cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
    const Call call(__func__);
    const std::unique_ptr<Layout> layout(&behind<Layout>(handle));
    return MIRROR(cublasLtMatrixLayoutDestroy, layout->real);
}

EXPORT cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
    const Call call(__func__);
    hand_out(handle, new Preference);
    return MIRROR(cublasLtMatmulPreferenceCreate, &behind<Preference>(*handle).real);
}

EXPORT cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t handle, cublasLtMatmulPreferenceAttributes_t attribute,
    const void* value, size_t bytes) {
    const Call call(__func__);
    Preference& preference = behind<Preference>(handle);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
        assign(preference.workspace_bytes, value, bytes);
    } else {
        require(attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                "the attribute is not simulated");
        assign(preference.reductions, value, bytes);
    }
    return MIRROR(cublasLtMatmulPreferenceSetAttribute, preference.real, attribute, value, bytes);
}

EXPORT cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
    const Call call(__func__);
    const std::unique_ptr<Preference> preference(&behind<Preference>(handle));
    return MIRROR(cublasLtMatmulPreferenceDestroy, preference->real);
}

EXPORT cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preferences, int wanted, cublasLtMatmulHeuristicResult_t results[],
    int* found) {
    const Call call(__func__);
    const Product product = describe(handle, operation, a, b, c, d);
    const Preference& preference = behind<Preference>(preferences);
    require(wanted > 0, "no result is asked for");
    require(preference.reductions == CUBLASLT_REDUCTION_SCHEME_NONE, "sums may not be split");
    const cublasStatus_t status = planning_status(product);
    const bool none =
        status != CUBLAS_STATUS_SUCCESS || is_planted("no-plan", {product, {}, false});
    *found = none ? 0 : std::min(wanted, CANDIDATES);
    for (int index = 0; index < *found; ++index) {
        const uint64_t bytes = preference.workspace_bytes;
        results[index] = {algorithm_for(product, bytes, index), bytes, status, 1.0f, {}};
    }
    return status;
}

// Each candidate has numbers of its own.
EXPORT cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(
    const cublasLtMatmulAlgo_t* algorithm, cublasLtMatmulAlgoConfigAttributes_t attribute,
    void* value, size_t bytes, size_t* written) {
    const Call call(__func__);
    const uint32_t candidate = algorithm->data[CANDIDATE];
    const std::map<int, uint32_t> attributes = {
        {CUBLASLT_ALGO_CONFIG_ID, 20 + candidate / 4},
        {CUBLASLT_ALGO_CONFIG_TILE_ID, 15 + candidate},
        {CUBLASLT_ALGO_CONFIG_STAGES_ID, 9 + candidate % 2},
        {CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 0},
        {CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, candidate % 2},
        {CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, 4},
        {CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2},
    };
    require(attributes.count(attribute) == 1, "the attribute is not simulated");
    const bool is_short = attribute == CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID ||
                          attribute == CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID;
    require(bytes == (is_short ? sizeof(uint16_t) : sizeof(uint32_t)),
            "the attribute has another size");
    std::memcpy(value, &attributes.at(attribute), bytes);
    if (written != nullptr) {
        *written = bytes;
    }
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                     const void* alpha, const void* weight,
                                     cublasLtMatrixLayout_t a, const void* input,
                                     cublasLtMatrixLayout_t b, const void* beta, const void* addend,
                                     cublasLtMatrixLayout_t c, void* output,
                                     cublasLtMatrixLayout_t d,
                                     const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                                     size_t workspace_bytes, cudaStream_t queue) {
    const Call call(__func__);
    Product product = describe(handle, operation, a, b, c, d);
    product.alpha = *static_cast<const float*>(alpha);
    product.beta = *static_cast<const float*>(beta);
    product.input = input;
    product.weight = weight;
    product.output = output;
    require(addend == output && input != output, "only C may be D, and it must");
    require_matrix(weight, product.operand_type, product.outputs * product.inputs);
    require_matrix(input, product.operand_type, product.tokens * product.inputs);
    require_matrix(output, product.result_type, product.tokens * product.outputs);
    require_matrix(workspace, CUDA_R_32F, workspace_bytes / 4);
    if (product.bias != nullptr) {
        require_matrix(product.bias, product.result_type, product.outputs);
    }
    require(algorithm != nullptr, "left to itself, cuBLASLt may split sums");
    const cublasLtMatmulAlgo_t fitting = algorithm_for(product, workspace_bytes, 0);
    require(std::memcmp(algorithm, &fitting, PARITY * sizeof fitting.data[0]) == 0,
            "the algorithm was chosen for another product or workspace");
    const bool other_parity = algorithm->data[PARITY] != fitting.data[PARITY];
    const Situation situation = {product, algorithm->data[CANDIDATE], other_parity};
    if (is_planted("unsupported", situation)) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    if (is_planted("error", situation)) {
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    if (is_planted("one-row", situation)) {
        product.spoiled_token = product.tokens * 3 / 4;
    }
    if (is_planted("wrong", situation)) {
        product.alpha *= 1.03f;
    }
    const std::string kernel = "simulated_matmul_" + std::to_string(*situation.candidate);
    stream(queue).add_kernel(kernel, [product] { multiply(product); });
    const bool healthy = device().failure == CUDA_SUCCESS;
    return healthy ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
