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
  config.host = fmt::format("{} (pid {})", host.name.substr(0, 48), getpid());
  config.tuning = host.tuning->hash;
  config.eager_limit = ofi::OfiFabric::eager_limit(settings, host.provider.quirks);
  config.min_stripe = static_cast<std::size_t>(settings.min_stripe_size);
  config.peer_timeout = std::chrono::duration_cast<proto::Time>(std::chrono::duration<double>(settings.peer_timeout));
  return config;
}

}  // namespace

LockedEngine::LockedEngine(std::shared_ptr<ofi::Domains> domains, bool caches)
    : domains_(std::move(domains)), cache_(*domains_, caches), process_(getpid()) {}

Status LockedEngine::open(const Host& host, proto::Config config) {
  if (Status opened = fabric_.open(*domains_, host.settings, host.provider.fabric_id); !opened) return opened;
  if (getentropy(&config.seed, sizeof config.seed) != 0)
    return make_error(Fault::system, "the kernel gives no random numbers for ids: {}", describe_errno(errno));
  if (host.settings.nvtx && nvtx::attach()) traced_as_ = host.devices[config.device].name.c_str();
  engine_.emplace(fabric_, completed(std::move(config), host));
  engine_->poll();
  return {};
}

Status LockedEngine::close() {
  const std::lock_guard lock(lock_);
  Status status = fabric_.close();
  if (ofi::Domains::are_private(domains_->quirks())) status.also(domains_->close());
  return status;
}

bool LockedEngine::has_drained() {
  const std::lock_guard lock(lock_);
  return !fabric_.is_draining() || fabric_.drain();
}

bool LockedEngine::is_inherited() const { return process_ != getpid(); }

std::unique_lock<Spinlock> LockedEngine::lock_private_domains() {
  return ofi::Domains::are_private(domains_->quirks()) ? std::unique_lock(lock_) : std::unique_lock<Spinlock>();
}

Result<proto::SendConnection*> LockedEngine::connect(const wire::Handle& handle,
                                                     const std::shared_ptr<const proto::Requirements>& requirements) {
  if (!fabric_.traits().inserts_slowly || handle.fabric != fabric_.traits().id)
    return access()->connect(handle, requirements);
  std::optional<Result<proto::SendConnection*>> connection;
  domains_->address_handles().hold(
      [&] {
        std::vector<proto::RailAddress> addresses(handle.rails);
        for (unsigned rail = 0; rail < handle.rails; ++rail) addresses[rail] = {rail, handle.addresses[rail]};
        return addresses;
      },
      [&] { connection = access()->connect(handle, requirements); });
  return std::move(*connection);
}

void LockedEngine::note_address_work() {
  has_address_work_.store(
      engine_->has_waiting_hello() || (!engine_->is_shut_down() && !fabric_.unused_addresses().empty()),
      std::memory_order_relaxed);
}

void LockedEngine::tend_addresses() {
  std::vector<proto::RailAddress> addresses;
  bool for_hello = false;
  domains_->address_handles().hold(
      [&] {
        const Access engine(*this);
        for_hello = engine->has_waiting_hello();
        if (!engine->is_shut_down()) addresses = for_hello ? engine->awaited_addresses() : fabric_.unused_addresses();
        return addresses;
      },
      [&] {
        const Access engine(*this);
        if (for_hello) {
          engine->admit_hello();
        } else if (!engine->is_shut_down()) {
          if (const Status erased = fabric_.erase_if_unused(addresses); !erased) log::warn(erased.error().text);
        }
        note_address_work();
      });
}

Result<ofi::Region*> LockedEngine::acquire_region(const ofi::Range& range, ofi::RegionCache::Allocations allocations,
                                                  ofi::RegionCache::Communicator communicator) {
  const auto lock = lock_private_domains();
  return cache_.acquire(range, std::move(allocations), communicator);
}

Status LockedEngine::release_region(const ofi::Region& region, const proto::Connection* leaver) {
  const std::lock_guard releasing(release_mutex_);
  const std::unique_ptr<ofi::Region> last = cache_.release(region);
  if (!last && leaver == nullptr) return {};
  const std::vector<std::uint64_t> users = access()->withdraw(region, last ? nullptr : leaver);
  const auto have_let_go = [&](const Engine& engine) {
    return std::ranges::none_of(users, [&](std::uint64_t id) { return engine.holds_memory(id); });
  };
  // Where the NIC moves the bytes, closing the registration stops them.
  const bool in_software = fabric_.traits().moves_bytes_in_software;
  Status status;
  if ((in_software || !last) && !wait_patiently(have_let_go)) status = in_software ? stop_transfers() : renew(region);
  status.also(fence_if_draining());
  if (!last) return status;
  log::registration(ofi::describe_use(*last));
  const auto lock = lock_private_domains();
  status.also(domains_->close(*last));
  return status;
}

Status LockedEngine::end_connection(proto::Connection& connection) {
  stirred_.store(true, std::memory_order_relaxed);
  access()->hang_up(connection);
  wait_patiently([&](const Engine& engine) {
    return !engine.holds_memory(connection.id) && (connection.role == proto::Connection::Role::receiver ||
                                                   static_cast<proto::SendConnection&>(connection).is_confirmed());
  });
  const bool must_stop = fabric_.traits().moves_bytes_in_software && access()->holds_memory(connection.id);
  return must_stop ? stop_transfers() : Status{};
}

// What it still has in use by now was registered through another comm.
Status LockedEngine::release_connection(proto::Connection& connection) {
  const std::lock_guard releasing(release_mutex_);
  Status status = fence_if_draining();
  while (!fabric_.traits().moves_bytes_in_software && access()->holds_memory(connection.id)) {
    const proto::Memory* const memory = access()->memory_in_use(connection);
    if (memory == nullptr) break;
    status.also(renew(*memory));
  }
  access()->release(connection);
  return status;
}

// A peer that does not answer may still use the keys, and the NIC the descriptors. The other holders go on with new
// ones, but what they have under way in the memory fails.
Status LockedEngine::renew(const proto::Memory& memory) {
  return cache_.renew(memory, [&](const auto& swap) {
    const Access engine(*this);
    engine->withdraw(memory);
    swap();
  });
}

// The NIC still serves endpoints that drain.
Status LockedEngine::fence_if_draining() {
  std::unique_lock lock(lock_);
  const bool is_draining = fabric_.is_draining();
  lock.unlock();
  return is_draining ? cache_.close_all() : Status{};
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
  note_address_work();
}

bool LockedEngine::attend(bool tick) {
  bool lively = stirred_.exchange(false, std::memory_order_relaxed);
  if (has_address_work_.load(std::memory_order_relaxed)) {
    tend_addresses();
    lively = true;
  }
  const unsigned before = signals_.fetch_or(tick ? unattended | tick_due : unattended, std::memory_order_relaxed);
  if ((before & unattended) == 0) return lively;
  const std::unique_lock lock(lock_, std::try_to_lock);
  if (!lock) return lively;

  constexpr int kMostPolls = 16;
  for (int polls = 0; polls < kMostPolls && engine_->poll() > 0; ++polls) lively = true;
  if ((signals_.fetch_and(unattended, std::memory_order_relaxed) & tick_due) != 0) engine_->tick();
  note_address_work();
  return lively;
}

}  // namespace railyard::plugin
