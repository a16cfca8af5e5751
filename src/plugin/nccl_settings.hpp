// NCCL's own settings: those that the plugin fills in, and those under which it makes no connection.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "platform/grouping.hpp"
#include "plugin/discovery.hpp"
#include "transport/config.hpp"

namespace railyard::plugin {

// As ncclGetVersion gives it, or 0 if this process has no NCCL that says. A framework may keep its copy out of sight.
int nccl_release();

// What the NICs keep, while this plugin is NCCL's network.
std::optional<platform::Ordering> network_ordering();

class NcclSettings {
 public:
  // Changes no variable yet: if `init` fails, NCCL goes on with another network and the user's values.
  static Result<std::shared_ptr<NcclSettings>> plan(const Host& host, const std::vector<platform::Nic>& nics,
                                                    const platform::Site& site);

  NcclSettings(const ofi::Provider& provider, const platform::Instance& instance);
  NcclSettings(const NcclSettings&) = delete;
  NcclSettings& operator=(const NcclSettings&) = delete;
  ~NcclSettings();

  // The last step of each `init`. The first sets the planned variables.
  void open(std::uintptr_t context);
  void close(std::uintptr_t context);

  // Narrows NCCL_PROTO again and looks for unsafe values. For getProperties, the one call that every NCCL makes for
  // each communicator before it reads NCCL_PROTO, and for each connection.
  void review();

  // Why no connection may be made, if a communicator may have settings that would give wrong results on the network.
  // It is no failure of `init`, as a job on one node never connects.
  std::optional<Error> refusal() const;

  std::shared_ptr<const transport::Requirements> requirements(std::uintptr_t context) const;

 private:
  std::optional<std::string> planned(const char* name) const;
  void plan_protocols();
  void plan_ll_for_sends();
  Status plan_defaults();
  Status plan_topology(const Host& host, const std::vector<platform::Nic>& nics, const platform::Site& site);
  Status narrow_protocols() const;
  Status check_sends() const;
  Status check_fallback(const platform::Lookup& variable) const;
  void review_locked();

  const platform::Lookup variable_ = platform::nccl_variables();
  const int release_ = nccl_release();
  const platform::Instance instance_;
  const platform::Ordering ordering_;
  const std::string provider_;
  std::vector<std::pair<std::string, std::string>> changes_;

  mutable std::mutex mutex_;
  bool is_applied_ = false;
  bool has_old_interface_ = false;  // Of NCCL before 2.28, which has no contexts.
  std::optional<Error> refusal_;
  mutable std::shared_ptr<const transport::Requirements> requirements_;  // The latest, which connections share.
  std::string process_choices_;
  std::map<std::uintptr_t, std::string> communicator_choices_;  // By context.
};

}  // namespace railyard::plugin
