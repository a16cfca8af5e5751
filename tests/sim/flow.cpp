#include "sim/flow.hpp"

#include <algorithm>
#include <numeric>

#include "support/pattern.hpp"

namespace railyard::sim {
namespace {

constexpr std::size_t kRoom = 2560;  // For each message, in both arenas.
constexpr std::byte kScribble{0xdd};

// False while the connection is still being made, or if that has failed.
template <class Connection>
bool has_connected(End& end) {
  if (end.stage == End::Stage::connecting) {
    end.node.engine.poll();
    if (static_cast<Connection*>(end.connection)->is_ready()) {
      end.stage = End::Stage::working;
    } else if (end.connection->error) {
      end.error = end.connection->error;
      end.stage = End::Stage::finished;
    }
  }
  return end.stage == End::Stage::working;
}

// Whether the oldest request has completed. A failure finishes the end, as it stops NCCL's proxy.
bool has_completed(End& end, const transport::Request& request) {
  if (request.pending != 0) end.node.engine.poll(request.connection);
  if (request.has_failed()) {
    end.error = end.connection->error;
    end.stage = End::Stage::finished;
  }
  return request.pending == 0;
}

}  // namespace

void End::begin_close() {
  stage = Stage::closing;
  give_up_at_ = node.fabric.now() + std::chrono::milliseconds(500);
  node.engine.teardown().withdraw(memory);
}

void End::continue_close() {
  if (connection != nullptr && node.fabric.traits().moves_bytes_in_software) {
    node.engine.poll();
    if (node.engine.teardown().holds_memory(connection->id)) {
      if (node.fabric.now() < give_up_at_) return;
      require(static_cast<bool>(node.engine.teardown().shut_down({Fault::system, "the endpoints were closed"})),
              "no shutdown");
    }
  }
  node.fabric.deregister_memory(memory);
  test::fill_with(arena, kScribble);
  memory_is_freed = true;
  if (connection != nullptr) node.engine.teardown().release(*connection);
  stage = Stage::closed;
}

Flow::Flow(Random& random, std::uint64_t number, Node& from, Node& to, std::size_t most_messages)
    : sender(from, most_messages * kRoom, random.percent(70)),
      receiver(to, most_messages * kRoom, random.percent(70)),
      random_(random),
      number_(number),
      send_depth_(random.one_of({1, 2, 8, 256})),
      receive_depth_(random.one_of({1, 2, 8, 32})) {
  write_script(most_messages);
  receiver.connection = *to.engine.listen(handle_);
}

void Flow::write_script(std::size_t most_messages) {
  const std::size_t count = random_.between(1, most_messages);
  const std::size_t widest = random_.one_of({1, 1, 3, 8});
  const std::size_t tags = random_.one_of({1, 2, 8, 100000});
  // Long runs of small messages turn adverts off, and the next large one must turn them on again.
  const unsigned large_percent = random_.one_of({0, 3, 50, 100});
  while (messages_.size() < count) {
    const Group group{messages_.size(), std::min(random_.between(1, widest), count - messages_.size())};
    groups_.push_back(group);
    for (std::size_t i = 0; i < group.count; ++i) {
      const std::size_t size =
          random_.percent(large_percent)
              ? random_.one_of<std::size_t>({257, 512, 513, 1000, 1001, 1025, random_.between(257, kRoom)})
              : random_.one_of<std::size_t>({0, 1, 8, 255, 256, random_.below(257)});
      const auto tag = static_cast<std::uint32_t>(random_.below(tags) * 0x9e3779b1);
      messages_.push_back({tag, size, random_.percent(30) ? size : kRoom});
    }
  }

  // Sends may pass each other within a group, unless they have the same tag.
  send_order_.resize(count);
  std::iota(send_order_.begin(), send_order_.end(), 0);
  for (const Group& group : groups_) {
    for (std::size_t swaps = (group.count - 1) * group.count; swaps > 0; --swaps) {
      std::size_t* pair = &send_order_[group.first + random_.below(group.count - 1)];
      if (messages_[pair[0]].tag != messages_[pair[1]].tag) std::swap(pair[0], pair[1]);
    }
  }
}

void Flow::step_sender() {
  if (sender.stage == End::Stage::closing) return sender.continue_close();
  if (sender.connection == nullptr && sender.stage == End::Stage::connecting) {
    const auto started = sender.node.engine.connect(handle_);
    if (started) {
      sender.connection = *started;
    } else {
      sender.error = started.error();
      sender.stage = End::Stage::finished;
    }
  }
  if (!has_connected<p2p::SendConnection>(sender)) return;
  if (sends_.size() < send_depth_ && sends_done_ + sends_.size() < messages_.size() && random_.percent(70)) {
    post_send();
  } else if (!sends_.empty()) {
    test_send();
  }
}

void Flow::post_send() {
  const std::size_t index = send_order_[sends_done_ + sends_.size()];
  const Message& message = messages_[index];
  const std::span source(&sender.arena[index * kRoom], message.size);
  test::fill_pattern(source, pattern(index));
  auto& connection = static_cast<p2p::SendConnection&>(*sender.connection);
  const transport::Buffer buffer{source.data(), message.size, message.tag,
                                 message.size == 0 ? nullptr : &sender.memory};
  if (transport::Request* request = sender.node.engine.send(connection, buffer)) {
    sends_.push_back(request);
  } else if (connection.error) {
    sender.error = connection.error;
    sender.stage = End::Stage::finished;
  }
}

void Flow::test_send() {
  transport::Request& request = *sends_.front();
  if (!has_completed(sender, request)) return;
  const std::size_t index = send_order_[sends_done_++];
  require(request.sizes[0] == static_cast<int>(messages_[index].size), "a send reports the wrong size");
  std::fill_n(&sender.arena[index * kRoom], messages_[index].size, kScribble);
  sender.node.engine.finish(request);
  sends_.pop_front();
  if (has_sent_all()) sender.stage = End::Stage::finished;
}

void Flow::step_receiver() {
  if (receiver.stage == End::Stage::closing) return receiver.continue_close();
  if (!has_connected<p2p::ReceiveConnection>(receiver)) return;
  if (receives_.size() < receive_depth_ && groups_done_ + receives_.size() < groups_.size() && random_.percent(70)) {
    post_receive();
  } else if (!receives_.empty()) {
    test_receive();
  }
}

void Flow::post_receive() {
  const Group& group = groups_[groups_done_ + receives_.size()];
  std::vector<transport::Buffer> buffers;
  for (std::size_t index = group.first; index < group.first + group.count; ++index) {
    Message& message = messages_[index];
    message.open = true;
    buffers.push_back(
        {&receiver.arena[index * kRoom], message.room, message.tag, message.room == 0 ? nullptr : &receiver.memory});
  }
  auto& connection = static_cast<p2p::ReceiveConnection&>(*receiver.connection);
  transport::Request* request = receiver.node.engine.receive(connection, buffers);
  require(request != nullptr, "invariant 9: a receive within NCCL's 32 requests was declined");
  receives_.push_back(request);
}

void Flow::test_receive() {
  transport::Request& request = *receives_.front();
  if (!has_completed(receiver, request) || !is_flushed()) return;
  const Group& group = groups_[groups_done_++];
  for (std::size_t position = 0; position < group.count; ++position) {
    const std::size_t index = group.first + position;
    Message& message = messages_[index];
    require(request.sizes[position] == static_cast<int>(message.size) && message.landed >= message.size &&
                test::first_mismatch({&receiver.arena[index * kRoom], message.size}, pattern(index)) == message.size,
            "invariant 3: message {} of {} bytes completed as {} with {} landed", index, message.size,
            request.sizes[position], message.landed);
    require(receiver.node.fabric.is_flushed({&receiver.arena[index * kRoom], kRoom}),
            "message {} is not visible after its flush", index);
    message.open = false;
  }
  receiver.node.engine.finish(request);
  receives_.pop_front();
  if (has_received_all()) receiver.stage = End::Stage::finished;
}

bool Flow::is_flushed() {
  if (!receiver.memory.on_gpu) return true;
  auto& connection = static_cast<p2p::ReceiveConnection&>(*receiver.connection);
  if (!flush_) flush_ = receiver.node.engine.flush(connection, {receiver.arena.data(), 1, 0, &receiver.memory});
  if (transport::Request* request = *flush_) {
    if (!has_completed(receiver, *request)) return false;
    receiver.node.engine.finish(*request);
  }
  flush_.reset();
  return true;
}

bool Flow::observe(const std::byte* to, std::span<const std::byte> bytes) {
  if (!receiver.memory.contains(to, bytes.size())) return false;
  require(!receiver.memory_is_freed, "bytes landed in memory that had been freed");
  const auto position = static_cast<std::size_t>(to - receiver.arena.data());
  const std::size_t index = position / kRoom;
  const std::size_t offset = position % kRoom;
  require(index < messages_.size() && messages_[index].open, "invariant 1: bytes landed outside every open receive");
  Message& message = messages_[index];
  require(offset + bytes.size() <= message.size, "invariants 1 and 4: message {} was given too many bytes", index);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    require(bytes[i] == test::pattern_byte(pattern(index), offset + i),
            "invariants 1 and 4: message {} was given another's bytes", index);
  }
  // With failover a stripe may land in part and then again, and the network checks that one attempt ends first.
  require((message.landed += bytes.size()) <= message.size || receiver.node.fabric.traits().replaces_endpoints,
          "invariant 2: message {} landed twice", index);
  require(offset % 128 == 0 && (bytes.size() % 128 == 0 || offset + bytes.size() == message.size),
          "invariant 8: message {} was cut inside a 128-byte line", index);
  return true;
}

}  // namespace railyard::sim
