#include "sim/rma_job.hpp"

#include <algorithm>

#include "support/pattern.hpp"

namespace railyard::sim {
namespace {

using namespace std::chrono_literals;
using Kind = rma::Operation::Kind;

constexpr transport::Time kRankTimeout = 2s;
constexpr std::uint64_t kFirstValue = -20ULL;  // Signals wrap.

}  // namespace

RmaJob::RmaJob(std::uint64_t seed, Trouble trouble, Coverage& coverage, Failover failover)
    : trouble_(trouble),
      recovers_(failover == Failover::on),
      coverage_(coverage),
      network_(seed, {}),
      random_(network_.random),
      network_percent_(random_.one_of({30, 60, 85})),
      repeats_a_window_(random_.percent(30)) {
  network_.weather = {false, random_.one_of({0U, 5U, 40U}), random_.one_of({0U, 20U})};
  const std::size_t ranks = random_.between(2, 3);
  ranks_.reserve(ranks);
  while (ranks_.size() < ranks) add_rank(seed, ranks);
  make_windows(write_scripts());
  fill_windows();
  if (trouble != Trouble::none) trouble_at_ = 20us * random_.below(random_.one_of({200, 2000}));
  std::vector<SimFabric*> fabrics(ranks);
  std::ranges::transform(ranks_, fabrics.begin(), [](Rank& rank) { return &rank.node->fabric; });
  if (recovers_) faults_.emplace(network_, fabrics, Nic::dead);

  network_.on_landing = [this](std::byte* to, std::span<const std::byte> /*bytes*/) {
    for (const Rank& rank : ranks_) {
      for (const Window& window : rank.windows)
        require(!window.is_closed || !window.registration.contains(to, 1), "rule 9: bytes landed in a closed window");
    }
  };
  network_.on_packet = [this](const SimFabric&, const Bytes& packet) {
    coverage_.signal_packets += wire::type_of(packet) == wire::Type::rma_signal ? 1 : 0;
    coverage_.fences += wire::type_of(packet) == wire::Type::fenced ? 1 : 0;
    return true;
  };
}

void RmaJob::add_rank(std::uint64_t seed, std::size_t ranks) {
  SimFabric::Shape shape{.rails = static_cast<unsigned>(random_.between(recovers_ ? 2 : 1, wire::kMaxRails)),
                         .posted_receives = random_.one_of<std::size_t>({2, 16}),
                         .transmit_depth = random_.one_of<std::size_t>({64, 512}),
                         .reaches_gpu = true,
                         .recovers = recovers_,
                         .largest_transfer = random_.one_of<std::size_t>({1024, 1 << 20})};
  shape.immediate_budget = random_.one_of({4, 64, 8192}) * (recovers_ ? shape.rails : 1);
  transport::Config config = small_config(seed * 4 + ranks_.size());
  config.peer_timeout = kRankTimeout;
  Rank& rank = ranks_.emplace_back();
  rank.node = std::make_unique<Node>(network_, shape, config);
  rank.needs_flushes = random_.percent(50);
  rank.group = *rank.node->engine.groups().listen(rank.handle, rank.needs_flushes, std::make_shared<rma::Claims>(), {});
  rank.scripts.resize(ranks);
}

// Each step has bytes of its own, at the same offset in the inbox that it fills and the outbox that it takes from.
std::size_t RmaJob::write_scripts() {
  std::size_t end = 0;
  const int most_steps = recovers_ ? 20 : 150;
  const Word usual = random_.one_of({first, resettable});
  for (Rank& rank : ranks_) {
    for (Script& script : rank.scripts) {
      script.totals.fill(kFirstValue);
      for (std::size_t left = random_.below(random_.one_of({4, 20, most_steps})); left > 0; --left) {
        const Kind kind = random_.percent(85) ? Kind::put : random_.one_of({Kind::get, Kind::get, Kind::flush});
        const std::size_t size = kind == Kind::flush ? 0 : random_.below(random_.one_of({1, 64, 64, 3000}));
        const Word word =
            kind == Kind::put ? random_.one_of({usual, usual, usual, first, second, resettable, shared, none}) : none;
        script.steps.push_back({kind, size, end, word, random_.percent(75) ? 1 : random_.between(2, 1U << 20)});
        end += (size + 127) / 128 * 128;
      }
    }
  }
  return end;
}

void RmaJob::make_windows(std::size_t box_bytes) {
  for (Rank& rank : ranks_) {
    for (const WindowKind kind : {inbox, outbox, counters, flags}) {
      Window& window = rank.windows[kind];
      const bool has_words = kind == counters || kind == flags;
      // Ranks may differ in a window's size.
      window.bytes.resize((has_words ? offset_of(shared, 0) : box_bytes) + 8 + 8 * random_.below(3));
      window.registration = rank.node->fabric.register_memory(window.bytes, random_.percent(kind == inbox ? 100 : 75));
      window.memory = &window.registration;
      window.is_never_reset = kind == counters && random_.percent(70);
      if (has_words && random_.percent(40))
        window.map_page = [](std::uintptr_t page) { return std::bit_cast<std::byte*>(page); };
    }
  }
}

void RmaJob::fill_windows() {
  for (std::size_t from = 0; from < ranks_.size(); ++from) {
    for (std::size_t to = 0; to < ranks_.size(); ++to) {
      for (const Word word : {first, second, shared}) word_at(ranks_[to], word, from) = kFirstValue;
      for (const Step& step : ranks_[from].scripts[to].steps) {
        Bytes& source = ranks_[step.kind == Kind::get ? to : from].windows[outbox].bytes;
        test::fill_pattern(std::span(source).subspan(step.offset, step.size), step.offset);
      }
    }
  }
}

// The first two of an initiator have the same code, once there are all of them.
std::size_t RmaJob::offset_of(Word word, std::size_t initiator) {
  return 8 * (word == shared ? wire::kSignalCodes + 3 : word == second ? wire::kSignalCodes + initiator : initiator);
}

std::uint64_t& RmaJob::word_at(Rank& target, Word word, std::size_t initiator) {
  Bytes& bytes = target.windows[word == resettable ? flags : counters].bytes;
  return *reinterpret_cast<std::uint64_t*>(&bytes[offset_of(word, initiator)]);
}

void RmaJob::run() {
  const auto has_ended = [](const Rank& rank) { return rank.node->dead || rank.stage == Rank::Stage::closed; };
  while (!std::ranges::all_of(ranks_, has_ended)) {
    require(network_.now < 60s, "rules 5, 8 and 9: an operation or a signal is still awaited");
    if (trouble_at_ && network_.now >= *trouble_at_) make_trouble();
    act();
  }
  check_outcome();
}

// With nothing on the network for a while, only a tick can change anything.
void RmaJob::act() {
  if (faults_) faults_->advance();
  if (!random_.percent(network_percent_) || !network_.step()) act_as(random_.below(ranks_.size()));
  idle_actions_ = network_.is_idle() ? idle_actions_ + 1 : 0;
  pass_time(idle_actions_ > 32 ? kTickPeriod : network_.now < 1s ? 20us : 200us);
}

// The kernels see every change of their words.
void RmaJob::pass_time(transport::Time time) {
  network_.now += time;
  if (network_.now >= next_tick_) {
    next_tick_ = network_.now + kTickPeriod;
    network_.stir();
    for (Rank& rank : ranks_) {
      if (rank.node->is_running()) rank.node->attend();
    }
  }
  for (std::size_t to = 0; to < ranks_.size(); ++to) {
    for (std::size_t from = 0; from < ranks_.size(); ++from) watch_words(from, to);
  }
}

void RmaJob::act_as(std::size_t number) {
  Rank& rank = ranks_[number];
  if (!rank.node->is_running() || rank.stage == Rank::Stage::closed) return;
  if (random_.percent(50)) rank.node->engine.poll();
  if (rank.stage != Rank::Stage::closing) rank.failure = rank.group->failure;
  if (rank.stage == Rank::Stage::closing || may_close(number)) return close(rank);
  if (rank.registrations < kWindowKinds + (repeats_a_window_ ? 1U : 0U)) return set_up(number);
  const std::size_t to = random_.below(ranks_.size());
  for (std::size_t burst = random_.one_of({0, 1, 1, 300}); burst > 0; --burst) post(number, to);
  if (random_.percent(2)) post_out_of_bounds(number, to);
  test(number, to);
}

// Ranks come to each step in their own time, so operations meet targets that are not ready.
void RmaJob::set_up(std::size_t number) {
  Rank& rank = ranks_[number];
  rma::Groups<SimFabric>& groups = rank.node->engine.groups();
  if (!random_.percent(20)) return;
  Status status;
  if (std::exchange(rank.stage, Rank::Stage::joined) == Rank::Stage::joined) {
    status = groups.add_window(*rank.group, rank.windows[rank.registrations++ % kWindowKinds]);
  } else {
    status = groups.join(*rank.group, number, ranks_.size());
    for (const Rank& other : ranks_) status.also(groups.connect(*rank.group, other.handle));
  }
  require(static_cast<bool>(status), "rule 7: {}", status ? "" : status.error().text);
}

void RmaJob::post(std::size_t from, std::size_t to) {
  Rank& rank = ranks_[from];
  Script& script = rank.scripts[to];
  if (script.posted == script.steps.size() || script.has_failed) return;
  Step& step = script.steps[script.posted];
  // A kernel resets a word only while no signal for it is on its way.
  const auto earlier = std::span(script.steps).first(script.posted).subspan(script.seen[resettable]);
  if (step.word == resettable && std::ranges::count(earlier, resettable, &Step::word) > 0) return;

  rma::Operation operation{step.kind};
  if (step.size > 0) {
    operation = {step.kind, {&rank.windows[outbox], step.offset}, {&rank.windows[inbox], step.offset}, step.size};
    if (step.kind == Kind::get) std::swap(operation.local, operation.remote);
  }
  if (step.word != none)
    operation.signal = {&rank.windows[step.word == resettable ? flags : counters], offset_of(step.word, from)};
  operation.value = step.value;
  rma::Outgoing& connection = *rank.group->outgoing[to];
  step.request = rank.node->engine.groups().initiator.submit(connection, operation);
  require(step.request != nullptr || connection.error, "rule 8: a sound operation was refused");
  step.request != nullptr ? void(++script.posted) : void(script.has_failed = true);
}

void RmaJob::post_out_of_bounds(std::size_t from, std::size_t to) {
  Rank& rank = ranks_[from];
  const auto end_of = [&](std::size_t number, WindowKind kind) { return ranks_[number].windows[kind].bytes.size(); };
  rma::Operation put{Kind::put, {&rank.windows[flags], 0},    {&rank.windows[inbox], 0},
                     8,         {&rank.windows[counters], 0}, 1};
  const auto [place, end] =
      random_.one_of({std::pair(&put.local, end_of(from, flags)), std::pair(&put.remote, end_of(to, inbox)),
                      std::pair(&put.signal, end_of(to, counters))});
  place->offset = random_.one_of<std::uint64_t>({end - std::min<std::size_t>(end, 7), end, -8ULL});
  rma::Initiator<SimFabric>& initiator = rank.node->engine.groups().initiator;
  if (!initiator.knows_target(*rank.group->outgoing[to], put)) return;
  require(initiator.submit(*rank.group->outgoing[to], put) == nullptr,
          "rule 6: an operation outside a window was taken");
  ++coverage_.refusals;
}

void RmaJob::test(std::size_t from, std::size_t to) {
  Rank& rank = ranks_[from];
  Script& script = rank.scripts[to];
  for (; script.done < script.posted && !script.has_failed; ++script.done) {
    const Step& step = script.steps[script.done];
    script.has_failed = step.request->has_failed();
    if (step.request->pending != 0) return;
    rank.node->engine.finish(*step.request);
    // Without failover, a NIC that dies may swallow a write that it has acknowledged.
    if (trouble_ != Trouble::nic) check_bytes(from, to, step, false, "rule 3");
    if (step.kind == Kind::put) std::fill_n(rank.windows[outbox].at(step.offset), step.size, std::byte{});
    if (step.kind != Kind::flush) continue;
    for (const Step& earlier : std::span(script.steps).first(script.done)) {
      if (earlier.kind == Kind::get) check_bytes(from, to, earlier, true, "rule 4");
    }
  }
}

void RmaJob::check_bytes(std::size_t from, std::size_t to, const Step& step, bool is_flushed, const char* rule) {
  if (step.kind == Kind::get) to = from;
  const auto bytes = std::span(ranks_[to].windows[inbox].bytes).subspan(step.offset, step.size);
  require(test::first_mismatch(bytes, step.offset) == step.size, "{}: bytes have not landed", rule);
  require(!is_flushed || ranks_[to].node->fabric.is_flushed(bytes), "{}: bytes are not visible to the GPU", rule);
}

// A word must hold the sum of the first so many of its signals, all of whose earlier puts have landed.
void RmaJob::watch_words(std::size_t from, std::size_t to) {
  Script& script = ranks_[from].scripts[to];
  Rank& target = ranks_[to];
  for (const Word word : {first, second, resettable}) {
    std::uint64_t& value = word_at(target, word, from);
    std::uint64_t since_reset = 0;
    std::uint64_t& total = word == resettable ? since_reset : script.totals[word];
    std::size_t& seen = script.seen[word];
    const std::size_t before = seen;
    for (; total != value; ++seen) {
      require(seen < script.posted, "rule 2: a word holds what its signals do not add up to");
      total += script.steps[seen].word == word ? script.steps[seen].value : 0;
    }
    for (const Step& step : std::span(script.steps).subspan(before, seen - before)) {
      if (step.kind == Kind::put)
        check_bytes(from, to, step, target.needs_flushes && !target.windows[inbox].is_closed, "rule 1");
      coverage_.signals += step.word == word ? 1 : 0;
    }
    if (word == resettable && std::exchange(value, 0) != 0) ++coverage_.resets;
  }
}

bool RmaJob::is_finished(std::size_t from, std::size_t to) const {
  const Script& script = ranks_[from].scripts[to];
  const auto is_seen = [&](Word word) {
    return std::ranges::count(std::span(script.steps).subspan(script.seen[word]), word, &Step::word) == 0;
  };
  return script.done == script.steps.size() && is_seen(first) && is_seen(second) && is_seen(resettable);
}

// As after a barrier. When any rank reports a failure, the job's launcher ends them all.
bool RmaJob::may_close(std::size_t number) {
  const auto has_failed = [](const Rank& rank) {
    return rank.failure || std::ranges::any_of(rank.scripts, &Script::has_failed);
  };
  // A rank must hear of a killed one for itself, even if it has nothing to send.
  if (trouble_ == Trouble::kill && victim_) return ranks_[number].failure.has_value();
  if (std::ranges::any_of(ranks_, has_failed) || (trouble_ == Trouble::abort && victim_)) return true;
  for (std::size_t to = 0; to < ranks_.size(); ++to) {
    std::uint64_t sum = kFirstValue;
    for (std::size_t from = 0; from < ranks_.size(); ++from) {
      if (!is_finished(from, to) || ranks_[from].stage == Rank::Stage::listening) return false;
      for (const Step& step : ranks_[from].scripts[to].steps) sum += step.word == shared ? step.value : 0;
    }
    if (word_at(ranks_[to], shared, 0) != sum) return false;
  }
  trouble_at_.reset();
  return true;
}

// As the plugin does, with its waits cut short at random.
void RmaJob::close(Rank& rank) {
  rma::Groups<SimFabric>& groups = rank.node->engine.groups();
  if (std::exchange(rank.stage, Rank::Stage::closing) != Rank::Stage::closing) {
    rank.closes_at = network_.now + (victim_ ? random_.one_of({0ms, 500ms}) : 30s);
    for (Window& window : rank.windows) groups.remove_window(*rank.group, window);
  }
  const bool waits = network_.now < rank.closes_at;
  for (Window& window : rank.windows) {
    if (window.is_closed) continue;
    if (waits && !groups.is_idle(*rank.group, window)) return;
    groups.withdraw(*rank.group, window);
    rank.node->fabric.deregister_memory(window.registration);
    window.is_closed = true;
  }
  groups.hang_up(*rank.group);
  if (waits && !groups.is_delivered(*rank.group)) return;
  groups.release(*rank.group);
  rank.stage = Rank::Stage::closed;
}

void RmaJob::make_trouble() {
  const std::size_t number = random_.below(ranks_.size());
  Node& node = *ranks_[number].node;
  trouble_at_.reset();
  if (trouble_ != Trouble::pause) victim_ = number;
  if (trouble_ == Trouble::kill) node.kill();
  if (trouble_ == Trouble::nic) node.fabric.nics[0] = random_.one_of({Nic::silent, Nic::dead});
  if (trouble_ != Trouble::pause) return;
  node.fabric.paused = true;
  for (const transport::Time until = network_.now + 2 * kRankTimeout; network_.now < until;) act();
  // Faults may hold up the others, and then each of those waits must end on its own.
  for (std::size_t from = 0; from < ranks_.size() && !recovers_; ++from) {
    for (std::size_t to = 0; to < ranks_.size(); ++to) {
      while (from != number && to != number && !is_finished(from, to)) {
        require(network_.now < 50s, "rule 5: a stopped rank holds up two others");
        act();
      }
    }
  }
  node.fabric.paused = false;
}

void RmaJob::check_outcome() {
  const auto is_in_doubt = [](const Rank& rank) {
    return rank.failure && rank.failure->text.find("GDRCopy") != std::string::npos;
  };
  const bool may_fail = victim_ || (recovers_ && std::ranges::any_of(ranks_, is_in_doubt));
  for (const Rank& rank : ranks_) {
    coverage_.failures += rank.failure ? 1 : 0;
    require(may_fail || (!rank.failure && std::ranges::none_of(rank.scripts, &Script::has_failed)),
            "rules 5 and 8: a sound job has failed: {}", rank.failure ? rank.failure->text : "");
    require(may_fail || rank.node->engine.census().dropped_packets == 0,
            "invariant 7: a healthy packet was counted as bad");
  }
  // What a silent NIC holds rightly stays taken until the endpoints close.
  const auto is_empty = [](const Rank& rank) {
    const Census census = rank.node->engine.census();
    return rank.node->dead || census.connections + census.credits == 0;
  };
  network_.weather.repeat_percent = 0;
  for (const transport::Time until = network_.now + 120s;
       trouble_ != Trouble::nic && !std::ranges::all_of(ranks_, is_empty);) {
    require(network_.now < until, "invariant 11: an engine keeps something after its group has closed");
    if (faults_) faults_->advance();
    for (int steps = 0; steps < 128 && network_.step();) ++steps;
    pass_time(10 * kTickPeriod);
  }
  for (const Rank& rank : ranks_) {
    if (rank.node->dead) continue;
    const Status closed = rank.node->engine.teardown().shut_down({Fault::usage, "the job is over"});
    const Census census = rank.node->engine.census();
    require(closed && is_empty(rank) && census.stored_packets + census.pooled_objects == 0,
            "invariant 11: an engine keeps something after it has shut down");
  }
}

}  // namespace railyard::sim
