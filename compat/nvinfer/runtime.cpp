// Loading engines.
#include "burnish/interop.h"
#include "engine.h"

namespace burnish::compat {
namespace {

/// `read` fills at most the given bytes, and returns how many. It is never asked for more than the
/// plan has, since a reader that has met its end may fail from then on.
std::vector<std::byte> read_plan(const std::function<int64_t(void*, int64_t)>& read) {
  constexpr size_t kChunk = 1 << 24;
  std::vector<std::byte> contents;
  while (const size_t lacking = least_engine_size(contents) - contents.size()) {
    const size_t filled = contents.size();
    const auto asked = static_cast<int64_t>(std::min(lacking, kChunk));
    contents.resize(filled + asked);
    const int64_t count = read(contents.data() + filled, asked);
    if (count < 0 || count > asked) throw Error("the stream reader failed");
    contents.resize(filled + count);
    if (count == 0) break;
  }
  return contents;
}

class Runtime : public Reporting<nv::IRuntime> {
 public:
  explicit Runtime(const Reporter& reporter) : Reporting(reporter), loan_(reporter.logger()) {}

  nv::ICudaEngine* deserializeCudaEngine(const void* data, size_t size) noexcept override {
    return load([&] { return bytes_at(data, size); });
  }

  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReader& reader) noexcept override {
    return load(
        [&] { return read_plan([&](void* to, int64_t most) { return reader.read(to, most); }); });
  }

  nv::ICudaEngine* deserializeCudaEngine(nv::IStreamReaderV2& reader) noexcept override {
    return load([&] {
      return read_plan([&](void* to, int64_t most) { return reader.read(to, most, nullptr); });
    });
  }

  nv::ILogger* getLogger() const noexcept override { return &reporter().logger(); }
  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override { allocator_ = allocator; }

  void setDLACore(int32_t core) noexcept override {
    if (core >= 0) reporter().refuse("a DLA core", "burnish runs on the GPU", "leave it at -1");
  }

  nv::IRuntime* loadRuntime(const char* /*path*/) noexcept override {
    reporter().refuse("loading another runtime", "this one opens the engines of every release");
    return nullptr;
  }

  void setTemporaryDirectory(const char* path) noexcept override {
    temporary_folder_ = path != nullptr ? std::optional<std::string>(path) : std::nullopt;
  }
  const char* getTemporaryDirectory() const noexcept override {
    return temporary_folder_ ? temporary_folder_->c_str() : nullptr;
  }

 private:
  nv::ICudaEngine* load(const auto& contents) const noexcept {
    const auto make = [&] {
      const LoadOptions options{.device = reporter().current_device(),
                                .progress = [](auto...) { stop_if_wanted(); },
                                .log = reporter().log()};
      return new CudaEngine(Engine::load(contents(), options), reporter(), allocator_);
    };
    return reporter().attempt<nv::ICudaEngine*>(nullptr, make,
                                                nv::ErrorCode::kFAILED_INITIALIZATION);
  }

  LoggerLoan loan_;
  nv::IGpuAllocator* allocator_ = nullptr;
  std::optional<std::string> temporary_folder_;
};

}  // namespace
}  // namespace burnish::compat

void* createInferRuntime_INTERNAL(void* logger, int32_t version) noexcept {
  using namespace burnish::compat;
  if (logger == nullptr) return nullptr;
  nv::IRuntime* const runtime =
      new (std::nothrow) Runtime(Reporter(*static_cast<nv::ILogger*>(logger), version));
  return runtime;
}
