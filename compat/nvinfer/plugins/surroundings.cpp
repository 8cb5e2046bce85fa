#include "nvinfer/plugins/surroundings.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

namespace burnish::compat {
namespace {

// It has no version in its name, so this is the one that is loaded, or that as-tensorrt has chosen.
bool uses_host_runtime() {
  void* runtime = dlopen("libcudart.so", RTLD_LAZY | RTLD_LOCAL);
  return runtime != nullptr && dlsym(runtime, "burnishHostRuntime") != nullptr;
}

/// Whether nvcc has put kernels into the file.
bool holds_kernels(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](void* to, size_t bytes, size_t offset) {
    file.seekg(static_cast<std::streamoff>(offset));
    return file.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes)).good();
  };
  ElfW(Ehdr) header{};
  ElfW(Shdr) table{};
  if (!read(&header, sizeof header, 0) ||
      !read(&table, sizeof table, header.e_shoff + (header.e_shstrndx * sizeof table)))
    return true;
  std::string section_names(table.sh_size, '\0');
  return !read(section_names.data(), section_names.size(), table.sh_offset) ||
         section_names.find(".nv_fatbin") != std::string::npos;
}

class PluginAllocator final : public nv::IGpuAllocator {
 public:
  void* allocate(uint64_t size, uint64_t alignment,
                 nv::AllocatorFlags /*flags*/) noexcept override {
    constexpr uint64_t kAlignment = 256;
    void* memory = nullptr;
    if (size == 0 || alignment > kAlignment) return nullptr;
    const int status =
        allocate_ != nullptr ? allocate_(&memory, size) : posix_memalign(&memory, kAlignment, size);
    return status == 0 ? memory : nullptr;
  }

  bool deallocate(void* memory) noexcept override {
    if (free_ != nullptr) return free_(memory) == 0;
    std::free(memory);
    return true;
  }
  void free(void* memory) noexcept override { deallocate(memory); }

 private:
  template <class Function>
  Function* from_driver(const char* name) const {
    return reinterpret_cast<Function*>(driver_ != nullptr ? dlsym(driver_, name) : nullptr);
  }

  void* driver_ = uses_host_runtime() ? nullptr : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  int (*allocate_)(void**, size_t) = from_driver<int(void**, size_t)>("cuMemAlloc_v2");
  int (*free_)(void*) = from_driver<int(void*)>("cuMemFree_v2");
};

}  // namespace

const void* virtual_table_of(const void* object) {
  const void* table = nullptr;
  std::memcpy(static_cast<void*>(&table), object, sizeof table);
  return table;
}

PluginCode::PluginCode(const void* object) {
  Dl_info info{};
  void* found = nullptr;
  if (dladdr1(virtual_table_of(object), &info, &found, RTLD_DL_LINKMAP) == 0) return;
  const char* name = static_cast<const link_map*>(found)->l_name;
  const bool is_program = *name == '\0';
  handle_ = dlopen(is_program ? nullptr : name, RTLD_LAZY | RTLD_NOLOAD);
  path_ = is_program ? "/proc/self/exe" : name;
}

void* PluginCode::address(const char* name) const {
  return handle_ != nullptr ? dlsym(handle_, name) : nullptr;
}

std::optional<Error> PluginCode::refusal_of_host(const std::string& identity) const {
  if (!uses_host_runtime()) {
    return Error("the plugin " + identity + " is written for a GPU's memory, and this is the CPU",
                 "run it on a GPU; one that has no kernels can also run under burnish as-tensorrt "
                 "where there is no GPU");
  }
  if (address("__cudaRegisterFatBinary") == nullptr && !holds_kernels(path_)) return std::nullopt;
  return Error(
      "the plugin " + identity + " has CUDA kernels or NVIDIA's runtime, and this is " + "the CPU",
      "run it on a GPU");
}

nv::IGpuAllocator* PluginResources::getGpuAllocator() const noexcept {
  static auto* const kAllocator = new PluginAllocator;
  return kAllocator;
}

nv::IErrorRecorder* PluginResources::getErrorRecorder() const noexcept {
  return getPluginRegistry()->getErrorRecorder();
}

std::shared_ptr<void> library_handle(const PluginCode& code, const char* create,
                                     const char* destroy) {
  auto* make = code.function<int(void**)>(create);
  auto* release = code.function<int(void*)>(destroy);
  if (make == nullptr || release == nullptr || uses_host_runtime()) return nullptr;
  void* handle = nullptr;
  if (const int status = make(&handle); status != 0) {
    throw Error(std::string(create) + " failed for a plugin, with status " + std::to_string(status),
                "free some GPU memory, or check that the library suits the driver");
  }
  return {handle, release};
}

}  // namespace burnish::compat
