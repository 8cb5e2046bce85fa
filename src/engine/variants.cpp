#include "engine/variants.h"

#include <algorithm>

#include "engine/engine_impl.h"

namespace burnish {
namespace {

constexpr size_t kMostEntries = 64;

Dims answer(const onnx::Question& question, const Module& module, std::span<int64_t> symbols,
            const Variants::ReadInput& read) {
  if (question.input) return read(*question.input);
  const auto asked = [&](const Size& value) {
    return value.as_atom() != nullptr && std::ranges::any_of(question.sizes, [&](const Size& size) {
             return size.uses(AtomKind::symbol, value.as_atom()->id);
           });
  };
  for (size_t position = 0; position < module.inputs.size(); ++position) {
    const Shape& values = module.inputs[position].values;
    if (std::ranges::none_of(values, asked)) continue;
    const Dims elements = read(position);
    for (size_t i = 0; i < values.size(); ++i) {
      if (const Atom* symbol = values[i].as_atom()) symbols[symbol->id] = elements[i];
    }
  }
  return evaluate(question.sizes, symbols);
}

}  // namespace

Variants::Variant Variants::select(const Engine::Impl& engine, std::span<int64_t> symbols,
                                   const ReadInput& read) {
  std::vector<onnx::Decision> decisions;
  while (true) {
    const Entry entry = find_or_build(decisions);
    if (entry.variant) return entry.variant;
    decisions.push_back({entry.question, answer(entry.question, engine.module, symbols, read)});
  }
}

Variants::Entry Variants::find_or_build(std::span<const onnx::Decision> decisions) {
  std::vector<Dims> key;
  for (const onnx::Decision& decision : decisions) key.push_back(decision.answer);
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  // Contexts keep the variant that they are using.
  if (entries_.size() >= kMostEntries) entries_.clear();
  Entry entry;
  try {
    entry.variant = build_(decisions);
  } catch (const onnx::Question& question) {
    entry.question = question;
  }
  return entries_[key] = entry;
}

}  // namespace burnish
