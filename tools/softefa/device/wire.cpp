#include "softefa/device/wire.hpp"

#include <algorithm>
#include <cstdio>
#include <iterator>
#include <mutex>
#include <utility>

#include "softefa/device/memory.hpp"

namespace softefa {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kOrderedLine = 128;
constexpr std::uint32_t kLargestPart = 256 << 10;
constexpr unsigned kEndlessRetries = 7;

}  // namespace

bool Wire::work() {
  constexpr int kSteps = 32;  // Then the rings and the sockets have their turn.
  fetch();
  for (const auto now = Clock::now(); !waiting_.empty() && waiting_.begin()->first <= now;) {
    ready_.push_back(std::move(waiting_.extract(waiting_.begin()).mapped()));
  }
  if (ready_.empty()) return false;
  for (int steps = 0; steps < kSteps && !ready_.empty(); ++steps) {
    if (behaviour_.reorders) std::swap(ready_.front(), ready_[random_() % ready_.size()]);
    const Outcome outcome = step(ready_.front());
    if (outcome == 0s) continue;
    if (outcome) schedule(std::move(ready_.front()), *outcome);
    ready_.pop_front();
  }
  return true;
}

std::optional<Clock::time_point> Wire::next_time() const {
  return waiting_.empty() ? std::nullopt : std::optional(waiting_.begin()->first);
}

// Work mostly comes one piece at a time, so some of it is held back for later work to pass. Real NICs work side by
// side, so none may always go last: it would look slow.
void Wire::fetch() {
  if (std::exchange(endpoint_changes_, objects_.endpoint_changes) != objects_.endpoint_changes) {
    own_.clear();
    for (auto& [id, endpoint] : objects_.endpoints) {
      if (endpoint.turn % share_.count == share_.number) own_.emplace_back(id, &endpoint);
    }
  }
  busy_.clear();
  std::ranges::copy_if(own_, std::back_inserter(busy_), [](const auto& one) { return one.second->sends->size() > 0; });
  std::ranges::shuffle(busy_, random_);
  for (const auto& [id, endpoint] : busy_) {
    while (endpoint->sends->size() > 0) {
      const bool is_held = behaviour_.reorders && random_() % 8 == 0;
      schedule({id, endpoint->sends->pop()}, is_held ? std::chrono::microseconds(1 + random_() % 200) : 0us);
    }
  }
}

void Wire::schedule(Transfer transfer, Clock::duration delay) {
  if (delay == 0s) return ready_.push_back(std::move(transfer));
  waiting_.emplace(Clock::now() + delay, std::move(transfer));
}

// Every step checks everything again, as anything may have been destroyed since the last.
Wire::Outcome Wire::step(Transfer& transfer) {
  const auto owner = objects_.endpoints.find(transfer.owner);
  if (owner == objects_.endpoints.end()) return std::nullopt;
  Endpoint& from = owner->second;
  const auto handle = objects_.handles.find(transfer.work.handle);
  if (handle == objects_.handles.end() || handle->second.domain != from.domain) {
    return finish(transfer, transfer.has_begun ? Status::flushed : Status::bad_handle);
  }
  if (const Status status = check_locally(from, transfer.work); status != Status::ok) return finish(transfer, status);
  if (transfer.is_ghost) {
    const Work& work = transfer.work;
    std::vector<std::byte> bytes(work.length());
    if (objects_.registrations.contains(work.remote.key) && load(work.local[0], 0, bytes))
      store(work.remote, 0, bytes, false);
    return std::nullopt;
  }
  const Outcome outcome = cross(transfer, from, *handle->second.to);
  transfer.is_ghost = !outcome && transfer.work.verb == Verb::write && from.nic->has_ghosts;
  return transfer.is_ghost ? 1ms : outcome;
}

