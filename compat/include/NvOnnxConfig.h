// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// A record of a program's own settings. Nothing else reads it.
#pragma once

#include <string>

#include "NvInfer.h"

namespace nvonnxparser {

class IOnnxConfig {
 public:
  using Verbosity = int32_t;

  virtual ~IOnnxConfig() = default;
  virtual void setModelDtype(nvinfer1::DataType type) noexcept { type_ = type; }
  virtual nvinfer1::DataType getModelDtype() const noexcept { return type_; }
  virtual void setModelFileName(const char* path) noexcept { model_ = text(path); }
  virtual const char* getModelFileName() const noexcept { return model_.c_str(); }
  virtual void setTextFileName(const char* path) noexcept { text_ = text(path); }
  virtual const char* getTextFileName() const noexcept { return text_.c_str(); }
  virtual void setFullTextFileName(const char* path) noexcept { fullText_ = text(path); }
  virtual const char* getFullTextFileName() const noexcept { return fullText_.c_str(); }
  virtual void setVerbosityLevel(Verbosity level) noexcept { verbosity_ = level; }
  virtual Verbosity getVerbosityLevel() const noexcept { return verbosity_; }
  virtual void addVerbosity() noexcept { ++verbosity_; }
  virtual void reduceVerbosity() noexcept { --verbosity_; }
  virtual void setPrintLayerInfo(bool prints) noexcept { printsLayers_ = prints; }
  virtual bool getPrintLayerInfo() const noexcept { return printsLayers_; }
#if BURNISH_NVINFER_8
  virtual void destroy() noexcept { delete this; }
#endif

 private:
  static const char* text(const char* path) noexcept { return path != nullptr ? path : ""; }

  nvinfer1::DataType type_ = nvinfer1::DataType::kFLOAT;
  std::string model_;
  std::string text_;
  std::string fullText_;
  Verbosity verbosity_ = static_cast<Verbosity>(nvinfer1::ILogger::Severity::kWARNING);
  bool printsLayers_ = false;
};

inline IOnnxConfig* createONNXConfig() { return new IOnnxConfig; }

}  // namespace nvonnxparser
