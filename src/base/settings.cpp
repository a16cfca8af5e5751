#include "base/settings.hpp"

#include <algorithm>
#include <optional>

namespace railyard {
namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

// Environment files, unlike shells, leave quotes and carriage returns in a value.
std::string_view unwrap(std::string_view value) {
  value = trim(value);
  const bool quoted = value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'');
  return quoted ? trim(value.substr(1, value.size() - 2)) : value;
}

std::optional<bool> parse(const Setting::Flag& /*type*/, std::string_view text) { return parse_flag(text); }

std::optional<std::int64_t> parse(const Setting::Integer& type, std::string_view text) {
  const auto value = parse_size(text);
  return value && *value >= type.least && *value <= type.most ? value : std::nullopt;
}

std::optional<double> parse(const Setting::Real& type, std::string_view text) {
  const auto number = parse_number<double>(text);
  return number && *number >= type.least && *number <= type.most ? number : std::nullopt;
}

std::optional<std::string> parse(const Setting::Text& /*type*/, std::string_view text) { return std::string(text); }

std::optional<std::string> parse(const Setting::Choice& type, std::string_view text) {
  return is_one_of(text, type.words) ? std::optional(upper(text)) : std::nullopt;
}

bool assign(const Setting& setting, std::string_view text, Settings& values) {
  return std::visit(
      [&](const auto& type) {
        const auto value = parse(type, text);
        if (value && type.member != nullptr) values.*type.member = *value;
        return value.has_value();
      },
      setting.type);
}

std::string full_name(const Setting& setting) { return concat(kSettingPrefix, setting.name); }

std::string with_unit(std::int64_t number) {
  for (const auto& [shift, suffix] : {std::pair{30, "g"}, {20, "m"}, {10, "k"}}) {
    if (number > 0 && number % (std::int64_t{1} << shift) == 0) return concat(number >> shift, suffix);
  }
  return concat(number);
}

void read_variable(const std::string& name, std::string_view value, LoadedSettings& loaded) {
  const auto table = all_settings();
  const auto setting = std::ranges::find(table, upper(trim(name)), full_name);
  if (setting == table.end()) {
    std::vector<std::string> names;
    std::ranges::transform(table, std::back_inserter(names), full_name);
    loaded.warnings.push_back(
        concat(printable(name), " is not a setting and is ignored. The nearest one is ", nearest(name, names), "."));
    return;
  }
  if (name != full_name(*setting)) loaded.warnings.push_back(concat(name, " is read as ", full_name(*setting), "."));
  if (!assign(*setting, unwrap(value), loaded.values)) {
    loaded.status.also(make_error(Fault::usage, name, "=\"", printable(value), "\" is not valid: give ",
                                  setting->allowed(), ", or unset it"));
  } else if (setting->has_effect()) {
    loaded.changed.push_back(concat(full_name(*setting), "=", printable(unwrap(value))));
  } else {
    loaded.ignored.push_back(full_name(*setting));
  }
}

}  // namespace

bool Setting::has_effect() const {
  return std::visit([](const auto& of) { return of.member != nullptr; }, type);
}

std::string Setting::allowed() const {
  return std::visit(Overloaded{[](const Flag&) { return concat("0 or 1 (also false/true, no/yes, off/on)"); },
                               [](const Integer& of) {
                                 return concat("an integer from ", with_unit(of.least), " to ", with_unit(of.most));
                               },
                               [](const Real& of) { return concat("a number from ", of.least, " to ", of.most); },
                               [](const Text&) { return concat("text"); },
                               [](const Choice& of) { return concat("one of ", join(split(of.words, ','), ", ")); }},
                    type);
}

bool LoadedSettings::has(std::string_view name) const {
  return std::ranges::any_of(
      changed, [&](const std::string& entry) { return entry.starts_with(concat(kSettingPrefix, name, "=")); });
}

LoadedSettings load_settings(const std::vector<std::string>& environment) {
  LoadedSettings loaded;
  for (const Setting& setting : all_settings()) assign(setting, setting.default_value, loaded.values);

  // Descending order puts a name in capitals after its other spellings, so that it wins.
  std::vector<std::string> entries = environment;
  std::ranges::sort(entries, std::greater{});
  for (const std::string& entry : entries) {
    const std::size_t equals = entry.find('=');
    if (equals == std::string::npos || !upper(trim(entry)).starts_with(kSettingPrefix)) continue;
    read_variable(entry.substr(0, equals), std::string_view(entry).substr(equals + 1), loaded);
  }
  std::ranges::sort(loaded.changed);
  return loaded;
}

}  // namespace railyard
