// One end of one measurement. compare.py starts the two ends, and reads the seconds for each message from the leader.
#include <hwloc.h>
#include <sys/socket.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "bare.hpp"
#include "support/timing.hpp"

namespace railyard::bench {
namespace {

struct Options {
  std::string measure;
  std::string bare_interface;
  std::size_t size = 8;
  std::size_t count = 1000;
  int socket = -1;
  bool leads = false;
  bool on_gpu = false;
};

// The two ends spin, so each needs a core of its own. Threads that the plugin has made by now stay free to move.
void take_a_core(bool leads) {
  unsetenv("HWLOC_XMLFILE");  // A plugin may have been shown another machine.
  hwloc_topology_t raw = nullptr;
  hwloc_topology_init(&raw);
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology(raw, hwloc_topology_destroy);
  const hwloc_obj* core =
      hwloc_topology_load(raw) == 0 ? hwloc_get_obj_by_type(raw, HWLOC_OBJ_CORE, leads ? 0 : 1) : nullptr;
  if (core == nullptr || hwloc_set_cpubind(raw, core->cpuset, HWLOC_CPUBIND_THREAD) != 0) {
    throw std::runtime_error("cannot bind the two ends to two cores");
  }
}

void swap_over(int socket, std::span<std::byte> bytes) {
  if (send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes) ||
      recv(socket, bytes.data(), bytes.size(), MSG_WAITALL) != std::ssize(bytes)) {
    throw std::runtime_error("the other end has gone");
  }
}

void measure(auto& link, const Options& options) {
  take_a_core(options.leads);
  const bool latency = options.measure == "latency";
  const double seconds = test::seconds_each(
      options.count, [&](std::size_t count) { latency ? link.round_trips(count) : link.stream(count); });
  std::array<std::byte, 1> farewell{};
  swap_over(options.socket, farewell);
  if (options.leads) std::printf("%.9g\n", latency ? seconds / 2 : seconds);
}

// Registers `count` live regions again, in a scattered order. The time is that of the `regMr` calls alone.
void time_lookups(test::Scope& scope, test::Comm comm, const Options& options) {
  constexpr std::size_t kRegion = 4096;
  constexpr std::size_t kPrime = 1000003;
  comm.memory = options.on_gpu ? test::Memory::gpu : test::Memory::host;
  const int type = options.on_gpu ? nccl::kPointerCuda : nccl::kPointerHost;
  const std::span bytes = test::Region(scope, comm, options.count * kRegion).bytes;
  for (std::size_t at = 0; at < bytes.size(); at += kRegion)
    test::register_bytes(scope, comm, bytes.subspan(at, kRegion));
  const double seconds = test::seconds_each(100 * options.count, [&](std::size_t count) {
    for (void* memory = nullptr; count > 0; --count) {
      std::byte* data = &bytes[count * kPrime % options.count * kRegion];
      test::check(comm.net->register_memory(comm.pointer, data, kRegion, memory, type), "regMr");
    }
  });
  std::printf("%.0f ns for a lookup among %zu regions\n", seconds * 1e9, options.count);
}

void run_plugin(test::Scope& scope, const Options& options) {
  test::Net& net = test::open_net(scope);
  if (options.measure == "lookup") return time_lookups(scope, test::link_locally(scope, net, net).send, options);
  if (options.measure == "loop") {
    return test::TimedLink(scope, test::link_locally(scope, net, net), true, options.size).loop_back(options.count);
  }
  test::Accepting accepting(scope, net, 0);
  test::Connecting connecting{scope, 0, accepting.handle, {&net}};
  swap_over(options.socket, connecting.handle);
  test::drive("connecting", connecting, accepting);
  test::TimedLink link(scope, {connecting.comm, accepting.comm}, options.leads, options.size);
  measure(link, options);
}

}  // namespace
}  // namespace railyard::bench

int main(int argc, char** argv) try {
  using namespace railyard::bench;
  Options options;
  CLI::App app("One end of one measurement of the plugin that NCCL_NET_PLUGIN names. Use compare.py to run it.");
  app.add_option("measure", options.measure, "A loop is one thread that plays both ends, untimed, for a profiler")
      ->required()
      ->check(CLI::IsMember({"latency", "stream", "loop", "lookup"}));
  app.add_option("--bare", options.bare_interface, "Measure fi_writedata on this libfabric domain, with no plugin");
  app.add_option("--size", options.size, "Bytes in a message")->check(CLI::Range(1, 1 << 30));
  app.add_option("--count", options.count, "Messages, round trips or regions")->check(CLI::PositiveNumber);
  app.add_option("--socket", options.socket, "An open descriptor that leads to the other end");
  app.add_flag("--leads", options.leads, "Send first, and print the result");
  app.add_flag("--gpu", options.on_gpu, "Look up GPU memory");
  CLI11_PARSE(app, argc, argv);

  if (options.bare_interface.empty()) {
    railyard::test::Scope::run([&](auto& scope) { run_plugin(scope, options); });
  } else {
    BareLink link(
        options.bare_interface, [&](auto bytes) { swap_over(options.socket, bytes); }, options.leads, options.size);
    measure(link, options);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "net_bench: %s\n", error.what());
  return 1;
}
