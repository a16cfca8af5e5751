#include "base/environment.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace railyard::environment {
namespace {

// Published arrays are never freed, since a reader may hold one for any length of time.
struct Published {
  std::string entry;
  std::vector<char*> array;
  Published* earlier = nullptr;
};
std::atomic<Published*> latest{nullptr};

char** current() { return std::atomic_ref(environ).load(std::memory_order_acquire); }

}  // namespace

std::vector<std::string> entries() {
  std::vector<std::string> all;
  for (char** entry = current(); entry != nullptr && *entry != nullptr; ++entry) all.emplace_back(*entry);
  return all;
}

std::optional<std::string> get(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

void set(const std::string& name, const std::string& value) {
  const std::string prefix = name + "=";
  auto* next = new Published{prefix + value, {}};
  next->earlier = latest.exchange(next);
  for (char** entry = current(); entry != nullptr && *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with(prefix)) next->array.push_back(*entry);
  }
  next->array.push_back(next->entry.data());
  next->array.push_back(nullptr);
  std::atomic_ref(environ).store(next->array.data(), std::memory_order_release);
}

}  // namespace railyard::environment
