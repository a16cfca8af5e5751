// One connection of a simulated job: a random script of messages, and two ends that play it as NCCL's proxy would.
#pragma once

#include <deque>
#include <vector>

#include "sim/node.hpp"

namespace railyard::sim {

// What both ends do alike.
class End {
 public:
  enum class Stage { connecting, working, finished, closing, closed };

  End(Node& node, std::size_t arena_size, bool on_gpu)
      : node(node),
        arena(arena_size),
        memory(node.fabric.register_memory(arena, on_gpu && node.fabric.traits().reaches_gpu)) {}

  // As NCCL closes: the memory is deregistered and freed first, whatever is in flight.
  void begin_close();
  void continue_close();

  Node& node;
  Bytes arena;
  transport::Memory memory;
  transport::Connection* connection = nullptr;
  Stage stage = Stage::connecting;
  std::optional<Error> error;
  bool memory_is_freed = false;

 private:
  transport::Time give_up_at_{};
};

class Flow {
 public:
  Flow(Random& random, std::uint64_t number, Node& from, Node& to, std::size_t most_messages);

  void step_sender();
  void step_receiver();

  // Checks bytes as they land. False if they are not aimed at this flow's memory.
  bool observe(const std::byte* to, std::span<const std::byte> bytes);

  bool has_sent_all() const { return sends_done_ == messages_.size(); }
  bool has_received_all() const { return groups_done_ == groups_.size(); }

  End sender;
  End receiver;

 private:
  struct Message {
    std::uint32_t tag;
    std::size_t size;
    std::size_t room;
    bool open = false;
    std::size_t landed = 0;
  };
  struct Group {
    std::size_t first;
    std::size_t count;
  };

  void write_script(std::size_t most_messages);
  std::uint64_t pattern(std::size_t message) const { return number_ << 32 | message; }
  void post_send();
  void test_send();
  void post_receive();
  void test_receive();
  bool is_flushed();

  Random& random_;
  const std::uint64_t number_;
  std::vector<Message> messages_;  // In the order of their receives.
  std::vector<Group> groups_;
  std::vector<std::size_t> send_order_;
  std::size_t send_depth_;
  std::size_t receive_depth_;
  wire::Handle handle_;
  std::deque<transport::Request*> sends_;
  std::deque<transport::Request*> receives_;
  std::optional<transport::Request*> flush_;  // Of the oldest receive, once it has been asked for.
  std::size_t sends_done_ = 0;
  std::size_t groups_done_ = 0;
};

}  // namespace railyard::sim
