#include "profile.h"

#include <algorithm>

namespace burnish::compat {
namespace {

bool is_in_order(const ShapeRange& range) {
  return std::ranges::equal(range.min, range.opt, std::less_equal()) &&
         std::ranges::equal(range.opt, range.max, std::less_equal());
}

const Dims* entry_of(const Profile& profile, const char* name, nv::OptProfileSelector selector) {
  const auto found = profile.find(name != nullptr ? name : "");
  return found == profile.end() ? nullptr : &selected(found->second, selector);
}

std::string listed(const Dims& numbers) {
  std::string list;
  for (const int64_t number : numbers) list += (list.empty() ? "" : ", ") + std::to_string(number);
  return "(" + list + ")";
}

}  // namespace

void check_range(const std::string& input, const ShapeRange& range) {
  if (is_in_order(range)) return;
  throw Error("a profile gives '" + input + "' the min " + listed(range.min) + ", the opt " +
                  listed(range.opt) + " and the max " + listed(range.max),
              "set min <= opt <= max, all of one rank");
}

std::vector<int32_t> to_int32(const Dims& values) {
  std::vector<int32_t> narrow;
  for (const int64_t value : values)
    narrow.push_back(static_cast<int32_t>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX)));
  return narrow;
}

bool OptimizationProfile::setDimensions(const char* name, nv::OptProfileSelector selector,
                                        const nv::Dims& dims) noexcept {
  return reporter_.succeeds([&] {
    const Dims sizes = from_dims(dims);
    // It is kept, so that the build fails too.
    selected(shapes_[checked_name(name)], selector) = sizes;
    if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
      throw Error("a profile gives '" + checked_name(name) + "' the shape " + listed(sizes),
                  "give a size of 0 or more for each axis");
    }
  });
}

nv::Dims OptimizationProfile::dimensions(const char* name,
                                         nv::OptProfileSelector selector) const noexcept {
  const Dims* const shape = entry_of(shapes_, name, selector);
  return shape != nullptr ? to_dims(*shape) : kInvalidDims;
}

template <class Integer>
bool OptimizationProfile::set_values(const char* name, nv::OptProfileSelector selector,
                                     const Integer* values, int32_t count) {
  return reporter_.succeeds([&] {
    if (count < 0 || (values == nullptr && count > 0))
      throw Error("the values for '" + checked_name(name) + "' are missing",
                  "give an array and its length");
    selected(values_[checked_name(name)], selector).assign(values, values + count);
  });
}

bool OptimizationProfile::setShapeValues(const char* name, nv::OptProfileSelector selector,
                                         const int32_t* values, int32_t count) noexcept {
  return set_values(name, selector, values, count);
}

bool OptimizationProfile::setShapeValuesV2(const char* name, nv::OptProfileSelector selector,
                                           const int64_t* values, int32_t count) noexcept {
  return set_values(name, selector, values, count);
}

int32_t OptimizationProfile::getNbShapeValues(const char* name) const noexcept {
  const auto found = values_.find(name != nullptr ? name : "");
  if (found == values_.end()) return -1;
  const ShapeRange& range = found->second;
  return static_cast<int32_t>(std::max({range.min.size(), range.opt.size(), range.max.size()}));
}

const int64_t* OptimizationProfile::getShapeValuesV2(
    const char* name, nv::OptProfileSelector selector) const noexcept {
  const Dims* const values = entry_of(values_, name, selector);
  return values != nullptr && std::ssize(*values) == getNbShapeValues(name) ? values->data()
                                                                            : nullptr;
}

const int32_t* OptimizationProfile::getShapeValues(const char* name,
                                                   nv::OptProfileSelector selector) const noexcept {
  if (getShapeValuesV2(name, selector) == nullptr) return nullptr;
  std::vector<int32_t> values = to_int32(*entry_of(values_, name, selector));
  std::vector<int32_t>& kept = narrowed_[{name, selector}];
  if (kept != values) kept = std::move(values);
  return kept.data();
}

bool OptimizationProfile::isValid() const noexcept {
  try {
    ranges();
    return true;
  } catch (const Error&) {
    return false;
  }
}

// burnish takes the values of an input that decides sizes where it takes the shapes of any other.
Profile OptimizationProfile::ranges() const {
  for (const auto& [input, range] : shapes_) {
    if (std::ranges::any_of(range.min, [](int64_t size) { return size < 0; }))
      throw Error("a profile gives '" + input + "' the min " + listed(range.min),
                  "give no size below 0");
  }
  Profile merged = values_;
  merged.insert(shapes_.begin(), shapes_.end());
  for (const auto& [input, range] : merged) check_range(input, range);
  return merged;
}

}  // namespace burnish::compat
