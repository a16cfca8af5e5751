#include "softefa/device/faults.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "softefa/device/sysfs.hpp"

namespace softefa {
namespace {

[[noreturn]] void refuse_part(const std::string& part, const char* wanted) {
  throw std::invalid_argument(fmt::format("\"{}\" is not {}. See softefa --help", railyard::printable(part), wanted));
}

double positive(const std::string& text) {
  const double number = railyard::parse_number<double>(text).value_or(0);
  if (!(number > 0 && number < 1e9)) refuse_part(text, "a number above 0");
  return number;
}

std::uint64_t amount(const std::string& text) {
  const std::int64_t number = railyard::parse_size(text).value_or(-1);
  if (number < 0) refuse_part(text, "a whole number");
  return number;
}

std::span<Nic> nics_named(const std::string& text, Objects& objects) {
  if (railyard::same_ignoring_case(text, "all")) return objects.nics;
  const std::vector<std::string> parts = railyard::split(text, '/');
  const std::uint64_t host = parts.size() > 1 ? amount(parts[0]) : 0;
  if (host >= kHosts || parts.size() > 2) refuse_part(text, "a NIC of hosts 0 to 7");
  const auto own = std::span(objects.nics).subspan(host * objects.nics_per_host(), objects.nics_per_host());
  const auto named = static_cast<std::size_t>(std::ranges::find(own, parts.back(), &Nic::name) - own.begin());
  const std::size_t number = railyard::parse_number<std::size_t>(parts.back()).value_or(named);
  if (number >= own.size()) refuse_part(text, "a NIC of this machine");
  return own.subspan(number, 1);
}

std::function<void(Nic&)> change_to_nic(const std::string& kind, std::span<const std::string> more) {
  if (kind == "SLOW" && more.size() == 1)
    return [rate = positive(more[0]) * 1e6](Nic& nic) { nic.bytes_per_second = rate; };
  if (!more.empty()) return nullptr;
  if (kind == "DEAD") return [](Nic& nic) { nic.health = Nic::Health::dead; };
  if (kind == "SILENT") return [](Nic& nic) { nic.health = Nic::Health::silent; };
  if (kind == "LATE-WRITE") return [](Nic& nic) { ++nic.late_writes; };
  if (kind == "TWICE") return [](Nic& nic) { nic.places_twice = true; };
  if (kind == "GHOST") return [](Nic& nic) { nic.has_ghosts = true; };
  if (kind == "LAG") return [](Nic& nic) { nic.lags = true; };
  if (kind == "NO-PEER-MEMORY") return [](Nic& nic) { nic.refused_memory.insert(MemoryKind::peer_memory); };
  if (kind == "NO-DMABUF") return [](Nic& nic) { nic.refused_memory.insert(MemoryKind::dmabuf); };
  if (kind != "HEAL") return nullptr;
  return [](Nic& nic) {
    nic.health = Nic::Health::good;
    nic.bytes_per_second = nic.late_writes = 0;
    nic.places_twice = nic.has_ghosts = nic.lags = false;
    nic.refused_memory.clear();
  };
}

}  // namespace

Fault parse_fault(const std::string& text, const FaultTargets& targets) {
  Objects& objects = targets.objects;
  const std::vector<std::string> halves = railyard::split(text, '@');
  const std::chrono::duration<double> seconds(halves.size() == 2 ? positive(halves[1]) : 0);
  const auto delay = std::chrono::duration_cast<Clock::duration>(seconds);
  const std::vector<std::string> words = railyard::split(halves[0], ':');
  const std::string kind = railyard::upper(words[0]);

  if (words.size() == 1 && (kind == "DROP-ALL" || kind == "ALLOW-ALL")) {
    return {delay, [&wire = targets.wire, drops = kind == "DROP-ALL"] { wire.drops_all = drops; }};
  }
  if (words.size() == 1 && kind == "FOREIGN-DEVICE")
    return {delay, [folder = targets.folder] { add_foreign_device(folder); }};
  if (words.size() < 2 || halves.size() > 2) refuse_part(text, "a fault");
  if (const auto change = change_to_nic(kind, std::span(words).subspan(2))) {
    return {delay, [change, nics = nics_named(words[1], objects)] { std::ranges::for_each(nics, change); }};
  }
  if (words.size() == 2 && kind == "KILL")
    return {delay, [kill = targets.kill, number = amount(words[1])] { kill(number); }};
  if (words.size() == 2 && kind == "SLOW-HANDLES")
    return {delay, [&objects, time = std::chrono::milliseconds(amount(words[1]))] { objects.time_for_handle = time; }};
  Limits& limits = objects.limits;
  for (const auto& [name, limit] : {std::pair{"LOCKED-MEMORY", &limits.locked_bytes},
                                    {"REGISTRATIONS", &limits.registrations},
                                    {"ENDPOINTS", &limits.endpoints},
                                    {"HANDLES", &limits.handles}}) {
    if (words.size() == 2 && kind == name) return {delay, [limit = limit, most = amount(words[1])] { *limit = most; }};
  }
  refuse_part(text, "a fault");
}

}  // namespace softefa
