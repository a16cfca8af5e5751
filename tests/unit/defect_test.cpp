// Whether the simulator's jobs would notice a broken protocol. Each test takes away one thing that it rests on,
// from outside the engine, and expects some job to break an invariant.
#include <gmock/gmock.h>

#include <map>

#include "sim/job.hpp"
#include "sim/search.hpp"

namespace railyard::sim {
namespace {

std::string first_violation(const Spoil& spoil, Failover failover = Failover::on) {
  Coverage coverage;
  return first_violation_among(20000, spoil, [&](auto seed) { return Job(seed, Trouble::none, coverage, failover); });
}

std::string first_violation(Defect defect) {
  return first_violation([&](Network& network) { network.defect = defect; });
}

template <class Change>
std::string first_violation_with_packets(Change change, Failover failover = Failover::on) {
  return first_violation(
      [&](Network& network) {
        network.on_packet = [&network, change, check = network.on_packet](const SimFabric& from,
                                                                          Bytes& packet) mutable {
          const bool is_sent = check(from, packet);
          change(network, from, packet);
          return is_sent;
        };
      },
      failover);
}

TEST(Defects, ASinkThatStaysOpenIsCaught) {
  EXPECT_THAT(first_violation(Defect::sink_stays_open), testing::StartsWith("invariant"));
}

TEST(Defects, AClosedSinkThatIsNotDrainedIsCaught) {
  EXPECT_THAT(first_violation(Defect::sink_is_not_drained), testing::StartsWith("invariant"));
}

TEST(Defects, ASourceReusedBeforeItsConfirmationIsCaught) {
  EXPECT_THAT(first_violation(Defect::source_is_reused), testing::StartsWith("invariant"));
}

TEST(Defects, AFenceThatDoesNotSayWhatHasLandedIsCaught) {
  struct Sinks {
    std::vector<wire::Address> addresses;
    std::optional<transport::Time> replaced_at;
  };
  const auto hide_landings = [known = std::map<const SimFabric*, Sinks>()](
                                 const Network& network, const SimFabric& from, Bytes& packet) mutable {
    std::vector<wire::Address> addresses(from.traits().rails);
    for (unsigned rail = 0; rail < addresses.size(); ++rail) addresses[rail] = from.sink_address(rail);
    Sinks& sinks = known[&from];
    if (!sinks.addresses.empty() && sinks.addresses != addresses) sinks.replaced_at = network.now;
    sinks.addresses = addresses;
    if (wire::type_of(packet) != wire::Type::landed || sinks.replaced_at != network.now) return;
    packet.resize(wire::kHeaderBytes);
  };
  EXPECT_THAT(first_violation_with_packets(hide_landings), testing::StartsWith("invariant"));
}

// Each report of one fence reaches the sender as a later fence, so it also replays the stripes aimed at the new sink.
TEST(Defects, AReplayThatIgnoresTheEpochIsCaught) {
  constexpr std::uint32_t kScale = 1 << 16;
  const auto blur_epochs = [reports = 0U](const Network&, const SimFabric&, Bytes& packet) mutable {
    std::byte* const body = packet.data() + wire::kHeaderBytes;
    if (wire::type_of(packet) == wire::Type::fenced) {
      auto fenced = wire::get<wire::Fenced>(body);
      fenced.epoch = fenced.epoch * kScale + ++reports;
      wire::put(body, fenced);
    } else if (wire::type_of(packet) == wire::Type::fence) {
      auto fence = wire::get<wire::Fence>(body);
      if (fence.epoch >= kScale) fence.epoch /= kScale;
      wire::put(body, fence);
    }
  };
  EXPECT_THAT(first_violation_with_packets(blur_epochs), testing::StartsWith("invariant"));
}

TEST(Defects, WritesWithoutCreditsAreCaught) {
  const auto offer_all = [](const Network&, const SimFabric&, Bytes& packet) {
    if (wire::type_of(packet) != wire::Type::adverts) return;
    for (std::size_t at = wire::kHeaderBytes; at < packet.size();) {
      auto advert = wire::get<wire::Advert>(&packet[at]);
      advert.slot = advert.slot | wire::Advert::has_credit;
      wire::put(&packet[at], advert);
      at += sizeof advert + ((advert.slot & wire::Advert::has_keys) != 0 ? sizeof(wire::Keys) : 0);
    }
  };
  EXPECT_THAT(first_violation_with_packets(offer_all, Failover::off), testing::StartsWith("invariant"));
}

TEST(Defects, AnEagerMessageThatForgetsTheAdvertsItHasSeenIsCaught) {
  const auto forget = [](const Network&, const SimFabric&, Bytes& packet) {
    if (wire::type_of(packet) == wire::Type::eager)
      wire::put(&packet[wire::kHeaderBytes + offsetof(wire::Eager, adverts_seen)], wire::kFirstSerial);
  };
  EXPECT_THAT(first_violation_with_packets(forget, Failover::off), testing::StartsWith("invariant"));
}

TEST(Defects, ATaggedSendThatIsNotDiscardedIsCaught) {
  Coverage coverage;
  EXPECT_THAT(first_violation_among(
                  20000, [](Network& network) { network.defect = Defect::discard_is_lost; },
                  [&](auto seed) { return Job(seed, Trouble::abort, coverage); }),
              testing::StartsWith("invariant"));
}

TEST(Defects, AByeThatDoesNotCountItsWritesIsCaught) {
  const auto count_none = [](const Network&, const SimFabric&, Bytes& packet) {
    if (wire::type_of(packet) == wire::Type::bye)
      wire::put(&packet[wire::kHeaderBytes + offsetof(wire::Bye, writes)], wire::kFirstSerial);
  };
  EXPECT_THAT(first_violation_with_packets(count_none, Failover::off), testing::StartsWith("invariant"));
}

}  // namespace
}  // namespace railyard::sim
