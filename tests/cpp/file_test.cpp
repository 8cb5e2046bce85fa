#include "support/file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "support/error.h"
#include "support/scope_exit.h"

namespace burnish {
namespace {

TEST(Files, CopyingFromOneThatWasCutShortIsAnError) {
  constexpr size_t kLargeEnoughToMap = size_t{65} << 20U;
  const std::string path = text("{}weights {}", testing::TempDir(), getpid());
  const ScopeExit cleanup{[&] { std::filesystem::remove(path); }};
  write_file(path, "abcdef");
  std::filesystem::resize_file(path, kLargeEnoughToMap);
  const Bytes file = map_file(path, "weights");
  std::string copy(3, ' ');
  copy_unchanged(file.view().substr(2, 3), copy.data());
  EXPECT_EQ(copy, "cde");

  std::filesystem::resize_file(path, 0);
  EXPECT_THROW(copy_unchanged(file.view().substr(2, 3), copy.data()), Error);
}

}  // namespace
}  // namespace burnish
