#include "sim/job.hpp"

#include <algorithm>

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;

constexpr transport::Time kStep = 20us;
constexpr transport::Time kPeerTimeout = 2s;
// Far more than the slowest healthy job takes, and than it takes to notice a dead peer.
constexpr transport::Time kDeadline = 60s;

}  // namespace

Job::Job(std::uint64_t seed, Trouble trouble, Coverage& coverage, Failover failover)
    : trouble_(trouble),
      recovers_(failover == Failover::on),
      coverage_(coverage),
      network_(seed, {}),
      random_(network_.random),
      network_percent_(random_.one_of({15, 50, 85})),
      sender_percent_(random_.one_of({10, 50, 90})),
      exits_(random_.percent(50)) {
  network_.weather = {random_.percent(50), random_.one_of({0U, 5U, 40U}), random_.one_of({0U, 20U})};
  add_nodes(seed);
  for (std::size_t number = random_.between(1, 4); number > 0; --number) {
    Node& from = *nodes_[random_.below(nodes_.size())];
    Node& to = *nodes_[random_.below(nodes_.size())];
    flows_.push_back(std::make_unique<Flow>(random_, number, from, to, recovers_ ? 16 : 160));
  }
  trouble_at_ = kStep * random_.below(random_.one_of({50, 500, 3000}));
  if (recovers_) {
    std::vector<SimFabric*> fabrics;
    fabrics.reserve(nodes_.size());
    for (const auto& node : nodes_) fabrics.push_back(&node->fabric);
    // On tcp a paused peer whose connection is reset cannot be told from a killed one.
    faults_.emplace(network_, fabrics,
                    trouble == Trouble::pause && network_.weather.software ? Nic::silent : Nic::dead);
  }

  network_.on_landing = [this](std::byte* to, std::span<const std::byte> bytes) {
    require(std::ranges::any_of(flows_, [&](const auto& flow) { return flow->observe(to, bytes); }),
            "invariant 1: bytes landed outside every receive buffer");
  };
  network_.on_packet = [this](const SimFabric&, const Bytes& packet) {
    check_packet(packet);
    return true;
  };
}

void Job::add_nodes(std::uint64_t seed) {
  const bool reads_in_hardware = random_.percent(70);
  const bool emulates_writes = !recovers_ && !network_.weather.software && seed % 3 == 0;
  for (std::size_t number = random_.between(2, 3); number > 0; --number) {
    SimFabric::Shape shape;
    shape.rails = random_.between(recovers_ && random_.percent(80) ? 2 : 1, wire::kMaxRails);
    shape.recovers = recovers_;
    shape.posted_receives = random_.one_of({2, 16});
    // What is stuck behind a silent NIC is never given back, and must leave room for a probe.
    shape.transmit_depth = random_.one_of({trouble_ == Trouble::nic ? 64 : 4, 64, 512});
    shape.immediate_budget = random_.one_of({16, 64, 4096});
    shape.separate_sinks = !recovers_ && random_.percent(50);
    shape.reaches_gpu = random_.percent(50);
    shape.gathers_from_gpu = !recovers_ && shape.reaches_gpu && random_.percent(70);
    if (emulates_writes) {
      shape.gathers_from_gpu = false;
      shape.largest_tagged = random_.one_of({0, 1024, 4096, 4096});
    }
    shape.reads_in_hardware = recovers_ || reads_in_hardware;
    transport::Config config = small_config(seed * 4 + number);
    config.eager_limit = random_.one_of({-1, 0, 256, 256, 256, 1500, 1500});
    config.eager_budget = random_.one_of({1, 3, 40, 1000});
    config.peer_timeout = kPeerTimeout;
    eager_budgets_.push_back(config.eager_budget);
    nodes_.push_back(std::make_unique<Node>(network_, shape, config));
  }
}

void Job::run() {
  while (!is_over()) {
    require(network_.now < kDeadline, "invariants 10 and 11: a request is still waiting");
    if (!troubled_ && network_.now >= trouble_at_) make_trouble();
    recovers_ ? act_with_faults() : act();
    // Once only timeouts are left to wait for, time may as well pass faster.
    pass_time(network_.now < 1s ? kStep : 10 * kStep);
  }
  for (const auto& flow : flows_) check_outcome(*flow);
  check_teardown();
}

void Job::act() {
  if (random_.percent(network_percent_) && network_.step()) return;
  act_on(*flows_[random_.below(flows_.size())], random_.percent(sender_percent_));
}

