// Capturing a stream's work in a graph, as far as that tells the names of its kernels.

#include <algorithm>

#include "machine.h"

using namespace sim;

namespace {

// A node, and the function of a node, is the name of its kernel.
using Graph = std::vector<std::string>;

}  // namespace

EXPORT CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    const Call call(__func__);
    require(mode == CU_STREAM_CAPTURE_MODE_RELAXED, "cuBLASLt may make calls that others forbid");
    require(!stream(handle).captured, "the stream is being captured already");
    if (device().failure == CUDA_SUCCESS) {
        stream(handle).captured.emplace();
    }
    return device().failure;
}

EXPORT CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
    const Call call(__func__);
    require(stream(handle).captured.has_value(), "the stream is not being captured");
    hand_out(graph, new Graph(*stream(handle).captured));
    stream(handle).captured.reset();
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
    const Call call(__func__);
    Graph& graph = behind<Graph>(handle);
    *count = nodes == nullptr ? graph.size() : std::min(*count, graph.size());
    for (size_t index = 0; nodes != nullptr && index < *count; ++index) {
        hand_out(&nodes[index], &graph[index]);
    }
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphNodeGetType(CUgraphNode, CUgraphNodeType* type) {
    *type = CU_GRAPH_NODE_TYPE_KERNEL;
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphKernelNodeGetParams_v2(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* launch) {
    *launch = {};
    hand_out(&launch->func, &behind<std::string>(node));
    return CUDA_SUCCESS;
}

EXPORT CUresult cuFuncGetName(const char** name, CUfunction function) {
    *name = behind<std::string>(function).c_str();
    return CUDA_SUCCESS;
}

EXPORT CUresult cuGraphDestroy(CUgraph graph) {
    const Call call(__func__);
    delete &behind<Graph>(graph);
    return CUDA_SUCCESS;
}
