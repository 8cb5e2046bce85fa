#include "cli/other_tools.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <set>
#include <sstream>
#include <utility>

namespace burnish::cli {
namespace {

namespace fs = std::filesystem;

/// The start of what `path --version` prints within a few seconds.
std::string version_line(std::string path) {
  constexpr int kPatienceMs = 3000;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::string flag = "--version";
  const std::array<char*, 3> words{path.data(), flag.data(), nullptr};
  pid_t child = 0;
  const bool started =
      posix_spawn(&child, path.c_str(), &actions, nullptr, words.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::array<char, 256> line{};
  pollfd output{ends[0], POLLIN};
  const bool has_spoken = started && poll(&output, 1, kPatienceMs) > 0 &&
                          read(ends[0], line.data(), line.size() - 1) > 0;
  close(ends[0]);
  if (started) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  return has_spoken ? line.data() : "";
}

std::string burnish_version(const fs::path& path) {
  std::istringstream line(version_line(path));
  std::string name;
  std::string version;
  line >> name >> version;
  return name == "burnish" ? version : "";
}

}  // namespace

std::vector<OtherTool> find_other_tools() {
  const char* const path = std::getenv("PATH");
  std::error_code ignored;
  std::vector<OtherTool> tools;
  for (const char* name : {"burnish", "trtexec"}) {
    std::set<fs::path> seen{fs::canonical("/proc/self/exe", ignored)};
    bool is_first = true;
    std::istringstream folders(path != nullptr ? path : "");
    for (std::string folder; std::getline(folders, folder, ':');) {
      const fs::path file = fs::path(folder) / name;
      if (!fs::is_regular_file(file, ignored) || access(file.c_str(), X_OK) != 0) continue;
      const bool comes_first = std::exchange(is_first, false);
      const fs::path real = fs::canonical(file, ignored);
      if (!seen.insert(real).second) continue;
      // NVIDIA's trtexec has no --version, and is not run.
      const bool is_ours = file.filename() == "burnish" || real.filename() == "burnish";
      tools.push_back({file, is_ours ? burnish_version(real) : "", comes_first});
    }
  }
  return tools;
}

}  // namespace burnish::cli
