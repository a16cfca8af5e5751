// The device files, and the parts of sysfs that software reads without regard to SYSFS_PATH.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names in the system's headers are not ours.
#undef _FORTIFY_SOURCE  // It would define some of these functions in the headers.
#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdarg>
#include <cstdlib>
#include <string>

#include "softefa/preload/preload.hpp"

// What programs call in place of `stat` and `fstat` if they were built for a glibc before 2.33, as conda's are.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __xstat(int version, const char* file, struct stat* status);
extern "C" int __fxstat(int version, int descriptor, struct stat* status);

namespace softefa {
namespace {

// Null for a file that is the real machine's.
const char* place_in_folder(const char* file) {
  const std::string_view path = file;
  // A real GPU may be on no NUMA node. NCCL 2.22 would then find no path from it to our NICs, and crash.
  if (path.starts_with("/sys/devices/") && path.ends_with("/numa_node")) return "/numa_node";
  const bool is_ours = path.starts_with("/dev/infiniband") || path.starts_with("/sys/class/infiniband") ||
                       path == "/sys/devices/virtual/dmi/id/product_name" ||
                       (path.starts_with("/sys/bus/pci/devices/") && path.find("/max_link_") != std::string_view::npos);
  return is_ours ? file : nullptr;
}

// Calls `function` with the path, or with its counterpart in the device's folder.
template <class Function>
auto redirected(const char* path, Function function) {
  const char* volatile const given = path;  // The headers say that it cannot be null, but the kernel takes that.
  const char* const moved = given == nullptr ? nullptr : place_in_folder(path);
  if (moved == nullptr || folder() == nullptr) return function(path);
  return function((folder() + std::string(moved)).c_str());
}

int open_device(const char* path) {
  const char* host = std::getenv(kHostVariable);
  Descriptor connection = connect_to_device();
  const int error = call(connection.get(), {.kind = Request::Kind::open,
                                            .number = static_cast<unsigned>(std::atoi(path + kDeviceFiles.size())),
                                            .host = host == nullptr ? 0 : static_cast<unsigned>(std::atoi(host))})
                        .error;
  return error == 0 ? connection.release() : fail_with(error);
}

int open_file(int parent, const char* path, int flags, va_list more) {
  const mode_t mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(more, mode_t) : 0;
  return redirected(path, [&](const char* file) {
    if (file != path && std::string_view(path).starts_with(kDeviceFiles)) return open_device(path);
    return SOFTEFA_NEXT(openat)(parent, file, flags, mode);
  });
}

// rdma-core wants the character device that it was told of, and the device files are links to this one.
int as_character_device(int result, int descriptor, struct stat* status) {
  return result == 0 && S_ISSOCK(status->st_mode) && is_device_file(descriptor) ? stat("/dev/null", status) : result;
}

// What the kernel would say that a descriptor of ours leads to, or nothing.
std::string target_of(std::string_view link) {
  constexpr std::string_view kDescriptors = "/proc/self/fd/";
  if (!link.starts_with(kDescriptors)) return {};
  const int descriptor = std::atoi(std::string(link.substr(kDescriptors.size())).c_str());
  if (is_device_file(descriptor)) return call(descriptor, {.kind = Request::Kind::path}).core.data.data();
  return is_socket_to_self(descriptor) ? "anon_inode:[infinibandevent]" : "";
}

}  // namespace

bool is_device_file(int descriptor) {
  const int error = errno;
  sockaddr_un peer{};
  socklen_t size = sizeof peer;
  const bool is_connected = getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) == 0;
  errno = error;
  return is_connected && peer.sun_family == AF_UNIX && folder() != nullptr &&
         std::strncmp(peer.sun_path, device_address(folder()).sun_path, sizeof peer.sun_path) == 0;
}

}  // namespace softefa

using namespace softefa;

extern "C" {

int open(const char* path, int flags, ...) {
  va_list more;
  va_start(more, flags);
  const int result = open_file(AT_FDCWD, path, flags, more);
  va_end(more);
  return result;
}

int openat(int parent, const char* path, int flags, ...) {
  va_list more;
  va_start(more, flags);
  const int result = open_file(parent, path, flags, more);
  va_end(more);
  return result;
}

std::FILE* fopen(const char* path, const char* mode) {
  return redirected(path, [&](const char* file) { return SOFTEFA_NEXT(fopen)(file, mode); });
}

DIR* opendir(const char* path) { return redirected(path, SOFTEFA_NEXT(opendir)); }

int access(const char* path, int mode) noexcept {
  return redirected(path, [&](const char* file) { return SOFTEFA_NEXT(access)(file, mode); });
}

ssize_t readlink(const char* link, char* target, std::size_t room) noexcept {
  const std::string ours = target_of(link);
  return ours.empty() ? readlinkat(AT_FDCWD, link, target, room) : static_cast<ssize_t>(ours.copy(target, room));
}

int stat(const char* path, struct stat* status) noexcept {
  return redirected(path, [&](const char* file) { return fstatat(AT_FDCWD, file, status, 0); });
}

int fstat(int descriptor, struct stat* status) noexcept {
  if (descriptor < 0) return fail_with(EBADF);
  return as_character_device(fstatat(descriptor, "", status, AT_EMPTY_PATH), descriptor, status);
}

int __xstat(int /*version*/, const char* path, struct stat* status) { return stat(path, status); }
int __fxstat(int /*version*/, int descriptor, struct stat* status) { return fstat(descriptor, status); }

// The offset is a key that a command has given out, for a queue or a doorbell.
void* mmap(void* address, std::size_t length, int protection, int flags, int descriptor, off_t offset) noexcept {
  // An EFA host has huge pages reserved, which libfabric takes for its packets. Transparent ones stand in for them.
  if ((flags & MAP_HUGETLB) != 0) {
    void* const pages = SOFTEFA_NEXT(mmap)(address, length, protection, flags & ~MAP_HUGETLB, descriptor, offset);
    if (pages != MAP_FAILED) madvise(pages, length, MADV_HUGEPAGE);
    return pages;
  }
  if ((flags & MAP_SHARED) == 0 || !is_device_file(descriptor))
    return SOFTEFA_NEXT(mmap)(address, length, protection, flags, descriptor, offset);
  Descriptor memory;
  const MapRange range{static_cast<std::uint64_t>(offset), length};
  const Reply reply = call(descriptor, {.kind = Request::Kind::map, .core = Bytes::of(range)}, -1, &memory);
  errno = reply.error;
  if (!memory) return MAP_FAILED;
  void* const mapped = SOFTEFA_NEXT(mmap)(address, length, protection, flags, memory.get(), offset);
  if (const auto part = reply.core.as<CountedPart>(); mapped != MAP_FAILED && part.queue != 0)
    count_doorbells({static_cast<std::byte*>(mapped), length}, part);
  return mapped;
}

// With 64-bit pointers these are the same functions.
[[gnu::alias("open")]] int open64(const char* path, int flags, ...);
[[gnu::alias("openat")]] int openat64(int parent, const char* path, int flags, ...);
[[gnu::alias("fopen")]] std::FILE* fopen64(const char* path, const char* mode);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
