// Bounds what repeated events put in a log.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace railyard::log {

// Counts messages twice: by their text, and by their kind, which is the text without its numbers. Past an allowance,
// either count lets a message through only when it has doubled. It takes no lock, so it is safe after a fork.
class Repeats {
 public:
  static constexpr std::uint64_t kSameText = 16;

  // Nothing if the message is to be left out. Otherwise what to append to it, which is mostly empty.
  std::optional<std::string> admit(std::string_view text, std::uint64_t same_kind);
  void clear();

 private:
  struct Text {
    std::atomic<std::size_t> hash;
    std::atomic<std::uint64_t> count;
  };

  // A text evicts another that has its place. Kinds share a place and its count, so that nothing escapes the bound.
  std::array<Text, 1024> texts_{};
  std::array<std::atomic<std::uint64_t>, 4096> kinds_{};
};

}  // namespace railyard::log
