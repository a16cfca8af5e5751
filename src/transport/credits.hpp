// Keeps the writes that peers may aim at an engine within what its completion queues hold. EFA does not.
//
// A credit is room for the writes of one message. Most are offered with a buffer, before the peer has anything to
// write. If none can be, the peer requests one once it has, from a part that is kept for that. So an idle connection
// holds none, and buffers that stay empty cannot keep a message out.
#pragma once

#include "transport/transport.hpp"

namespace railyard::transport {

template <Fabric F>
class Credits {
 public:
  // A message's stripes take a rail each, unless failover moves them.
  explicit Credits(Transport<F>& transport)
      : transport_(transport),
        total_(transport.rails.traits.immediate_budget /
               (transport.rails.traits.replaces_endpoints ? transport.rails.traits.rails : 1)),
        to_grant_(total_ / 4),
        to_offer_(total_ - to_grant_) {}

  std::size_t in_use() const { return total_ - to_offer_ - to_grant_; }

  bool offer(Connection& connection) {
    unsigned& offered = connection.peer->credits.offered;
    // A quarter of EFA's is more buffers than NCCL keeps open for one peer.
    if (!is_within_share(offered, to_offer_, 4)) [[unlikely]] {
      return false;
    }
    ++offered;
    --to_offer_;
    return true;
  }

  void return_offered(Connection& connection) {
    --connection.peer->credits.offered;
    ++to_offer_;
  }

  // For one-sided writes, whose target has no buffer to offer a credit with. Returns the same number for each of
  // `connections`, which is 0 only if there is not one for each.
  unsigned reserve(std::size_t connections, std::size_t most) {
    if (connections > to_offer_) return 0;
    const std::size_t each = std::clamp<std::size_t>(to_offer_ / 4 / connections, 1, most);
    to_offer_ -= each * connections;
    return each;
  }
  void unreserve(std::size_t count) { to_offer_ += count; }

  [[gnu::noinline]] void on_request(Connection& connection) {
    if (connection.credits_requested + connection.credits_granted >= kMaxRequests)
      return transport_.reject(connection, "it requests more credits than it can use");
    ++connection.credits_requested;
    CreditAccount& account = connection.peer->credits;
    account.requesters.include(connection);
    waiting_.include(account);
    grant();
  }

  [[gnu::noinline]] void return_granted(Connection& connection, unsigned count = 1) {
    connection.credits_granted -= count;
    connection.peer->credits.granted -= count;
    to_grant_ += count;
    grant();
  }

  // No more writes land for the connection.
  void forget(Connection& connection) {
    List<Connection, CreditAccount>::exclude(connection);
    if (connection.credits_granted > 0) return_granted(connection, connection.credits_granted);
  }

 private:
  void grant() {
    for (CreditAccount& account : waiting_) {
      if (to_grant_ == 0) return;
      while (!account.requesters.empty() && is_within_share(account.granted, to_grant_))
        grant(account, account.requesters.front());
      if (account.requesters.empty()) waiting_.exclude(account);
    }
  }

  void grant(CreditAccount& account, Connection& connection) {
    if (--connection.credits_requested == 0) account.requesters.exclude(connection);
    if (connection.error) return;
    ++connection.credits_granted;
    ++account.granted;
    --to_grant_;
    transport_.send(connection, wire::Type::credit_grant);
  }

  Transport<F>& transport_;
  const std::size_t total_;
  std::size_t to_grant_;
  std::size_t to_offer_;
  List<CreditAccount> waiting_;
};

}  // namespace railyard::transport
