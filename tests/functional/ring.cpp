// Every rank sends to the next and receives from the one before, as in NCCL's ring algorithm.
#include "support/pattern.hpp"
#include "support/rank.hpp"

namespace railyard::test {
namespace {

// Each block is sent on from the very buffer that it arrived in, so a receive that completes early shows.
void all_gather(const Rank& rank, const Link& link, std::size_t block) {
  Scope::run([&](Scope& scope) {
    const Region blocks(scope, link.receive, block * rank.count);
    Region outgoing = blocks;
    outgoing.memory = register_bytes(scope, link.send, blocks.bytes);
    const auto offset = [&](int back) { return block * ((rank.number + rank.count - back) % rank.count); };

    edit(rank.memory, blocks.bytes.subspan(offset(0), block), [&](auto bytes) { fill_pattern(bytes, offset(0)); });
    for (int step = 0; step + 1 < rank.count; ++step) {
      const Slot incoming = blocks.slot(offset(step + 1), block, step);
      void* receive = nullptr;
      void* send = nullptr;
      await("posting", [&] {
        if (receive == nullptr) check(rank.net.irecv(link.receive.pointer, {&incoming, 1}, receive), "irecv");
        if (send == nullptr)
          check(rank.net.isend(link.send.pointer, outgoing.slot(offset(step), block, step), send), "isend");
        return receive != nullptr && send != nullptr;
      });
      for (void* request : {receive, send}) {
        const int size = await_request(rank.net, request);
        if (size != static_cast<int>(block)) throw std::runtime_error(fmt::format("wrong size {} for {}", size, block));
      }
      flush(link.receive, {&incoming, 1});
    }
    for (int back = 0; back < rank.count; ++back) {
      inspect(rank.memory, blocks.bytes.subspan(offset(back), block), [&](auto bytes) {
        const std::size_t wrong = first_mismatch(bytes, offset(back));
        if (wrong != block) throw std::runtime_error(fmt::format("wrong byte at {} of a block of {}", wrong, block));
      });
    }
  });
}

void ring(const Rank& rank) {
  const int next = (rank.number + 1) % rank.count;
  const int previous = (rank.number + rank.count - 1) % rank.count;
  for (int device = 0; device < rank.devices; ++device) {
    Scope::run([&](Scope& scope) {
      const Link link = rank.link(scope, device, next, previous);
      exchange(link, varied_script(rank.number), varied_script(previous));
      for (const std::size_t block : {4, 8 << 10, 100000, 2 << 20}) all_gather(rank, link, block);
    });
  }
}

}  // namespace
}  // namespace railyard::test

int main(int argc, char** argv) {
  using namespace railyard::test;
  return run({"ring", "Checks messages around a ring of ranks.", 2, 1, ring}, argc, argv);
}
