#include "base/log.hpp"

#include <atomic>
#include <cstdio>

namespace railyard::log {
namespace {

std::atomic<Sink> current_sink{nullptr};

void write(Level level, Place place, const std::string& text) {
  if (const Sink sink = current_sink.load(std::memory_order_acquire)) sink(level, place, text.c_str());
}

void print(const std::string& text) { std::fprintf(stderr, "railyard: %s\n", text.c_str()); }

}  // namespace

void set_sink(Sink sink) { current_sink.store(sink, std::memory_order_release); }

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
