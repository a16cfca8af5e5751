// Every rank puts to every rank, itself included, signals that, and gets from the next, as NCCL's proxy has them do.
#include <mpi.h>

#include "support/rank.hpp"
#include "support/rma_rank.hpp"

namespace railyard::test {
namespace {

void expect(bool holds, const char* what, int peer) {
  if (!holds) throw std::runtime_error(fmt::format("{}, from rank {}", what, peer));
}

// Targets must go on while others are not done.
void meet(RmaRank& rma) {
  MPI_Request all_here = MPI_REQUEST_NULL;
  await("the requests", [&] { return rma.step(); });
  MPI_Ibarrier(MPI_COMM_WORLD, &all_here);
  await("the other ranks", [&] {
    int done = 0;
    rma.step();
    return MPI_Test(&all_here, &done, MPI_STATUS_IGNORE), done != 0;
  });
}

// Only every other put has a signal, which vouches for the one before it too.
void all_to_all(const Rank& rank, RmaRank& rma, std::size_t size, std::size_t puts, std::uint64_t flags) {
  const std::size_t block = size * puts;
  const RmaWindow source = rma.add_window(block, rank.memory);
  const RmaWindow target = rma.add_window(block * rank.count, rank.memory);
  const RmaWindow signals = rma.add_window(std::size_t{8} * (rank.count + 1), rank.memory, flags);
  const std::size_t shared = std::size_t{8} * rank.count;
  for (std::size_t put = 0; put < puts; ++put) source.fill(put * size, size, rank.number * block + put);
  for (std::size_t put = 0; put < puts; ++put) {
    for (int to = 0; to < rank.count; ++to) {
      rma.put(source.at(put * size), size, target.at(rank.number * block + put * size), to,
              put % 2 == 1 ? std::optional(Signal{signals.at(std::size_t{8} * rank.number)}) : std::nullopt);
    }
  }
  for (int to = 0; to < rank.count; ++to)
    rma.put({}, 0, {}, to, Signal{signals.at(shared), std::uint64_t{1} << 40, nccl::kSignalAdd});

  for (int from = 0; from < rank.count; ++from) {
    std::size_t checked = 0;
    await("the signals", [&] {
      rma.step();
      const std::uint64_t seen = 2 * signals.word(std::size_t{8} * from);
      expect(seen <= puts, "too many signals", from);
      for (; checked < seen; ++checked)
        expect(target.holds(from * block + checked * size, size, from * block + checked), "a signal passed a put",
               from);
      return checked == puts;
    });
  }
  await("the sum", [&] { return rma.step(), signals.word(shared) == static_cast<std::uint64_t>(rank.count) << 40; });
  meet(rma);

  const int next = (rank.number + 1) % rank.count;
  if (rma.rma->abi() >= 13) {
    rma.get(source.at(0), size, target.at(rank.number * block), next);
    rma.flush(next);
    meet(rma);
    expect(target.holds(rank.number * block, size, next * block), "a get has wrong bytes", next);
  }
  for (const RmaWindow& window : {source, target, signals})
    check(rma.rma->deregister_window(window.handle), "deregMrSym");
}

void one_sided(const Rank& rank) {
  Scope::run([&](Scope& scope) {
    RmaRank rma(scope, rank.number % rank.devices);
    std::vector<Handle> handles(rank.count);
    MPI_Allgather(rma.handle.data(), nccl::kHandleBytes, MPI_BYTE, handles.data(), nccl::kHandleBytes, MPI_BYTE,
                  MPI_COMM_WORLD);
    check(rma.rma->connect(handles, rank.number), "connect");
    all_to_all(rank, rma, 8, 600, nccl::kSignalsNeverReset);
    all_to_all(rank, rma, 7 << 10, 40, 0);
    all_to_all(rank, rma, 300001, 4, nccl::kSignalsNeverReset);
    if (rank.largest) all_to_all(rank, rma, (1 << 30) + 4096, 2, 0);
    expect(!rma.has_error(), "queryLastError reports an error", rank.number);
  });
}

}  // namespace
}  // namespace railyard::test

int main(int argc, char** argv) {
  using namespace railyard::test;
  return run({"rma", "Checks puts, signals, gets and flushes among all ranks.", 1, 1, one_sided}, argc, argv);
}
