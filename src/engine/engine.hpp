// One set of endpoints with all that runs on it: the transport, NCCL's messages and one-sided operations, and failover
// if the fabric is for it. It has no thread, lock or clock of its own. Its user serialises all calls, and calls `tick`
// about every 10 ms.
#pragma once

#include "failover/failover.hpp"
#include "p2p/receiver.hpp"
#include "p2p/sender.hpp"
#include "rma/groups.hpp"

namespace railyard {

// What an engine has in use.
struct Census {
  std::size_t connections;
  std::size_t peers;
  std::size_t stored_packets;
  std::size_t pooled_objects;
  std::size_t credits;
  std::uint64_t dropped_packets;
};

template <transport::Fabric F>
class Engine {
 public:
  using Requirements = std::shared_ptr<const transport::Requirements>;

  Engine(F& fabric, transport::Config config)
      : config_(fitted(std::move(config), fabric.traits())), progress_(fabric, config_) {
    if (fabric.traits().replaces_endpoints) failover_.emplace(progress_);
  }

  transport::Progress<F>& progress() { return progress_; }
  transport::Handshake<F>& handshake() { return progress_.handshake; }
  transport::Teardown<F>& teardown() { return progress_.teardown; }
  rma::Groups<F>& groups() { return groups_; }
  counters::Table& counters() const { return *config_.counters; }
  bool is_shut_down() const { return progress_.teardown.why_shut_down.has_value(); }

  // A new connection is usable once it `is_ready`, which takes polling, unless it has an `error` by then.
  Result<p2p::ReceiveConnection*> listen(wire::Handle& handle, Requirements requirements = {}) {
    return open<p2p::ReceiveConnection>(receiver_, std::move(requirements),
                                        [&](auto fresh) { return handshake().listen(std::move(fresh), handle); });
  }
  Result<p2p::SendConnection*> connect(const wire::Handle& handle, Requirements requirements = {}) {
    return open<p2p::SendConnection>(sender_, std::move(requirements),
                                     [&](auto fresh) { return handshake().connect(std::move(fresh), handle); });
  }

  // Null means not yet, unless the connection has an error.
  p2p::Request* send(p2p::SendConnection& connection, const p2p::Buffer& message) {
    return sender_.send(connection, message, [&] { poll(&connection); });
  }

  // Null means not yet.
  p2p::Request* receive(p2p::ReceiveConnection& connection, std::span<const p2p::Buffer> buffers) {
    p2p::Request* const request = receiver_.receive(connection, buffers);
    if (request == nullptr) [[unlikely]] {
      poll();
    }
    return request;
  }

  // Makes all that the connection has received visible to the GPU that `place` is on. Null if it is so already.
  p2p::Request* flush(p2p::ReceiveConnection& connection, const p2p::Buffer& place) {
    return receiver_.loopback.flush(connection, place);
  }

  // Frees a request that has completed.
  void finish(p2p::Request& request) { progress_.transport.close_request(request); }

  // One pass over the rails, for the connection that the user waits on, if any. Returns the number of completions.
  std::size_t poll(const p2p::Connection* caller = nullptr) {
    const unsigned rails = progress_.ready();
    const bool is_idle =
        rails == 0 && !receiver_.has_adverts() && !progress_.transport.rails.has_retries() && !groups_.target.is_busy();
    return is_idle ? 0 : poll(rails, caller);
  }

  // `is_idle`: the caller knows that there has been no call and no completion since the last tick.
  void tick(bool is_idle = false) { progress_.tick(is_idle); }

  Census census() const {
    const transport::Transport<F>& transport = progress_.transport;
    return {transport.connections.size(),
            transport.peers.size(),
            transport.rails.copies.count_in_use(),
            transport.requests.count_in_use() + transport.rails.transfers.count_in_use() +
                sender_.adverts.count_in_use() + receiver_.slots.count_in_use() +
                receiver_.loopback.deliveries.count_in_use() + groups_.initiator.queued.count_in_use(),
            progress_.credits.in_use(),
            transport.dropped_packets};
  }

 private:
  [[gnu::noinline, gnu::flatten]] std::size_t poll(unsigned rails, const p2p::Connection* caller) {
    receiver_.advertise(caller);
    const std::size_t completions = progress_.poll(rails);
    if (groups_.target.is_busy()) groups_.target.progress();
    return completions;
  }

  template <class End, class Start>
  Result<End*> open(transport::Owner& owner, Requirements requirements, Start start) {
    if (is_shut_down()) return *teardown().why_shut_down;
    auto fresh = std::make_unique<End>(owner);
    End* const connection = fresh.get();
    connection->requirements = std::move(requirements);
    if (const Status started = start(std::move(fresh)); !started) return started.error();
    return connection;
  }

  // Failover keeps no copy of a gathered packet, and does not fence a write to self. So its eager messages are copied,
  // and cannot be for a GPU.
  static transport::Config fitted(transport::Config config, const transport::FabricTraits& traits) {
    if (traits.replaces_endpoints)
      config.eager_limit = traits.reaches_gpu ? -1 : std::min(config.eager_limit, p2p::kLongestCopied);
    return config;
  }

  const transport::Config config_;
  transport::Progress<F> progress_;
  p2p::Tagged<F> tagged_{progress_.transport};
  p2p::Sender<F> sender_{progress_, tagged_};
  p2p::Receiver<F> receiver_{progress_, tagged_};
  rma::Groups<F> groups_{progress_};
  std::optional<failover::Failover<F>> failover_;
};

}  // namespace railyard
