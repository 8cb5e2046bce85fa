// Models from TensorFlow, and causal ones, pad in a node of its own before each convolution. That
// copies the whole image, where the convolution would pad for nothing.
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

std::optional<Value> with_own_padding(Value value, Rewriter& b) {
  if (value.as<Conv>() == nullptr) return std::nullopt;
  const Value image = value.operand(0);
  const Value filter = value.operand(1);
  const auto* transpose = image.as<Transpose>();
  const Value padded = transpose != nullptr ? image.operand(0) : image;
  const auto* pad = padded.as<Pad>();
  if (pad == nullptr || splat_of(padded.operand(1)) != 0) return std::nullopt;
  const Axes perm = transpose != nullptr ? transpose->perm : identity_axes(image.rank());

  Conv conv = *value.as<Conv>();
  const auto absorbs = [&](const Shape& amounts, Shape& own) {
    for (int64_t axis = 0; axis < std::ssize(own); ++axis) {
      own[axis] = own[axis] + amounts[axis + 1];
      // Some fast kernels take no window that lies wholly outside the image.
      const Size reach = (filter.dim(axis + 1) - 1) * conv.dilations[axis];
      if (!provably_nonnegative(amounts[axis + 1]) || !provably_at_most(own[axis], reach))
        return false;
    }
    return amounts.front() == 0 && amounts.back() == 0;
  };
  if (!absorbs(permuted(pad->before, perm), conv.pad_before) ||
      !absorbs(permuted(pad->after, perm), conv.pad_after))
    return std::nullopt;
  return b.emit(conv, {b.transpose(padded.operand(0), perm), filter});
}

}  // namespace

void fold_padding(Module& module) { rewrite_if_any<Pad>(module, with_own_padding); }

}  // namespace burnish
