// A process's connection to the device.
#pragma once

#include <string>
#include <string_view>

#include "softefa/interface.hpp"

namespace softefa {

// The folder of the `softefa` command that this process descends from, or null.
const char* folder();

// Null if there is no device to reach.
Board* board();

template <class T>
Ring<T>* ring_at(std::uint64_t offset) {
  return reinterpret_cast<Ring<T>*>(reinterpret_cast<std::byte*>(board()) + offset);
}

// Sets errno too, if the device refuses.
Reply call(const Request& request, int descriptor = -1);

// Throws if the device does not know the fault.
void inject(std::string_view fault);

// Has the device look at the rings.
void ring_doorbell();

}  // namespace softefa