// With nothing on the network for a while, only a tick can change anything.
void Job::act_with_faults() {
  if (faults_->advance() && random_.percent(10)) idle_for(random_.one_of({100ms, 2500ms}));
  act();
  idle_actions_ = network_.is_idle() ? idle_actions_ + 1 : 0;
  if (idle_actions_ > 8) pass_time(kTickPeriod);
}

void Job::idle_for(transport::Time time) {
  for (const transport::Time until = network_.now + time; network_.now < until; pass_time(kTickPeriod))
    keep_network_going();
}

// For a tick's time.
void Job::keep_network_going() {
  if (faults_) faults_->advance();
  for (int steps = 0; steps < 128 && network_.step();) ++steps;
}

void Job::act_on(Flow& flow, bool sending) {
  End& end = sending ? flow.sender : flow.receiver;
  if (!end.node.is_running()) return;
  sending ? flow.step_sender() : flow.step_receiver();
  if (end.stage == End::Stage::finished && random_.percent(20)) end.begin_close();
  // Nothing is known of a sender that never called, so only its user can end that wait.
  const bool sender_is_gone = flow.sender.node.dead || flow.sender.stage == End::Stage::closed;
  if (!sending && end.stage == End::Stage::connecting && end.connection->peer == nullptr && sender_is_gone) {
    end.begin_close();
  }
  // Nor can a hello that a silent NIC holds be told from one that a stopped listener has no receive for.
  if (sending && trouble_ == Trouble::nic && end.stage == End::Stage::connecting && end.connection != nullptr &&
      end.connection->state == transport::State::connecting && flow.receiver.stage == End::Stage::closed) {
    end.begin_close();
  }
  if (exits_ && end.stage == End::Stage::closed) exit_if_done(end.node);

  if (const auto* receiving = flow.receiver.stage == End::Stage::working ? flow.receiver.connection : nullptr) {
    const auto& connection = static_cast<const p2p::ReceiveConnection&>(*receiving);
    require(connection.parked_count() <= connection.window, "invariant 9: too many messages are parked");
    coverage_.parked_or_early += flow.receiver.node.engine.census().stored_packets;
  }
}

void Job::pass_time(transport::Time time) {
  network_.now += time;
  if (network_.now < next_tick_) return;
  next_tick_ = network_.now + kTickPeriod;
  network_.stir();
  if (recovers_ && network_.now > 1s) keep_network_going();
  for (std::size_t number = 0; number < nodes_.size(); ++number) {
    Node& node = *nodes_[number];
    if (node.is_running()) node.attend();
    std::size_t parked = 0;
    for (const auto& flow : flows_) {
      if (&flow->receiver.node != &node || flow->receiver.stage == End::Stage::closed) continue;
      parked += static_cast<const p2p::ReceiveConnection*>(flow->receiver.connection)->parked_count();
    }
    require(parked <= eager_budgets_[number], "invariant 9: an engine has parked too many messages");
  }
}

void Job::make_trouble() {
  troubled_ = true;
  Node& node = *nodes_[random_.below(nodes_.size())];
  if (trouble_ == Trouble::kill) {
    victim_ = &node;
    node.kill();
  } else if (trouble_ == Trouble::pause) {
    node.fabric.paused = true;
    for (const transport::Time until = network_.now + 3 * kPeerTimeout; network_.now < until; pass_time(kTickPeriod)) {
      for (int actions = 0; actions < 8; ++actions) act();
      if (!recovers_ || network_.now <= 1s) keep_network_going();
    }
    node.fabric.paused = false;
  } else if (trouble_ == Trouble::nic) {
    node.fabric.nics[random_.below(node.fabric.traits().rails)] = random_.one_of({Nic::silent, Nic::silent, Nic::dead});
    victim_ = &node;
  } else if (trouble_ == Trouble::queue) {
    faults_->break_a_queue(node.fabric);
  } else if (trouble_ == Trouble::abort) {
    for (const auto& flow : flows_) {
      for (End* end : {&flow->sender, &flow->receiver}) {
        if (end->stage < End::Stage::closing && !end->node.dead && random_.percent(40)) end->begin_close();
      }
    }
  }
}

// As finalize does: it waits for confirmations, and for nothing else that a peer could need.
void Job::exit_if_done(Node& node) {
  for (const auto& flow : flows_) {
    for (const End* end : {&flow->sender, &flow->receiver}) {
      if (&end->node == &node && end->stage != End::Stage::closed) return;
    }
  }
  if (!node.engine.teardown().owes_delivery()) node.kill();
}

