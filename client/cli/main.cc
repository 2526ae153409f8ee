// uop, the command-line client. docs/cli.md is its manual.

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"

namespace uopd::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

constexpr Flag kJson = {"json", nullptr, "Print JSON"};
constexpr Flag kTrace = {"trace", "FILE.json", "Save a timeline that Perfetto opens"};
constexpr Flag kStableSigmoid = {"stable_sigmoid", nullptr,
                                 "Rewrite x * (1 / (1 + x)) so that it stays finite"};
constexpr Flag kTf32 = {"tf32", nullptr, "Let tensor cores round float32 operands to TF32"};
constexpr Flag kEveryCommandsFlags[] = {
    {"address", "ADDRESS,...", "The daemon: HOST:PORT, dns:///NAME:PORT or unix:PATH"},
    {"token_file", "FILE", "Holds a bearer token; needs TLS or a Unix socket"},
    {"tls_ca", "FILE", "Use TLS, and trust this authority"},
    {"tls_cert", "FILE", "The client's certificate, for mutual TLS"},
    {"tls_key", "FILE", "That certificate's key"},
    {"tls_server_name", "NAME", "The name in the daemon's certificate, if not the address's"},
    {"help", nullptr, "Print this"},
};

std::vector<Command> Commands() {
  constexpr size_t kAny = Command::kAny;
  return {
      {"compile",
       "GRAPH...",
       1,
       kAny,
       "Compile graphs into the daemon's cache, and report their work and memory",
       {{"target", "NAME,...", "What to compile for; by default, this CPU"},
        kStableSigmoid,
        kTf32,
        kTrace,
        kJson},
       Compile},
      {"run",
       "GRAPH [[N=]INPUT.npy...]",
       1,
       kAny,
       "Run a graph, and print or save what it writes",
       {{"output", "[N=]FILE.npy", "Save the next written parameter, or parameter N"},
        {"var", "NAME=VALUE", "Set a variable, by its name or position"},
        {"random", nullptr, "Make up the inputs that are not given"},
        {"execute", "local|worker", "Where to run"},
        {"device", "NAME", "The kind of device"},
        {"target", "NAME", "What to compile for; by default, the best that the device runs"},
        {"threads", "N", "For a local run; by default, one for each CPU"},
        {"profile", nullptr, "Print each kernel's time, GFLOP/s and GB/s instead of the results"},
        kTrace,
        {"repeat", "N", "How many runs the profile takes its medians from; 10 by default"},
        kStableSigmoid,
        kTf32},
       Run},
      {"selftest",
       "",
       0,
       0,
       "Check a device against the CPU, and time it",
       {{"device", "NAME", "cpu, opencl or cuda; in a local run, with an optional :N"},
        {"execute", "local|worker", "Where to run"},
        {"target", "NAME", "What to compile for; by default, the best that the device runs"},
        {"size", "N", "The side of the matrices, a multiple of 32; 1024 by default"},
        {"output", "FOLDER", "Save the graphs that fail there, for uop source or uop viz"},
        kJson},
       Selftest},
      {"explain", "[KEY|REQUEST_ID]", 0, 1, "Say why the latest misses missed", {kJson}, Explain},
      {"tune",
       "",
       0,
       0,
       "Search for faster forms of the costliest kernels",
       {{"budget", "TIME", "How long to search; 20s by default"}, kJson},
       Tune},
      {"source",
       "GRAPH",
       1,
       1,
       "Print each kernel's GPU source or CPU assembly",
       {{"target", "NAME", "What to compile for; by default, this CPU"},
        {"emitter", "NAME", "Have this emitter build the kernels that it accepts"},
        {"output", "FILE", "Also compile the kernels, and save the program"},
        kStableSigmoid,
        kTf32},
       PrintSource},
      {"stats", "", 0, 0, "Print the daemon's counters", {kJson}, ShowStats},
      {"viz",
       "GRAPH|KEY -o PAGE.html",
       1,
       1,
       "Write a page that shows each pass and kernel of a compile",
       {{"output", "PAGE.html", "The page; -o for short"},
        {"target", "NAME", "What to compile a graph file for; by default, this CPU"},
        kStableSigmoid,
        kTf32,
        {"allow_custom_code", nullptr, "Compile and run the graph's custom code"},
        {"no_run", nullptr, "Leave out the kernels' run times"}},
       Visualize},
      {"workers", "", 0, 0, "List the attached workers", {kJson}, ListWorkers},
      {"ping", "", 0, 0, "Succeed if the daemon answers and accepts the credentials", {}, Ping},
      {"cache list", "", 0, 0, "List the entries, most recently used first", {kJson}, ListCache},
      {"cache show", "KEY", 1, 1, "Describe a program or a kernel", {kJson}, ShowCacheEntry},
      {"cache export", "FILE", 1, 1, "Save every entry to an archive", {}, ExportCache},
      {"cache import", "FILE", 1, 1, "Add the entries of an archive", {}, ImportCache},
      {"cache purge",
       "KEY...|--all",
       0,
       kAny,
       "Remove entries, from the shared tier too",
       {{"all", nullptr, "Remove every entry"}},
       PurgeCache},
      {"cache verify", "", 0, 0, "Check every entry, and remove the damaged", {}, VerifyCache},
  };
}

