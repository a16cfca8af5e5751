#include "railyard/tune/choice_table.hpp"

#include <algorithm>
#include <iomanip>
#include <locale>
#include <sstream>
#include <stdexcept>

namespace railyard::cli::tune {
namespace {

using tuner::RangeTable;

template <class... Values>
[[noreturn]] void refuse_row(fmt::format_string<const Values&...> why, const Values&... values) {
  throw std::invalid_argument(printable(fmt::format(why, values...)));
}

// No value holds a comma, but a spreadsheet may put any in quotes.
std::vector<std::string> cells_of(const std::string& line) {
  std::vector<std::string> cells = split(line, ',');
  for (std::string& cell : cells) {
    if (cell.starts_with('"')) std::istringstream(cell) >> std::quoted(cell);
  }
  return cells;
}

struct TableRow {
  const std::vector<std::string>& header;
  const std::vector<std::string>& cells;

  std::string text(const char* column, bool is_needed = true) const {
    const auto found = std::ranges::find_if(header, [&](const auto& name) { return same_ignoring_case(name, column); });
    if (found != header.end()) return cells[found - header.begin()];
    if (is_needed) refuse_row("the first line names no column {}. It must list the columns, parted by commas", column);
    return "";
  }

  std::uint64_t number(const char* column, std::uint64_t least, std::uint64_t most) const {
    const auto value = parse_number<std::uint64_t>(text(column));
    if (value && *value >= least && *value <= most) return *value;
    refuse_row("{} is \"{}\", and must be a whole number from {} to {}", column, text(column), least, most);
  }

  std::uint64_t number_or_0(const char* column, std::uint64_t least, std::uint64_t most) const {
    return text(column, false).empty() ? 0 : number(column, least, most);
  }
};

template <class Term>
Term term_named(const std::string& text) {
  if (const auto term = tuner::parse<Term>(text)) return *term;
  refuse_row("\"{}\" is not one of {}", text, tuner::names_of<Term>());
}

std::optional<tuner::Candidate> candidate_named(const std::string& text, tuner::Collective collective) {
  if (text.empty()) return std::nullopt;
  const std::vector<std::string> halves = split(text, '/');
  if (halves.size() != 2) refuse_row("choice is \"{}\", and must be like Ring/Simple, or empty", text);
  const tuner::Candidate candidate{term_named<tuner::Algorithm>(halves[0]), term_named<tuner::Protocol>(halves[1])};
  if (!implements(candidate, collective)) refuse_row("NCCL has no {} for {}", candidate.text(), name(collective));
  return candidate;
}

// It becomes the name of a file.
std::string platform_named(std::string text) {
  for (char& letter : text) letter = std::tolower(letter, std::locale::classic());
  if (text.empty() || text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos)
    refuse_row("platform is \"{}\", and must be a name such as p6-b200", text);
  return text;
}

void add_row(Recorded& recorded, const TableRow& row) {
  tuner::Profile& profile = recorded[platform_named(row.text("platform"))];
  RangeTable like;
  like.collective = term_named<tuner::Collective>(row.text("collective"));
  like.ranks_per_node = row.number("ranks_per_node", 1, tuner::kMostNodes);
  like.nodes = row.number("nodes", 2, tuner::kMostNodes);
  const std::uint64_t first = row.number("first_bytes", 0, tuner::kNoLimit);
  tuner::Range range{row.number("last_bytes", std::max<std::uint64_t>(first, 1), tuner::kNoLimit),
                     candidate_named(row.text("choice"), like.collective),
                     row.number_or_0("channels", 1, tuner::kMostChannels)};
  const std::uint64_t chunk = row.number_or_0("chunk_bytes", tuner::kLeastChunk, tuner::kLargestChunk);
  if (!range.candidate && range.amount + chunk != 0) refuse_row("channels and chunk_bytes need a choice");
  if (range.amount != 0 && chunk != 0) refuse_row("channels and chunk_bytes need rows of their own");
  if (chunk != 0) {
    like.chunks_of = range.candidate;
    range = {range.last_bytes, std::nullopt, chunk};
  }

  std::vector<RangeTable>& tables = chunk != 0 ? profile.chunks : profile.choices;
  const auto found = std::ranges::find(tables, like.key(), &RangeTable::key);
  tuner::Ranges& ranges = (found != tables.end() ? *found : tables.emplace_back(like)).ranges;
  const std::uint64_t end = ranges.empty() ? 0 : ranges.back().last_bytes;
  if (!ranges.empty() && first <= end)
    refuse_row("first_bytes must be above {}, where an earlier row for this job ends. Sort them by size", end);
  if (first > end + 1) ranges.push_back({first - 1, std::nullopt, 0});
  ranges.push_back(range);
  if (ranges.size() > tuner::kMostRanges) refuse_row("a job has at most {} ranges", tuner::kMostRanges);
}

void compact_tables(std::vector<RangeTable>& tables) {
  std::ranges::sort(tables, {}, &RangeTable::key);
  for (RangeTable& table : tables) {
    while (!table.ranges.empty() && table.ranges.back().is_like({})) table.ranges.pop_back();
  }
  const auto says = [](const RangeTable& table) {
    return std::tie(table.collective, table.chunks_of, table.ranks_per_node, table.ranges);
  };
  std::vector<RangeTable> kept;
  for (std::size_t at = 0; at < tables.size(); ++at) {
    const bool is_inner = at > 0 && at + 1 < tables.size();
    if (!is_inner || says(tables[at]) != says(tables[at - 1]) || says(tables[at]) != says(tables[at + 1]))
      kept.push_back(tables[at]);
  }
  tables = std::move(kept);
}

}  // namespace

Status add_table(Recorded& recorded, std::string_view text, const std::string& file) {
  if (text.starts_with("\ufeff")) text.remove_prefix(std::string_view("\ufeff").size());
  std::vector<std::string> header;
  std::size_t number = 0;
  bool has_rows = false;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    if (line.find_first_not_of(", ") == std::string::npos || line.starts_with('#')) continue;
    const std::vector<std::string> cells = cells_of(line);
    if (header.empty()) {
      header = cells;
      continue;
    }
    try {
      if (cells.size() != header.size())
        refuse_row("it has {} values, and the first line names {} columns", cells.size(), header.size());
      add_row(recorded, {header, cells});
    } catch (const std::invalid_argument& error) {
      return make_error(Fault::usage, "{}, line {}: {}", printable(file), number, error.what());
    }
    has_rows = true;
  }
  if (has_rows) return {};
  return make_error(Fault::usage,
                    "{}: it needs a line that names the columns, then one for each range, ending in LF or CRLF",
                    printable(file));
}

void compact(tuner::Profile& profile) {
  compact_tables(profile.choices);
  compact_tables(profile.chunks);
}

}  // namespace railyard::cli::tune
