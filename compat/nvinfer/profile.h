#pragma once

#include <NvInfer.h>

#include <map>

#include "common.h"

namespace burnish::compat {

/// Its builder and any config that has it share it, so either may be freed first.
class OptimizationProfile : public nv::IOptimizationProfile,
                            public std::enable_shared_from_this<OptimizationProfile> {
 public:
  explicit OptimizationProfile(Reporter reporter) : reporter_(std::move(reporter)) {}
  ~OptimizationProfile() override = default;

  bool setDimensions(const char* name, nv::OptProfileSelector selector,
                     const nv::Dims& dims) noexcept override;
  nv::Dims dimensions(const char* name, nv::OptProfileSelector selector) const noexcept override;
  bool setShapeValues(const char* name, nv::OptProfileSelector selector, const int32_t* values,
                      int32_t count) noexcept override;
  bool setShapeValuesV2(const char* name, nv::OptProfileSelector selector, const int64_t* values,
                        int32_t count) noexcept override;
  int32_t getNbShapeValues(const char* name) const noexcept override;
  const int32_t* getShapeValues(const char* name,
                                nv::OptProfileSelector selector) const noexcept override;
  const int64_t* getShapeValuesV2(const char* name,
                                  nv::OptProfileSelector selector) const noexcept override;
  bool isValid() const noexcept override;

  /// Throws an Error that names an input, unless the profile is valid.
  Profile ranges() const;

 private:
  template <class Integer>
  bool set_values(const char* name, nv::OptProfileSelector selector, const Integer* values,
                  int32_t count);

  Reporter reporter_;
  Profile shapes_;
  Profile values_;
  /// For `getShapeValues` to point into.
  mutable std::map<std::pair<std::string, nv::OptProfileSelector>, std::vector<int32_t>> narrowed_;
};

/// Throws an Error unless min <= opt <= max, all of one length.
BURNISH_API void check_range(const std::string& input, const ShapeRange& range);

/// Each is clamped to the type's range.
std::vector<int32_t> to_int32(const Dims& values);

}  // namespace burnish::compat
