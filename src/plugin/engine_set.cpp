#include "plugin/engine_set.hpp"

#include <algorithm>

namespace railyard::plugin {

EngineSet::EngineSet(const Host& host)
    : host_(host), shared_registrars_(host.devices.size()), helper_([this](bool tick) { return attend(tick); }) {}

Result<std::shared_ptr<LockedEngine>> EngineSet::join(ContextId context, std::size_t device) {
  const std::thread::id thread = context == kNoContext ? std::this_thread::get_id() : std::thread::id();
  const std::lock_guard lock(mutex_);
  // Nothing tells us that a thread has ended, so an engine with no comms passes to the next thread that needs one.
  Entry* chosen = nullptr;
  for (Entry& entry : entries_) {
    if (entry.context != context || entry.device != device || entry.engine->access()->is_shut_down()) continue;
    if (entry.thread == thread || (entry.comms == 0 && chosen == nullptr)) chosen = &entry;
  }
  if (chosen == nullptr) {
    auto registrar = registrar_for(device);
    if (!registrar) return registrar.error();
    auto engine = std::make_shared<LockedEngine>(std::move(*registrar));
    if (Status opened = engine->open(host_.settings, host_.tuning->hash); !opened) return opened.error();
    chosen = &entries_.emplace_back(Entry{std::move(engine), context, thread, device, 0});
  }
  chosen->thread = thread;
  ++chosen->comms;
  return chosen->engine;
}

void EngineSet::rejoin(const std::shared_ptr<LockedEngine>& engine) {
  const std::lock_guard lock(mutex_);
  ++std::ranges::find(entries_, engine, &Entry::engine)->comms;
}

Status EngineSet::leave(const std::shared_ptr<LockedEngine>& engine) {
  {
    const std::lock_guard lock(mutex_);
    const auto entry = std::ranges::find(entries_, engine, &Entry::engine);
    if (--entry->comms > 0 || !engine->access()->is_shut_down()) return {};
    entries_.erase(entry);
  }
  return engine->close();
}

Result<std::shared_ptr<Registrar>> EngineSet::registrar_for(std::size_t device) {
  if (shared_registrars_[device]) return shared_registrars_[device];
  std::vector<const ofi::Interface*> rails;
  for (const std::size_t nic : host_.devices[device].rails) rails.push_back(&host_.provider.interfaces[nic]);
  auto domains = std::make_unique<ofi::Domains>();
  if (Status opened = domains->open(rails, host_.provider.quirks, host_.receives_in_thread); !opened)
    return opened.error();
  auto registrar = std::make_shared<Registrar>(std::move(domains), !host_.settings.mr_cache_disable);
  if (!ofi::Domains::are_private(host_.provider.quirks)) shared_registrars_[device] = registrar;
  return registrar;
}

Status EngineSet::release_region(LockedEngine& engine, const ofi::Region& region) {
  const std::unique_ptr<ofi::Region> last = engine.release_region(region);
  if (!last) return {};
  Status status;
  for (const auto& user : select([&](const Entry& entry) { return entry.engine->domains() == last->domains; })) {
    status.also(user->withdraw(*last));
  }
  status.also(engine.close_region(*last));
  return status;
}

template <class Predicate>
EngineSet::Engines EngineSet::select(Predicate wanted) {
  const std::lock_guard lock(mutex_);
  Engines engines;
  for (const Entry& entry : entries_) {
    if (wanted(entry)) engines.push_back(entry.engine);
  }
  return engines;
}

Status EngineSet::stop(const Engines& engines, const Error& why) const {
  for (const auto& engine : engines) engine->access()->hang_up_all(why);
  const proto::Time start = ofi::OfiFabric::now();
  const auto timeout = std::chrono::duration<double>(host_.settings.peer_timeout);
  for (const auto& engine : engines) {
    if (!engine->poll_until(start + std::chrono::duration_cast<proto::Time>(timeout),
                            [](const Engine& one) { return !one.owes_delivery(); })) {
      log::alert(concat("a peer has not confirmed finished sends within ", timeout.count(),
                        " s (OFI_NCCL_PEER_TIMEOUT), and may never get them. It is stopped or cut off."));
    }
    engine->poll_until(start + LockedEngine::kPatience, [](Engine& one) { return !one.owes_packets(); });
  }
  Status status;
  for (const auto& engine : engines) status.also(engine->access()->shut_down(why));
  return status;
}

Status EngineSet::stop_context(ContextId context) {
  return stop(select([&](const Entry& entry) { return entry.context == context; }),
              {Fault::usage, "the communicator is finalized"});
}

Status EngineSet::close_context(ContextId context) {
  const auto is_its = [&](const Entry& entry) { return entry.context == context; };
  Status status;
  for (const auto& engine : select(is_its)) status.also(engine->close());
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, is_its);
  return status;
}

Status EngineSet::close() {
  helper_.stop();
  Status status;
  for (const auto& registrar : shared_registrars_) {
    if (registrar) status.also(registrar->domains->close());
  }
  return status;
}

void EngineSet::stop_for_exit() {
  if (!becomes_free(mutex_)) return;
  const Engines engines = select([](const Entry& entry) { return becomes_free(entry.engine->lock()); });
  const Status stopped = stop(engines, {Fault::usage, "the process is exiting"});
  if (!stopped) log::alert(stopped.error().text);
  helper_.stop();
}

bool EngineSet::attend(bool tick) {
  attended_.clear();
  {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) attended_.push_back(entry.engine);
  }
  bool lively = false;
  for (const auto& engine : attended_) lively |= engine->attend(tick);
  attended_.clear();
  return lively;
}

}  // namespace railyard::plugin
