// Reads the output of nccl-tests, as launchers label it and people save it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "railyard/tune/test_run.hpp"

namespace railyard::cli::tune {

// `railyard tune sweep` starts each log with the first, and then the variables that it set. It ends one that it stopped
// with the second, and then one of kStopNames.
inline constexpr std::string_view kSweepMark = "# railyard sweep:";
inline constexpr std::string_view kStopMark = "# railyard stopped the run:";

// Takes a log in pieces, so that it can follow a run.
class LogReader {
 public:
  void feed(std::string_view text);

  // What it has read so far. The log does not yet have the last run.
  const TestLog& log() const { return log_; }
  const Run& last_run() const { return run_; }

  TestLog finish();

 private:
  using Words = std::vector<std::string>;
  static constexpr std::size_t kLeastColumns = 4;  // Time, two bandwidths and the check.

  struct Field {
    std::string text;
    bool may_be_host = false;  // It is the start of a word that ends in the host name of one of NCCL's messages.
  };
  // A row as far as it has come. nccl-tests prints it in three parts, and NCCL's messages can fall between them.
  struct PartialRow {
    Columns columns;
    std::vector<Field> fields;
    bool is_interrupted = false;
  };

  void read_line(const std::string& line);
  void read_sweep_mark(const Words& words);
  void read_nccl_message(const std::string& line);
  void read_comment(const Words& words);
  void read_header(const Words& words);
  bool start_row(const Words& words);
  bool continue_row(const Words& words);
  bool is_whole(const std::vector<Field>& fields) const;
  bool has_root_column(const std::vector<Field>& fields) const;
  void end_row();
  Run& next_run();
  std::string place() const;

  TestLog log_;
  Run run_;
  bool has_ended_ = false;  // The run's summary has come.
  std::optional<PartialRow> partial_;
  std::optional<bool> header_has_root_;
  std::size_t columns_ = kLeastColumns;  // For out-of-place, and again for in-place.
  std::string line_;
  std::size_t line_number_ = 0;
  bool is_after_return_ = false;
};

TestLog parse_test_log(std::string_view text);

}  // namespace railyard::cli::tune
