// `railyard stats` and `railyard top`.
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <ctime>
#include <thread>

#include "base/environment.hpp"
#include "base/files.hpp"
#include "railyard/watch/snapshot.hpp"

namespace railyard::cli {
namespace {

Status outcome_of(const traffic::Survey& survey, const WatchOptions& options) {
  std::vector<std::string> faults = survey.errors;
  if (options.checks && survey.processes.empty() && faults.empty()) faults.emplace_back("no process uses Railyard");
  for (const counters::ProcessView& process : survey.processes) {
    const std::vector<std::string> troubles = traffic::troubles_of(process, options);
    if (options.checks && !troubles.empty())
      faults.push_back(fmt::format("process {} on {}: {}", process.process, process.host, join(troubles, ", ")));
  }
  return faults.empty() ? Status{} : make_error(Fault::system, "{}", join(faults, "; "));
}

// Nothing unless standard output is a terminal that can be redrawn.
std::optional<winsize> window() {
  winsize size{};
  const bool is_known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 2;
  return is_known && environment::get("TERM") != "dumb" ? std::optional(size) : std::nullopt;
}

void show_frame(const traffic::Survey& survey, const traffic::Change& change, const WatchOptions& options) {
  std::array<char, 32> time{};
  std::tm parts{};
  const std::time_t now = std::time(nullptr);
  std::strftime(time.data(), time.size(), "%F %T", localtime_r(&now, &parts));
  const std::optional<winsize> size = window();
  std::string text = fmt::format("railyard top, {}{}\n", time.data(), size ? ". Ctrl-C ends it." : "");
  for (const std::string& error : survey.errors) text += plain(error) + "\n";
  text += traffic::as_text(survey, &change, options, size ? size->ws_row - 2 : SIZE_MAX);
  if (size) {
    // From the top, with no wrapping of long lines, and clearing what is left of the last frame.
    std::string screen = "\x1b[H\x1b[?7l";
    for (const char letter : text) screen.append(letter == '\n' ? "\x1b[K" : "") += letter;
    text = screen + "\x1b[J\x1b[?7h";
  }
  std::fputs((size ? text : text + "\n").c_str(), stdout);
}

}  // namespace

Status stats(const StatsOptions& options) {
  const traffic::Survey survey = traffic::take_survey(options);
  const std::string text = options.json         ? text_of(traffic::as_json(survey, nullptr, options))
                           : options.prometheus ? traffic::as_prometheus(survey, options)
                                                : traffic::as_text(survey, nullptr, options, SIZE_MAX);
  if (!options.output.empty()) {
    if (Status written = replace_file(options.output, text); !written) return written;
  } else if (options.json) {
    print_json_text(text);
  } else {
    std::fputs(text.c_str(), stdout);
  }
  return outcome_of(survey, options);
}

Status top(const TopOptions& options) {
  traffic::Survey before = traffic::take_survey(options);
  // Once none of the processes that were named is left, there is no more to see.
  const auto is_over = [&] { return !options.processes.empty() && before.processes.empty(); };
  for (std::size_t frame = 0; (options.count == 0 || frame < options.count) && !is_over(); ++frame) {
    std::this_thread::sleep_until(before.time + std::chrono::duration<double>(options.interval_seconds));
    traffic::Survey now = traffic::take_survey(options);
    const traffic::Change change = traffic::change_between(before, now);
    options.json ? print(traffic::as_json(now, &change, options), true) : show_frame(now, change, options);
    if (std::fflush(stdout) != 0) break;
    before = std::move(now);
  }
  return outcome_of(before, options);
}

}  // namespace railyard::cli
