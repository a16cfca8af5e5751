// Errors as values, sorted by whose fault they are.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "base/text.hpp"

namespace railyard {

enum class Fault : std::uint8_t {
  argument,  // One call had a bad argument.
  usage,     // The settings, or the two ends of a connection, do not fit together.
  system,    // This host or its fabric failed.
  remote,    // The peer is gone, unreachable or misbehaving.
};

struct Error {
  Fault fault;
  std::string text;  // What failed, where, and what to do.
};

// Never inlined, so that formatting stays out of the caller's hot code.
template <class... Values>
[[gnu::cold, gnu::noinline]] Error make_error(Fault fault, fmt::format_string<const Values&...> text,
                                              const Values&... values) {
  return {fault, fmt::format(text, values...)};
}

// Success, or an error.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  const Error& error() const { return *error_; }

  // For clean-up that carries on past a failure: the first error decides the fault, and no text is dropped.
  void also(const Status& later) {
    if (later) return;
    if (error_) {
      error_->text += "; " + later.error().text;
    } else {
      error_ = later.error();
    }
  }

 private:
  std::optional<Error> error_;
};

// A value, or an error.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : outcome_(std::move(value)) {}
  Result(Error error) : outcome_(std::move(error)) {}

  explicit operator bool() const { return outcome_.index() == 0; }
  T& operator*() { return std::get<T>(outcome_); }
  const T& operator*() const { return std::get<T>(outcome_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Error& error() const { return std::get<Error>(outcome_); }

 private:
  std::variant<T, Error> outcome_;
};

}  // namespace railyard
