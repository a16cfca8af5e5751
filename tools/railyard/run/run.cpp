#include "railyard/run/run.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "counters/identity.hpp"
#include "platform/sysfs.hpp"
#include "railyard/common/output.hpp"
#include "railyard/common/probe_loader.hpp"
#include "railyard/common/programs.hpp"
#include "railyard/run/launchers.hpp"

namespace railyard::cli::job {
namespace {

Status check_installation() {
  const std::filesystem::path folder = library_folder();
  if (!exists(folder / kPluginFile)) {
    return make_error(Fault::system, "{} is missing. Install Railyard again, and move its folders only together",
                      (folder / kPluginFile).string());
  }
  if (folder.string().find_first_of(":;") == std::string::npos) return {};
  return make_error(Fault::system, "{} cannot be on LD_LIBRARY_PATH, for its colon or semicolon. Move Railyard",
                    folder.string());
}

// NCCL would only say that it has no such network. This is no error, as the command may bring libfabric itself. It is
// tried in a child, since libraries set signals and affinity when they load.
void warn_unless_plugin_loads() {
  const pid_t child = fork();
  if (child == 0) {
    if (dlopen((library_folder() / kPluginFile).c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
      print_warning(
          fmt::format("the plugin does not load here, so NCCL will fail: {}. Run AWS's EFA installer, or put "
                      "libfabric's folder on LD_LIBRARY_PATH",
                      dlerror()));
    }
    _exit(0);
  }
  if (child > 0) waitpid(child, nullptr, 0);
}

void tell_of_replaced(const std::vector<Variable>& variables) {
  std::vector<std::string> replaced;
  for (const Variable& variable : variables) {
    if (variable.changes_choice) replaced.push_back(fmt::format("{}={}", variable.name, variable.earlier.value_or("")));
  }
  const bool is_first_rank = counters::identify(environment::entries(), "").rank <= 0;
  if (!replaced.empty() && is_first_rank) print_warning("this job uses Railyard in place of " + join(replaced, ", "));
}

void show(const std::vector<Variable>& variables, const std::vector<std::string>& command, bool json) {
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, value, earlier, source, changes_choice] : variables) {
    list.push_back({{"name", name},
                    {"value", value},
                    {"earlier", earlier ? Json(*earlier) : Json()},
                    {"source", earlier ? Json(source) : Json()}});
    rows.push_back({name, value + (changes_choice ? fmt::format("  ({} had {})", source, earlier.value_or("")) : "")});
  }
  rows.push_back({"command", join(command, " ")});
  print_text(json ? text_of({{"ok", true}, {"variables", list}, {"command", command}}) : table("ll", rows), json);
}

}  // namespace

Status run(const Options& options) {
  if (options.command.empty()) return make_error(Fault::argument, "give a command, after --. See --help");
  if (Status installed = check_installation(); !installed) return installed;
  const std::vector<Variable> variables = variables_to_set();
  auto command = passing_on(options.command, variables);
  if (!command) return command.error();
  if (options.is_dry) {
    show(variables, *command, options.json);
    return {};
  }
  tell_of_replaced(variables);
  // A login node has no EFA, and need not have libfabric.
  if (platform::efa_hardware() != platform::EfaHardware::absent) warn_unless_plugin_loads();
  for (const Variable& variable : variables) environment::set(variable.name, variable.value);
  execvp(command->front().c_str(), pointers_to(*command).data());
  const int error = errno;
  print_warning(fmt::format("cannot run {}: {}", command->front(), describe_errno(error)));
  // As a shell does.
  constexpr int kNotFound = 127;
  constexpr int kNotExecutable = 126;
  _exit(error == ENOENT ? kNotFound : kNotExecutable);
}

}  // namespace railyard::cli::job
