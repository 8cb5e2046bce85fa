// trtexec's grammar for the values of flags. Each function throws an Error on a malformed value.
#pragma once

#include <string_view>

#include "cli/options.h"
#include "engine/option_flags.h"
#include "support/names.h"

namespace burnish::cli {

/// The parts, trimmed. A separator within a quoted name is part of the name.
std::vector<std::string_view> split(std::string_view value, char separator);
/// A switch's value: "true", "0", "Off".
bool is_on(std::string_view value);
/// Nothing, unless `word` is `flag`, with or without a value.
std::optional<bool> read_switch(std::string_view word, std::string_view flag);
/// With a leading `~/` as the home folder. A shell leaves it alone in the middle of a word.
std::string expand_home(std::string_view path);
int64_t parse_integer(std::string_view value, int64_t least, int64_t most = INT32_MAX);
double parse_number(std::string_view value, double least, double most = 1e12);
/// "90,95,99.9"
std::vector<double> parse_percentiles(std::string_view value);
/// "256", "1.5G", "4096MiB": MiB unless a suffix says otherwise.
size_t parse_bytes(std::string_view value);
/// "workspace:1G,dlaSRAM:1", by pool.
std::map<std::string, size_t> parse_pools(std::string_view value);
/// "a:1x3x224x224,'in:0':4,c:scalar"
NamedShapes parse_shapes(std::string_view value);
/// "a:a.bin,'in:0':b.bin". A name ends at the last colon that a file's path follows, if any does.
NamedFiles parse_named_files(std::string_view value);
/// "a,'b,c'"
std::vector<std::string> parse_names(std::string_view value);
/// "l0", "cos"
AccuracyOptions::Loss parse_loss(std::string_view value);
/// "fp16:hwc8,int32:chw". There are no types if no entry gives one, and no formats if all are chw.
std::pair<std::vector<DataType>, std::vector<Format>> parse_io_formats(std::string_view value);
/// "conv1:fp32+fp16,*:fp16"
std::map<std::string, std::vector<DataType>> parse_layer_types(std::string_view value);
/// "0", "cpu", "reference"
Device parse_device(std::string_view value);

}  // namespace burnish::cli
