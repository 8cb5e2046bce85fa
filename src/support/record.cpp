#include "support/record.h"

#include <bit>
#include <cstring>

#include "support/error.h"

namespace burnish {

static_assert(std::endian::native == std::endian::little);

void RecordWriter::integer(int64_t value) {
  bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void RecordWriter::integers(std::span<const int64_t> values) {
  integer(std::ssize(values));
  for (const int64_t value : values) integer(value);
}

void RecordWriter::string(std::string_view value) {
  integer(std::ssize(value));
  bytes_ += value;
}

std::string_view RecordReader::take(uint64_t count) {
  if (count > rest_.size()) throw Error("a record is cut short");
  const std::string_view field = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return field;
}

int64_t RecordReader::integer() {
  int64_t value = 0;
  std::memcpy(&value, take(sizeof value).data(), sizeof value);
  return value;
}

std::vector<int64_t> RecordReader::integers() {
  std::vector<int64_t> values;
  for (int64_t left = integer(); left > 0; --left) values.push_back(integer());
  return values;
}

std::string_view RecordReader::string() { return take(integer()); }

}  // namespace burnish
