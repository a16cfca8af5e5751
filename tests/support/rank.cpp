#include "support/rank.hpp"

#include <mpi.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <limits>
#include <thread>

namespace railyard::test {
namespace {

// This rank's error may be only the echo of another's, which an abort would cut off before it is printed.
void let_others_fail() {
  MPI_Request all_here = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &all_here);
  for (int done = 0, waits = 0; done == 0 && waits < 500; ++waits) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    MPI_Test(&all_here, &done, MPI_STATUS_IGNORE);
  }
}

}  // namespace

Link Rank::link(Scope& scope, int device, int to, int from) const {
  Accepting accepting(scope, net, device);
  Connecting connecting{scope, device, {}, {&net}};
  MPI_Sendrecv(accepting.handle.data(), nccl::kHandleBytes, MPI_BYTE, from, 0, connecting.handle.data(),
               nccl::kHandleBytes, MPI_BYTE, to, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  drive("connecting", connecting, accepting);
  connecting.comm.memory = accepting.comm.memory = memory;
  return {connecting.comm, accepting.comm};
}

void Rank::barrier() { MPI_Barrier(MPI_COMM_WORLD); }

int run(const MpiTest& test, int argc, char** argv) {
  int abi = 0;
  int most_devices = std::numeric_limits<int>::max();
  bool largest = false;
  bool quick = false;
  Memory memory = Memory::host;
  CLI::App app(fmt::format("{} Run it under mpirun, with the plugin named by NCCL_NET_PLUGIN.", test.description),
               test.name);
  app.add_option("--abi", abi, "The version of NCCL's interface (default: the newest)")
      ->check(CLI::Range(kOldestAbi, kNewestAbi));
  app.add_option("--devices", most_devices, "Use only the first so many (default: all)")->check(CLI::PositiveNumber);
  app.add_flag("--largest", largest, "Send a 1 GiB message too, where the test sends by size");
  app.add_flag("--quick", quick, "Leave out timings");
  app.add_flag_callback(
      "--gpu", [&] { memory = Memory::gpu; }, "Use GPU memory, registered by address");
  app.add_flag_callback(
      "--dmabuf", [&] { memory = Memory::gpu_by_dmabuf; }, "Use GPU memory, registered by dmabuf");
  CLI11_PARSE(app, argc, argv);

  int number = 0;
  int count = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &number);
  MPI_Comm_size(MPI_COMM_WORLD, &count);
  try {
    if (count < test.least_ranks || count % test.ranks_multiple != 0) {
      throw std::runtime_error(fmt::format("it cannot run on {} ranks. Use mpirun -n {}", count, test.least_ranks));
    }
    Scope::run([&](Scope& scope) {
      Net& net = open_net(scope, abi);
      int devices = 0;
      check(net.devices(devices), "devices");
      MPI_Allreduce(MPI_IN_PLACE, &devices, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
      if (devices == 0) throw std::runtime_error("a rank has no device");
      const std::string log = take_log();
      if (number == 0) std::printf("%s%s: %d ranks, ABI v%d\n", log.c_str(), test.name, count, net.abi());
      test.body({number, count, std::min(devices, most_devices), largest, quick, memory, net});
    });
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: FAILED on rank %d: %s\n", test.name, number, error.what());
    let_others_fail();
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  Rank::barrier();
  if (number == 0) std::printf("%s: passed\n", test.name);
  MPI_Finalize();
  return 0;
}

}  // namespace railyard::test
