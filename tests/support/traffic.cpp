#include "support/traffic.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <thread>
#include <utility>

#include "support/pattern.hpp"

namespace railyard::test {
namespace {

constexpr auto kHang = std::chrono::seconds(120);
// A wait in which nothing completes for this long is one for a timer, and leaves the processor to others.
constexpr auto kLull = std::chrono::milliseconds(20);
constexpr auto kNap = std::chrono::microseconds(500);
constexpr std::byte kUntouched{0xee};
constexpr std::size_t kGuard = 16;  // Bytes between buffers.

// NCCL leaves an old request in the slot, or 1 as a hint, and counts on the plugin to overwrite it.
void* stale_request() { return std::bit_cast<void*>(std::uintptr_t{1}); }

void wipe(std::span<std::byte> bytes) { fill_with(bytes, kUntouched); }

// Registers one region, and gives each message the part of it that `length` says.
std::vector<std::vector<Slot>> lay_out(Scope& scope, Comm comm, const Script& script, std::size_t Message::*length) {
  std::size_t total = 0;
  for (const auto& group : script.groups) {
    for (const Message& message : group) total += message.*length + kGuard;
  }
  const Region region(scope, comm, total);
  edit(comm.memory, region.bytes, wipe);
  std::vector<std::vector<Slot>> slots;
  std::size_t offset = 0;
  for (const auto& group : script.groups) {
    slots.emplace_back();
    for (const Message& message : group) {
      slots.back().push_back(region.slot(offset, message.*length, message.tag));
      offset += message.*length + kGuard;
    }
  }
  return slots;
}

std::span<std::byte> bytes_of(const Slot& slot) { return {static_cast<std::byte*>(slot.data), slot.size}; }

}  // namespace

std::uint64_t pattern_of(const Script& script, std::size_t group, std::size_t position) {
  return script.seed << 32 | group << 4 | position;
}

void await(const char* what, const std::function<bool()>& is_done) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  Clock::time_point last_news = start;
  std::size_t completed = completed_requests;
  for (unsigned tries = 1; !is_done(); ++tries) {
    if (tries % 16 != 0) continue;
    const Clock::time_point now = Clock::now();
    if (now - start > kHang) throw std::runtime_error(fmt::format("hang: {} never ended", what));
    if (std::exchange(completed, completed_requests) != completed_requests) last_news = now;
    now - last_news < kLull ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
  }
}

int await_request(Net& net, void* request) {
  std::array<int, 8> sizes{};
  await("a request", [&] {
    bool done = false;
    check(net.test(request, done, sizes.data()), "test");
    return done;
  });
  return sizes[0];
}

Net& open_net(Scope& scope, int abi) {
  const std::shared_ptr<Net> net = Net::load(abi);
  scope.defer("finalize", [net] { return net->finalize(); });
  check(net->init(), "init");
  return *net;
}

Accepting::Accepting(Scope& scope, Net& net, int device)
    : comm{&net}, scope_(scope), listener_(std::make_shared<void*>()) {
  check(net.listen(device, handle, *listener_), "listen");
  scope.defer("closeListen", [&net, listener = listener_] {
    return *listener == nullptr ? nccl::Result::success : net.close_listen(*listener);
  });
}

bool Accepting::step() {
  if (comm.pointer != nullptr) return true;
  check(comm.net->accept(*listener_, comm.pointer), "accept");
  if (comm.pointer == nullptr) return false;
  scope_.defer("closeRecv", [made = comm] { return made.net->close_receive(made.pointer); });
  check(comm.net->close_listen(std::exchange(*listener_, nullptr)), "closeListen");
  return true;
}

bool Connecting::step() {
  if (comm.pointer != nullptr) return true;
  check(comm.net->connect(device, handle, comm.pointer), "connect");
  if (comm.pointer == nullptr) return false;
  scope.defer("closeSend", [made = comm] { return made.net->close_send(made.pointer); });
  return true;
}

Link link_locally(Scope& scope, Net& from, Net& to, int from_device, int to_device) {
  Accepting accepting(scope, to, to_device);
  Connecting connecting{scope, from_device, accepting.handle, {&from}};
  drive("connecting", connecting, accepting);
  return {connecting.comm, accepting.comm};
}

void* register_bytes(Scope& scope, Comm comm, std::span<std::byte> bytes) {
  void* memory = nullptr;
  if (comm.memory == Memory::gpu_by_dmabuf && !bytes.empty()) {
    const int dmabuf = export_dmabuf(bytes);
    const nccl::Result result = comm.net->register_dmabuf(comm.pointer, bytes.data(), bytes.size(), 0, dmabuf, memory);
    close(dmabuf);
    check(result, "regMrDmaBuf");
  } else {
    const int type = comm.memory == Memory::host ? nccl::kPointerHost : nccl::kPointerCuda;
    check(comm.net->register_memory(comm.pointer, bytes.data(), bytes.size(), memory, type), "regMr");
  }
  scope.defer("deregMr", [comm, memory] { return comm.net->deregister_memory(comm.pointer, memory); });
  return memory;
}

void flush(Comm comm, std::span<const Slot> group) {
  void* request = stale_request();
  check(comm.net->iflush(comm.pointer, group, request), "iflush");
  if (request != nullptr) await_request(*comm.net, request);
}

