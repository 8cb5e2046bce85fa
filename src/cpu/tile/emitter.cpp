#include "cpu/tile/emitter.h"

#include <algorithm>
#include <limits>

namespace burnish::cpu {
namespace {

using Code = Instruction::Code;

Scalar read_element(DataType type, const Rows& rows, int64_t row, int64_t column) {
  return load_scalar(type, rows.row<char>(row), rows.broadcast ? 0 : column);
}

template <class Element>
void fill_elements(const Call& call, DataType type, const Element& element) {
  for (int64_t row = 0; row < call.rows; ++row) {
    for (int64_t column = 0; column < call.columns; ++column) {
      store_scalar(type, call.out.row<char>(row), column, element(row, column));
    }
  }
}

// These three serve rare functions and types, with the IR's own scalar arithmetic.
void apply_slowly(const Call& call) {
  const Operation& operation = call.operation;
  const int count = arity(operation.fn);
  fill_elements(call, held_type(operation.to), [&](int64_t row, int64_t column) {
    std::array<Scalar, 2> args;
    for (int i = 0; i < count; ++i) {
      args[i] = read_element(held_type(operation.from), call.in[i], row, column);
    }
    return apply(operation.fn, operation.from, std::span(args).first(count));
  });
}

void convert_slowly(const Call& call) {
  const Operation& operation = call.operation;
  fill_elements(call, held_type(operation.to), [&](int64_t row, int64_t column) {
    return convert(operation.from, operation.to,
                   read_element(held_type(operation.from), call.in[0], row, column));
  });
}

void recode_slowly(const Call& call) {
  fill_elements(call, call.operation.to, [&](int64_t row, int64_t column) {
    return read_element(call.operation.from, call.in[0], row, column);
  });
}

bool is_held_as_stored(DataType type) { return held_type(type) == type || type == DataType::u64; }

// Routines read integers as signed. Those of divisions and right shifts also heed the type.
bool routine_serves(Fn fn, DataType type) {
  if (fn == Fn::shift_right) return !is_signed_integer(type) || type == DataType::i32;
  if (fn == Fn::shift_left || fn == Fn::div || fn == Fn::rem) return true;
  return type != DataType::u64 || has_property(fn, kIgnoresSign);
}

bool orders_unsigned(Fn fn, DataType type) {
  return type == DataType::u64 && (fn == Fn::min || fn == Fn::max);
}

Link::Op link_for_floats(Fn fn) {
  switch (fn) {
    case Fn::add: return Link::Op::add;
    case Fn::sub: return Link::Op::sub;
    case Fn::mul: return Link::Op::mul;
    case Fn::div: return Link::Op::div;
    case Fn::min: return Link::Op::min;
    case Fn::max: return Link::Op::max;
    case Fn::neg: return Link::Op::neg;
    case Fn::abs: return Link::Op::abs;
    case Fn::round: return Link::Op::round;
    default: return Link::Op::none;
  }
}

Link::Op link_for_words(Fn fn) {
  if (fn == Fn::add) return Link::Op::add_words;
  if (fn == Fn::sub) return Link::Op::sub_words;
  return fn == Fn::mul ? Link::Op::mul_words : Link::Op::none;
}

Link::Op link_for_conversion(DataType from, DataType to) {
  if (from == DataType::i8) return Link::Op::load_i8;
  if (from == DataType::u8) return Link::Op::load_u8;
  if (from == DataType::f32) return Link::Op::word_from_float;
  return to == DataType::f32 ? Link::Op::float_from_word : Link::Op::store_u8;
}

}  // namespace

Emitter::Emitter(InstructionSet set, int loops) : set_(set) { program_.initial.resize(loops); }

Local Emitter::define(Instruction instruction) {
  instruction.result.id = static_cast<int>(program_.initial.size());
  program_.initial.push_back(0);
  return program_.instructions.emplace_back(instruction).result;
}

Local Emitter::integer(int64_t value) {
  const auto [entry, fresh] =
      integers_.try_emplace(value, Local{static_cast<int>(program_.initial.size())});
  if (fresh) program_.initial.push_back(value);
  return entry->second;
}

Local Emitter::constant(DataType type, Scalar value) {
  int64_t bits = 0;
  store_scalar(held_type(type), &bits, 0, value);
  return {integer(bits).id, Varies::never, static_cast<uint8_t>(size_of(held_type(type)))};
}

Local Emitter::symbol(int id) {
  const auto known = std::ranges::find(program_.symbols, id, &std::pair<int, int>::second);
  if (known != program_.symbols.end()) return {known->first};
  program_.symbols.emplace_back(program_.initial.size(), id);
  program_.initial.push_back(0);
  return {program_.symbols.back().first};
}

Local Emitter::compute(Routine routine, Operation operation, size_t width,
                       std::array<Local, 3> args, Link::Op link) {
  const Varies varies = args[0].varies | args[1].varies | args[2].varies;
  return define({.result = {kNone, varies, static_cast<uint8_t>(width)},
                 .args = args,
                 .routine = routine,
                 .operation = operation,
                 .link = link});
}

Local Emitter::fill(Local value, Varies extent) {
  return define({.result = {kNone, extent, value.width},
                 .args = {value},
                 .routine = spread_routine(set_, value.width)});
}

Local Emitter::spread(Local value, Varies extent) {
  if (value.varies == extent || value.varies == Varies::by_column) return value;
  const bool one_row_serves = value.varies == Varies::never && extent == Varies::by_both;
  return fill(value, one_row_serves ? Varies::by_column : extent);
}

Local Emitter::wrap(DataType type, Local value) {
  if (!is_integer(type) || bit_width(type) == 64) return value;
  return compute(wrap_routine(set_), {.to = type}, sizeof(int64_t), {value});
}

Local Emitter::flip_top_bit(Local value) {
  return apply(Fn::bit_xor, DataType::i64, {value, integer(std::numeric_limits<int64_t>::min())});
}

Local Emitter::apply(Fn fn, DataType type, std::array<Local, 3> args) {
  const DataType held = held_type(type);
  const DataType result = is_comparison(fn) ? DataType::boolean : type;
  if (fn == Fn::bit_not) {
    const Local ones = integer(type == DataType::boolean ? 1 : -1);
    return wrap(type, apply(Fn::bit_xor, held, {args[0], ones}));
  }
  if (fn == Fn::select) {
    const Varies extent = args[0].varies | args[1].varies | args[2].varies;
    args = {args[0], spread(args[1], extent), spread(args[2], extent)};
  }
  const Routine routine = routine_serves(fn, type) ? arithmetic_routine(set_, fn, held) : nullptr;
  const Local value = compute(routine != nullptr ? routine : apply_slowly, {fn, type, result},
                              size_of(held_type(result)), args,
                              held == DataType::f32 ? link_for_floats(fn) : Link::Op::none);
  const bool overflows = fn == Fn::shift_left || has_property(fn, kMayOverflow);
  return routine != nullptr && overflows ? wrap(type, value) : value;
}

Local Emitter::floor_divide(Local dividend, Local divisor) {
  return compute(floor_division_routine(set_), {}, sizeof(int64_t), {dividend, divisor});
}

Local Emitter::convert(DataType from, DataType to, Local value) {
  const DataType source = held_type(from);
  const DataType target = held_type(to);
  if (from == to || (is_float(from) && source == to)) return value;
  if (to == DataType::boolean) {
    const Local zero = constant(source, make_scalar(source, 0));
    return apply(Fn::bit_not, to, {apply(Fn::equal, source, {value, zero})});
  }
  if (source == DataType::i64 && target == DataType::i64) return wrap(to, value);
  // Every type but f8e8m0 holds 0 and 1.
  if (from == DataType::boolean && to != DataType::f8e8m0)
    return compute(conversion_routine(set_, from, target), {}, size_of(target), {value});
  const bool narrows = is_float(to) && to != target;
  if (narrows && source == DataType::f32) return decode(to, encode(to, value));
  if (narrows || from == DataType::u64 || to == DataType::u64) {
    return compute(convert_slowly, {.from = from, .to = to}, size_of(target), {value});
  }
  return wrap(to, compute(conversion_routine(set_, source, target), {}, size_of(target), {value}));
}

Local Emitter::decode(DataType type, Local bits) {
  if (is_held_as_stored(type) && type != DataType::boolean) return bits;
  if (is_integer(type) && bit_width(type) < 8) return wrap(type, decode(DataType::u8, bits));
  const DataType held = held_type(type);
  const Routine routine = conversion_routine(set_, type, held);
  return compute(routine != nullptr ? routine : recode_slowly, {.from = type, .to = held},
                 size_of(held), {bits});
}

Local Emitter::encode(DataType type, Local value) {
  if (is_held_as_stored(type)) return value;
  const DataType held = held_type(type);
  const Routine routine = conversion_routine(set_, held, type);
  return compute(routine != nullptr ? routine : recode_slowly, {.from = held, .to = type},
                 size_of(type), {value});
}

Local Emitter::convert_words(DataType from, DataType to, Local value) {
  if (from == to) return value;
  return compute(word_conversion_routine(set_, from, to), {}, size_of(to), {value},
                 link_for_conversion(from, to));
}

Local Emitter::quantize(Local value, const Quantization& how) {
  return compute(quantization_routine(set_), {.quantization = how}, sizeof(int32_t), {value},
                 Link::Op::quantize);
}

Local Emitter::apply_to_words(Fn fn, Local a, Local b) {
  if (fn == Fn::bit_not) return apply_to_words(Fn::bit_xor, a, integer(-1));
  return compute(word_arithmetic_routine(set_, fn), {}, sizeof(int32_t), {a, b},
                 link_for_words(fn));
}

Local Emitter::begin_fold(Fn fn, DataType type, Varies kept) {
  const DataType total = total_type(fn, held_type(type));
  Scalar start = identity_of(fn, is_float(type) ? total : type);
  if (orders_unsigned(fn, type)) start = identity_of(fn, DataType::i64);
  return fill(constant(total, start), kept);
}

void Emitter::fold(Fn fn, DataType type, Local value, Local totals, Varies extent) {
  value = spread(orders_unsigned(fn, type) ? flip_top_bit(value) : value, extent);
  program_.instructions.push_back({.code = Code::fold,
                                   .result = {kNone, extent},
                                   .args = {value, totals},
                                   .routine = fold_routine(set_, fn, held_type(type))});
}

Local Emitter::end_fold(Fn fn, DataType type, Local totals) {
  if (orders_unsigned(fn, type)) return flip_top_bit(totals);
  return convert(total_type(fn, held_type(type)), type, totals);
}

}  // namespace burnish::cpu
