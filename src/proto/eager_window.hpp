// The sender's record of messages that it sent with no advert in hand.
#pragma once

#include <array>
#include <cstdint>

#include "wire/packet.hpp"

namespace railyard::proto {

// Such a message fills the oldest free buffer with its tag, whose advert may be on its way to us. The window knows
// which adverts are thus spoken for, and how many more messages the receiver has room to park.
class EagerWindow {
 public:
  void open(unsigned size) { size_ = size; }
  unsigned size() const { return size_; }
  bool has_room() const { return sent_ - delivered_ < size_; }
  bool is_all_seen() const { return seen_ == sent_; }

  void add(std::uint32_t tag) { entry(sent_++) = {tag, false}; }

  // Takes the receiver's counters. False if they go back, or count what was never sent.
  bool update(std::uint32_t seen, std::uint32_t delivered) {
    if (seen == seen_ && delivered == delivered_) return true;
    if (seen - seen_ > sent_ - seen_ || delivered - delivered_ > seen - delivered_) [[unlikely]] {
      return false;
    }
    seen_ = seen;
    delivered_ = delivered;
    return true;
  }

  // The same where both counters are equal, and only their low bits are known.
  bool update(std::uint8_t low) {
    const std::uint32_t both = delivered_ + static_cast<std::uint8_t>(low - delivered_);
    return update(both, both);
  }

  // Whether a message that the receiver had not seen when it advertised a buffer with this tag will fill that buffer.
  bool claims(std::uint32_t tag) {
    for (std::uint32_t number = seen_; number != sent_; ++number) {
      if (Entry& message = entry(number); message.tag == tag && !message.has_buffer) return message.has_buffer = true;
    }
    return false;
  }

 private:
  struct Entry {
    std::uint32_t tag;
    bool has_buffer;
  };

  Entry& entry(std::uint32_t number) { return entries_[number % wire::kMaxEagerWindow]; }

  unsigned size_ = 0;
  std::uint32_t sent_ = wire::kFirstSerial;
  std::uint32_t seen_ = wire::kFirstSerial;
  std::uint32_t delivered_ = wire::kFirstSerial;
  std::array<Entry, wire::kMaxEagerWindow> entries_{};
};

}  // namespace railyard::proto
