#include "railyard/tune/test_log.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <iterator>
#include <regex>
#include <span>
#include <sstream>

namespace railyard::cli::tune {
namespace {

using tuner::Collective;
using Words = std::vector<std::string>;

struct DataType {
  std::string_view name;
  std::uint64_t bytes;
  double tolerance;  // As nccl-tests had it while it printed differences.
};
constexpr DataType kTypes[] = {{"int8", 1, 0},     {"uint8", 1, 0},      {"int32", 4, 0},   {"uint32", 4, 0},
                               {"int64", 8, 0},    {"uint64", 8, 0},     {"half", 2, 1e-2}, {"bfloat16", 2, 1e-2},
                               {"float", 4, 1e-5}, {"double", 8, 1e-12}, {"f8e4m3", 1, 0},  {"f8e5m2", 1, 0}};

const DataType* type_named(std::string_view word) {
  const auto* type = std::ranges::find_if(kTypes, [&](const auto& one) { return same_ignoring_case(one.name, word); });
  return type == std::end(kTypes) ? nullptr : type;
}

Words words_of(const std::string& line) {
  std::istringstream in(line);
  return {std::istream_iterator<std::string>(in), {}};
}

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_unchecked(std::string_view word) { return same_ignoring_case(word.substr(0, 2), "N/"); }
bool is_field(const std::string& word) { return parse_number<double>(word) || is_unchecked(word); }

// The word after `key`, or nothing.
std::string word_after(const Words& words, std::string_view key) {
  const auto found = std::ranges::find_if(words, [&](const auto& word) { return same_ignoring_case(word, key); });
  return found == words.end() || found + 1 == words.end() ? "" : found[1];
}

// A row as far as it has come. nccl-tests prints it in three parts, and NCCL's own lines can fall between them.
struct PartialRow {
  std::size_t line = 0;
  std::uint64_t bytes = 0;
  std::uint64_t count = 0;
  const DataType* type = nullptr;
  std::string operation;
  Words fields;
};

// Whatever label comes before the size is ignored.
std::optional<PartialRow> start_of_row(const Words& words, std::size_t line) {
  for (std::size_t at = 2; at < words.size(); ++at) {
    const std::string& size = words[at - 2];
    const auto bytes = parse_number<std::uint64_t>(size.substr(size.find_last_not_of("0123456789") + 1));
    const auto count = parse_number<std::uint64_t>(words[at - 1]);
    const DataType* type = bytes && count ? type_named(words[at]) : nullptr;
    if (type == nullptr) continue;
    PartialRow partial{line, *bytes, *count, type, "", {}};
    auto rest = std::span(words).subspan(at + 1);
    if (!rest.empty() && !is_field(rest[0])) {
      partial.operation = upper(rest[0]);
      rest = rest.subspan(1);
    }
    partial.fields.assign(rest.begin(), std::ranges::find_if_not(rest, is_field));
    return partial;
  }
  return std::nullopt;
}

// All-to-all and send/recv have the columns of others, but never check their in-place results.
std::optional<Collective> looks_of(const PartialRow& partial, bool has_root, bool checks_in_place) {
  const bool reduces = !partial.operation.empty() && partial.operation != "NONE";
  const bool in_blocks = partial.bytes != partial.count * partial.type->bytes;
  if (has_root && in_blocks) return std::nullopt;
  if (has_root) return reduces ? Collective::reduce : Collective::broadcast;
  if (reduces && in_blocks) return Collective::reduce_scatter;
  if (!checks_in_place || reduces == in_blocks) return std::nullopt;
  return reduces ? Collective::all_reduce : Collective::all_gather;
}

class Parser {
 public:
  void read(std::string line) {
    ++line_;
    if (const std::size_t mark = line.find(kSweepMark); mark != std::string::npos) return read_mark(line.substr(mark));
    if (line.find(kRefusalMark) != std::string::npos) next_run().fallback_line = line_;
    if (line.find(" NCCL ") != std::string::npos) line = take_nccl_message(line);

    const Words words = words_of(line);
    if (auto started = start_of_row(words, line_)) {
      drop_partial_row();
      partial_ = std::move(started);
    } else if (line.find('#') != std::string::npos) {
      read_comment(words);
    } else if (partial_) {
      // The rest of a row, after any label.
      const auto first = std::find_if_not(words.rbegin(), words.rend(), is_field).base();
      if (words.end() - first >= kLeastColumns) partial_->fields.insert(partial_->fields.end(), first, words.end());
    }
    if (partial_ && partial_->fields.size() >= 2 * columns_ + (has_root(*partial_) ? 1 : 0)) finish_row();
  }

  TestLog finish() {
    drop_partial_row();
    next_run();
    return std::move(log_);
  }

 private:
  static constexpr std::ptrdiff_t kLeastColumns = 4;  // Time, two bandwidths and the check.

  // For what comes before a table. If one has begun, this line belongs to another.
  Run& next_run() {
    if (!run_.rows.empty()) {
      log_.runs.push_back(std::exchange(run_, {}));
      header_has_root_.reset();
      columns_ = kLeastColumns;
    }
    return run_;
  }

  void read_mark(const std::string& line) {
    next_run() = {};
    run_.is_from_sweep = true;
    for (const std::string& word : words_of(line)) {
      if (const Words halves = split(word, '='); halves.size() == 2) set_variable(halves[0], halves[1]);
    }
  }

  void set_variable(const std::string& name, const std::string& value) {
    if (name == "NCCL_ALGO") run_.algorithms = value;
    if (name == "NCCL_PROTO") run_.protocols = value;
    if (name == "NCCL_MAX_NCHANNELS") run_.channels = parse_number<int>(value).value_or(0);
  }

