// The loads of a large job: many connections, peers that have stopped, and aborts. Tests check what they do to the
// plugin, and the benchmark measures it.
#pragma once

#include <list>

#include "support/child.hpp"
#include "support/traffic.hpp"

namespace railyard::test {

// Connections between two contexts of this process. As with ncclSend, each end registers one pool that all share.
// All that this itself needs for them is allocated at the start.
class ManyLinks {
 public:
  ManyLinks(Scope& scope, Net& from, Net& to, std::size_t most);

  void connect(std::size_t more);
  void post_receives();
  // One checked message on each, the last first. It posts a receive just before its send, unless all have been.
  void carry();
  void close();

 private:
  static constexpr std::size_t kMessageBytes = 64;
  static constexpr std::size_t kAtOnce = 256;

  struct End {
    void* comm = nullptr;
    void* memory = nullptr;
    void* request = nullptr;
    bool is_done = false;
  };
  struct Pair {
    End sender;
    End receiver;
  };

  void connect_some(std::size_t count);
  void post_receive(std::size_t number);
  bool step(std::size_t number);

  Net& from_;
  Net& to_;
  HostBytes source_;
  HostBytes target_;
  std::vector<Pair> pairs_;
};

// Processes that stop with all kinds of traffic on its way to them: eager messages, adverts and writes. Each is sent
// more packets and writes than its receive queues hold on the 4 rails of p5.
class StoppedPeers {
 public:
  explicit StoppedPeers(std::size_t peers) : peers_(peers) {}  // Forks them.

  void connect(Scope& scope, Net& net);
  void stop_and_send();
  // Tests each connection's oldest request, and posts what it can. True once all are done.
  bool step();
  // Lets them go on one after another, and sees that every message arrives.
  void finish();

 private:
  struct Peer {
    Peer();
    bool step();

    Child process;
    std::list<Sending> senders;
    std::list<Receiving> receivers;
  };

  std::list<Peer> peers_;
};

enum class AbortsPeer : std::uint8_t { answers, aborts_too, has_gone };

// Opens so many communicators, each with a connection from one new process and 32 receives advertised to it. Then it
// aborts them as NCCL does, and calls `between` after each.
void abort_communicators(std::size_t count, AbortsPeer peer, const std::function<void()>& between);

}  // namespace railyard::test
