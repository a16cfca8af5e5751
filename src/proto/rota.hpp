// Which rails a waiting caller reads. The longer nothing has come, the less often it reads any but its connection's
// own, which brings that connection's packets and small writes. Sets of rails have a bit for each.
#pragma once

#include <cstdint>

#include "proto/fabric.hpp"

namespace railyard::proto {

class Rota {
 public:
  // After this many passes that found nothing, one call in `kCallsPerLook` reads another rail. What that adds to a wait
  // is under a twentieth of it.
  static constexpr std::uint64_t kLull = 1024;
  static constexpr std::uint64_t kCallsPerLook = 16;

  // Where the CPU moves the bytes, a rail that is not read stands still.
  explicit Rota(const FabricTraits& traits)
      : open_((1U << traits.rails) - 1),
        step_(traits.rails > 2 && !traits.moves_bytes_in_software && !traits.has_separate_sinks ? 1 : 0) {}

  unsigned all() const { return open_; }
  void close() { open_ = empty_passes_ = step_ = 0; }

  void note_empty_pass() { empty_passes_ += step_; }
  void note_completions() { empty_passes_ = 0; }
  bool is_quiet() const { return empty_passes_ != 0; }

  // For each call while it `is_quiet`.
  bool home_will_do() const { return empty_passes_ > kLull && empty_passes_ % kCallsPerLook != 0; }

  // The home rail, and each of the others in turn.
  unsigned with_another(unsigned home_rail) {
    const unsigned home = 1U << home_rail;
    const unsigned others = open_ & ~home;
    unread_ &= others;
    if (unread_ == 0) unread_ = others;
    const unsigned next = unread_ & -unread_;
    unread_ ^= next;
    return home | next;
  }

 private:
  unsigned open_;
  unsigned unread_ = 0;
  std::uint64_t empty_passes_ = 0;
  std::uint64_t step_;
};

}  // namespace railyard::proto
