// Owners of libfabric's objects.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <string>
#include <utility>

#include "base/log.hpp"
#include "base/result.hpp"

// A linker takes the newest version of each function, and then an older libfabric cannot load the plugin, which NCCL
// passes over in silence. These are the versions of release 1.17, whose structures have every field that is used here.
__asm__(
    ".symver fi_getinfo, fi_getinfo@FABRIC_1.3\n"
    ".symver fi_dupinfo, fi_dupinfo@FABRIC_1.3\n"
    ".symver fi_freeinfo, fi_freeinfo@FABRIC_1.3\n"
    ".symver fi_fabric, fi_fabric@FABRIC_1.1");

namespace railyard::ofi {

// `code` is what a libfabric call returned.
inline std::string describe_code(long code) { return fi_strerror(static_cast<int>(code < 0 ? -code : code)); }

struct InfoDeleter {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, InfoDeleter>;

// Call `close` to learn of a failure. The destructor, which is for abandoning a half-made set, can only log one.
template <class Fid>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (const Status status = close("an object"); !status) log::warn(status.error().text);
  }

  Fid* get() const { return object_; }
  Fid** out() { return &object_; }
  void swap(Owned& other) noexcept { std::swap(object_, other.object_); }

  // An object that fails to close is given up: libfabric does not say that a second try is safe.
  Status close(const char* what) {
    Fid* object = std::exchange(object_, nullptr);
    const int code = object == nullptr ? 0 : fi_close(&object->fid);
    if (code == 0) return {};
    return make_error(
        Fault::system,
        "libfabric could not release {}: {}. It stays in use until the process ends; FI_LOG_LEVEL=warn may say why",
        what, describe_code(code));
  }

 private:
  Fid* object_ = nullptr;
};

}  // namespace railyard::ofi
