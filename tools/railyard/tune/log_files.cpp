#include "railyard/tune/log_files.hpp"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "railyard/common/output.hpp"
#include "railyard/tune/test_log.hpp"

namespace railyard::cli::tune {
namespace {

constexpr std::size_t kMostLogBytes = 1 << 30;

// nccl-tests writes "nan" as text.
double json_number(const Json& value) { return value.is_string() ? NAN : value.get<double>(); }

Columns json_columns(const Json& result, std::size_t number) {
  const Json root = result.value("root", Json(-1));
  Columns columns{fmt::format("result {}", number),
                  result.at("size").get<std::uint64_t>(),
                  result.at("count").get<std::uint64_t>(),
                  result.at("type").get<std::string>(),
                  result.value("redop", ""),
                  root.is_string() ? trim(root.get_ref<const std::string&>()) != "-1" : root != -1,
                  {}};
  for (const char* key : {"out_of_place", "in_place"}) {
    const Json half = result.value(key, Json());
    if (half.is_null()) continue;
    const Json wrong = half.value("nwrong", Json());
    columns.halves.push_back({json_number(half.at(half.contains("cpu_time") ? "cpu_time" : "time")),
                              json_number(half.at("alg_bw")), json_number(half.at("bus_bw")),
                              wrong.is_null() ? std::nullopt : std::optional(json_number(wrong))});
  }
  return columns;
}

// It lists only the first GPU of each process.
void add_json_ranks(Run& run, const Json& config) {
  constexpr int kMostInProcess = 64;
  const int gpus = std::clamp(config.value("nthreads", 1), 1, kMostInProcess) *
                   std::clamp(config.value("ngpus", 1), 1, kMostInProcess);
  for (const Json& process : config.value("devices", Json::array())) {
    for (int gpu = 0; gpu < gpus && process.value("group", 0) == 0; ++gpu) {
      run.add_rank(process.at("rank").get<std::uint64_t>() + gpu, process.at("hostname").get<std::string>(),
                   to_text(process.value("device", 0U) + gpu));
    }
  }
}

// What nccl-tests writes with -J. It has the first rank's environment, but none of NCCL's messages.
TestLog json_log(const Json& json) {
  TestLog log;
  Run run;
  if (json.contains("args")) run.program = std::filesystem::path(json["args"].at(0).get<std::string>()).filename();
  for (const Json& entry : json.value("env", Json::array())) {
    const std::vector<std::string> halves = split(entry.get<std::string>(), '=');
    if (halves.size() == 2) run.variables[halves[0]].insert(halves[1]);
  }
  if (const auto named = run.variables.find("NCCL_NET"); named != run.variables.end()) log.networks = named->second;
  add_json_ranks(run, json.value("config", Json::object()));
  std::size_t number = 0;
  for (const Json& result : json.at("results")) log.add_row(run, json_columns(result, ++number));
  if (log.wrong.empty() && json.value("/out_of_bounds/count"_json_pointer, 0) != 0)
    log.wrong = "out_of_bounds: the run had wrong results";
  if (!run.rows.empty()) log.runs.push_back(std::move(run));
  return log;
}

std::set<std::string> files_in(const std::string& folder, const char* ending) {
  std::set<std::string> files;
  std::error_code not_a_folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder, not_a_folder)) {
    if (entry.path().extension() == ending) files.insert(entry.path());
  }
  return files;
}

Result<NamedLog> read_right_log(const std::string& file) {
  auto log = read_log(file);
  if (const Status right = log ? check_results(*log) : Status(); !right) return right.error();
  return log;
}

}  // namespace

Result<NamedLog> read_log(const std::string& file) {
  const Result<std::string> text = read_file(file == "-" ? "/dev/stdin" : file, kMostLogBytes);
  if (!text) return text.error();
  const std::string name = file == "-" ? "standard input" : file;
  const std::size_t first = text->find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (first == std::string::npos || (*text)[first] != '{') return NamedLog{name, parse_test_log(*text)};
  try {
    return NamedLog{name, json_log(Json::parse(*text))};
  } catch (const Json::exception& error) {
    return make_error(Fault::usage, "{}: it is not the whole JSON that nccl-tests writes with -J: {}", printable(name),
                      printable(error.what()));
  }
}

Result<std::vector<NamedLog>> read_logs(const std::vector<std::string>& paths) {
  std::vector<NamedLog> logs;
  for (const std::string& path : paths) {
    for (const std::string& file : files_in(path, kFailedEnding)) {
      if (const auto failed = read_right_log(file); !failed) return failed.error();
    }
    std::set<std::string> files{path};
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) files = files_in(path, ".log");
    if (files.empty()) files = files_in(path, ".json");
    if (files.empty())
      return make_error(Fault::usage, "{} has no *.log or *.json file. Name the logs one by one", printable(path));
    for (const std::string& file : files) {
      auto read = read_right_log(file);
      if (!read) return read.error();
      if (const TestLog& log = read->log; log.runs.empty()) {
        return make_error(
            Fault::usage,
            "{}: it has no whole row of nccl-tests results{}. Give the program's output as it printed it, in UTF-8",
            printable(read->file), log.notes.empty() ? "" : fmt::format(" ({})", log.notes[0]));
      }
      logs.push_back(std::move(*read));
    }
  }
  return logs;
}

}  // namespace railyard::cli::tune
