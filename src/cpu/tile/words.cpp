#include "cpu/tile/words.h"

#include <algorithm>
#include <cmath>

namespace burnish::cpu {
namespace {

/// Enough for a requantization. It also bounds the time that shared operands can take.
constexpr int kDeepestWordForm = 6;

constexpr std::array kWordFns{Fn::add,    Fn::sub,     Fn::mul,    Fn::bit_and,
                              Fn::bit_or, Fn::bit_xor, Fn::bit_not};

/// Whether it is min(max(x, low), high) in f32, with bounds that the byte type holds.
bool is_clamped_to(const Region& region, int id, DataType type) {
  const double lowest = type == DataType::i8 ? -128 : 0;
  for (const Fn fn : {Fn::min, Fn::max}) {
    const Node& node = region.nodes[id];
    if (node.kind != Node::Kind::apply || node.fn != fn || node.type != DataType::f32) return false;
    const Node& bound = region.nodes[node.args[1]];
    const bool is_held = bound.literal.f >= lowest && bound.literal.f <= lowest + 255;
    if (bound.kind != Node::Kind::constant || !is_held) return false;
    id = node.args[0];
  }
  return true;
}

/// Whether a float has no fraction, as a rounded value plus an integer's zero point has not.
bool is_whole(const Region& region, int id, int depth = 0) {
  const Node& node = region.nodes[id];
  if (node.kind == Node::Kind::cast) return is_byte(region.nodes[node.args[0]].type);
  if (node.kind != Node::Kind::apply || depth > 1) return false;
  return node.fn == Fn::round || (node.fn == Fn::add && is_whole(region, node.args[0], depth + 1) &&
                                  is_whole(region, node.args[1], depth + 1));
}

bool is_word(const Region& region, int id, int depth) {
  const Node& node = region.nodes[id];
  if (depth > kDeepestWordForm || (node.type != DataType::i32 && !is_byte(node.type))) return false;
  const auto has = [&](size_t arg) { return is_word(region, node.args[arg], depth + 1); };
  switch (node.kind) {
    case Node::Kind::constant:
    case Node::Kind::load:
    case Node::Kind::anchor: return true;
    case Node::Kind::cast:
      return is_byte(node.type) ? is_clamped_to(region, node.args[0], node.type) : has(0);
    case Node::Kind::apply:
      return node.type == DataType::i32 && std::ranges::count(kWordFns, node.fn) > 0 && has(0) &&
             (node.args.size() == 1 || has(1));
    case Node::Kind::bitcast: return region.nodes[node.args[0]].type == DataType::f32;
    default: return false;
  }
}

}  // namespace

bool has_word_form(const Region& region, int id) { return is_word(region, id, 0); }

std::optional<QuantizedNode> as_quantized(const Region& region, int id) {
  const Node* node = &region.nodes[id];
  if (node->kind != Node::Kind::cast) return std::nullopt;
  node = &region.nodes[node->args[0]];
  const auto is = [&](Fn fn) {
    return node->kind == Node::Kind::apply && node->fn == fn && node->type == DataType::f32;
  };
  // If `node` is `fn` of another and a small whole number: that number, and `node` is the other.
  const auto peel = [&](Fn fn) -> std::optional<float> {
    if (!is(fn)) return std::nullopt;
    const Node& number = region.nodes[node->args[1]];
    const double value = number.literal.f;
    if (number.kind != Node::Kind::constant || value != std::round(value) || std::abs(value) > 255)
      return std::nullopt;
    node = &region.nodes[node->args[0]];
    return static_cast<float>(value);
  };
  const auto high = peel(Fn::min);
  const auto low = peel(Fn::max);
  const float zero = peel(Fn::add).value_or(0);
  const auto source = static_cast<int>(node - region.nodes.data());
  if (!high || !low || !is_whole(region, source)) return std::nullopt;
  return QuantizedNode{is(Fn::round) ? node->args[0] : source,
                       {*low - zero, *high - zero, static_cast<int32_t>(zero)}};
}

std::optional<int> word_behind_byte(const Region& region, int id, DataType type) {
  if (!is_byte(type)) return std::nullopt;
  if (has_word_form(region, id)) return id;
  const Node& node = region.nodes[id];
  const bool wraps = node.kind == Node::Kind::cast && is_byte(node.type);
  return wraps && has_word_form(region, node.args[0]) ? std::optional(node.args[0]) : std::nullopt;
}

}  // namespace burnish::cpu