  // Returns what came before it on the line, which may be part of a row.
  std::string take_nccl_message(const std::string& line) {
    constexpr std::size_t kLongestStart = 512;
    static const std::regex kStart(R"([A-Za-z][\w.-]*:\d+:\d+ \[-?\d+\] (\S+ )?NCCL )");
    constexpr std::string_view kSet = " set by environment to ";
    if (const std::size_t at = line.find(kSet); at != std::string::npos && run_.rows.empty() && !run_.is_from_sweep) {
      const Words name = words_of(line.substr(0, at));
      const Words value = words_of(line.substr(at + kSet.size()));
      if (!name.empty() && !value.empty()) set_variable(name.back(), value[0].substr(0, value[0].find('.')));
    }
    std::smatch start;
    const std::string head = line.substr(0, kLongestStart);
    return std::regex_search(head, start, kStart) ? start.prefix().str() : line;
  }

  void read_comment(const Words& words) {
    const std::string rank = word_after(words, "Rank");
    const std::string group = word_after(words, "Group");
    if (const std::string program = word_after(words, "starting:"); !program.empty()) {
      next_run().program = program;
    } else if (!rank.empty() && is_digit(rank[0]) && !word_after(words, "Pid").empty()) {
      // With NCCL_TESTS_SPLIT the times are those of the first group.
      if (!group.empty() && group != "0") return;
      next_run().ranks.insert(parse_number<std::uint64_t>(rank).value_or(0));
      run_.hosts.insert(word_after(words, "on"));
    } else if (upper(word_after(words, "size")) == "COUNT") {
      read_header(words);
    } else if (upper(word_after(words, "bounds")) == "VALUES" && upper(words.back()) == "FAILED") {
      run_.failure_line = line_;
    }
  }

  void read_header(const Words& words) {
    drop_partial_row();
    if (!run_.rows.empty()) {
      Run same = run_;
      same.rows.clear();
      same.failure_line = 0;
      next_run() = same;
    }
    const auto is_algbw = [](const std::string& word) { return same_ignoring_case(word, "algbw"); };
    const auto first = std::ranges::find_if(words, is_algbw);
    const auto second = first == words.end() ? first : std::find_if(first + 1, words.end(), is_algbw);
    if (second == words.end()) return;
    columns_ = std::max(second - first, kLeastColumns);
    header_has_root_ = !word_after(words, "root").empty();
  }

  // With no header: a time has a decimal point, or five digits or more.
  bool has_root(const PartialRow& partial) const {
    const auto first = partial.fields.empty() ? std::nullopt : parse_number<int>(partial.fields[0]);
    return header_has_root_.value_or(first && *first < 10000);
  }

  void finish_row() {
    const PartialRow partial = std::move(*partial_);
    partial_.reset();
    if (partial.bytes == 0) return;
    const bool root = has_root(partial);
    const auto fields = std::span(partial.fields).subspan(root ? 1 : 0);
    Row row{partial.line, partial.bytes, HUGE_VAL, 0, 0, partial.type->tolerance, {}};
    row.looks_like = looks_of(partial, root && partial.fields[0] != "-1", !is_unchecked(fields[columns_ + 3]));
    for (const std::size_t start : {std::size_t{0}, columns_}) {
      const auto number = [&](std::size_t column) { return parse_number<double>(fields[start + column]).value_or(0); };
      const double us = number(0);
      const double gbytes = static_cast<double>(partial.bytes) / us / 1e3;
      if (!(us > 0 && std::isfinite(us) && std::abs(gbytes - number(1)) <= 0.011 + 0.06 * gbytes)) {
        return note(partial, "is damaged: its time and its bandwidth do not agree");
      }
      row.us = std::min(row.us, us);
      if (number(1) >= 1) row.bus_ratio = number(2) / number(1);
      row.error = std::isnan(number(3)) ? HUGE_VAL : std::max(row.error, number(3));
    }
    run_.rows.push_back(row);
  }

  void drop_partial_row() {
    if (partial_) note(*partial_, "is cut short");
    partial_.reset();
  }

  void note(const PartialRow& partial, const char* what) {
    log_.notes.push_back(
        fmt::format("line {}: the row for {} B {}, and is left out", partial.line, partial.bytes, what));
  }

  TestLog log_;
  Run run_;
  std::optional<PartialRow> partial_;
  std::size_t line_ = 0;
  std::optional<bool> header_has_root_;
  std::size_t columns_ = kLeastColumns;  // For out-of-place, and again for in-place.
};

}  // namespace

TestLog parse_test_log(std::istream& in) {
  Parser parser;
  for (std::string text; std::getline(in, text);) {
    // A lone CR ends a line too.
    std::istringstream lines(text.substr(0, text.find_last_not_of('\r') + 1) + '\r');
    for (std::string line; std::getline(lines, line, '\r');) parser.read(std::move(line));
  }
  return parser.finish();
}

Result<TestLog> read_test_log(const std::string& file) {
  std::ifstream in(file, std::ios::binary);
  TestLog log = parse_test_log(in);
  if (!in.eof()) return make_error(Fault::usage, "{}: cannot read it: {}", printable(file), describe_errno(errno));
  if (!log.runs.empty()) return log;
  return make_error(
      Fault::usage,
      "{}: it has no whole row of nccl-tests results{}. Give the program's output as it printed it, in UTF-8",
      printable(file), log.notes.empty() ? "" : fmt::format(" ({})", log.notes[0]));
}

}  // namespace railyard::cli::tune
