// The library that a plugin's code lies in, and what a plugin is lent to run.
#pragma once

#include "nvinfer/common.h"

namespace burnish::compat {

/// It tells classes apart, even in programs that are built without run-time type information.
const void* virtual_table_of(const void* object);

/// The library or program that defines the class of a plugin or of a creator.
class PluginCode {
 public:
  explicit PluginCode(const void* object);

  /// As from dlopen.
  void* handle() const { return handle_; }
  /// Null unless it, or a library that it needs, has the function.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }
  /// Plugins are written for a GPU's memory. This says why this one must not be given the host's,
  /// unless the host stand-in for CUDA's runtime is in use, and is all of CUDA that it needs.
  std::optional<Error> refusal_of_host(const std::string& identity) const;

 private:
  void* address(const char* name) const;

  void* handle_ = nullptr;
  std::string path_;
};

/// What `attachToContext` is given.
class BURNISH_API PluginResources final : public nv::IPluginResourceContext {
 public:
  nv::IGpuAllocator* getGpuAllocator() const noexcept override;
  nv::IErrorRecorder* getErrorRecorder() const noexcept override;
};

/// A handle of cuBLAS or cuDNN, from the plugin's own copy of that library. Null if it has none.
std::shared_ptr<void> library_handle(const PluginCode& code, const char* create,
                                     const char* destroy);

}  // namespace burnish::compat
