#pragma once

#include <string>
#include <vector>

namespace burnish::cli {

struct OtherTool {
  std::string path;
  /// That of another burnish. Empty for any other program.
  std::string version;
  /// Whether it is what a shell runs for its name.
  bool comes_first = false;
};

/// Every `burnish` and `trtexec` on the PATH that is not this program.
std::vector<OtherTool> find_other_tools();

}  // namespace burnish::cli
