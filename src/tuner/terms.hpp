// NCCL's collectives, algorithms and protocols, with NCCL's numbers and names.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace railyard::tuner {

enum class Collective : std::uint8_t { broadcast, reduce, all_gather, reduce_scatter, all_reduce };
enum class Algorithm : std::uint8_t { tree, ring, collnet_direct, collnet_chain, nvls, nvls_tree, pat };
enum class Protocol : std::uint8_t { ll, ll128, simple };

template <class Term>
inline constexpr std::array<const char*, 0> kNames{};
template <>
inline constexpr std::array kNames<Collective>{"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"};
template <>
inline constexpr std::array kNames<Algorithm>{"Tree",     "Ring", "CollNetDirect", "CollNetChain", "NVLS",
                                              "NVLSTree", "PAT"};
template <>
inline constexpr std::array kNames<Protocol>{"LL", "LL128", "Simple"};

inline constexpr std::size_t kCollectives = kNames<Collective>.size();

// A later NCCL may pass a number that has no name here.
template <class Term>
constexpr const char* name(Term term) {
  const auto number = static_cast<std::size_t>(term);
  return number < kNames<Term>.size() ? kNames<Term>[number] : "unknown";
}

// Parted by commas.
template <class Term>
std::string names_of() {
  return join({kNames<Term>.begin(), kNames<Term>.end()}, ", ");
}

// Letter case, spaces, hyphens and underscores do not matter.
std::optional<std::size_t> find_name(std::string_view text, std::span<const char* const> names);

template <class Term>
std::optional<Term> parse(std::string_view text) {
  const auto number = find_name(text, kNames<Term>);
  return number ? std::optional(static_cast<Term>(*number)) : std::nullopt;
}

struct Candidate {
  Algorithm algorithm;
  Protocol protocol;

  auto operator<=>(const Candidate&) const = default;  // NOLINT(modernize-use-nullptr): it misreads this.
  std::string text() const { return std::string(name(algorithm)) + " " + name(protocol); }
};

// All that NCCL runs across nodes without a CollNet plugin, in the order of its table.
inline constexpr std::array<Candidate, 8> kCandidates{{{Algorithm::tree, Protocol::ll},
                                                       {Algorithm::tree, Protocol::ll128},
                                                       {Algorithm::tree, Protocol::simple},
                                                       {Algorithm::ring, Protocol::ll},
                                                       {Algorithm::ring, Protocol::ll128},
                                                       {Algorithm::ring, Protocol::simple},
                                                       {Algorithm::nvls_tree, Protocol::simple},
                                                       {Algorithm::pat, Protocol::simple}}};

// Its position in kCandidates, or the size of that if it has none.
constexpr std::size_t position_of(Candidate candidate) {
  std::size_t position = 0;
  while (position < kCandidates.size() && kCandidates[position] != candidate) ++position;
  return position;
}

// The size of a communicator.
struct Job {
  std::size_t nodes = 0;
  std::size_t ranks = 0;

  auto operator<=>(const Job&) const = default;  // NOLINT(modernize-use-nullptr): it misreads this.
  std::string text() const;
};

constexpr bool implements(Candidate candidate, Collective collective) {
  if (position_of(candidate) == kCandidates.size()) return false;
  if (candidate.algorithm == Algorithm::ring) return true;
  if (candidate.algorithm != Algorithm::pat) return collective == Collective::all_reduce;
  return collective == Collective::all_gather || collective == Collective::reduce_scatter;
}

// NVLSTree needs ranks that share a node, and PAT needs that none do.
constexpr bool suits(Candidate candidate, Job job) {
  if (candidate.algorithm == Algorithm::nvls_tree) return job.ranks > job.nodes;
  return candidate.algorithm != Algorithm::pat || job.ranks == job.nodes;
}

}  // namespace railyard::tuner
