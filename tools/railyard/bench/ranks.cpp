#include "railyard/bench/ranks.hpp"

#include <array>

#include "base/environment.hpp"

namespace railyard::cli::bench {
namespace {

struct Launcher {
  const char* rank;
  const char* count;
  const char* count_here;
};

// mpirun may itself start through srun, so it comes first. A batch script has SLURM_NTASKS too, but is no step.
constexpr std::array kLaunchers{
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    Launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", nullptr},
};

std::string variable(const char* name) { return std::string(trim(environment::get(name).value_or(""))); }

// Of a list such as "rack[1-2]-gpu[07,09-12],spare".
std::string first_of(std::string_view hosts) {
  std::string name;
  for (std::size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] != '[') {
      name += hosts[at];
      continue;
    }
    name += hosts.substr(at + 1, hosts.find_first_of(",-]", at) - at - 1);
    at = std::min(hosts.find(']', at), hosts.size());
  }
  return name;
}

}  // namespace

Result<std::optional<Rank>> own_rank() {
  for (const Launcher& launcher : kLaunchers) {
    const std::string number_text = variable(launcher.rank);
    const std::string count_text = variable(launcher.count);
    if (number_text.empty() || count_text.empty()) continue;
    const auto number = parse_number<std::size_t>(number_text);
    const auto count = parse_number<std::size_t>(count_text);
    if (!number || !count || *number >= *count || *count > kMostRanks) {
      return make_error(Fault::usage,
                        "{}={} and {}={} are not a rank of a job of up to {}. Unset them, or give --hosts",
                        launcher.rank, number_text, launcher.count, count_text, kMostRanks);
    }
    if (*count == 1) break;
    const bool is_step = &launcher == &kLaunchers.back();
    // srun --mpi=pmi2 sets these too.
    if (!is_step && variable(launcher.count_here).empty() && !variable("SLURM_STEP_NUM_TASKS").empty()) continue;
    const bool is_all_here = !is_step && variable(launcher.count_here) == count_text;
    // Under mpirun a step is that of its daemons, which leaves out mpirun's own host.
    const std::string hosts = variable(is_step ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST");
    const std::string job =
        is_step ? variable("SLURM_JOB_ID") + "." + variable("SLURM_STEP_ID") : variable("PMIX_NAMESPACE");
    return std::optional(Rank{*number, *count, job, is_all_here ? "localhost" : first_of(hosts)});
  }
  return std::optional<Rank>();
}

}  // namespace railyard::cli::bench
