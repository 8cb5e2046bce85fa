// Build options, written as the tool's flags: see `build_flags`.
#pragma once

#include <array>
#include <string_view>

#include "burnish/options.h"

namespace burnish {

struct FlagType {
  std::string_view name;
  DataType type;
};

inline constexpr auto kFlagTypes = std::to_array<FlagType>({
    {"fp32", DataType::f32},
    {"fp16", DataType::f16},
    {"bf16", DataType::bf16},
    {"fp8", DataType::f8e4m3},
    {"int8", DataType::i8},
    {"uint8", DataType::u8},
    {"int4", DataType::i4},
    {"int32", DataType::i32},
    {"int64", DataType::i64},
    {"bool", DataType::boolean},
});

/// trtexec's name for a type, if it has one: "fp16".
std::string_view flag_name_of(DataType type);

/// The formats that share a flag with these types.
inline auto formats_beside(std::vector<DataType> BuildOptions::* types) {
  return types == &BuildOptions::input_types ? &BuildOptions::input_formats
                                             : &BuildOptions::output_formats;
}

}  // namespace burnish
