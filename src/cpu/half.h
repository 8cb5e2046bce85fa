// The 16-bit floats, in forms that compilers vectorise.
#pragma once

#include <bit>
#include <cstdint>

namespace burnish::cpu {

inline float decode_bf16(uint16_t code) { return std::bit_cast<float>(uint32_t{code} << 16U); }

inline uint16_t encode_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return (nan ? bits | 0x7FFFFFFFU : bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
}

inline float decode_f16(uint16_t code) {
  const uint32_t magnitude = code & 0x7FFFU;
  const uint32_t normal = (magnitude << 13U) + ((magnitude >= 0x7C00U ? 224U : 112U) << 23U);
  const auto subnormal =
      std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400U ? subnormal : normal) | (code & 0x8000U) << 16U);
}

inline uint16_t encode_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  // A float's steps just above 0.5 are those of the subnormals, so the addition does the rounding.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - (126U << 23U);
  const uint32_t normal = (magnitude - (112U << 23U) + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
  const uint32_t beyond = magnitude > 0x7F800000U ? 0x7FFFU : 0x7C00U;
  const uint32_t finite = magnitude < (113U << 23U) ? subnormal : normal;
  return (magnitude >= (143U << 23U) ? beyond : finite) | ((bits >> 16U) & 0x8000U);
}

}  // namespace burnish::cpu
