// `railyard tune import`.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "railyard/common/output.hpp"
#include "railyard/tune/choice_fit.hpp"
#include "railyard/tune/choice_table.hpp"
#include "railyard/tune/tune.hpp"
#include "tuner/builtin.hpp"
#include "tuner/profile_file.hpp"
#include "tuner/profile_text.hpp"

namespace railyard::cli::tune {
namespace {

constexpr std::size_t kLargestTable = 4 << 20;

// The checksum shows whether anyone has edited the rest of the file since.
std::string heading_of(std::string_view rest) {
  return fmt::format("# Written by `railyard tune import`, with the checksum {}.\n", hash_text(tuner::text_hash(rest)));
}

Status check_replaceable(const std::string& file) {
  std::error_code ignored;
  if (!std::filesystem::exists(file, ignored)) return {};
  const auto text = read_file(file, kLargestTable);
  if (!text) return text.error();
  if (text->starts_with(heading_of(text->substr(text->find('\n') + 1)))) return {};
  return make_error(Fault::usage,
                    "{} is not as an import left it, so it is not overwritten. Remove it, or give another -o",
                    printable(file));
}

struct Imported {
  std::string platform;
  std::string file;
  std::string text;
  std::optional<double> agreement_before;
  std::optional<double> agreement;
};

Result<Imported> import_platform(const ImportOptions& options, const std::string& platform, tuner::Profile recorded) {
  const std::string file = std::filesystem::path(options.folder) / (platform + ".toml");
  if (Status replaceable = check_replaceable(file); !replaceable) return replaceable.error();
  Result<tuner::Profile> profile =
      options.starts.empty() ? tuner::generic_profile()
                             : tuner::read_profile(std::filesystem::path(options.starts) / (platform + ".toml"));
  if (!profile) return profile.error();
  compact(recorded);
  profile->version = tuner::kProfileVersion;
  profile->rails = profile->rails.value_or(tuner::Rails{});
  profile->choices = std::move(recorded.choices);
  profile->chunks = std::move(recorded.chunks);
  const auto agreement_before = model_agreement(*profile);
  fit_to_choices(*profile);
  const std::string text = tuner::profile_text(*profile);
  return Imported{platform, file, heading_of(text) + text, agreement_before, model_agreement(*profile)};
}

}  // namespace

Status run_import(const ImportOptions& options) {
  Recorded recorded;
  for (const std::string& table : options.tables) {
    const auto text = read_file(table, kLargestTable);
    if (!text) return text.error();
    if (Status added = add_table(recorded, *text, table); !added) return added;
  }
  std::vector<Imported> all;
  for (auto& [platform, tables] : recorded) {
    auto imported = import_platform(options, platform, std::move(tables));
    if (!imported) return imported.error();
    all.push_back(std::move(*imported));
  }

  std::error_code told_by_the_write;
  std::filesystem::create_directories(options.folder, told_by_the_write);
  Json profiles = Json::array();
  for (const Imported& one : all) {
    if (Status written = replace_file(one.file, one.text); !written) return written;
    profiles.push_back({{"platform", one.platform},
                        {"file", one.file},
                        {"model_agreement", one.agreement ? Json(*one.agreement) : Json()}});
    if (options.json) continue;
    fmt::print("{}: {}\n", printable(one.file),
               one.agreement
                   ? fmt::format("the model alone makes {:.1f}% of the choices, and made {:.1f}% before the fit",
                                 100 * *one.agreement, 100 * one.agreement_before.value_or(0))
                   : "it has no model, as no choice spans the sizes that a fit samples");
  }
  if (options.json) print({{"ok", true}, {"profiles", profiles}});
  return {};
}

}  // namespace railyard::cli::tune
