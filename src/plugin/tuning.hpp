// The tuner as NCCL meets it: one context for each communicator, which turns NCCL's arguments into queries and logs
// each answer. Of the net half it knows only the profile, whether NCCL uses it, and the order that its NICs keep.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "nccl/tuner.hpp"
#include "tuner/selection.hpp"
#include "tuner/tuner.hpp"

namespace railyard::plugin {

// The file is read once for as long as anyone holds the result, so a job keeps its profile if the file changes.
Result<std::shared_ptr<const tuner::Selection>> current_selection(bool is_compared = true);

// NCCL has called the network's `init`, with whatever result.
void note_network_init();

class TunerContext {
 public:
  // Null after a failure, which has been logged.
  static std::unique_ptr<TunerContext> open(tuner::Job job, nccl::Logger logger);

  TunerContext(std::shared_ptr<const tuner::Selection> selection, tuner::Job job, nccl::Logger logger);

  // From version 3: the answer is a lower cost in NCCL's table.
  void choose(int collective, std::size_t bytes, int pipelined, float* table, int algorithms, int protocols,
              int* channels);
  // Version 2: there is no table, and NCCL does not check the answer.
  void choose(int collective, std::size_t bytes, int pipelined, bool has_nvls, int* algorithm, int* protocol,
              int* channels) const;
  void choose_chunk(int collective, std::size_t channel_bytes, int algorithm, int protocol,
                    std::size_t* chunk_bytes) const;

 private:
  void log_costs(const tuner::Query& query, const tuner::Costs& costs) const;
  void log_choice(const tuner::Query& query, const tuner::Decision& decision, tuner::Candidate choice, float us) const;

  const std::shared_ptr<const tuner::Selection> selection_;
  const tuner::Tuner tuner_;
  const nccl::Logger logger_;
  const bool ranks_share_nodes_;
  std::size_t nvls_slot_bytes_ = 0;
  std::vector<int> unsafe_;  // The protocols whose order of bytes this network does not keep.
  std::array<tuner::Offer, tuner::kCollectives> offers_by_variables_;
  // NCCL asks for a chunk with the bytes of one channel, after it has asked about the whole operation.
  std::array<std::atomic<std::uint64_t>, tuner::kCollectives> last_bytes_{};
};

}  // namespace railyard::plugin
