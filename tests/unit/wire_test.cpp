// The small pure parts of the data path: handles, immediate data and the ordered copy.
#include <gmock/gmock.h>

#include <algorithm>

#include "base/ordered_copy.hpp"
#include "sim/network.hpp"
#include "support/pattern.hpp"
#include "support/seeds.hpp"
#include "wire/handle.hpp"
#include "wire/immediate.hpp"

namespace railyard {
namespace {

using testing::HasSubstr;

// As EFA's are: a common prefix, then a NIC, a queue pair and a key.
wire::Handle handle_of(std::uint8_t rails) {
  wire::Handle handle{.rails = rails, .engine = 77, .listener = 99, .host = "ip-172-31-100-200 (pid 4194304)"};
  for (std::size_t rail = 0; rail < wire::kMaxRails; ++rail) {
    test::fill_pattern(std::span(handle.addresses[rail]).subspan(8), rail);
    handle.addresses[rail][0] = std::byte{0xfe};
    handle.addresses[rail][1] = std::byte{0x80};
    for (const std::size_t fixed : {11, 12, 17, 18, 19}) handle.addresses[rail][fixed] = std::byte{0};
  }
  return handle;
}

std::array<std::byte, wire::kHandleBytes> encoded(std::uint8_t rails) {
  std::array<std::byte, wire::kHandleBytes> bytes{};
  EXPECT_TRUE(wire::encode_handle(handle_of(rails), bytes.data()));
  return bytes;
}

TEST(Handle, HoldsFourAddressesAndTheHostOrSaysThatItCannot) {
  wire::Handle handle = handle_of(4);
  const wire::Handle decoded = *wire::decode_handle(encoded(4).data());
  EXPECT_EQ(decoded.addresses, handle.addresses);
  EXPECT_EQ(decoded.host, handle.host);
  for (std::size_t rail = 0; rail < wire::kMaxRails; ++rail) test::fill_pattern(handle.addresses[rail], rail);
  EXPECT_FALSE(wire::encode_handle(handle, encoded(1).data()));
}

TEST(Handle, SurvivesTheTripAndShowsAnyFlippedBit) {
  auto bytes = encoded(2);
  EXPECT_EQ(wire::decode_handle(bytes.data())->listener, 99);
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
    const auto decoded = wire::decode_handle(bytes.data());
    ASSERT_FALSE(decoded) << bit;
    EXPECT_THAT(decoded.error().text, HasSubstr(bit < 32 ? "not made by Railyard" : "damaged"));
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
  }
}

TEST(Handle, IsRefusedWithNoRailsOrTooMany) {
  EXPECT_FALSE(wire::decode_handle(encoded(0).data()));
  EXPECT_FALSE(wire::decode_handle(encoded(wire::kMaxRails + 1).data()));
}

TEST(Immediate, KeepsEveryFieldApart) {
  for (const auto owner : {wire::SlotOwner::receiver, wire::SlotOwner::loopback}) {
    for (const std::uint32_t index : {0U, 1U, wire::kMaxSlots - 1}) {
      std::uint32_t name = wire::first_slot_name(owner, index);
      for (unsigned generation = 1; generation <= 64; ++generation) {
        const unsigned stripes = generation % wire::kMaxRails + 1;
        const auto immediate = wire::Immediate::of(name, stripes - 1, stripes);
        EXPECT_EQ(std::tuple(immediate.owner(), immediate.slot_index(), immediate.slot_name(), immediate.stripe(),
                             immediate.stripes()),
                  std::tuple(static_cast<unsigned>(owner), index, name, stripes - 1, stripes));
        name = wire::next_slot_name(name);
        EXPECT_EQ(name == wire::first_slot_name(owner, index), generation == 64);
      }
    }
  }
}

TEST(OrderedCopy, CopiesExactlyItsBytesAtAnyAlignment) {
  alignas(16) std::array<std::byte, 448> from{};
  test::fill_pattern(from, 1);
  for (const std::size_t start : {0, 1, 8, 16}) {
    for (std::size_t size = 0; size <= 400; ++size) {
      alignas(16) std::array<std::byte, 448> to{};
      std::array<std::byte, 448> expected{};
      std::copy_n(&from[3], size, &expected[start]);
      ordered_copy(&to[start], &from[3], size);
      ASSERT_TRUE(to == expected) << size << " bytes at " << start;
    }
  }
}

}  // namespace
}  // namespace railyard
