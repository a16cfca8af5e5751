#include "railyard/tune/launch.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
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
  pid_t process = 0;
  const int code = posix_spawnp(&process, command[0].c_str(), &files, nullptr, pointers_to(command).data(),
                                pointers_to(entries).data());
  posix_spawn_file_actions_destroy(&files);
  if (code != 0) return make_error(Fault::usage, "cannot run {}: {}", printable(command[0]), describe_errno(code));
  return process;
}

}  // namespace

std::vector<std::string> with_variables(std::vector<std::string> command, const std::vector<std::string>& variables) {
  const auto program = std::find_if(command.rbegin(), command.rend() - 1, [](const std::string& word) {
    return (word.ends_with("_perf") || word.ends_with("_perf_mpi")) && word.find_first_of("= ") == std::string::npos &&
           !word.starts_with('-');
  });
  if (program == command.rend() - 1) return command;
  const auto env = command.insert(program.base() - 1, "env");
  command.insert(env + 1, variables.begin(), variables.end());
  return command;
}

Result<std::string> launch(const std::vector<std::string>& command, const std::vector<std::string>& variables,
                           const std::string& log, std::chrono::duration<double> timeout,
                           const std::function<void()>& meanwhile) {
  constexpr auto kGrace = 10s;  // For a launcher to end its ranks.
  const Result<pid_t> process = start(with_variables(command, variables), variables, log);
  if (!process) return process.error();

  const auto began = std::chrono::steady_clock::now();
  bool late = false;
  int status = 0;
  for (unsigned turn = 1; waitpid(*process, &status, WNOHANG) == 0; ++turn) {
    std::this_thread::sleep_for(10ms);
    if (turn % 100 == 0) meanwhile();
    const auto elapsed = std::chrono::steady_clock::now() - began;
    if (elapsed > timeout && !std::exchange(late, true)) kill(*process, SIGTERM);
    if (elapsed > timeout + kGrace) kill(*process, SIGKILL);
  }
  if (late) return fmt::format("it was stopped after {:g} s (--timeout)", timeout.count());
  if (WIFSIGNALED(status)) return fmt::format("it was ended by signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("its exit status is {}", WEXITSTATUS(status));
}

}  // namespace railyard::cli::tune
