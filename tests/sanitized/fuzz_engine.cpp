// The engine reader: the container, the options, the plans' choices, and the model within.
#include <cstring>

#include "engine/engine_file.h"
#include "fuzzing.h"
#include "plan/timing_cache.h"
#include "support/record.h"

namespace burnish {
namespace {

// No mutation would get past the checksums, so they are put right wherever they can be found.
std::string resealed(std::string file) {
  constexpr size_t kTableChecksum = 24;
  if (file.size() < kTableChecksum + sizeof(uint64_t)) return file;
  const std::string_view whole = file;
  const auto seal = [&](const char* at, std::string_view bytes) {
    const uint64_t sum = checksum(bytes);
    std::memcpy(file.data() + (at - whole.data()), &sum, sizeof sum);
  };
  std::string_view table;
  try {
    table = RecordReader(whole.substr(kTableChecksum + sizeof(uint64_t))).string();
    size_t end = table.end() - whole.begin();
    for (RecordReader in(table); !in.done();) {
      in.string();
      const std::string_view name = in.string();
      const auto size = static_cast<size_t>(in.integer());
      in.integer();
      const size_t start = std::min(align_up(end, 64), whole.size());
      const std::string_view contents = whole.substr(start, size);
      seal(name.end() + sizeof size, contents);
      end = start + contents.size();
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the reader must meet this damage too
  }
  seal(whole.data() + kTableChecksum, table);
  return file;
}

}  // namespace

void fuzzing::read(std::string_view bytes) {
  const Bytes file(resealed(std::string(bytes)));
  // A plan's code and configs are trusted, so the device is the one that takes no plan.
  Engine::load(std::as_bytes(std::span(file.view())), {.device = {Device::Kind::reference}});
  for (const auto& [target, plan] : parse_engine_file(file).plans)
    TimingCache::parse(plan.choices.view());
}

}  // namespace burnish
