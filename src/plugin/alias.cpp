#include "plugin/alias.hpp"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>

#include "base/log.hpp"
#include "base/text.hpp"

namespace railyard::plugin {

// The loader tries the SONAMEs of what is loaded before it searches for a file, and `dlsym` follows dependencies. The
// alias has that SONAME, and depends on this library.
void answer_to_default_name() {
  static std::atomic_flag has_tried;
  Dl_info self{};
  if (has_tried.test_and_set() || dladdr(&has_tried, &self) == 0) return;
  std::error_code ignored;
  const auto alias = std::filesystem::canonical(self.dli_fname, ignored).replace_filename("railyard-alias.so");
  if (dlopen(alias.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) return;
  log::warn(
      fmt::format("NCCL 2.28 and 2.29 will not find Railyard again once all communicators have ended: {}. Keep "
                  "railyard-alias.so beside the plugin, or set NCCL_NET_PLUGIN_REF_COUNT=1",
                  dlerror()));
}

}  // namespace railyard::plugin
