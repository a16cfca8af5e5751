// Clean-up that neither hides an earlier error nor loses one of its own.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "support/net.hpp"

namespace railyard::test {

class Scope {
 public:
  // Runs `body`, then all that it deferred, last first, whatever fails. Throws every error, in the order they came.
  static void run(const std::function<void(Scope&)>& body) {
    Scope scope;
    scope.attempt("", [&] { body(scope); });
    for (; !scope.deferred_.empty(); scope.deferred_.pop_back()) scope.attempt("in clean-up: ", scope.deferred_.back());
    if (!scope.errors_.empty()) throw std::runtime_error(join(scope.errors_, "\n  then "));
  }

  void defer(const char* call, std::function<nccl::Result()> step) {
    deferred_.emplace_back([call, step = std::move(step)] { check(step(), call); });
  }

 private:
  void attempt(const char* when, const std::function<void()>& step) {
    try {
      step();
    } catch (const std::exception& error) {
      errors_.push_back(fmt::format("{}{}", when, error.what()));
    }
  }

  std::vector<std::function<void()>> deferred_;
  std::vector<std::string> errors_;
};

}  // namespace railyard::test
