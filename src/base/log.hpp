// Logging, to a sink that the plugin points at NCCL's logger. Messages that repeat are thinned out (repeats.hpp), so
// no caller needs to.
#pragma once

#include <string>

namespace railyard::log {

enum class Level { warning, info, registration };

struct Place {
  const char* file;
  int line;
  static constexpr Place here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

using Sink = void (*)(Level level, Place place, const char* text);

// With no sink, messages are dropped.
void set_sink(Sink sink);

// What the sink has had no longer counts as repeats. What standard error has had does.
void forget_repeats();

void info(const std::string& text, Place place = Place::here());
void registration(const std::string& text, Place place = Place::here());  // Information about registered memory.
void warn(const std::string& text, Place place = Place::here());

// A warning that also goes to standard error, for what a user must see although NCCL hides warnings by default.
void alert(const std::string& text, Place place = Place::here());
// Information that also goes to standard error, as it ends what an alert began.
void notice(const std::string& text, Place place = Place::here());

}  // namespace railyard::log
