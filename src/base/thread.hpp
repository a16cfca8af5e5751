#pragma once

#include <functional>
#include <thread>

namespace railyard {

// A thread that takes none of the application's signals. `name` has at most 15 characters. If `body` throws, that is
// logged and the thread ends.
std::thread start_thread(const char* name, std::function<void()> body);

// The number of processors that the calling thread may run on.
unsigned usable_processors();

}  // namespace railyard