Region::Region(Scope& scope, Comm comm, std::size_t size) {
  const std::shared_ptr<std::byte> storage = allocate(comm.memory, size);
  scope.defer("free", [storage] { return nccl::Result::success; });
  bytes = {storage.get(), size};
  memory = register_bytes(scope, comm, bytes);
}

Script varied_script(std::uint64_t seed) {
  constexpr std::size_t kSlot = 512 << 10;
  Script script{{}, seed, 32};
  for (const std::size_t edge : {1, 8, 128, 4 << 10, 8 << 10, 16 << 10, 128 << 10, 256 << 10, 384 << 10, 512 << 10}) {
    for (const std::size_t size : {edge - 1, edge, edge + 1}) script.add({{size}}).add({{size, size + edge}});
  }
  script.add({{(4 << 20) + 3}}).add({{0, kSlot}}, 3);
  // Enough small messages to turn adverts off and to wrap every counter, then large ones that need adverts again.
  script.add({{8, 4096}}, 100).add({{kSlot}}, 4).add({{0, 0}}, 40).add({{70000, kSlot, -1}});
  for (const std::size_t size : {0, 100, 9000, 140000}) {
    std::vector<Message> group;
    for (const int tag : {0, 1, 40000, 65536, 65537, INT_MAX, INT_MIN, -1}) {
      group.push_back({size * group.size() / 7, size, tag});
    }
    script.add(group, size < 10000 ? 34 : 2);
  }
  return script;
}

Sending::Sending(Scope& scope, Comm comm, const Script& script) : comm_(comm), depth_(script.depth * 8) {
  const auto slots = lay_out(scope, comm, script, &Message::size);
  for (std::size_t group = 0; group < slots.size(); ++group) {
    for (std::size_t position = slots[group].size(); position-- > 0;) {
      edit(comm.memory, bytes_of(unsent_.emplace_back(slots[group][position])),
           [&](std::span<std::byte> bytes) { fill_pattern(bytes, pattern_of(script, group, position)); });
    }
  }
}

bool Sending::step() {
  while (!unsent_.empty() && in_flight_.size() < depth_) {
    void* request = stale_request();
    check(comm_.net->isend(comm_.pointer, unsent_.front(), request), "isend");
    if (request == nullptr) break;
    in_flight_.emplace_back(request, unsent_.front());
    unsent_.pop_front();
  }
  for (; !in_flight_.empty(); in_flight_.pop_front()) {
    const auto& [request, slot] = in_flight_.front();
    bool done = false;
    int size = -1;
    check(comm_.net->test(request, done, &size), "test");
    if (!done) return false;
    if (size != static_cast<int>(slot.size))
      throw std::runtime_error(fmt::format("sent {} bytes as {}", slot.size, size));
    // A finished send frees its buffer at once.
    edit(comm_.memory, bytes_of(slot), wipe);
  }
  return unsent_.empty();
}

Receiving::Receiving(Scope& scope, Comm comm, Script script)
    : comm_(comm), script_(std::move(script)), slots_(lay_out(scope, comm, script_, &Message::room)) {}

bool Receiving::step() {
  while (done_ + in_flight_.size() < slots_.size() && in_flight_.size() < script_.depth) {
    void* request = stale_request();
    check(comm_.net->irecv(comm_.pointer, slots_[done_ + in_flight_.size()], request), "irecv");
    if (request == nullptr)
      throw std::runtime_error(fmt::format("irecv declined with {} in flight", in_flight_.size()));
    in_flight_.push_back(request);
  }
  for (; !in_flight_.empty(); in_flight_.pop_front()) {
    bool done = false;
    std::vector<int> sizes(slots_[done_].size(), -1);
    check(comm_.net->test(in_flight_.front(), done, sizes.data()), "test");
    if (!done) return false;
    if (comm_.memory != Memory::host) flush(comm_, slots_[done_]);
    verify(done_++, sizes);
  }
  return done_ == slots_.size();
}

void Receiving::verify(std::size_t group, std::span<const int> sizes) const {
  for (std::size_t position = 0; position < sizes.size(); ++position) {
    const Message& message = script_.groups[group][position];
    const auto wrong = [&](const std::string& what) {
      return std::runtime_error(fmt::format("receive {}.{} of {} bytes: {}", group, position, message.size, what));
    };
    if (sizes[position] != static_cast<int>(message.size)) throw wrong(fmt::format("wrong size {}", sizes[position]));
    inspect(comm_.memory, {bytes_of(slots_[group][position]).data(), message.room + kGuard},
            [&](std::span<const std::byte> bytes) {
              const std::size_t offset =
                  first_mismatch(bytes.first(message.size), pattern_of(script_, group, position));
              if (offset != message.size) throw wrong(fmt::format("wrong byte at {}", offset));
              if (!is_filled_with(bytes.subspan(message.size), kUntouched))
                throw wrong("bytes past its end were written");
            });
  }
}

void exchange(const Link& link, const Script& script, const Script& expected) {
  Scope::run([&](Scope& scope) {
    Sending sending(scope, link.send, script);
    Receiving receiving(scope, link.receive, expected);
    drive("an exchange", sending, receiving);
  });
}

}  // namespace railyard::test
