#include "cli/inputs.h"

#include <algorithm>
#include <bit>
#include <random>

#include "cli/console.h"
#include "cli/values.h"
#include "engine/input_checks.h"
#include "support/error.h"
#include "support/file.h"

namespace burnish::cli {
namespace {

template <class Value>
void check_names(const std::map<std::string, Value>& entries, const std::vector<TensorInfo>& inputs,
                 std::string_view flag) {
  for (const auto& entry : entries) {
    const auto matches = [&](const TensorInfo& info) {
      return name_matches(entry.first, info.name);
    };
    if (std::ranges::any_of(inputs, matches)) continue;
    throw Error(text("{} names '{}', which is not an input of the engine", flag, entry.first),
                "its inputs are " + join(inputs, ", ", [](const TensorInfo& info) {
                  return text("'{}'", info.name);
                }));
  }
}

// trtexec's ranges, with the same values on every run, except that indices stay in their table.
Tensor random_tensor(const TensorInfo& info, const Dims& shape) {
  Tensor tensor(info.type, shape);
  std::mt19937 generator(1);
  const auto fill = [&](auto distribution) {
    for (int64_t i = 0; i < tensor.count(); ++i) {
      tensor.set(i, make_scalar(info.type, distribution(generator)));
    }
  };
  if (is_float(info.type)) {
    fill(std::uniform_real_distribution<float>(-1, 1));
    return tensor;
  }
  const int bits = info.type == DataType::boolean ? 1 : std::min(bit_width(info.type), 8);
  int least = is_signed_integer(info.type) ? -(1 << (bits - 1)) : 0;
  int most = least + (1 << bits) - 1;
  if (info.index_limit) {
    least = 0;
    most = static_cast<int>(std::clamp<int64_t>(*info.index_limit - 1, 0, most));
  }
  fill(std::uniform_int_distribution<int>(least, most));
  return tensor;
}

Tensor tensor_of_values(const TensorInfo& info, const Dims& values) {
  Tensor tensor(info.type, info.range.opt);
  if (tensor.count() != std::ssize(values)) {
    throw Error(text("input '{}' holds {} values, but was given {}", info.name, tensor.count(),
                     values.size()),
                "it decides sizes or steers control flow, so give its values in --shapes");
  }
  for (int64_t i = 0; i < tensor.count(); ++i) {
    tensor.set(i, convert(DataType::i64, info.type, {values[i]}));
  }
  return tensor;
}

Tensor make_input(const TensorInfo& info, const Options& options, const NamedFiles& files) {
  const Dims* given = find_named(options.run_shapes, info.name);
  const bool gives_shape = given != nullptr && !info.values;
  const Dims shape = gives_shape ? info.layout.buffer_shape(*given) : info.range.opt;
  if (gives_shape) check_shape(info, shape);
  if (given == nullptr && std::ranges::count(info.range.max, -1) > 0) {
    print_log(Severity::warning, text("no shape was given for input '{}', so it runs as {}; "
                                      "choose another with --shapes",
                                      info.name, format_dims(shape)));
  }
  if (const std::string* path = find_named(files, info.name)) {
    say("Using values loaded from {} for input {}", *path, info.name);
    return read_raw_tensor(*path, info.type, shape, text("input '{}'", info.name));
  }
  if (info.values) {
    const Dims& values = given != nullptr ? *given : info.values->opt;
    say("Using {} for input {}, which steers the model{}", format_dims(values), info.name,
        given != nullptr ? "" : "; give another value with --shapes");
    return tensor_of_values(info, values);
  }
  say("Using random values for input {}", info.name);
  return random_tensor(info, shape);
}

bool is_lines_of_numbers(std::string_view contents) {
  return contents.size() >= 8 && contents.ends_with('\n') &&
         contents.find_first_not_of("0123456789+-.eE,; \t\r\n") == contents.npos;
}

std::string remedy_for_size(size_t size, size_t count, size_t width) {
  constexpr const char* kGeneral =
      "write raw values of that type with no header, or give its shape in --shapes";
  if (count == 0 || size % count != 0) return kGeneral;
  const size_t each = size / count;
  if (each > 8 || !std::has_single_bit(each)) return kGeneral;
  return text("it has {} bytes for each value, not {}, so its type or its shape is another: {}",
              each, width, kGeneral);
}

}  // namespace

Tensor read_raw_tensor(const std::string& path, DataType type, const Dims& shape,
                       std::string_view role) {
  const Bytes file = map_file(path, "data file");
  const size_t bytes = count_of(shape) * size_of(type);
  const std::string wanted = text("{}, {} {}", role, name_of(type), format_dims(shape));
  const bool is_npy = file.view().starts_with("\x93NUMPY");
  if (is_npy || (size_of(type) > 1 && is_lines_of_numbers(file.view()))) {
    throw Error(
        text("'{}' is {}, but {}, takes raw values", path, is_npy ? "a .npy file" : "text", wanted),
        "write the raw values instead, with ndarray.tofile");
  }
  if (file.size() != bytes) {
    throw Error(text("'{}' holds {} bytes, but {}, takes {}", path, file.size(), wanted, bytes),
                remedy_for_size(file.size(), count_of(shape), size_of(type)));
  }
  return Tensor(type, shape, file).aligned();
}

std::vector<Tensor> make_inputs(const Engine& engine, const Options& options,
                                const NamedFiles& files) {
  check_names(options.run_shapes, engine.inputs(), "--shapes");
  check_names(files, engine.inputs(), "--loadInputs");
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : engine.inputs(options.timing.profile)) {
    const Tensor& input = inputs.emplace_back(make_input(info, options, files));
    say("Input binding for {} with dimensions {} is created.", info.name,
        format_dims(input.dims()));
  }
  return inputs;
}

}  // namespace burnish::cli
