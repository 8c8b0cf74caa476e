// The types that kernels share. No CUDA header is included anywhere, so NVRTC alone builds them.
#pragma once

#define DEVICE static __device__ __forceinline__
#define KERNEL extern "C" __global__ void

// What the target has. A kernel that needs more is left out of that target's PTX.
#define HAS_BF16 (__CUDA_ARCH__ >= 800)
#define HAS_MATRIX_INSTRUCTIONS (__CUDA_ARCH__ >= 750)

constexpr int WARP_SIZE = 32;

struct Half {
    unsigned short bits;
};

struct Bfloat {
    unsigned short bits;
};

// Sixteen bytes: the unit of every access to global memory, and four registers of a fragment.
struct Chunk {
    unsigned word[4];
};

struct Pair {
    float low;
    float high;
};
