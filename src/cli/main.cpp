#include <algorithm>
#include <array>
#include <csignal>
#include <functional>
#include <new>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/values.h"

namespace burnish::cli {
namespace {

struct Command {
  std::string_view name;
  std::string_view usage;
  std::string_view help;
  /// Takes the arguments after the command's name.
  int (*run)(Arguments arguments);
  /// Another program takes the process over, and sees to --help and Ctrl-C itself.
  bool hands_over = false;
};

int print_help(Arguments arguments);

constexpr auto kCommands = std::to_array<Command>({
    {"as-tensorrt", "[--api=8] -- COMMAND", "Run a program with burnish in place of TensorRT",
     as_tensorrt, true},
    {"bench", "SUITE [--locked] [--device=N] [--output=FILE]",
     "Time a file's models, precisions and batch sizes on one toolchain", bench},
    {"doctor", "[--json] [--device=N]",
     "Show the driver, the GPUs and the CUDA libraries, with remedies", doctor},
    {"generate", "MODEL --prompt=TEXT [FLAGS]",
     "Generate text, or transcribe speech; see its own --help", generate_text, true},
    {"help", "", "Print this text", print_help},
    {"inspect", "MODEL|ENGINE [--html=FILE] [FLAGS]",
     "Describe a file; with --html, write a page of its layers and their times", inspect},
    {"ops", "", "List the supported ONNX operators", list_operators},
    {"reduce", "MODEL [FLAGS] [-- COMMAND]", "Shrink a model that fails; see its own --help",
     reduce, true},
    {"selftest", "[--device=N] [MODEL...]",
     "Check a GPU's kernels against the CPU, and print a report", selftest},
    {"serve", "MODEL... [OPTIONS]", "Serve models over HTTP; see its own --help", serve, true},
    {"verify", "MODEL [FLAGS]",
     "Check an engine's results, and explain wrong ones; see its own --help", verify, true},
});

int print_help(Arguments /*arguments*/) {
  print(
      "burnish compiles an ONNX model into an engine, and times it. Its flags are trtexec's.\n\n"
      "  burnish --onnx=model.onnx --fp16 --saveEngine=model.engine\n"
      "  burnish --loadEngine=model.engine --shapes=input:8x3x224x224\n"
      "  burnish COMMAND\n\nCommands:\n");
  for (const Command& command : kCommands) {
    const bool has_usage = !command.usage.empty();
    if (has_usage) print(text("  {} {}\n", command.name, command.usage));
    print(text("  {:<32}{}\n", has_usage ? "" : command.name, command.help));
  }
  print(describe_flags());
  return 0;
}

int status_of(const std::function<int()>& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    print_log(Severity::error, "out of host memory\n  remedy: use smaller shapes, or free some");
  } catch (const std::exception& error) {
    print_log(Severity::error, error.what());
  }
  return 1;
}

int run_flags(Arguments words) {
  // Scripts look for these lines.
  const auto banner = [&](std::string_view verdict) {
    return text("&&&& {} burnish [burnish v{}] # {}\n", verdict, version(), join(words, " "));
  };
  Options options;
  std::exception_ptr fault;
  try {
    options = parse_options(words.subspan(1));
  } catch (const Error&) {
    fault = std::current_exception();
  }
  if (options.help) return print_help({});
  if (options.version) {
    print(tool_identity() + "\n");
    return 0;
  }
  exit_on_interrupt(banner("FAILED"));
  print(banner("RUNNING"));
  const int status = status_of([&] {
    if (fault) std::rethrow_exception(fault);
    return build_and_run(options);
  });
  print(banner(status == 0 ? "PASSED" : "FAILED"));
  return status;
}

/// Mends what a shell leaves: the ends of a script's CRLF lines, and `~/` after a flag's `=`. The
/// words after `--` are another program's, and a prompt is taken as it is.
std::vector<std::string> as_meant(std::vector<std::string> words) {
  if (words.size() > 1 && words[1] == "generate") return words;
  for (auto word = words.begin(); word != words.end() && *word != "--";) {
    if (*word == "\r") {
      word = words.erase(word);
      continue;
    }
    if (word->ends_with('\r')) word->pop_back();
    if (const size_t equals = word->find('='); word->starts_with("--") && equals != word->npos)
      *word = word->substr(0, equals + 1) + expand_home(word->substr(equals + 1));
    ++word;
  }
  return words;
}

int dispatch(Arguments words) {
  if (words.size() < 2) return print_help({});
  const auto command = std::ranges::find(kCommands, words[1], &Command::name);
  if (command == kCommands.end()) return run_flags(words);
  if (command->hands_over) return command->run(words.subspan(2));
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0)
    return print_help({});
  exit_on_interrupt("");
  return command->run(words.subspan(2));
}

}  // namespace
}  // namespace burnish::cli

int main(int argc, char** argv) {
  // A closed pipe or a file size limit is then an ordinary failure to write.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return burnish::cli::status_of(
      [&] { return burnish::cli::dispatch(burnish::cli::as_meant({argv, argv + argc})); });
}