Status Wire::check_locally(const Endpoint& from, const Work& work) const {
  const std::uint32_t needed = work.verb == Verb::write  ? std::uint32_t{writes}
                               : work.verb == Verb::read ? std::uint32_t{reads}
                                                         : 0;
  if (from.nic->health == Nic::Health::dead) return Status::internal_error;
  if ((objects_.board.abilities & needed) != needed) return Status::unsupported;
  if (work.length() > (work.verb == Verb::send ? kPacketBytes : kRdmaBytes)) return Status::too_long;
  const std::uint32_t access = work.verb == Verb::read ? std::uint32_t{Request::local_write} : 0;
  const auto is_registered = [&](const Segment& segment) { return objects_.allows(from.domain, segment, access); };
  return work.is_inline || std::ranges::all_of(work.local, is_registered) ? Status::ok : Status::bad_local_key;
}

Wire::Outcome Wire::cross(Transfer& transfer, Endpoint& from, Nic& to) {
  constexpr auto kLookAgain = 5ms;
  if (from.nic->health == Nic::Health::silent || to.health == Nic::Health::silent) return kLookAgain;
  if (drops_all || to.health == Nic::Health::dead) {
    if (!transfer.unanswered_since) transfer.unanswered_since = Clock::now();
    if (Clock::now() - *transfer.unanswered_since < behaviour_.timeout) return kLookAgain;
    return finish(transfer, answered_.contains({from.nic, &to}) ? Status::unresponsive : Status::unreachable);
  }
  transfer.unanswered_since.reset();
  answered_.insert({from.nic, &to});
  if (const Outcome delay = pace(transfer, *from.nic, to)) return delay;

  const auto number = to.queue_pairs.find(transfer.work.queue_pair);
  Endpoint* target = number == to.queue_pairs.end() ? nullptr : &objects_.endpoints.at(number->second);
  if (target == nullptr || !target->is_enabled || target->queue_key != transfer.work.queue_key) {
    return finish(transfer, Status::no_such_queue_pair);
  }
  return transfer.work.verb == Verb::send ? deliver_packet(transfer, {&from, target})
                                          : move_bytes(transfer, {&from, target});
}

Wire::Outcome Wire::pace(Transfer& transfer, Nic& from, Nic& to) {
  if (std::exchange(transfer.has_been_paced, true)) return std::nullopt;
  Nic& slow = from.bytes_per_second > 0 ? from : to;
  if (slow.bytes_per_second == 0) return std::nullopt;
  const std::chrono::duration<double> time(static_cast<double>(transfer.work.length()) / slow.bytes_per_second);
  const Clock::time_point now = Clock::now();
  slow.busy_until = std::max(slow.busy_until, now) + std::chrono::duration_cast<Clock::duration>(time);
  return slow.busy_until - now;
}

std::optional<Work> Wire::take_receive(const Endpoint& endpoint) {
  const std::lock_guard lock(*objects_.queues.at(endpoint.receive_queue).lock);
  return endpoint.receives->size() == 0 ? std::nullopt : std::optional(endpoint.receives->pop());
}

Wire::Outcome Wire::refuse_for_now(Transfer& transfer, const Endpoint& from) {
  ++counters.not_ready;
  if (++transfer.refusals > from.retries && from.retries != kEndlessRetries) return finish(transfer, Status::not_ready);
  return 50us * (1U << std::min(transfer.refusals, 6U));
}

Wire::Outcome Wire::deliver_packet(Transfer& transfer, Route route) {
  const Work& work = transfer.work;
  buffer_.resize(std::max<std::size_t>(buffer_.size(), kPacketBytes));
  std::span<std::byte> rest(buffer_);
  if (work.is_inline) std::ranges::copy(work.bytes, rest.begin());
  for (const Segment& segment : std::span(work.local).first(work.is_inline ? 0 : kSendSegments)) {
    if (!load(segment, 0, rest.first(segment.length))) return finish(transfer, Status::bad_local_key);
    rest = rest.subspan(segment.length);
  }

  const std::optional<Work> taken = take_receive(*route.to);
  if (!taken) return refuse_for_now(transfer, *route.from);
  const Work& receive = *taken;
  const auto is_registered = [&](const Segment& segment) {
    return objects_.allows(route.to->domain, segment, Request::local_write);
  };
  if (const bool fits = work.length() <= receive.length();
      !fits || !std::ranges::all_of(receive.local, is_registered)) {
    announce(transfer, route, Verb::receive, receive.cookie, fits ? Status::bad_local_key : Status::too_long);
    return finish(transfer, fits ? Status::bad_response : Status::receive_too_short);
  }

  if (objects_.board.rings_carry_packets && work.is_inline && work.length() <= receive.local[0].length) {
    announce(transfer, route, Verb::receive, receive.cookie, Status::ok, receive.local[0].address);
    return finish(transfer, Status::ok);
  }
  rest = std::span(buffer_).first(work.length());
  for (const Segment& segment : receive.local) {
    const std::size_t length = std::min<std::size_t>(segment.length, rest.size());
    store(segment, 0, rest.first(length), false);
    rest = rest.subspan(length);
  }
  announce(transfer, route, Verb::receive, receive.cookie, Status::ok);
  return finish(transfer, Status::ok);
}

