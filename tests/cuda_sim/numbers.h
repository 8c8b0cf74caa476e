// f16 and bf16, as the low half of a word. The conversions have no branch, so loops over them are
// vectorised.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace sim {

template <typename To, typename From>
inline To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

inline float from_bf16(uint32_t bits) {
    return bit_cast<float>(bits << 16);
}

inline uint32_t to_bf16(float value) {
    const auto bits = bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_f16(uint32_t bits) {
    const int32_t size = bits & 0x7fff;
    const uint32_t subnormal = bit_cast<uint32_t>(size * 0x1p-24f);
    const uint32_t rebased = (size << 13) + (size >= 0x7c00 ? 224 << 23 : 112 << 23);
    return bit_cast<float>((size < 0x400 ? subnormal : rebased) | (bits & 0x8000) << 16);
}

inline uint32_t to_f16(float value) {
    const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & 0x8000;
    const float size = std::fabs(value);
    // The last place of 0.5 is that of f16's subnormals, so the sum does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(size + 0.5f) - bit_cast<uint32_t>(0.5f);
    const uint32_t rebased = bit_cast<uint32_t>(size) - (112u << 23);
    const uint32_t normal = (rebased + 0xfff + (rebased >> 13 & 1)) >> 13;
    const uint32_t finite = size < 0x1p-14f ? subnormal : normal;
    const uint32_t number = sign | (size < 65520.0f ? finite : 0x7c00);
    return std::isnan(value) ? 0x7fff : number;
}

}  // namespace sim
