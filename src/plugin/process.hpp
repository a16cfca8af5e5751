// The plugin's one piece of global state: NCCL's contexts and the runtime that they share, through fork and exit.
#pragma once

#include <memory>

#include "base/result.hpp"
#include "nccl/common.hpp"
#include "plugin/runtime.hpp"

namespace railyard::plugin {

// Without `wants_context`, opens kNoContext, which lasts as long as the process. A failure has been logged.
Result<ContextId> open_context(nccl::Logger logger, bool wants_context);

// One more, of a runtime that has started.
Result<ContextId> open_further_context();

// A context that is not open is no error: NCCL finalizes after a failed `init` too.
Status close_context(ContextId context);

// The runtime, if any context is open.
Result<std::shared_ptr<Runtime>> find_runtime();
// The runtime, if this context is open.
Result<std::shared_ptr<Runtime>> find_runtime(ContextId context);

nccl::Result result_code(Fault fault);

// Logs the error of one of NCCL's calls, and gives the code to return.
[[gnu::cold]] nccl::Result report(const char* call, const Error& error);

}  // namespace railyard::plugin