Wire::Outcome Wire::move_bytes(Transfer& transfer, Route route) {
  Work& work = transfer.work;
  const bool is_write = work.verb == Verb::write;
  work.remote.length = work.local[0].length;
  if (!objects_.domains.at(route.to->domain).handles.contains(route.from->nic->gid))
    return finish(transfer, Status::unknown_to_peer);
  if (!objects_.allows(route.to->domain, work.remote, is_write ? Request::remote_write : Request::remote_read)) {
    return finish(transfer, Status::bad_remote_key);
  }
  if (work.has_immediate && route.from->takes_unsolicited != route.to->takes_unsolicited)
    return finish(transfer, Status::feature_mismatch);

  if (!std::exchange(transfer.has_begun, true)) {
    transfer.parts = cut(work, is_write && route.from->nic->places_twice);
    if (is_write && route.from->nic->late_writes > 0) {
      --route.from->nic->late_writes;
      finish(transfer, Status::unresponsive);
      return behaviour_.timeout;
    }
  }
  if (!transfer.parts.empty()) {
    if (const Status status = move_part(transfer, route); status != Status::ok) return finish(transfer, status);
    if (!transfer.parts.empty()) return 0s;
  }
  if (work.has_immediate) {
    const bool needs_receive = !route.to->takes_unsolicited;
    const std::optional<Work> receive = needs_receive ? take_receive(*route.to) : std::nullopt;
    if (needs_receive && !receive) return refuse_for_now(transfer, *route.from);
    announce(transfer, route, Verb::incoming_write, receive ? std::optional(receive->cookie) : std::nullopt,
             Status::ok);
  }
  return finish(transfer, Status::ok);
}

Status Wire::move_part(Transfer& transfer, Route route) {
  const Work& work = transfer.work;
  const bool is_write = work.verb == Verb::write;
  const auto [offset, length] = transfer.parts.back();
  transfer.parts.pop_back();
  buffer_.resize(std::max<std::size_t>(buffer_.size(), length));
  const auto bytes = std::span(buffer_).first(length);
  if (!is_write && !objects_.registrations.at(work.remote.key).gpu.empty()) release_lagging(*route.to->nic);
  if (!load(is_write ? work.local[0] : work.remote, offset, bytes))
    return is_write ? Status::bad_local_key : Status::bad_remote_key;
  // Ordering costs several times the copy, and NCCL watches no buffer as large as this while it fills.
  constexpr std::uint64_t kLargestWatched = 2 << 20;
  store(is_write ? work.remote : work.local[0], offset, bytes,
        behaviour_.reorders && behaviour_.keeps_lines_in_order && work.length() <= kLargestWatched);
  return Status::ok;
}

// The last part is placed first. A device that keeps lines in order cuts only between those of the target.
std::vector<Wire::Part> Wire::cut(const Work& work, bool twice) {
  const std::uint32_t size = work.local[0].length;
  const std::uint32_t even_part = size == 0 ? 0 : (size - 1) / ((size - 1) / kLargestPart + 1) + 1;
  std::vector<Part> parts;
  for (std::uint32_t offset = 0; offset < size; offset += parts.back().length) {
    std::uint32_t length = behaviour_.reorders ? 1 + random_() % std::min(size, kLargestPart) : even_part;
    if (behaviour_.keeps_lines_in_order) length += -(work.remote.address + offset + length) % kOrderedLine;
    parts.push_back({offset, std::min(length, size - offset)});
  }
  if (twice) {
    const std::vector<Part> once = parts;
    parts.insert(parts.end(), once.begin(), once.end());
  }
  std::ranges::reverse(parts);
  for (std::size_t left = parts.size(); behaviour_.reorders && left > 1; --left)
    std::swap(parts[left - 1], parts[random_() % left]);
  return parts;
}

