// A C library that is loaded at run time. A derived class has a member for each of its functions.
#pragma once

#include <dlfcn.h>

#include <string>

namespace railyard::gpu {

class Library {
 public:
  // Never unloaded: its threads and mappings outlive any owner.
  explicit Library(const char* file) : library(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {}

  void* const library;
  std::string missing;  // A function that it lacks.

 protected:
  template <class... Arguments>
  using Call = int (*)(Arguments...);

  // Converts to whichever function its user wants.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  Symbol find_optional(const char* name) const { return {library == nullptr ? nullptr : dlsym(library, name)}; }
  Symbol find(const char* name) {
    const Symbol symbol = find_optional(name);
    if (symbol.address == nullptr) missing = name;
    return symbol;
  }
};

}  // namespace railyard::gpu
