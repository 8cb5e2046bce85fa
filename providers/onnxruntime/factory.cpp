// What onnxruntime loads: a factory of providers for the GPUs, if there are any, and one for the
// CPU.
#include <algorithm>

#include "gpu_tensors.h"
#include "provider.h"

namespace burnish::provider {
namespace {

/// In a device's metadata: "cpu", or a GPU's number.
constexpr const char* kDeviceKey = "device";
/// Also there: the `device_id` by which onnxruntime chooses it. The CPU too must have a number.
constexpr const char* kNumberKey = "cuda_device_id";
constexpr const char* kCpuNumber = "2147483647";

class Factory : public ort::Factory {
 public:
  /// With no GPUs, it is the CPU's.
  explicit Factory(int gpu_count) {
    for (int gpu = 0; gpu < gpu_count; ++gpu) gpus_.push_back(std::make_unique<GpuAllocator>(gpu));
    name = [](const ort::Factory*) { return kProviderName; };
    vendor = [](const ort::Factory*) { return "burnish"; };
    vendor_id = [](const ort::Factory*) { return uint32_t{0}; };
    own_version = [](const ort::Factory*) { return burnish::version().data(); };
    list_devices = [](ort::Factory* self, const ort::Hardware* const* found, size_t found_count,
                      ort::EpDevice** devices, size_t room, size_t* count) {
      return ort::guarded([&] { *count = of(self).offer({found, found_count}, {devices, room}); });
    };
    create = [](ort::Factory*, const ort::Hardware* const*, const ort::Pairs* const* metadata,
                size_t count, const ort::SessionOptions* options, const ort::Logger* logger,
                ort::Provider** made) {
      return ort::guarded(
          [&] { *made = new Provider(settings_for({metadata, count}, options, logger)); });
    };
    release = [](ort::Factory*, ort::Provider* made) { delete static_cast<Provider*>(made); };
    create_allocator = [](ort::Factory* self, const ort::MemoryInfo* memory, const ort::Pairs*,
                          ort::Allocator** made) {
      return ort::guarded([&] { *made = of(self).gpus_.at(ort::MemoryInfoGetId(memory)).get(); });
    };
    release_allocator = [](ort::Factory*, ort::Allocator*) {};
    create_transfer = [](ort::Factory* self, ort::Transfer** made) {
      const GpuAllocators& gpus = of(self).gpus_;
      return ort::guarded([&] { *made = gpus.empty() ? nullptr : make_transfer(gpus); });
    };
    // Each run waits for its results, which lets it report an error as its own.
    uses_streams = [](const ort::Factory*) { return false; };
    create_stream = [](ort::Factory*, const ort::MemoryDevice*, const ort::Pairs*, void**) {
      return ort::guarded([] { throw Error("burnish's provider makes no streams"); });
    };
  }

 private:
  static Factory& of(ort::Factory* self) { return *static_cast<Factory*>(self); }

  static Settings settings_for(std::span<const ort::Pairs* const> devices,
                               const ort::SessionOptions* session, const ort::Logger* logger) {
    if (devices.size() != 1)
      throw Error("a session can give burnish only one device", "make a session for each");
    constexpr std::string_view kPrefix = "ep.burnishexecutionprovider.";
    const ort::Owned<ort::Pairs, ort::ReleaseKeyValuePairs> entries(
        ort::GetSessionOptionsConfigEntries(session));
    ort::Strings options;
    for (const auto& [key, value] : ort::read_pairs(*entries)) {
      if (key.starts_with(kPrefix)) options[key.substr(kPrefix.size())] = value;
    }
    const std::string device = ort::GetKeyValue(devices[0], kDeviceKey);
    const auto asked = options.find("device_id");
    if (asked != options.end() && asked->second != ort::GetKeyValue(devices[0], kNumberKey)) {
      throw Error("device_id is " + asked->second + ", but onnxruntime chose device " + device,
                  "choose the device with add_provider_for_devices");
    }
    Settings settings = read_settings(options);
    settings.build.log = ort::log_to(logger);
    settings.build.device =
        device == "cpu" ? Device{Device::Kind::cpu} : Device{Device::Kind::gpu, std::stoi(device)};
    return settings;
  }

  // onnxruntime finds no GPU in many containers, and does not number those it finds as CUDA does.
  const ort::Hardware* hardware_among(std::span<const ort::Hardware* const> found) {
    if (!gpus_.empty() && ort::tables.release >= 24) {
      ort::Hardware* made = nullptr;
      ort::CreateHardwareDevice(ort::DeviceKind::gpu, ort::kNvidia, 0, "NVIDIA", nullptr, &made);
      return hardware_.emplace_back(made).get();
    }
    const ort::Hardware* cpu = nullptr;
    for (const ort::Hardware* each : found) {
      if (ort::HardwareDevice_Type(each) == ort::DeviceKind::cpu) {
        cpu = each;
      } else if (!gpus_.empty() && ort::HardwareDevice_VendorId(each) == ort::kNvidia) {
        return each;
      }
    }
    if (cpu == nullptr) throw Error("onnxruntime lists no CPU");
    return cpu;
  }

  size_t offer(std::span<const ort::Hardware* const> found, std::span<ort::EpDevice*> devices) {
    const size_t count = std::min(std::max<size_t>(gpus_.size(), 1), devices.size());
    for (size_t i = 0; i < count; ++i) {
      const std::string number = std::to_string(i);
      const auto metadata = ort::make_pairs({{kDeviceKey, gpus_.empty() ? "cpu" : number},
                                             {kNumberKey, gpus_.empty() ? kCpuNumber : number}});
      ort::CreateEpDevice(this, hardware_among(found), metadata.get(), nullptr, &devices[i]);
      if (!gpus_.empty()) ort::EpDevice_AddAllocatorInfo(devices[i], gpus_[i]->memory_info());
    }
    return count;
  }

  GpuAllocators gpus_;
  std::vector<ort::Owned<ort::Hardware, ort::ReleaseHardwareDevice>> hardware_;
};

}  // namespace
}  // namespace burnish::provider

namespace ort = burnish::ort;
using burnish::provider::Factory;

extern "C" BURNISH_API ort::Status* CreateEpFactories(const char* /*registered_name*/,
                                                      const ort::ApiBase* base,
                                                      const ort::Logger* /*logger*/,
                                                      ort::Factory** factories, size_t room,
                                                      size_t* count) {
  if (ort::Status* too_old = ort::connect(*base)) return too_old;
  return ort::guarded([&] {
    *count = 0;
    const int gpus = burnish::gpu_count();
    if (gpus > 0 && *count < room) factories[(*count)++] = new Factory(gpus);
    if (*count < room) factories[(*count)++] = new Factory(0);
  });
}

extern "C" BURNISH_API ort::Status* ReleaseEpFactory(ort::Factory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}
