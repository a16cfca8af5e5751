#include "base/settings.hpp"

#include <gmock/gmock.h>

namespace railyard {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string refusal(const std::vector<std::string>& environment) {
  const Status status = load_settings(environment).status;
  return status ? "accepted" : status.error().text;
}

TEST(Settings, HaveDefaultsThatTheirOwnChecksAccept) {
  for (const Setting& setting : all_settings()) {
    if (!setting.has_effect()) continue;
    EXPECT_EQ(refusal({concat(kSettingPrefix, setting.name, "=", setting.default_value)}), "accepted");
  }
  const LoadedSettings loaded = load_settings({"PATH=/bin", "NCCL_DEBUG=INFO", "broken"});
  EXPECT_EQ(loaded.values.eager_max_size, 8192);
  EXPECT_EQ(loaded.values.min_stripe_size, 128 << 10);
  EXPECT_TRUE(loaded.changed.empty() && loaded.warnings.empty());
}

TEST(Settings, TakeSizesAsPeopleTypeThem) {
  for (const char* value : {"16384", "16k", "16K", "16KB", "16KiB", "16 kib", " 16k ", "16k\r", "\"16k\"", "'16384'"}) {
    EXPECT_EQ(load_settings({concat("OFI_NCCL_EAGER_MAX_SIZE=", value)}).values.eager_max_size, 16384) << value;
  }
  EXPECT_EQ(load_settings({"OFI_NCCL_EAGER_MAX_SIZE=-1"}).values.eager_max_size, -1);
  EXPECT_EQ(load_settings({"OFI_NCCL_MIN_STRIPE_SIZE=1g"}).values.min_stripe_size, 1 << 30);
}

TEST(Settings, TakeFlagsAndWordsInAnyCase) {
  for (const char* value : {"1", "true", "TRUE", "Yes", "on"}) {
    EXPECT_TRUE(load_settings({concat("OFI_NCCL_ABORT_ON_ERROR=", value)}).values.abort_on_error) << value;
  }
  for (const char* value : {"0", "False", "NO", "off"}) {
    const LoadedSettings loaded = load_settings({concat("OFI_NCCL_ABORT_ON_ERROR=", value)});
    EXPECT_TRUE(loaded.status && !loaded.values.abort_on_error) << value;
  }
  EXPECT_THAT(load_settings({"OFI_NCCL_PROTOCOL=rdma"}).ignored, ElementsAre("OFI_NCCL_PROTOCOL"));
}

TEST(Settings, NameTheVariableTheValueAndWhatIsAllowed) {
  for (const char* value :
       {"", "lots", "8x", "8kk", "1.5k", "-2", "257k", "0x10", "99999999999999999999", "9000000000000g"}) {
    EXPECT_THAT(refusal({concat("OFI_NCCL_EAGER_MAX_SIZE=", value)}),
                AllOf(HasSubstr(concat("OFI_NCCL_EAGER_MAX_SIZE=\"", value, "\"")), HasSubstr("from -1 to 256k")));
  }
  for (const char* value : {"nan", "inf", "0", "1,5"}) {
    EXPECT_THAT(refusal({concat("OFI_NCCL_PEER_TIMEOUT=", value)}), HasSubstr("a number from 0.1 to 86400")) << value;
  }
  EXPECT_THAT(refusal({"OFI_NCCL_PROTOCOL=udp"}), HasSubstr("one of SENDRECV, RDMA"));
}

TEST(Settings, NameEveryBadValueAtOnceOnOneLine) {
  EXPECT_THAT(refusal({"OFI_NCCL_ABORT_ON_ERROR=may\nbe", "OFI_NCCL_CQ_SIZE=-1"}),
              AllOf(HasSubstr("ABORT_ON_ERROR=\"may?be\""), HasSubstr("CQ_SIZE=\"-1\"")));
}

TEST(Settings, AnswerAnUnknownNameWithTheNearest) {
  const LoadedSettings loaded = load_settings({"OFI_NCCL_EAGER_MAXSIZE=1"});
  EXPECT_TRUE(loaded.status);
  EXPECT_THAT(loaded.warnings, ElementsAre(AllOf(HasSubstr("OFI_NCCL_EAGER_MAXSIZE is not a setting"),
                                                 HasSubstr("nearest one is OFI_NCCL_EAGER_MAX_SIZE"))));
}

TEST(Settings, ReadANameInAnotherCaseUnlessTheRightOneIsSet) {
  EXPECT_EQ(load_settings({"ofi_nccl_cq_size=5"}).values.cq_size, 5);
  EXPECT_EQ(load_settings({"OFI_NCCL_CQ_SIZE=6", "ofi_nccl_cq_size=5"}).values.cq_size, 6);
  EXPECT_EQ(load_settings({"ofi_nccl_cq_size=5", "OFI_NCCL_CQ_SIZE=6"}).values.cq_size, 6);
}

}  // namespace
}  // namespace railyard
