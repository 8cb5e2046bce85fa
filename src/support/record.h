// Length-prefixed little-endian fields, for the sections of engine files and timing caches.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

class RecordWriter {
 public:
  void integer(int64_t value);
  void integers(std::span<const int64_t> values);
  void string(std::string_view value);
  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Throws an Error when a field runs past the end.
class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : rest_(bytes) {}
  int64_t integer();
  std::vector<int64_t> integers();
  std::string_view string();
  bool done() const { return rest_.empty(); }

 private:
  std::string_view take(uint64_t count);
  std::string_view rest_;
};

}  // namespace burnish
