// The flag parser. Each line is one argument.
#include <sstream>

#include "cli/options.h"
#include "fuzzing.h"

void burnish::fuzzing::read(std::string_view bytes) {
  std::vector<std::string> arguments;
  std::istringstream lines{std::string(bytes)};
  for (std::string line; std::getline(lines, line);) arguments.push_back(line);
  cli::parse_options(arguments);
}
