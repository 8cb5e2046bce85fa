#include "nvinfer/plugins/registry.h"

#include <NvInferPlugin.h>
#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <set>

#include "nvinfer/plugins/adapters.h"
#include "nvinfer/plugins/built_in.h"

namespace burnish::compat {
namespace {

using Creator = nv::IPluginCreatorInterface;

struct LoggerFinder final : nv::ILoggerFinder {
  nv::ILogger* findLogger() override { return getLogger(); }
};

/// No creator's or resource's code is called under its lock: Python's would wait for a second one.
class Registry final : public Reporting<nv::IPluginRegistry> {
 public:
  /// It is never destroyed, since libraries use it from their static destructors.
  static Registry& get() {
    static auto* const kOnly = new Registry;
    return *kOnly;
  }

  bool registerCreator(Creator& creator, const char* name_space) noexcept override {
    return reporter().attempt(false, [&] { return add(creator, name_space); });
  }

  bool deregisterCreator(const Creator& creator) noexcept override {
    const std::scoped_lock lock(mutex_);
    return std::erase_if(creators_,
                         [&](const auto& entry) { return entry.second.creator == &creator; }) > 0;
  }

  Creator* getCreator(const char* name, const char* version,
                      const char* name_space) noexcept override {
    if (name == nullptr || *name == '\0') return nullptr;
    if (const auto found = find(identity_from(name, version, name_space))) return found->creator;
    const std::scoped_lock lock(mutex_);
    if (!built_in_spaces_.contains(name_space != nullptr ? name_space : "")) return nullptr;
    const auto found = built_in_creators().find(identity_from(name, version, ""));
    return found != built_in_creators().end() ? found->second : nullptr;
  }

  nv::IPluginCreator* getPluginCreator(const char* name, const char* version,
                                       const char* name_space) noexcept override {
    return as_v2_creator(getCreator(name, version, name_space));
  }

  Creator* const* getAllCreators(int32_t* count) const noexcept override {
    thread_local std::vector<Creator*> list;
    list = all();
    if (count != nullptr) *count = static_cast<int32_t>(list.size());
    return list.data();
  }

  nv::IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept override {
    thread_local std::vector<nv::IPluginCreator*> list;
    list.clear();
    for (Creator* creator : all()) {
      if (nv::IPluginCreator* older = as_v2_creator(creator)) list.push_back(older);
    }
    if (count != nullptr) *count = static_cast<int32_t>(list.size());
    return list.data();
  }

  PluginLibraryHandle loadLibrary(const char* path) noexcept override {
    return reporter().attempt<void*>(nullptr, [&] {
      const std::string name = checked_name(path);
      load_plugins(name);
      const bool is_file = std::filesystem::exists(name);
      return dlopen(is_file ? std::filesystem::absolute(name).c_str() : path,
                    RTLD_LAZY | RTLD_NOLOAD);
    });
  }

  void deregisterLibrary(PluginLibraryHandle library) noexcept override {
    const std::scoped_lock lock(mutex_);
    std::erase_if(creators_, [&](const auto& entry) { return entry.second.library == library; });
  }

  nv::IPluginResource* acquirePluginResource(const char* key,
                                             nv::IPluginResource* resource) noexcept override {
    return reporter().attempt<nv::IPluginResource*>(
        nullptr, [&] { return acquire(checked_name(key), resource); });
  }

  int32_t releasePluginResource(const char* key) noexcept override {
    return reporter().attempt(-1, [&] { return release(checked_name(key)); });
  }

  void setParentSearchEnabled(bool enabled) noexcept override { searches_parent_ = enabled; }
  bool isParentSearchEnabled() const noexcept override { return searches_parent_; }

  std::optional<Registered> find(const std::string& identity) const {
    const std::scoped_lock lock(mutex_);
    const auto found = creators_.find(identity);
    return found != creators_.end() ? std::optional<Registered>(found->second) : std::nullopt;
  }

  void add_built_in_space(const char* name_space) {
    const std::scoped_lock lock(mutex_);
    built_in_spaces_.insert(name_space != nullptr ? name_space : "");
  }

  // A header that registers its creator does so in each file that includes it, so a second one of
  // the same library is no fault.
  bool add(Creator& creator, const char* name_space) {
    plugin_provider();
    const char* space = lasting_text(name_space != nullptr ? name_space : "");
    nv::IPluginCreator* older = as_v2_creator(&creator);
    const nv::IPluginCreatorV3One* newer = as_v3_creator(&creator);
    if (older == nullptr && newer == nullptr)
      throw Error("a creator is neither an IPluginCreator nor an IPluginCreatorV3One");
    if (newer != nullptr) check_v3_version(*newer);
    const auto identify = [&](const auto* kind) {
      return identity_from(kind->getPluginName(), kind->getPluginVersion(), space);
    };
    const std::string identity = older != nullptr ? identify(older) : identify(newer);
    if (older != nullptr) older->setPluginNamespace(space);
    const Entry entry{{&creator, space}, PluginCode(&creator).handle()};
    std::unique_lock lock(mutex_);
    const auto [known, is_new] = creators_.try_emplace(identity, entry);
    const bool clashes = known->second.library != entry.library;
    lock.unlock();
    if (clashes) {
      reporter().say(Level::kWARNING,
                     "another library has already registered " + identity + ", and that one stays");
    }
    return is_new;
  }

