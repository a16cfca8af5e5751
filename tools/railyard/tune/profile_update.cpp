#include "railyard/tune/profile_update.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "tuner/profile_file.hpp"
#include "tuner/profile_text.hpp"

// The TOML library keeps no comments, so this works on lines.
namespace railyard::cli::tune {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// From a heading up to the next, without line ends. The first of a text has the keys that come before any heading.
using Section = std::vector<std::string>;

// In capitals, and without quotes or brackets.
std::string name_in(std::string text) {
  std::erase_if(text, [](char letter) { return std::string_view("[]\"' \t").find(letter) != std::string_view::npos; });
  return upper(text);
}

std::string code_of(const std::string& line) { return std::string(trim(line.substr(0, line.find('#')))); }
std::string key_of(const std::string& line) { return name_in(split(code_of(line), '=')[0]); }
std::string table_name(const Section& section) { return name_in(code_of(section[0])); }

// A row of an array starts with a bracket too.
bool is_heading(const std::string& line) {
  const std::string name = name_in(code_of(line));
  return code_of(line).starts_with('[') && !name.empty() && name[0] >= 'A' && name.find(',') == std::string::npos;
}

std::vector<Section> sections_of(std::string_view text) {
  std::vector<Section> sections(1);
  while (!text.empty()) {
    std::string line(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.pop_back();
    if (is_heading(line)) sections.emplace_back();
    sections.back().push_back(std::move(line));
  }
  return sections;
}

// The same for two tables if a profile can hold only one of them. Empty for the tables that no fit writes.
std::string identity_of(const Section& section) {
  std::string name = table_name(section);
  if (name == "RAILS") return name;
  const auto alone = tuner::parse_profile(fmt::format("version = 1\n{}\n", join(section, "\n")), "");
  const auto text_of = [&](const auto& table) {
    return fmt::format("{} {} {}", name, tuner::name(table.collective), table.candidate.text());
  };
  if (alone && !alone->curves.empty()) return text_of(alone->curves[0]);
  if (!alone || alone->measured.empty()) return "";
  const tuner::Series& series = alone->measured[0];
  return fmt::format("{} {} {}", text_of(series), series.job.text(), series.channels);
}

Section::const_iterator end_of_code(const Section& section) {
  return std::find_if(section.rbegin(), section.rend(), [](const auto& line) { return !code_of(line).empty(); }).base();
}

void keep_comment(const std::string& line, Section& section) {
  if (const std::size_t mark = line.find('#'); mark != std::string::npos) section.push_back(line.substr(mark));
}

void append(std::vector<Section>& sections, const Section& table) {
  if (!sections.back().back().empty()) sections.back().emplace_back();
  sections.emplace_back(table.begin(), end_of_code(table));
  // To TOML, [[Model]] and [[model]] are two arrays.
  sections.back()[0] = code_of(std::find_if(sections.begin() + 1, sections.end(), [&](const Section& other) {
                                 return table_name(other) == table_name(table);
                               })->front());
}

// Tables can also be values, as in `model = [{...}]`, and TOML lets none be added to those. They get headings.
void unfold(std::vector<Section>& sections, const tuner::Profile& profile) {
  Section keys;
  std::set<std::string> names;
  int depth = 0;
  for (const std::string& line : sections[0]) {
    const std::string name = split(key_of(line), '.')[0];
    if (depth == 0 && !is_one_of(name, "rails,model,measured")) {
      keys.push_back(line);
      continue;
    }
    if (depth == 0) names.insert(name);
    for (const char letter : code_of(line)) depth += letter == '[' ? 1 : letter == ']' ? -1 : 0;
    keep_comment(line, keys);
  }
  sections[0] = keys;
  for (const Section& table : sections_of(tuner::profile_text(profile))) {
    if (names.contains(table_name(table))) append(sections, table);
  }
}

// The comments among the old lines move up under the heading. Those after them are about what follows.
Section replaced(const Section& old, const Section& fresh) {
  Section section{old[0]};
  for (const std::string& line : std::span(old.begin() + 1, end_of_code(old))) keep_comment(line, section);
  section.insert(section.end(), fresh.begin() + 1, end_of_code(fresh));
  section.insert(section.end(), end_of_code(old), old.end());
  return section;
}

void set_keys(Section& keys, const Section& fresh) {
  auto after = keys.end();
  for (const std::string& line : std::span(fresh.begin(), end_of_code(fresh))) {
    const auto old = std::ranges::find(keys, key_of(line), key_of);
    if (old == keys.end()) {
      after = keys.insert(after, line) + 1;
      continue;
    }
    *old = line + old->substr(old->find_last_not_of(" \t", old->find('#') - 1) + 1);
    after = old + 1;
  }
}

}  // namespace

std::string updated_profile(const std::string& text, const tuner::Profile& learnt) {
  const std::size_t start = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0;
  std::vector<Section> sections = sections_of(std::string_view(text).substr(start));
  const std::vector<Section> fresh = sections_of(tuner::profile_text(learnt));
  set_keys(sections[0], fresh[0]);
  if (const auto earlier = tuner::parse_profile(text, "")) unfold(sections, *earlier);

  std::vector<std::string> identities{""};
  std::transform(sections.begin() + 1, sections.end(), std::back_inserter(identities), identity_of);
  for (const Section& table : std::span(fresh).subspan(1)) {
    if (const auto like = std::ranges::find(identities, identity_of(table)); like != identities.end()) {
      Section& old = sections[like - identities.begin()];
      old = replaced(old, table);
    } else {
      append(sections, table);
    }
  }

  const char* line_end = text.find("\r\n") == std::string::npos ? "\n" : "\r\n";
  std::string updated = text.substr(0, start);
  for (const Section& section : sections) updated += join(section, line_end) + line_end;
  return updated;
}

}  // namespace railyard::cli::tune
