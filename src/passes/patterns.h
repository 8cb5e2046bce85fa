// Questions that several passes ask of values.
#pragma once

#include <unordered_set>

#include "ir/builder.h"

namespace burnish {

/// The first result of each instruction that has any, in the order of `for_each_instruction`.
std::vector<Value> all_values(const Module& module);

bool any_in(const std::vector<Value>& values, const std::unordered_set<Value>& set);

/// Whether the value is an expression over constants alone, so that it is computed once, at load.
bool is_constant(Value value);

/// Whether it is a Cast among f16, bf16 and f32.
bool is_float_cast(Value value);

/// Whether the user has asked for the value's node to read or to write f32.
bool is_pinned_wide(Value value);

/// If `value` is a constant that varies along `axis` at most, that constant as a vector.
std::optional<Value> constant_along(Value value, int64_t axis, Builder& b);

/// Whether the elements that `value` views can be worked out now, and all pass the test.
bool known_throughout(Value value, Builder& b, const std::function<bool(double)>& holds);

/// Whether every element is a number of the integer `type`.
bool is_zero_point(Value value, DataType type, Builder& b);

/// For a Map of two operands: both orders if `fn` commutes, the given one if not, and none if the
/// value is something else.
std::vector<std::pair<Value, Value>> operand_orders(Value value, Fn fn);

/// x and the factor, if `value` is x times or over a usable constant. 0 must not be usable.
std::optional<std::pair<Value, double>> as_scaled(Value value, bool (*is_usable)(double factor));

/// How many of its elements fill the 16 bytes that tensor cores read at a time.
int64_t lanes_of(Value value);

/// `x` with zeros after the end of `axis`, up to whole runs of lanes. -1 is the last axis.
Value aligned(Value x, Builder& b, int64_t axis = -1);

}  // namespace burnish
