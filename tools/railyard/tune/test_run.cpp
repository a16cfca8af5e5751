#include "railyard/tune/test_run.hpp"

#include <algorithm>
#include <cmath>

namespace railyard::cli::tune {
namespace {

using tuner::Collective;

struct DataType {
  std::string_view name;
  std::uint64_t bytes;
  double tolerance;  // As nccl-tests had it while it printed differences.
};
constexpr DataType kTypes[] = {{"int8", 1, 0},     {"uint8", 1, 0},      {"int32", 4, 0},   {"uint32", 4, 0},
                               {"int64", 8, 0},    {"uint64", 8, 0},     {"half", 2, 1e-2}, {"bfloat16", 2, 1e-2},
                               {"float", 4, 1e-5}, {"double", 8, 1e-12}, {"f8e4m3", 1, 0},  {"f8e5m2", 1, 0}};

const DataType* type_named(std::string_view word) {
  const auto* type = std::ranges::find_if(kTypes, [&](const auto& one) { return same_ignoring_case(one.name, word); });
  return type == std::end(kTypes) ? nullptr : type;
}

// All-to-all and send/recv have the columns of others, but never check their in-place results.
std::optional<Collective> looks_of(const Columns& columns, const DataType& type) {
  const bool reduces = !columns.operation.empty() && !same_ignoring_case(columns.operation, "none");
  const bool in_blocks = columns.bytes != columns.count * type.bytes;
  if (columns.has_root && in_blocks) return std::nullopt;
  if (columns.has_root) return reduces ? Collective::reduce : Collective::broadcast;
  if (reduces && in_blocks) return Collective::reduce_scatter;
  if (!columns.halves.back().wrong || reduces == in_blocks) return std::nullopt;
  return reduces ? Collective::all_reduce : Collective::all_gather;
}

bool is_sound(const Columns::Half& half, std::uint64_t bytes) {
  const double gbytes = static_cast<double>(bytes) / half.us / 1e3;
  return half.us > 0 && std::isfinite(half.us) && std::abs(gbytes - half.algorithm_gbytes) <= 0.011 + 0.06 * gbytes;
}

}  // namespace

bool is_data_type(std::string_view word) { return type_named(word) != nullptr; }

void Run::add_rank(std::uint64_t rank, const std::string& host, const std::string& device) {
  const std::string& first = hosts.emplace(rank, host).first->second;
  if (first != host && repeated_rank.empty())
    repeated_rank = fmt::format("both {} and {} have a rank {}", printable(first), printable(host), rank);
  devices.insert(device);
}

// NCCL names some others under other values of NCCL_DEBUG_SUBSYS too.
bool Run::lists_variables() const {
  return std::ranges::any_of(std::array{"NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_SOCKET_IFNAME"},
                             [&](const char* name) { return variables.contains(name); });
}

void TestLog::add_row(Run& run, const Columns& columns) {
  const auto row_that = [&](std::string_view what) {
    return fmt::format("{}: the row for {} B {}", columns.place, columns.bytes, what);
  };
  const auto sound = [&](const Columns::Half& half) { return is_sound(half, columns.bytes); };
  for (const Columns::Half& half : columns.halves) {
    const double count = half.wrong.value_or(0);
    if (wrong.empty() && sound(half) && (count >= 1 || std::isnan(count)))
      wrong = row_that(fmt::format("has wrong results ({:g})", count));
  }
  const DataType* type = type_named(columns.type);
  if (columns.bytes == 0) return;
  if (type == nullptr) return notes.push_back(row_that("has an unknown data type, and is left out"));
  if (columns.halves.size() < 2) return notes.push_back(row_that("is cut short, and is left out"));
  if (!std::ranges::all_of(columns.halves, sound))
    return notes.push_back(row_that("is damaged: its time and its bandwidth do not agree, and it is left out"));

  Row row{columns.place, columns.bytes, HUGE_VAL, 0, false, 0, type->tolerance, looks_of(columns, *type)};
  for (const Columns::Half& half : columns.halves) {
    row.us = std::min(row.us, half.us);
    if (half.algorithm_gbytes >= 1) row.bus_ratio = half.bus_gbytes / half.algorithm_gbytes;
    row.is_checked |= half.wrong.has_value();
    row.error = std::max(row.error, half.wrong.value_or(0));
  }
  run.rows.push_back(std::move(row));
}

}  // namespace railyard::cli::tune
