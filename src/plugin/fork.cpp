#include "plugin/fork.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <filesystem>
#include <fstream>

#include "ofi/efa/verbs.hpp"
#include "ofi/tcp/socket_addresses.hpp"
#include "platform/sysfs.hpp"

namespace railyard::plugin {
namespace {

using ofi::efa::verbs_function;
using ofi::tcp::SocketAddresses;

// The two descriptors of one of libfabric's verbs contexts.
struct DeviceFile {
  std::string path;
  int commands;
  int events;
  bool is_open = true;
};

struct DeviceFiles {
  std::mutex mutex;
  std::map<std::string, DeviceFile> by_nic;
};

DeviceFiles& device_files() {
  static auto& files = *new DeviceFiles;
  return files;
}

// Another library may have the NIC open too. libfabric's descriptor is the new one, unless MPI started it earlier.
std::optional<DeviceFile> find_device_file(const std::string& path, const OpenFiles& now, const OpenFiles& earlier) {
  for (const bool is_new : {true, false}) {
    OpenFiles files = now;
    std::erase_if(files, [&](const auto& file) {
      return is_new == (earlier.contains(file.first) && earlier.at(file.first) == file.second);
    });
    const auto count = std::ranges::count(files, path, &OpenFiles::value_type::second);
    if (count == 0) continue;
    // rdma-core opens the file for events straight after the device file.
    const auto commands = std::ranges::find(files, path, &OpenFiles::value_type::second);
    const auto events = std::find_if(commands, files.end(),
                                     [](const auto& file) { return file.second.ends_with("[infinibandevent]"); });
    if (count == 1 && events != files.end()) return DeviceFile{path, commands->first, events->first};
    break;
  }
  return std::nullopt;
}

// SO_PEERNAME, unlike getpeername, also answers while a socket is connecting.
bool is_an_endpoints_socket(int descriptor) {
  const auto is_listed = [](const sockaddr_in6& name) {
    wire::Address address;
    std::memcpy(address.data(), &name, address.size());
    return SocketAddresses::of_process().all.contains(address);
  };
  sockaddr_in6 own{};
  sockaddr_in6 peer{};
  socklen_t size = sizeof own;
  if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&own), &size) != 0 || size > sizeof peer) return false;
  int type = 0;
  socklen_t type_size = sizeof type;
  if (getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &type_size) != 0 || type != SOCK_STREAM) return false;
  return is_listed(own) || (getsockopt(descriptor, SOL_SOCKET, SO_PEERNAME, &peer, &size) == 0 && is_listed(peer));
}

// The number stays taken, because libfabric still knows it and closes it at exit.
void give_up(int descriptor) {
  const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
  if (nothing < 0) return;
  dup3(nothing, descriptor, O_CLOEXEC);
  ::close(nothing);
}

// The addresses stay taken in the same way. Nothing tells whose a mapping is, but a child can use none of a NIC's.
void give_up_queues() {
  std::ifstream maps("/proc/self/maps");
  std::vector<std::string> lines;
  for (std::string line; std::getline(maps, line);) {
    const auto is_its = [&](const auto& file) {
      return (line + " ").find(file.second.path + " ") != std::string::npos;
    };
    if (line.find("uverbs") != std::string::npos && std::ranges::any_of(device_files().by_nic, is_its))
      lines.push_back(line);
  }
  for (const std::string& line : lines) {
    char* dash = nullptr;
    const std::uintptr_t begin = std::strtoumax(line.c_str(), &dash, 16);
    const std::size_t size = std::strtoumax(dash + 1, nullptr, 16) - begin;
    if (mmap(std::bit_cast<void*>(begin), size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
        MAP_FAILED)
      munmap(std::bit_cast<void*>(begin), size);
  }
}

void before_fork() {
  device_files().mutex.lock();
  SocketAddresses::of_process().mutex.lock();
}

void after_fork() {
  SocketAddresses::of_process().mutex.unlock();
  device_files().mutex.unlock();
}

void in_child() noexcept try {
  after_fork();
  for (auto& [nic, file] : device_files().by_nic) {
    if (!std::exchange(file.is_open, false)) continue;
    give_up(file.commands);
    give_up(file.events);
  }
  if (!device_files().by_nic.empty()) give_up_queues();
  if (SocketAddresses::of_process().all.empty()) return;
  for (const auto& [descriptor, target] : open_files()) {
    if (target.starts_with("socket:") && is_an_endpoints_socket(descriptor)) give_up(descriptor);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "railyard: a forked child keeps its parent's endpoints open: %s\n", error.what());
}

// Returns 0 or an errno.
int reopen(const std::string& nic, const DeviceFile& file) {
  const auto fresh = ofi::efa::open_verbs_device(nic);
  // Before 2.2 libfabric keeps a protection domain for the NIC. As a context's first object it has the handle 0.
  const bool is_ready = fresh && (fi_version() >= FI_VERSION(2, 2) ||
                                  verbs_function<void*(void*)>("ibv_alloc_pd")(fresh.get()) != nullptr);
  return is_ready && dup3(fresh->commands, file.commands, O_CLOEXEC) >= 0 &&
                 dup3(fresh->events, file.events, O_CLOEXEC) >= 0
             ? 0
             : errno;
}

}  // namespace

OpenFiles open_files() {
  OpenFiles files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error))
    files[std::stoi(entry.path().filename())] = std::filesystem::read_symlink(entry, error);
  return files;
}

void hide_from_children(const ofi::Provider& provider, const OpenFiles& earlier) {
  // After libfabric's own handler, which takes its hooks off mmap in the child.
  [[maybe_unused]] static const int registered = pthread_atfork(before_fork, after_fork, in_child);
  if (!provider.quirks.is_efa) return;
  const OpenFiles now = open_files();
  for (const platform::VerbsDevice& device : platform::verbs_devices()) {
    const std::lock_guard lock(device_files().mutex);
    if (device_files().by_nic.contains(device.name) ||
        std::ranges::count(provider.interfaces, device.name, &ofi::Interface::name) == 0) {
      continue;
    }
    if (const auto file = find_device_file(device.file, now, earlier)) {
      device_files().by_nic.emplace(device.name, *file);
    } else {
      log::info(fmt::format("several libraries have {} open, so forked children keep it open too", device.file));
    }
  }
}

Status reopen_device_files() {
  const std::lock_guard lock(device_files().mutex);
  for (auto& [nic, file] : device_files().by_nic) {
    if (const int error = file.is_open ? 0 : reopen(nic, file); error != 0) {
      return make_error(Fault::system, "this forked process cannot open {} for itself: {}. Start it anew instead",
                        file.path, describe_errno(error));
    }
    file.is_open = true;
  }
  return {};
}

}  // namespace railyard::plugin
