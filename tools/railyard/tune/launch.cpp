#include "railyard/tune/launch.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <thread>

#include "base/environment.hpp"

namespace railyard::cli::tune {
namespace {

using namespace std::chrono_literals;

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  std::ranges::transform(texts, std::back_inserter(pointers), [](std::string& text) { return text.data(); });
  pointers.push_back(nullptr);
  return pointers;
}

Result<pid_t> start(std::vector<std::string> command, const std::vector<std::string>& variables,
                    const std::string& log) {
  std::vector<std::string> entries = environment::entries();
  for (const std::string& variable : variables) {
    std::erase_if(entries, [&](const std::string& entry) {
      return entry.starts_with(variable.substr(0, variable.find('=') + 1));
    });
    entries.push_back(variable);
  }
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, log.c_str(), O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_adddup2(&files, 1, 2);
  // A group of its own, as a signal to a script alone would leave its launcher running beside the next.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t process = 0;
  const int code = posix_spawnp(&process, command[0].c_str(), &files, &attributes, pointers_to(command).data(),
                                pointers_to(entries).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (code != 0) return make_error(Fault::usage, "cannot run {}: {}", printable(command[0]), describe_errno(code));
  return process;
}

// Launchers differ in what they pass on to other hosts, so a program of nccl-tests is started through `env`.
std::vector<std::string> with_variables(std::vector<std::string> command, const std::vector<std::string>& variables) {
  const auto program = find_benchmark(command);
  if (program == command.begin() || program == command.end()) return command;
  const auto env = command.insert(program, "env");
  command.insert(env + 1, variables.begin(), variables.end());
  return command;
}

// The terminal's signals do not reach another group, so they are caught while that runs.
class Interruption {
 public:
  Interruption() {
    for (std::size_t at = 0; at < kSignals.size(); ++at) {
      earlier_[at] = std::signal(kSignals[at], [](int) { has_come = 1; });
      if (earlier_[at] == SIG_IGN) std::signal(kSignals[at], SIG_IGN);  // As under nohup.
    }
  }
  ~Interruption() {
    for (std::size_t at = 0; at < kSignals.size(); ++at) std::signal(kSignals[at], earlier_[at]);
  }
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  static inline volatile std::sig_atomic_t has_come = 0;

 private:
  static constexpr std::array kSignals{SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGPIPE};
  std::array<sighandler_t, kSignals.size()> earlier_{};
};

constexpr auto kPollInterval = 10ms;

void end_group(pid_t group) {
  constexpr auto kGrace = 10s;  // For a launcher to end its ranks.
  const auto deadline = std::chrono::steady_clock::now() + kGrace;
  kill(-group, SIGTERM);
  kill(-group, SIGCONT);
  for (pid_t ended = 0; ended >= 0; ended = waitpid(-group, nullptr, WNOHANG)) {
    if (ended == 0) std::this_thread::sleep_for(kPollInterval);
    if (std::chrono::steady_clock::now() > deadline) kill(-group, SIGKILL);
  }
}

}  // namespace

std::vector<std::string>::const_iterator find_benchmark(const std::vector<std::string>& command) {
  const auto program = std::find_if(command.rbegin(), command.rend(), [](const std::string& word) {
    return (word.ends_with("_perf") || word.ends_with("_perf_mpi")) && word.find_first_of("= ") == std::string::npos &&
           !word.starts_with('-');
  });
  return program == command.rend() ? command.end() : program.base() - 1;
}

Result<std::string> launch(const std::vector<std::string>& command, const std::vector<std::string>& variables,
                           const std::string& log, const std::function<bool()>& goes_on) {
  const Interruption interruption;
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // So that we can wait for what a script leaves behind.
  const Result<pid_t> process = start(with_variables(command, variables), variables, log);
  if (!process) return process.error();

  int status = 0;
  while (waitpid(*process, &status, WNOHANG | WUNTRACED) == 0 && Interruption::has_come == 0 && goes_on())
    std::this_thread::sleep_for(kPollInterval);
  end_group(*process);
  if (Interruption::has_come != 0) return make_error(Fault::usage, "interrupted. Run this again to resume");
  if (WIFSTOPPED(status)) return std::string("it was suspended, as one is that asks the terminal for a password");
  if (WIFSIGNALED(status)) return fmt::format("it was ended by signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("its exit status is {}", WEXITSTATUS(status));
}

}  // namespace railyard::cli::tune
