// Opening libraries of plugins. Those written for TensorRT register with our stand-in for its
// library, which hands over one OpProvider. That also serves the tool, whose copy of the core is
// not the one that the stand-in is linked to.
#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <filesystem>

#include "plugins/c_interface.h"
#include "plugins/registry.h"
#include "support/error.h"
#include "support/file.h"
#include "support/scope_exit.h"

namespace burnish {
namespace {

constexpr const char* kStandIn = "libburnish_nvinfer.so";
/// It takes the caller's release, and gives null if its own is another.
using ProviderEntry = OpProvider*(const char* version);
constexpr const char* kProviderEntry = "burnish_op_provider";

bool mentions(std::string_view where, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](auto word) { return where.find(word) != where.npos; });
}

bool file_mentions(const std::string& path, std::initializer_list<std::string_view> words) {
  return file_exists(path) && mentions(map_file(path, "plugin library").view(), words);
}

// The last is in every library that defines a creator: see NvInferPluginBase.h.
bool uses_our_tensorrt_headers(const std::string& path) {
  return file_mentions(path, {"burnishPluginRegistry", "burnish's plugin interface"});
}

/// Where each way of building and installing puts it, seen from the library or the tool.
std::string find_stand_in() {
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&find_stand_in), &self);
  const bool is_library = self.dli_fname != nullptr && mentions(self.dli_fname, {"libburnish"});
  const std::string folder =
      std::filesystem::path(real_path(is_library ? self.dli_fname : "/proc/self/exe"))
          .parent_path();
  for (const char* way : {".", "burnish", "..", "../python/burnish", "../lib*/burnish",
                          "../lib*/*/burnish", "../lib*/python3*/*-packages/burnish"}) {
    glob_t found{};
    const ScopeExit release{[&] { globfree(&found); }};
    if (glob(text("{}/{}/compat/lib/{}", folder, way, kStandIn).c_str(), 0, nullptr, &found) == 0)
      return found.gl_pathv[0];
  }
  return kStandIn;
}

// Its symbols are global, for a library that was compiled with its headers but not linked to it.
void* open_stand_in() {
  void* handle = dlopen(kStandIn, RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) handle = dlopen(find_stand_in().c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (handle != nullptr) return handle;
  throw Error(text("it needs burnish's stand-in for TensorRT: {}", dlerror()),
              "run the command under burnish as-tensorrt");
}

[[noreturn]] void explain(const std::string& name, const std::string& cause) {
  if (!uses_our_tensorrt_headers(name) &&
      file_mentions(name, {"nvinfer", "getPluginRegistry", "getCreators", "getPluginCreators"})) {
    throw Error("it was built for TensorRT with NVIDIA's headers, whose binary interface differs",
                "compile its sources again under burnish as-tensorrt, or leave it out if the "
                "operator is built in");
  }
  if (file_exists(name) && mentions(cause, {"libcu", "libnv"})) {
    throw Error(text("a CUDA library that it needs cannot be found: {}", cause),
                "add that library's folder to LD_LIBRARY_PATH, or link it statically");
  }
  throw Error(cause,
              "give the path of a library built against burnish/plugin.h or burnish's NvInfer.h");
}

/// Where the loader has found it.
std::string path_of_library(void* handle) {
  const link_map* map = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void open_plugin_library(const std::string& name) {
  if (uses_our_tensorrt_headers(name)) open_stand_in();
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) explain(name, dlerror());
  const std::string path = path_of_library(handle);
  const bool is_ours = uses_our_tensorrt_headers(path);
  auto* list = reinterpret_cast<decltype(&burnish_plugins)>(dlsym(handle, "burnish_plugins"));
  auto* entry =
      reinterpret_cast<ProviderEntry*>(dlsym(is_ours ? open_stand_in() : handle, kProviderEntry));
  // One may be linked to the stand-in, and yet have been compiled with NVIDIA's headers.
  if (!is_ours &&
      (dlsym(handle, "getCreators") != nullptr || dlsym(handle, "getPluginCreators") != nullptr))
    entry = nullptr;
  if (list == nullptr && entry == nullptr)
    explain(path, text("{} has no function burnish_plugins", path));
  if (list != nullptr) register_c_plugins(list());
  if (entry == nullptr) return;
  OpProvider* provider = entry(BURNISH_VERSION);
  if (provider == nullptr) {
    throw Error(text("the {} that it found belongs to another release of burnish", kStandIn),
                "take that one's folder out of LD_LIBRARY_PATH");
  }
  add_op_provider(*provider);
  provider->adopt_library(handle);
}

}  // namespace

void register_plugins(const std::string& path) {
  try {
    // The loader does not look in the current folder for a bare name.
    const bool here = path.find('/') == std::string::npos && file_exists(path);
    open_plugin_library(here ? "./" + path : path);
  } catch (const Error& error) {
    throw Error(error.cause(), error.remedy(),
                text("the plugin library '{}' cannot be loaded", path));
  }
}

}  // namespace burnish
