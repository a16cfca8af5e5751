// No repeated event fills a log, and none hides another.
#include "base/log.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <vector>

#include "base/text.hpp"

namespace railyard {
namespace {

using testing::HasSubstr;

class Log : public testing::Test {
 protected:
  static constexpr int kFlood = 20000;

  void SetUp() override {
    lines.clear();
    log::forget_repeats();
    log::set_sink([](log::Level, log::Place, const char* text) { lines.emplace_back(text); });
  }
  void TearDown() override { log::set_sink(nullptr); }

  static inline std::vector<std::string> lines;
};

TEST_F(Log, ThinsOutOneTextAtEveryLevelAndSaysHowOftenItCame) {
  for (const auto write : {log::info, log::registration, log::warn}) {
    lines.clear();
    log::forget_repeats();
    for (int count = 0; count < kFlood; ++count) write("the same", log::Place::here());
    ASSERT_EQ(lines.size(), 16 + 10);
    EXPECT_EQ(lines.front(), "the same");
    EXPECT_EQ(lines.back(), "the same [seen 16384 times; logged again at 32768]");
  }
}

TEST_F(Log, ThinsOutTextsThatDifferOnlyInNumbers) {
  for (int count = 0; count < kFlood; ++count)
    log::warn(fmt::format("{} bytes at {} are wrong", count, static_cast<const void*>(&lines + count)));
  EXPECT_EQ(lines.size(), 64 + 8);
  EXPECT_THAT(lines.back(), HasSubstr("16384 messages like this"));
}

TEST_F(Log, LetsOtherEventsThroughAFlood) {
  for (int count = 0; count < kFlood; ++count) log::warn("peer host-1 has gone");
  log::warn("peer host-2 has gone");
  EXPECT_EQ(lines.back(), "peer host-2 has gone");
  for (int count = 0; count < kFlood; ++count) log::warn(fmt::format("packet {} is malformed", count));
  log::warn("the fabric has failed");
  EXPECT_EQ(lines.back(), "the fabric has failed");
}

TEST_F(Log, ThinsOutStandardErrorHoweverOftenThePluginRestarts) {
  testing::internal::CaptureStderr();
  for (int count = 0; count < 1000; ++count) {
    log::forget_repeats();
    log::alert("a setting is misspelt");
  }
  EXPECT_LE(std::ranges::count(testing::internal::GetCapturedStderr(), '\n'), 16 + 5);
  EXPECT_EQ(lines.back(), "a setting is misspelt");
}

}  // namespace
}  // namespace railyard
