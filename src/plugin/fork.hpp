// Keeps a forked child, such as a data loader's worker, from holding its parent's endpoints open.
//
// A socket lasts while any process has a descriptor of it, and a NIC's queue pairs while any has a descriptor or a
// mapping of the device file that made them. Peers would take a killed rank for one that is late, and wait for ever.
// Neither rdma-core nor libfabric gives these up at a fork, so the child does it here.
#pragma once

#include <map>
#include <string>

#include "base/result.hpp"
#include "ofi/provider.hpp"

namespace railyard::plugin {

// What each descriptor leads to.
using OpenFiles = std::map<int, std::string>;
OpenFiles open_files();

// Children that are forked from now on give up the provider's sockets, device files and queues. `earlier` are the files
// that were open before the provider was looked for.
void hide_from_children(const ofi::Provider& provider, const OpenFiles& earlier);

// libfabric opens each device file once in a process. A child that is to use it needs its own in their places.
Status reopen_device_files();

}  // namespace railyard::plugin
