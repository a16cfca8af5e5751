// `railyard doctor`: whether NCCL will use EFA here. It loads and starts the plugin as NCCL would.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/settings.hpp"
#include "cli/commands.hpp"
#include "cli/lookup.hpp"
#include "cli/report.hpp"

namespace railyard::cli {
namespace {

using probe::Findings;
using Verdict = probe::Finding::Verdict;

// The findings say all that the plugin would put on standard error. libfabric's own log is wanted if it is asked for.
class Hush {
 public:
  Hush() {
    if (environment::get("FI_LOG_LEVEL")) return;
    const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nowhere, STDERR_FILENO);
    close(nowhere);
  }
  Hush(const Hush&) = delete;
  Hush& operator=(const Hush&) = delete;
  ~Hush() {
    dup2(saved_, STDERR_FILENO);
    close(saved_);
  }

 private:
  int saved_ = dup(STDERR_FILENO);
};

Findings* log_goes_to = nullptr;

// NOLINTNEXTLINE(cert-dcl50-cpp): this is NCCL's logger.
[[gnu::format(printf, 5, 6)]] void take_log(nccl::LogLevel level, unsigned long /*subsystems*/, const char* /*file*/,
                                            int /*line*/, const char* format, ...) {
  std::array<char, 4096> buffer{};
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(buffer.data(), buffer.size(), format, arguments);
  va_end(arguments);
  std::string text = buffer.data();
  text.erase(0, text.find(' ') + 1);
  const bool is_warning = level == nccl::LogLevel::warn;
  if (text.starts_with("cannot start: ") || text.starts_with("declining: ")) {
    log_goes_to->push_back({"start", Verdict::failure, text.substr(text.find(": ") + 2)});
  } else if (text.find("GPUDirect RDMA") != std::string::npos) {
    log_goes_to->push_back({"gpudirect",
                            is_warning                ? Verdict::warning
                            : text.starts_with("no ") ? Verdict::skipped
                                                      : Verdict::ok,
                            text});
  } else if (is_warning || text.starts_with("Railyard ")) {
    const bool is_not_efa = !is_warning && text.find(", provider efa") == std::string::npos;
    log_goes_to->push_back({"start",
                            is_warning   ? Verdict::warning
                            : is_not_efa ? Verdict::failure
                                         : Verdict::ok,
                            text + (is_not_efa ? ". That is not EFA: unset FI_PROVIDER" : "")});
  }
}

// False if it does not start.
bool start(const NetTable& table, Findings& findings) {
  const auto network = environment::get("NCCL_NET");
  if (network && !same_ignoring_case(*network, table.name)) {
    findings.push_back({"settings", Verdict::failure,
                        concat("NCCL_NET=\"", *network, "\" chooses another network. Set it to Libfabric")});
  }
  log_goes_to = &findings;
  void* context = nullptr;
  nccl::CommConfig config{};
  if (table.init(&context, 1, &config, take_log, nullptr) != nccl::Result::success) return false;
  table.finalize(context);
  return true;
}

void check_settings(Findings& findings, bool plugin_will) {
  const LoadedSettings loaded = load_settings(environment::entries());
  if (!plugin_will) {
    for (const std::string& warning : loaded.warnings) findings.push_back({"settings", Verdict::warning, warning});
    if (!loaded.status) findings.push_back({"settings", Verdict::failure, loaded.status.error().text});
  }
  if (!environment::get("NCCL_NET") && !loaded.values.require_efa) {
    findings.push_back({"settings", Verdict::warning,
                        "if the plugin cannot start on some host, NCCL falls back to sockets. Set NCCL_NET=Libfabric "
                        "to make that an error"});
  }
  // These would end this process.
  if (loaded.values.require_efa) environment::set("OFI_NCCL_REQUIRE_EFA", "0");
  if (loaded.values.abort_on_error) environment::set("OFI_NCCL_ABORT_ON_ERROR", "0");
}

void check_limits(Findings& findings) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/dev/infiniband", ignored)) {
    if (entry.path().filename().string().starts_with("uverbs") && access(entry.path().c_str(), R_OK | W_OK) != 0) {
      findings.push_back({"devices", Verdict::failure,
                          concat("this user cannot open ", entry.path().string(),
                                 ". It should have mode 666: see /etc/udev/rules.d")});
    }
  }
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  const bool is_unlimited = locked.rlim_cur == RLIM_INFINITY;
  findings.push_back({"memlock", is_unlimited ? Verdict::ok : Verdict::warning,
                      is_unlimited ? "locked memory is unlimited"
                                   : concat("locked memory is limited to ", size_text(locked.rlim_cur),
                                            ", which registrations count against. Set `ulimit -l unlimited`, or for a "
                                            "container --ulimit memlock=-1")});
}

Findings examine() {
  const Hush hush;
  Findings findings;
  const NetTable* const table = find_plugin(findings);
  name_libraries(findings);
  check_settings(findings, table != nullptr);
  check_limits(findings);
  if (table == nullptr || !start(*table, findings)) return findings;
  const auto probe = load_probe();
  const Findings rails = probe ? (*probe)->try_rails() : Findings{{"rails", Verdict::failure, probe.error().text}};
  findings.insert(findings.end(), rails.begin(), rails.end());
  return findings;
}

}  // namespace

Status doctor(bool json) {
  const Findings findings = examine();
  json ? static_cast<void>(std::fputs(text_of(json_of(findings)).c_str(), stdout)) : print(findings);
  if (has_failure(findings)) return make_error(Fault::system, "NCCL will not run well on EFA here");
  if (!json) std::puts("NCCL will use EFA here.");
  return {};
}

}  // namespace railyard::cli