bool Job::is_over() const {
  const auto is_done = [](const End& end) { return end.node.dead || end.stage == End::Stage::closed; };
  return std::ranges::all_of(flows_,
                             [&](const auto& flow) { return is_done(flow->sender) && is_done(flow->receiver); });
}

void Job::check_outcome(const Flow& flow) const {
  const bool complete = flow.has_sent_all() && flow.has_received_all();
  const auto& error = flow.sender.error ? flow.sender.error : flow.receiver.error;
  coverage_.failed_ends += error ? 1 : 0;
  const bool shut_down = flow.sender.node.engine.is_shut_down() || flow.receiver.node.engine.is_shut_down();
  coverage_.shutdowns += shut_down ? 1 : 0;
  if (trouble_ == Trouble::abort || shut_down) return;
  if (victim_ == &flow.sender.node || victim_ == &flow.receiver.node) {
    require(!error || error->fault == Fault::remote || trouble_ == Trouble::nic,
            "a dead peer gave another error than a remote one");
  } else {
    require(complete, "invariants 10 and 11: a connection between live processes failed: {}", error ? error->text : "");
  }
}

// What a silent NIC holds rightly stays taken until the endpoints close.
void Job::check_teardown() {
  const bool empties = trouble_ != Trouble::nic;
  const bool orderly = trouble_ == Trouble::none || trouble_ == Trouble::pause;
  const auto is_empty = [](const std::unique_ptr<Node>& node) {
    const Census census = node->engine.census();
    // An engine keeps probing a NIC of its own that does not work.
    const SimFabric& fabric = node->fabric;
    const bool may_probe = fabric.traits().loops_back && !node->engine.is_shut_down() &&
                           (fabric.broken_queue || std::ranges::max(fabric.nics) != Nic::working);
    return node->dead || (census.connections + census.credits == 0 &&
                          (may_probe || census.stored_packets + census.pooled_objects == 0));
  };
  const auto has_no_peers = [&](const auto& node) {
    return is_empty(node) && (node->dead || node->engine.is_shut_down() ||
                              node->engine.census().peers + node->fabric.addresses_of_peers() == 0);
  };
  network_.weather.repeat_percent = 0;
  // On tcp, a few chance refusals that were far apart would look like a peer that has gone.
  const bool may_hurry = recovers_ || !network_.weather.software || network_.weather.refusal_percent == 0;
  // With failover, a last packet whose acknowledgement is lost is sent again for about a minute.
  for (const transport::Time until = network_.now + 2 * kDeadline;
       empties && !std::ranges::all_of(nodes_, has_no_peers);) {
    require(network_.now < until, "invariant 11: an engine keeps something after all its connections have closed");
    keep_network_going();
    pass_time(may_hurry ? 10 * kTickPeriod : kTickPeriod);
  }
  // A sender that dies, or loses its rail, may leave a payload without its packet.
  const auto has_ended = [](const auto& node) { return node->dead || node->engine.is_shut_down(); };
  const bool is_all_alive = victim_ == nullptr && std::ranges::none_of(nodes_, has_ended);
  for (const auto& node : nodes_) {
    if (node->dead) continue;
    require(!is_all_alive || node->fabric.unmatched_sends() == 0,
            "invariant 11: a tagged send is left at its receiver");
    require(!orderly || node->engine.census().dropped_packets == 0, "invariant 7: a healthy packet was counted as bad");
    require(node->engine.teardown().shut_down({Fault::usage, "the job is over"}) && is_empty(node),
            "invariant 11: an engine keeps something after it has shut down");
  }
}

void Job::check_packet(const Bytes& packet) {
  ++coverage_.packets[wire::type_of(packet)];
  const wire::Header header = wire::header_of(packet);
  coverage_.wraps += header.sequence == 0 && wire::is_sequenced(header.type) ? 1 : 0;
  coverage_.tagged +=
      header.type == wire::Type::eager && wire::get<wire::Eager>(&packet[wire::kHeaderBytes]).match != 0 ? 1 : 0;
  coverage_.gathered += header.type == wire::Type::eager && packet.size() > wire::kControlPacketBytes ? 1 : 0;
  // With failover acks take several rails, whose queues may hold them for different times.
  if ((header.type != wire::Type::window && header.type != wire::Type::ack) || recovers_) return;
  const auto counter = wire::get<std::uint32_t>(packet.data() + wire::kHeaderBytes);
  std::uint32_t& last = last_counters_.try_emplace({header.connection, header.type}, counter).first->second;
  require(!wire::is_after(std::exchange(last, counter), counter), "invariant 6: a counter went back");
}

}  // namespace railyard::sim
