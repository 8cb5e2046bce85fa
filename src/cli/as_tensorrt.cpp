#include <vector>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/python_command.h"

namespace burnish::cli {

int as_tensorrt(std::span<const std::string> arguments) {
  std::vector<std::string> words{tool_path()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  run_python("burnish._as_tensorrt", words);
}

}  // namespace burnish::cli
