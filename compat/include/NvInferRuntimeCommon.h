// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// The registry of plugins. There is one in a process, for C++, Python and every library.
#pragma once

#include "NvInferRuntimePlugin.h"
#include "burnish_nvinfer/dynamic_plugins.h"

namespace nvinfer1 {

/// A creator must outlive the engines that use it. One that has the name, version and namespace of
/// a built-in plugin takes its place. Lists are valid until this thread asks for another.
class IPluginRegistry : public INoCopy {
 public:
  using PluginLibraryHandle = void*;

  virtual bool registerCreator(IPluginCreatorInterface& creator,
                               const char* name_space) noexcept = 0;
  virtual bool deregisterCreator(const IPluginCreatorInterface& creator) noexcept = 0;
  virtual IPluginCreatorInterface* getCreator(const char* name, const char* version,
                                              const char* name_space = "") noexcept = 0;
  virtual IPluginCreatorInterface* const* getAllCreators(int32_t* count) const noexcept = 0;
  IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* count) noexcept {
    return getAllCreators(count);
  }
  /// These two see only the creators of V2 plugins.
  virtual IPluginCreator* getPluginCreator(const char* name, const char* version,
                                           const char* name_space = "") noexcept = 0;
  virtual IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept = 0;

  /// It also takes a library that is written for burnish/plugin.h.
  virtual PluginLibraryHandle loadLibrary(const char* path) noexcept = 0;
  /// Removes the library's creators. Its code stays loaded.
  virtual void deregisterLibrary(PluginLibraryHandle library) noexcept = 0;

  /// The first call for a key keeps a clone, which lasts until each call has had its release.
  virtual IPluginResource* acquirePluginResource(const char* key,
                                                 IPluginResource* resource) noexcept = 0;
  virtual int32_t releasePluginResource(const char* key) noexcept = 0;

  /// It has no parent, so this is only remembered.
  virtual void setParentSearchEnabled(bool enabled) noexcept = 0;
  virtual bool isParentSearchEnabled() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

 protected:
  ~IPluginRegistry() override = default;
};

/// What a library's `setLoggerFinder` is given.
class ILoggerFinder {
 public:
  virtual ILogger* findLogger() = 0;

 protected:
  virtual ~ILoggerFinder() = default;
};

}  // namespace nvinfer1

/// It has a name of its own, so that no library made with NVIDIA's headers can bind to it.
extern "C" BURNISH_NVINFER_API nvinfer1::IPluginRegistry* burnishPluginRegistry() noexcept;

// Always inlined, or a process that also holds NVIDIA's library might call that one's.
__attribute__((always_inline)) inline nvinfer1::IPluginRegistry* getPluginRegistry() noexcept {
  return burnishPluginRegistry();
}

namespace nvinfer1 {

inline IPluginRegistry* getBuilderPluginRegistry(EngineCapability capability) noexcept {
  return capability == EngineCapability::kSTANDARD ? burnishPluginRegistry() : nullptr;
}

namespace safe {
class IPluginRegistry;
}
/// There is none.
inline safe::IPluginRegistry* getBuilderSafePluginRegistry(EngineCapability) noexcept {
  return nullptr;
}

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { burnishPluginRegistry()->registerCreator(creator_, ""); }

 private:
  Creator creator_{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(Creator) \
  static nvinfer1::PluginRegistrar<Creator> pluginRegistrar##Creator {}
