#include "restarts.hpp"

#include <array>
#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

namespace railyard::gpu_test {
namespace {

// Its members are the first `size` ranks. The others have no `comm`.
struct Group {
  ncclComm_t comm = nullptr;
  int size = 0;
};

enum Step : unsigned { make, split, shrink, destroy, abort, kinds };

Group make_anew(GpuRank& rank) {
  static ncclUniqueId id;
  if (rank.number == 0) rank.check(rank.nccl.get_unique_id(&id));
  rank.meet();
  Group group{nullptr, rank.ranks};
  rank.check(rank.nccl.comm_init_rank(&group.comm, rank.ranks, id, rank.number));
  return group;
}

// Both leave out the last member, if that leaves two.
Group derive(GpuRank& rank, const Group& parent, Step step) {
  Group child{nullptr, std::max(parent.size - 1, 2)};
  const bool stays = rank.number < child.size;
  if (step == shrink && stays) {
    rank.check(rank.nccl.comm_shrink(parent.comm, &child.size, 1, &child.comm, nullptr, NCCL_SHRINK_DEFAULT));
  } else if (step == split && parent.comm != nullptr) {
    rank.check(rank.nccl.comm_split(parent.comm, stays ? 0 : NCCL_SPLIT_NOCOLOR, rank.number, &child.comm, nullptr));
  }
  return child;
}

// Before the step, so that a run that hangs shows where, and how fast it got there.
void announce(const GpuRank& rank, Step step) {
  constexpr std::array<const char*, kinds> kNames{"make", "split", "shrink", "destroy", "abort"};
  static const auto start = std::chrono::steady_clock::now();
  if (rank.number != 0) return;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("at %.1f s: %s\n", elapsed.count(), kNames.at(step));
  std::fflush(stdout);
}

Step take_step(GpuRank& rank, std::vector<Group>& groups, std::mt19937& random) {
  constexpr std::size_t kMostGroups = 4;
  auto step = static_cast<Step>(groups.empty()                 ? 0
                                : groups.size() == kMostGroups ? destroy + random() % 2
                                                               : random() % kinds);
  if (step == make) {
    announce(rank, step);
    groups.push_back(make_anew(rank));
    return step;
  }
  const auto chosen = groups.begin() + static_cast<std::ptrdiff_t>(random() % groups.size());
  if (step == shrink && chosen->size == 2) step = split;
  announce(rank, step);
  if (step == split || step == shrink) {
    groups.push_back(derive(rank, *chosen, step));
  } else {
    if (chosen->comm != nullptr)
      rank.check((step == destroy ? rank.nccl.comm_destroy : rank.nccl.comm_abort)(chosen->comm));
    groups.erase(chosen);
  }
  return step;
}

}  // namespace

void check_restarts(GpuRank& rank, int steps) {
  std::mt19937 random(1);  // The same on all ranks.
  std::vector<Group> groups;
  std::array<int, kinds> counts{};
  const Collective& all_reduce = all_collectives().front();
  for (int number = 0; number < steps; ++number) {
    rank.run(all_reduce, 4 << 20, 8, [&] { ++counts.at(take_step(rank, groups, random)); });
    for (Group& group : groups) {
      std::swap(rank.comm, group.comm);
      std::swap(rank.ranks, group.size);
      for (const std::size_t bytes : {8, 1000004}) rank.run(all_reduce, bytes, 1);
      std::swap(rank.comm, group.comm);
      std::swap(rank.ranks, group.size);
    }
  }
  rank.meet();
  for (const Group& group : groups) {
    if (group.comm != nullptr) rank.check(rank.nccl.comm_destroy(group.comm));
  }
  if (rank.number != 0) return;
  std::printf("restarts: all right after %d made, %d split, %d shrunk, %d destroyed and %d aborted\n", counts[make],
              counts[split], counts[shrink], counts[destroy], counts[abort]);
}

}  // namespace railyard::gpu_test
