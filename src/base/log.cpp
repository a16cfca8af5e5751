#include "base/log.hpp"

#include <atomic>
#include <cstdio>

#include "base/repeats.hpp"

namespace railyard::log {
namespace {

// How many messages of a kind pass in full. Information is asked for, and has a line for each registration.
constexpr std::uint64_t kWarningsOfAKind = 64;
constexpr std::uint64_t kNotesOfAKind = 4096;

std::atomic<Sink> current_sink{nullptr};
constinit Repeats logged;
constinit Repeats printed;

void write(Level level, Place place, const std::string& text) {
  const Sink sink = current_sink.load(std::memory_order_acquire);
  if (sink == nullptr) return;
  if (const auto note = logged.admit(text, level == Level::warning ? kWarningsOfAKind : kNotesOfAKind))
    sink(level, place, (text + *note).c_str());
}

void print(const std::string& text) {
  if (const auto note = printed.admit(text, kWarningsOfAKind))
    std::fprintf(stderr, "railyard: %s%s\n", text.c_str(), note->c_str());
}

}  // namespace

void set_sink(Sink sink) { current_sink.store(sink, std::memory_order_release); }

void forget_repeats() { logged.clear(); }

void info(const std::string& text, Place place) { write(Level::info, place, text); }

void registration(const std::string& text, Place place) { write(Level::registration, place, text); }

void warn(const std::string& text, Place place) { write(Level::warning, place, text); }

void alert(const std::string& text, Place place) {
  warn(text, place);
  print(text);
}

void notice(const std::string& text, Place place) {
  info(text, place);
  print(text);
}

}  // namespace railyard::log