void Wire::refuse_if_shared() const {
  if (share_.count > 1) throw std::invalid_argument("softefa --threads cannot move GPU memory. Leave that option out");
}

bool Wire::load(const Segment& segment, std::uint32_t offset, std::span<std::byte> bytes) const {
  if (bytes.empty()) return true;
  const Registration& region = objects_.registrations.at(segment.key);
  if (region.gpu.empty()) return read_from(region.process, segment.address + offset, bytes);
  refuse_if_shared();
  read_gpu(region.gpu, segment.address + offset, bytes);
  return true;
}

void Wire::store(const Segment& segment, std::uint32_t offset, std::span<const std::byte> bytes, bool in_order) {
  if (bytes.empty()) return;
  const Registration& region = objects_.registrations.at(segment.key);
  const std::uint64_t address = segment.address + offset;
  if (region.gpu.empty()) return (in_order ? write_in_order : write_to)(region.process, address, bytes);
  refuse_if_shared();
  if (region.nic->lags) return lagging_[region.nic].push_back({segment.key, address, {bytes.begin(), bytes.end()}});
  write_gpu(region.gpu, address, bytes, in_order);
}

// PCIe lets no read pass the writes that the same device made before it.
void Wire::release_lagging(const Nic& nic) {
  for (const Lagging& write : std::exchange(lagging_[&nic], {})) {
    const auto region = objects_.registrations.find(write.key);
    if (region != objects_.registrations.end()) write_gpu(region->second.gpu, write.address, write.bytes, false);
  }
}

void Wire::announce(const Transfer& transfer, Route route, Verb verb, std::optional<std::uint64_t> cookie,
                    Status status, std::uint64_t place) {
  const Gid& source = route.from->nic->gid;
  const auto& known = objects_.domains.at(route.to->domain).handles;
  const auto handle = known.find(source);
  counters.unsolicited_writes += cookie ? 0 : 1;
  push(route.to->receive_queue,
       {cookie.value_or(0), route.to->nic->queue_pairs.at(route.to->number), verb, status, transfer.work.has_immediate,
        !cookie, transfer.work.immediate, static_cast<std::uint32_t>(transfer.work.length()), route.from->number,
        handle == known.end() ? kNoHandle : handle->second.first, source, place, transfer.work.bytes});
}

Wire::Outcome Wire::finish(Transfer& transfer, Status status) {
  if (std::exchange(transfer.has_failed, status != Status::ok)) return std::nullopt;
  const Endpoint& from = objects_.endpoints.at(transfer.owner);
  const Verb verb = transfer.work.verb;
  ++(status != Status::ok  ? counters.errors
     : verb == Verb::send  ? counters.sends
     : verb == Verb::write ? counters.writes
                           : counters.reads);
  if (transfer.work.is_inline && status == Status::ok) ++counters.inline_sends;
  if (from.is_low_latency && status == Status::ok)
    ++(verb == Verb::send ? counters.low_latency_sends : counters.low_latency_writes);
  push(from.send_queue, {transfer.work.cookie, transfer.owner, verb, status, false, false, 0, 0, 0, kNoHandle, {}});
  return std::nullopt;
}

void Wire::push(Id queue, const Completion& completion) {
  const CompletionQueue& target = objects_.queues.at(queue);
  const std::lock_guard lock(*target.lock);
  if (target.ring->push(completion) || counters.overruns++ > 0) return;
  std::fprintf(stderr, "softefa: process %d overran a completion queue of %lu on %s, and completions are lost\n",
               target.process, target.ring->capacity, target.nic->name.c_str());
}

}  // namespace softefa
