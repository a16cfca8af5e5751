#include "plugin/locked_engine.hpp"

#include <unistd.h>

#include <cerrno>
#include <thread>

#include "gpu/nvtx.hpp"

namespace railyard::plugin {
namespace {

using namespace std::chrono_literals;

proto::Config completed(proto::Config config, const Host& host) {
  const Settings& settings = host.settings;
  config.host = concat(host.name.substr(0, 48), " (pid ", getpid(), ")");
  config.tuning = host.tuning->hash;
  config.eager_limit = ofi::OfiFabric::eager_limit(settings, host.provider.quirks);
  config.min_stripe = static_cast<std::size_t>(settings.min_stripe_size);
  config.peer_timeout = std::chrono::duration_cast<proto::Time>(std::chrono::duration<double>(settings.peer_timeout));
  return config;
}

}  // namespace

LockedEngine::LockedEngine(std::shared_ptr<Registrar> registrar)
    : registrar_(std::move(registrar)), domains_(registrar_->domains.get()), process_(getpid()) {}

Status LockedEngine::open(const Host& host, proto::Config config) {
  if (Status opened = fabric_.open(*registrar_->domains, host.settings, host.provider.fabric_id); !opened)
    return opened;
  if (getentropy(&config.seed, sizeof config.seed) != 0)
    return make_error(Fault::system, "the kernel gives no random numbers for ids: ", describe_errno(errno));
  if (host.settings.nvtx && nvtx::attach()) traced_as_ = host.devices[config.device].name.c_str();
  engine_.emplace(fabric_, completed(std::move(config), host));
  engine_->poll();
  return {};
}

Status LockedEngine::close() {
  const std::lock_guard lock(lock_);
  Status status = fabric_.close();
  if (ofi::Domains::are_private(domains_->quirks())) status.also(registrar_->domains->close());
  return status;
}

bool LockedEngine::is_inherited() const { return process_ != getpid(); }

std::unique_lock<Spinlock> LockedEngine::lock_private_domains() {
  return ofi::Domains::are_private(domains_->quirks()) ? std::unique_lock(lock_) : std::unique_lock<Spinlock>();
}

Result<ofi::Region*> LockedEngine::acquire_region(const ofi::Range& range, ofi::RegionCache::Allocations allocations) {
  const auto lock = lock_private_domains();
  return registrar_->cache.acquire(range, std::move(allocations));
}

std::unique_ptr<ofi::Region> LockedEngine::release_region(const ofi::Region& region) {
  return registrar_->cache.release(region);
}

Status LockedEngine::close_region(ofi::Region& region) {
  const auto lock = lock_private_domains();
  return region.domains->close(region);
}

Status LockedEngine::withdraw(const ofi::Region& region) {
  const std::vector<std::uint64_t> users = access()->withdraw(region);
  if (users.empty() || !fabric_.traits().moves_bytes_in_software) return {};
  const bool free = wait_patiently([&](const Engine& engine) {
    return std::ranges::none_of(users, [&](std::uint64_t id) { return engine.holds_memory(id); });
  });
  return free ? Status{} : stop_transfers();
}

Status LockedEngine::close_connection(proto::Connection& connection) {
  stirred_.store(true, std::memory_order_relaxed);
  access()->hang_up(connection);
  wait_patiently([&](const Engine& engine) {
    return !engine.holds_memory(connection.id) && (connection.role == proto::Connection::Role::receiver ||
                                                   static_cast<proto::SendConnection&>(connection).is_confirmed());
  });
  Status status;
  if (fabric_.traits().moves_bytes_in_software && access()->holds_memory(connection.id)) status = stop_transfers();
  access()->release(connection);
  return status;
}

// An abort closes connections one after another, so all waits draw on one allowance.
template <class Done>
bool LockedEngine::wait_patiently(Done done) {
  const proto::Time start = ofi::OfiFabric::now();
  proto::Time deadline;
  {
    const Access engine(*this);
    if (done(*engine)) return true;
    if (start - last_wait_ > 1s) patience_ = kPatience;
    deadline = start + patience_;
  }
  const bool reached = poll_until(deadline, done);
  const std::lock_guard lock(lock_);
  last_wait_ = ofi::OfiFabric::now();
  patience_ = std::max<proto::Time>(deadline - last_wait_, 0s);
  return reached;
}

Status LockedEngine::stop_transfers() {
  return access()->shut_down(
      make_error(Fault::system,
                 "this communicator's endpoints were closed, to stop transfers in memory that was being released "
                 "while their peer did not answer. Make a new communicator"));
}

void LockedEngine::pause(proto::Time waited) {
  if (waited < 200us) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(50us);
  }
}

void LockedEngine::note_connection() {
  stirred_.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(lock_);
  patience_ = kPatience;
}

void LockedEngine::take_signals() {
  if ((signals_.exchange(0, std::memory_order_relaxed) & tick_due) == 0) return;
  engine_->poll();
  engine_->tick();
}

bool LockedEngine::attend(bool tick) {
  bool lively = stirred_.exchange(false, std::memory_order_relaxed);
  const unsigned before = signals_.fetch_or(tick ? unattended | tick_due : unattended, std::memory_order_relaxed);
  if ((before & unattended) == 0) return lively;
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock) return lively;

  constexpr int kMostPolls = 16;
  for (int polls = 0; polls < kMostPolls && engine_->poll() > 0; ++polls) lively = true;
  if ((signals_.fetch_and(unattended, std::memory_order_relaxed) & tick_due) != 0) engine_->tick();
  return lively;
}

}  // namespace railyard::plugin
