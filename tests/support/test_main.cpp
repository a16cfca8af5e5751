// The main of every GoogleTest program here. It fails if no test runs, and with RAILYARD_TAP set it reports in TAP too.
#include <fnmatch.h>
#include <gmock/gmock.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace {

// GoogleTest has only the wildcards * and ?.
bool matches_a_test(const std::string& pattern, bool must_have_run) {
  if (pattern.find('[') != std::string::npos) return false;
  const testing::UnitTest& all = *testing::UnitTest::GetInstance();
  for (int position = 0; position < all.total_test_suite_count(); ++position) {
    const testing::TestSuite& suite = *all.GetTestSuite(position);
    for (int number = 0; number < suite.total_test_count(); ++number) {
      const testing::TestInfo& test = *suite.GetTestInfo(number);
      const std::string name = std::string(suite.name()) + "." + test.name();
      if ((test.should_run() || !must_have_run) && fnmatch(pattern.c_str(), name.c_str(), 0) == 0) return true;
    }
  }
  return false;
}

int count_unmatched(const std::string& patterns, bool must_have_run) {
  int count = 0;
  std::istringstream list(patterns);
  for (std::string pattern; std::getline(list, pattern, ':');) {
    if (pattern.empty() || matches_a_test(pattern, must_have_run)) continue;
    std::printf("FAILED: the pattern %s of the filter matches no test\n", pattern.c_str());
    ++count;
  }
  return count;
}

// GTEST_FILTER goes to every program of a run, so what it excludes may be another's.
int count_unmatched_patterns() {
  const std::string filter = GTEST_FLAG_GET(filter);
  const char* const shared = std::getenv("GTEST_FILTER");
  const std::size_t dash = filter.find('-');
  const bool checks_exclusions = dash != std::string::npos && (shared == nullptr || filter != shared);
  return count_unmatched(filter.substr(0, dash), true) +
         (checks_exclusions ? count_unmatched(filter.substr(dash + 1), false) : 0);
}

class TapPrinter : public testing::EmptyTestEventListener {
 public:
  void OnTestEnd(const testing::TestInfo& test) override {
    const testing::TestResult& result = *test.result();
    std::printf("%s - %s.%s", result.Failed() ? "not ok" : "ok", test.test_suite_name(), test.name());
    if (result.Skipped()) {
      const std::string reason = result.GetTestPartResult(result.total_part_count() - 1).message();
      std::printf(" # SKIP %s", reason.substr(0, reason.find('\n')).c_str());
    }
    std::printf("\n");
    std::fflush(stdout);  // Or a process that the next test forks would print it again.
    ++count_;
  }

  void OnTestProgramEnd(const testing::UnitTest& /*all*/) override { std::printf("1..%d\n", count_); }

 private:
  int count_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleMock(&argc, argv);
  if (std::getenv("RAILYARD_TAP") != nullptr) testing::UnitTest::GetInstance()->listeners().Append(new TapPrinter);
  const int status = RUN_ALL_TESTS();
  if (count_unmatched_patterns() > 0) return EXIT_FAILURE;
  if (GTEST_FLAG_GET(list_tests)) return status;
  if (testing::UnitTest::GetInstance()->test_to_run_count() == 0 || GTEST_FLAG_GET(repeat) == 0) {
    std::puts("FAILED: no test ran");
    return EXIT_FAILURE;
  }
  return status;
}
