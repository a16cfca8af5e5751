#include "railyard/common/typed.hpp"

#include <algorithm>

namespace railyard::cli {
namespace {

// Without spaces, a plus sign, or commas that part thousands.
std::string bare_number(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::vector<std::string> groups = split(text, ',');
  const auto digits_in = [](const std::string& group) {
    return std::min(group.find_first_not_of("0123456789"), group.size());
  };
  for (std::size_t at = 1; at < groups.size(); ++at) {
    const std::string& before = groups[at - 1];
    if (digits_in(groups[at]) != 3 || !parse_number<unsigned>(before) || before.size() > 3) return std::string(text);
  }
  return groups.size() > 1 && (text.starts_with('0') || text.find(", ") != std::string_view::npos) ? std::string(text)
                                                                                                   : join(groups, "");
}

}  // namespace

Result<std::int64_t> read_integer(std::string_view text, std::int64_t least, std::int64_t most) {
  const auto number = parse_number<std::int64_t>(bare_number(text));
  if (number && *number >= least && *number <= most) return *number;
  return make_error(Fault::argument, "\"{}\" is not a whole number from {} to {}", printable(text), least, most);
}

Result<double> read_number(std::string_view text, double least, double most) {
  const auto number = parse_number<double>(bare_number(text));
  if (number && *number >= least && *number <= most) return *number;
  return make_error(Fault::argument, "\"{}\" is not a number from {:g} to {:g}", printable(text), least, most);
}

Result<double> read_seconds(std::string_view text, double least, double most) {
  const auto seconds = parse_seconds(bare_number(text));
  if (seconds && *seconds >= least && *seconds <= most) return *seconds;
  return make_error(Fault::argument, "\"{}\" is not a number from {:g} to {:g} of seconds, or such a time as 90s or 5m",
                    printable(text), least, most);
}

Result<std::vector<std::uint64_t>> read_sizes(std::string_view text) {
  const std::string bare = bare_number(text);
  const bool has_thousands = text.find(',') != std::string_view::npos && bare.find(',') == std::string::npos;
  // Nobody starts a size in a list with a zero.
  if (has_thousands && text.find(",0") == std::string_view::npos) {
    return make_error(Fault::argument, "\"{}\" has two meanings. Write {} for one size, or {} for several",
                      printable(text), printable(bare), printable(join(split(text, ','), " ")));
  }
  if (bare.find(",0") != std::string::npos)
    return make_error(Fault::argument, "\"{}\" has commas in sizes and between them. Part them by spaces",
                      printable(text));
  std::vector<std::uint64_t> sizes;
  for (const std::string& part : split(bare, ',')) {
    const std::int64_t bytes = parse_size(part).value_or(-1);
    if (bytes < 0) return make_error(Fault::argument, "\"{}\" is not a size like 4096, 64k or 1.5G", printable(part));
    sizes.push_back(bytes);
  }
  return sizes;
}

std::string read_instance_type(std::string_view text) {
  constexpr std::string_view kSageMaker = "ml.";
  text = trim(text);
  if (same_ignoring_case(text.substr(0, kSageMaker.size()), kSageMaker)) text.remove_prefix(kSageMaker.size());
  return std::string(text);
}

}  // namespace railyard::cli
