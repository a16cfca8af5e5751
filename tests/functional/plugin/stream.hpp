// Checked traffic that goes on until it is told to end. It uses a few buffers over and over, as NCCL does, so that a
// write that lands late spoils one.
#pragma once

#include <array>
#include <chrono>
#include <deque>

#include "fixture.hpp"
#include "support/pattern.hpp"

namespace railyard::test {

class Stream {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr std::size_t kRoom = 512 << 10;
  static constexpr std::array<std::size_t, 7> kSizes{kRoom, 24, kRoom, 300000, 0, 4096, 70000};

  Stream(Scope& scope, const Link& link)
      : link_(link), source_(scope, link.send, kBuffers * kRoom), target_(scope, link.receive, kBuffers * kRoom) {
    edit(link.receive.memory, target_.bytes, wipe);
  }

  // True once both ends have ended theirs.
  bool step() {
    send();
    receive();
    return has_sent_last_ && sends_.empty() && has_received_last_;
  }

  void end() { ends_ = true; }
  bool has_peer_ended() const { return has_received_last_; }
  std::size_t received() const { return received_; }
  // The longest time without a message since the last call.
  Clock::duration take_longest_stall() { return std::exchange(longest_stall_, {}); }

 private:
  static constexpr std::size_t kDepth = 4;
  static constexpr std::size_t kBuffers = 2 * kDepth;
  static constexpr std::size_t kLastSize = 1;
  static constexpr std::byte kWiped{0xee};

  static void wipe(std::span<std::byte> bytes) { fill_with(bytes, kWiped); }
  static std::size_t size_of(std::size_t number) { return kSizes[number % kSizes.size()]; }
  static std::size_t offset_of(std::size_t number) { return number % kBuffers * kRoom; }

  void send() {
    for (bool done = true; done && !sends_.empty();) {
      int size = 0;
      check(link_.send.net->test(sends_.front(), done, &size), "test");
      if (done) sends_.pop_front();
    }
    if (has_sent_last_ || sends_.size() == kDepth) return;
    if (!next_size_) {
      next_size_ = ends_ ? kLastSize : size_of(sent_);
      edit(link_.send.memory, source_.bytes.subspan(offset_of(sent_), *next_size_),
           [&](std::span<std::byte> bytes) { fill_pattern(bytes, sent_); });
    }
    void* request = nullptr;
    check(link_.send.net->isend(link_.send.pointer, source_.slot(offset_of(sent_), *next_size_), request), "isend");
    if (request == nullptr) return;
    sends_.push_back(request);
    ++sent_;
    has_sent_last_ = std::exchange(next_size_, std::nullopt) == kLastSize;
  }

  void receive() {
    if (has_received_last_) return;
    while (receives_.size() < kDepth) {
      const std::size_t offset = offset_of(received_ + receives_.size());
      inspect(link_.receive.memory, target_.bytes.subspan(offset, kRoom), [&](std::span<const std::byte> bytes) {
        if (!is_filled_with(bytes, kWiped))
          throw std::runtime_error("a buffer was written after its receive had ended");
      });
      receives_.push_back(post_receive(link_.receive, target_.slot(offset, kRoom)));
    }
    bool done = false;
    int size = 0;
    check(link_.receive.net->test(receives_.front(), done, &size), "test");
    if (!done) return;
    receives_.pop_front();
    take(static_cast<std::size_t>(size));
  }

  void take(std::size_t size) {
    const Slot slot = target_.slot(offset_of(received_), size);
    if (link_.receive.memory != Memory::host) flush(link_.receive, {&slot, 1});
    has_received_last_ = size == kLastSize;
    const std::span bytes = target_.bytes.subspan(offset_of(received_), size);
    inspect(link_.receive.memory, bytes, [&](std::span<const std::byte> landed) {
      if ((size != size_of(received_) && !has_received_last_) || first_mismatch(landed, received_) != size)
        throw std::runtime_error(fmt::format("message {} is wrong", received_));
    });
    edit(link_.receive.memory, bytes, wipe);
    ++received_;
    const Clock::time_point now = Clock::now();
    longest_stall_ = std::max(longest_stall_, now - std::exchange(last_arrival_, now));
  }

  Link link_;
  Region source_;
  Region target_;
  std::deque<void*> sends_;
  std::deque<void*> receives_;
  std::optional<std::size_t> next_size_;
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  bool ends_ = false;
  bool has_sent_last_ = false;
  bool has_received_last_ = false;
  Clock::time_point last_arrival_ = Clock::now();
  Clock::duration longest_stall_{};
};

}  // namespace railyard::test