std::string Usage(const Command& command) {
  return absl::StrCat("uop ", command.name, *command.operands == 0 ? "" : " ", command.operands);
}

void PrintCommands(FILE* stream, const std::vector<Command>& commands) {
  absl::FPrintF(stream, "The client of uopd. 'uop COMMAND --help' lists a command's flags.\n\n");
  for (const Command& command : commands) {
    absl::FPrintF(stream, "  %-34s %s\n", Usage(command), command.summary);
  }
}

void PrintHelp(const Command& command) {
  absl::PrintF("Usage: %s\n%s.\n\n", Usage(command), command.summary);
  for (const Flag& flag : command.flags) {
    const std::string value = flag.value == nullptr ? "" : absl::StrCat("=", flag.value);
    absl::PrintF("  --%-22s %s\n", flag.name + value, flag.help);
  }
}

int Fail(const Command& command, absl::string_view cause, int exit_code) {
  std::fflush(stdout);
  absl::FPrintF(stderr, "uop %s: %s\n", command.name, Printable(cause));
  if (exit_code == kMisused) absl::FPrintF(stderr, "See 'uop %s --help'.\n", command.name);
  return exit_code;
}

int Dispatch(Command command, const std::vector<std::string>& words) {
  command.flags.insert(command.flags.end(), std::begin(kEveryCommandsFlags),
                       std::end(kEveryCommandsFlags));
  const absl::StatusOr<CommandLine> line = CommandLine::Parse(words, command.flags);
  if (!line.ok()) return Fail(command, line.status().message(), kMisused);
  if (line->Has("help")) {
    PrintHelp(command);
    return 0;
  }
  const size_t operands = line->operands().size();
  if (operands < command.min_operands || operands > command.max_operands) {
    return Fail(command, "expected " + Usage(command), kMisused);
  }
  if (const absl::Status status = command.run(*line); !status.ok()) {
    return Fail(command,
                absl::StrCat(absl::StatusCodeToString(status.code()), ": ", status.message()),
                kFailed);
  }
  const bool printed = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
  return printed ? 0 : Fail(command, "could not write to standard output", kFailed);
}

int Main(std::vector<std::string> words) {
  std::ranges::replace(words, std::string("-h"), std::string("--help"));
  std::ranges::replace(words, std::string("-o"), std::string("--output"));
  // Flags may come before the command's name, in the form --name=value.
  const auto is_flag = [](const std::string& word) { return absl::StartsWith(word, "--"); };
  std::ranges::rotate(words, std::ranges::find_if_not(words, is_flag));
  const std::vector<Command> commands = Commands();
  std::string name;
  for (size_t i = 0; i < 2 && i < words.size(); ++i) {
    absl::StrAppend(&name, i == 0 ? "" : " ", words[i]);
    for (const Command& command : commands) {
      if (name == command.name) return Dispatch(command, {words.begin() + i + 1, words.end()});
    }
  }
  if (name == "help" || std::ranges::count(words, "--help") > 0) {
    PrintCommands(stdout, commands);
    return 0;
  }
  if (!name.empty()) absl::FPrintF(stderr, "uop: '%s' is not a command.\n", Printable(name));
  PrintCommands(stderr, commands);
  return kMisused;
}

}  // namespace
}  // namespace uopd::cli

int main(int argc, char** argv) { return uopd::cli::Main({argv + 1, argv + argc}); }
