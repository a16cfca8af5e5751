// Two simulated processes and one connection between them, for tests that take each step by hand.
#pragma once

#include "sim/node.hpp"

namespace railyard::sim {

class Pair {
 public:
  static constexpr std::size_t kArena = 64 << 10;

  struct Setup {
    std::uint64_t seed = 1;
    Weather weather{};
    SimFabric::Shape sender{};
    SimFabric::Shape receiver{};  // If it reaches a GPU, the target is on that.
    std::uint64_t senders_tuning = 0;
    std::int32_t eager_limit = 256;
    std::shared_ptr<counters::Table> table = std::make_shared<counters::Table>();
  };

  // The receiver is listening. The sender has not called.
  explicit Pair(const Setup& setup);

  void start_connecting();
  void connect();

  // Runs the network and both engines until nothing moves. No time passes.
  void settle();
  void pass_time(transport::Time time);

  // From and into the arenas. A send that is declined is tried again after settling, and may still give null.
  transport::Request* send(std::size_t size, std::uint32_t tag = 0);
  transport::Request& receive(std::size_t room, std::uint32_t tag = 0, std::size_t offset = 0);
  transport::Request* flush();

  // The packets that `action` posts, pings aside. They do not arrive unless they are injected.
  std::vector<Bytes> intercept(const std::function<void()>& action);
  void inject(const Node& to, const Bytes& packet);

  Network network;
  Node sender;
  Node receiver;
  Bytes source;
  Bytes target;
  wire::Handle handle;
  p2p::SendConnection* sending = nullptr;
  p2p::ReceiveConnection* receiving = nullptr;

 private:
  transport::Memory source_memory_;
  transport::Memory target_memory_;
};

// The text of the connection's error, or "none".
inline std::string error_of(const transport::Connection* connection) {
  return connection->error ? connection->error->text : "none";
}

}  // namespace railyard::sim
