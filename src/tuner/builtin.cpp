#include "tuner/builtin.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>

#include "platform/instances.hpp"
#include "tuner/profile_file.hpp"
#include "tuner/profile_text.hpp"

namespace railyard::tuner {
namespace {

struct BuiltinFile {
  std::string_view name;
  const char* text;
};

constexpr BuiltinFile kFiles[] = {
#include "src/tuner/builtin_files.inc"
};

Profile parse_builtin(std::string_view name) {
  Result<Profile> profile = parse_profile(std::ranges::find(kFiles, name, &BuiltinFile::name)->text, std::string(name));
  if (!profile) throw std::logic_error("the built-in " + profile.error().text);
  return std::move(*profile);
}

const Builtin& builtin_named(const std::string& name) {
  struct Cache {
    std::mutex mutex;
    std::map<std::string, Builtin> parsed;
  };
  static Cache& cache = *new Cache;  // NCCL's threads can outlive the destructors of static objects.

  const std::lock_guard lock(cache.mutex);
  if (const auto found = cache.parsed.find(name); found != cache.parsed.end()) return found->second;
  Profile profile = parse_builtin(name);
  // A file that names a product stands for that one.
  if (!profile.product.empty()) profile = parse_builtin(profile.product);
  const std::uint64_t hash = profile_hash(profile);
  return cache.parsed[name] = {std::move(profile), hash};
}

}  // namespace

std::string builtin_family(std::string_view product) {
  const platform::Instance* instance = platform::find_instance(product);
  const bool has_file = instance != nullptr && std::ranges::count(kFiles, instance->family, &BuiltinFile::name) != 0;
  return has_file ? std::string(instance->family) : "";
}

const Builtin* find_builtin(std::string_view product) {
  const std::string family = builtin_family(product);
  return family.empty() ? nullptr : &builtin_named(family);
}

std::optional<Profile> builtin_profile(std::string_view product) {
  const Builtin* builtin = find_builtin(product);
  return builtin == nullptr ? std::nullopt : std::optional(builtin->profile);
}

std::string builtin_families() {
  std::vector<std::string> families;
  for (const BuiltinFile& file : kFiles) {
    if (platform::find_instance(file.name) != nullptr) families.emplace_back(file.name);
  }
  return join(families, ", ");
}

const Builtin& tcp_builtin() { return builtin_named("tcp"); }

const Profile& generic_profile() { return builtin_named("generic").profile; }

}  // namespace railyard::tuner