 private:
  struct Entry : Registered {
    void* library = nullptr;
  };
  struct Resource {
    std::unique_ptr<nv::IPluginResource> shared;
    int holders = 0;
  };

  Registry() : Reporting(plugin_reporter()) {}

  std::vector<Creator*> all() const {
    const std::scoped_lock lock(mutex_);
    std::vector<Creator*> list;
    for (const auto& [identity, creator] : built_in_creators()) {
      if (!creators_.contains(identity)) list.push_back(creator);
    }
    for (const auto& entry : creators_) list.push_back(entry.second.creator);
    return list;
  }

  nv::IPluginResource* acquire(const std::string& key, nv::IPluginResource* resource) {
    std::unique_ptr<nv::IPluginResource> clone;
    std::unique_lock lock(mutex_);
    if (!resources_.contains(key)) {
      lock.unlock();
      if (resource != nullptr) clone.reset(resource->clone());
      if (!clone) throw Error("there is no resource to clone for '" + key + "'");
      lock.lock();
    }
    Resource& kept = resources_[key];
    if (kept.holders++ == 0) kept.shared = std::exchange(clone, nullptr);
    nv::IPluginResource* shared = kept.shared.get();
    lock.unlock();
    // Another thread was quicker.
    if (clone) clone->release();
    return shared;
  }

  int32_t release(const std::string& key) {
    std::unique_lock lock(mutex_);
    const auto found = resources_.find(key);
    if (found == resources_.end()) throw Error("no resource was acquired as '" + key + "'");
    if (--found->second.holders > 0) return 0;
    const auto last = resources_.extract(found);
    lock.unlock();
    return last.mapped().shared->release();
  }

  mutable std::mutex mutex_;
  std::map<std::string, Entry> creators_;
  std::map<std::string, Resource> resources_;
  std::set<std::string> built_in_spaces_{""};
  std::atomic<bool> searches_parent_ = true;
};

bool is_of_kind(const Creator* creator, std::string_view kind) {
  return creator != nullptr && creator->getInterfaceInfo().kind == kind;
}

template <class Listed>
bool adopt_list(void* library, const char* function) {
  auto* list = reinterpret_cast<Listed* const* (*)(int32_t&)>(dlsym(library, function));
  if (list == nullptr) return false;
  int32_t count = 0;
  Listed* const* creators = list(count);
  for (int32_t i = 0; i < count; ++i) {
    Creator* creator = creators != nullptr ? creators[i] : nullptr;
    if (creator == nullptr) throw Error(std::string(function) + " lists a null creator");
    const nv::IPluginCreator* older = as_v2_creator(creator);
    const nv::IPluginCreatorV3One* newer = as_v3_creator(creator);
    Registry::get().add(*creator, older != nullptr   ? older->getPluginNamespace()
                                  : newer != nullptr ? newer->getPluginNamespace()
                                                     : "");
  }
  return true;
}

}  // namespace

nv::IPluginCreator* as_v2_creator(Creator* creator) {
  return is_of_kind(creator, "PLUGIN CREATOR_V1") ? static_cast<nv::IPluginCreator*>(creator)
                                                  : nullptr;
}

nv::IPluginCreatorV3One* as_v3_creator(Creator* creator) {
  return is_of_kind(creator, "PLUGIN CREATOR_V3ONE")
             ? static_cast<nv::IPluginCreatorV3One*>(creator)
             : nullptr;
}

const char* lasting_text(const std::string& words) {
  static std::mutex mutex;
  static auto* const kAll = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return kAll->insert(words).first->c_str();
}

std::string identity_from(const char* name, const char* version, const char* name_space) {
  if (checked_name(name).empty()) throw Error("a plugin or a creator has no name", "give it one");
  return plugin_identity(name, version != nullptr ? version : "",
                         name_space != nullptr ? name_space : "");
}

std::optional<Registered> find_creator(const std::string& identity) {
  return Registry::get().find(identity);
}

Registered require_creator(const std::string& identity, std::string_view state) {
  const std::optional<Registered> found = find_creator(identity);
  if (!found) {
    throw Error("no creator is registered for the plugin " + identity,
                "register it, or load its library, before the engine");
  }
  if (state.starts_with(found->v2() != nullptr ? kV2State : kV3State)) return *found;
  throw Error(
      "the plugin " + identity + " was saved through another interface than its creator has",
      "load the library that the engine was built with, or build it again");
}

void adopt_creators(void* library) {
  static auto* const kFinder = new LoggerFinder;
  if (void* tell = dlsym(library, "setLoggerFinder"))
    reinterpret_cast<void (*)(nv::ILoggerFinder*)>(tell)(kFinder);
  if (!adopt_list<Creator>(library, "getCreators"))
    adopt_list<nv::IPluginCreator>(library, "getPluginCreators");
}

Reporter plugin_reporter() { return Reporter(*getLogger()); }

}  // namespace burnish::compat

nvinfer1::IPluginRegistry* burnishPluginRegistry() noexcept {
  return &burnish::compat::Registry::get();
}

bool initLibNvInferPlugins(void* /*logger*/, const char* name_space) {
  burnish::compat::Registry::get().add_built_in_space(name_space);
  return true;
}
