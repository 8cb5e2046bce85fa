#pragma once

#include <NvOnnxParser.h>

#include <deque>

#include "burnish/model.h"
#include "nvinfer/common.h"

namespace burnish::compat {

struct ParserError : nvonnxparser::IParserError {
  ParserError(nvonnxparser::ErrorCode given, std::string text)
      : kind(given), description(std::move(text)) {}
  ~ParserError() override = default;

  nvonnxparser::ErrorCode code() const override { return kind; }
  const char* desc() const override { return description.c_str(); }
  int node() const override { return position; }
  const char* nodeName() const override { return culprit.name.c_str(); }
  const char* nodeOperator() const override { return culprit.op_type.c_str(); }

  nvonnxparser::ErrorCode kind;
  std::string description;
  int position = -1;
  OnnxNode culprit;
};

/// The base of an implementation that lists its errors, and logs them too.
template <class Interface>
class ListingErrors : public Interface {
 public:
  explicit ListingErrors(Reporter reporter) : reporter_(std::move(reporter)) {}

  int getNbErrors() const noexcept override { return static_cast<int>(errors_.size() - cleared_); }
  const nvonnxparser::IParserError* getError(int index) const noexcept override {
    return index >= 0 && index < getNbErrors() ? &errors_[cleared_ + index] : nullptr;
  }
  // A program may still hold one, so none is freed.
  void clearErrors() noexcept override { cleared_ = errors_.size(); }

 protected:
  const Reporter& reporter() const { return reporter_; }
  ParserError& last_error() { return errors_.back(); }

  template <class Work>
  bool succeeds(nvonnxparser::ErrorCode code, Work work) noexcept {
    return reporter_.succeeds([&] {
      try {
        work();
      } catch (const std::exception& error) {
        errors_.emplace_back(code, error.what());
        throw;
      }
    });
  }

 private:
  Reporter reporter_;
  std::deque<ParserError> errors_;
  size_t cleared_ = 0;
};

}  // namespace burnish::compat
