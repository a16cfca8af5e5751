// NCCL 2.28.3 to 2.29.7 forget the plugin's name when the last communicator ends, and open libnccl-net.so for the next.
// That would be another plugin, or none and so TCP sockets.
#pragma once

namespace railyard::plugin {

// Makes that name lead to this library for the rest of the process, or logs why not.
void answer_to_default_name();

}  // namespace railyard::plugin
