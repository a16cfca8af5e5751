#include "plugin/locked_engine.hpp"

#include <unistd.h>

#include <cerrno>
#include <thread>

#include "gpu/nvtx.hpp"

template class railyard::Engine<railyard::ofi::OfiFabric>;

namespace railyard::plugin {
namespace {

using namespace std::chrono_literals;

transport::Config completed(transport::Config config, const Host& host) {
  const Settings& settings = host.settings;
  config.host = counters::process_name(host.name, getpid());
  config.tuning = host.tuning->hash;
  config.eager_limit = ofi::OfiFabric::eager_limit(settings, host.provider.quirks);
  config.min_stripe = static_cast<std::size_t>(settings.min_stripe_size);
  config.peer_timeout =
      std::chrono::duration_cast<transport::Time>(std::chrono::duration<double>(settings.peer_timeout));
  return config;
}

// Before an engine's first request a slow insertion holds up no traffic, and libfabric takes 3.7 MB for the first
// address that a rail holds.
std::vector<transport::RailAddress> to_hold(Engine& engine, std::span<const wire::Address> addresses) {
  std::vector<transport::RailAddress> pairs(engine.progress().transport.requests.was_used() ? addresses.size() : 0);
  for (unsigned rail = 0; rail < pairs.size(); ++rail) pairs[rail] = {rail, addresses[rail]};
  return pairs;
}

}  // namespace

LockedEngine::LockedEngine(std::shared_ptr<ofi::Domains> domains, bool caches)
    : domains_(std::move(domains)), cache_(*domains_, caches), process_(getpid()) {}

Status LockedEngine::open(const Host& host, transport::Config config) {
  if (Status opened = fabric_.open(*domains_, host.settings, host.provider.fabric_id); !opened) return opened;
  if (getentropy(&config.seed, sizeof config.seed) != 0)
    return make_error(Fault::system, "the kernel gives no random numbers for ids: {}", describe_errno(errno));
  if (host.settings.nvtx && nvtx::attach()) traced_as_ = host.devices[config.device].name.c_str();
  engine_.emplace(fabric_, completed(std::move(config), host));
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

void LockedEngine::reach(const wire::Handle& handle, const std::function<void(Engine&)>& connect) {
  if (!fabric_.traits().inserts_slowly || handle.fabric != fabric_.traits().id) return connect(*access());
  domains_->address_handles().hold([&] { return to_hold(*access(), std::span(handle.addresses).first(handle.rails)); },
                                   [&] { connect(*access()); });
}

void LockedEngine::note_address_work() {
  has_address_work_.store(
      engine_->handshake().has_waiting_hello() || (!engine_->is_shut_down() && !fabric_.unused_addresses().empty()),
      std::memory_order_relaxed);
}

void LockedEngine::tend_addresses() {
  std::vector<transport::RailAddress> addresses;
  bool for_hello = false;
  domains_->address_handles().hold(
      [&] {
        const Access engine(*this);
        for_hello = engine->handshake().has_waiting_hello();
        if (for_hello) return to_hold(*engine, engine->handshake().awaited_addresses());
        if (!engine->is_shut_down()) addresses = fabric_.unused_addresses();
        return addresses;
      },
      [&] {
        const Access engine(*this);
        if (for_hello) {
          engine->handshake().admit_hello();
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

Status LockedEngine::release_region(const ofi::Region& region, transport::Connection* leaver) {
  const std::lock_guard releasing(release_mutex_);
  const std::unique_ptr<ofi::Region> last = cache_.release(region);
  if (!last && leaver == nullptr) return {};
  std::vector<std::uint64_t> users;
  {
    const Access engine(*this);
    // The leaver is usually the only user, which spares a look at all connections.
    const bool has_used = leaver != nullptr && engine->teardown().withdraw(region, *leaver);
    if (last) users = engine->teardown().withdraw(region);
    if (has_used) users.push_back(leaver->id);
  }
  const auto have_let_go = [&](Engine& engine) {
    return std::ranges::none_of(users, [&](std::uint64_t id) { return engine.teardown().holds_memory(id); });
  };
  // Where the NIC moves the bytes, closing the registration stops them.
  const bool in_software = fabric_.traits().moves_bytes_in_software;
  Status status;
  if ((in_software || !last) && !wait_for_peers(have_let_go))
    status = in_software ? stop_transfers(have_let_go) : renew(region);
  status.also(fence_if_draining());
  if (!last) return status;
  log::registration(ofi::describe_use(*last));
  const auto lock = lock_private_domains();
  status.also(domains_->close(*last));
  return status;
}

Status LockedEngine::end_connection(transport::Connection& connection) {
  has_new_work_.store(true, std::memory_order_relaxed);
  access()->teardown().hang_up(connection);
  const auto has_let_go = [&](Engine& engine) { return !engine.teardown().holds_memory(connection.id); };
  wait_for_peers([&](Engine& engine) { return has_let_go(engine) && connection.is_delivered(); });
  const bool must_stop = fabric_.traits().moves_bytes_in_software && !has_let_go(*access());
  return must_stop ? stop_transfers(has_let_go) : Status{};
}

// What it still has in use by now was registered through another comm.
Status LockedEngine::release_connection(transport::Connection& connection) {
  const std::lock_guard releasing(release_mutex_);
  Status status = fence_if_draining();
  while (!fabric_.traits().moves_bytes_in_software) {
    const transport::Memory* memory = nullptr;
    if (const Access engine(*this); connection.holds_memory())
      connection.for_each_use([&](const transport::Memory* used) { memory = used != nullptr ? used : memory; });
    if (memory == nullptr) break;
    status.also(renew(*memory));
  }
  access()->teardown().release(connection);
  return status;
}

// A peer that does not answer may still use the keys, and the NIC the descriptors. The other holders go on with new
// ones, but what they have under way in the memory fails.
Status LockedEngine::renew(const transport::Memory& memory) {
  return cache_.renew(memory, [&](const auto& swap) {
    const Access engine(*this);
    engine->teardown().withdraw(memory);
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

bool LockedEngine::poll_until(transport::Time deadline, const Condition& done) {
  for (const transport::Time start = ofi::OfiFabric::now();; pause(ofi::OfiFabric::now() - start)) {
    const Access engine(*this);
    if (done(*engine)) return true;
    engine->poll();
    if (done(*engine)) return true;
    if (ofi::OfiFabric::now() >= deadline) return false;
  }
}

bool LockedEngine::wait_for_peers(const Condition& done) {
  const transport::Time start = ofi::OfiFabric::now();
  transport::Time deadline;
  {
    const Access engine(*this);
    if (done(*engine)) return true;
    if (start - last_wait_ > 1s) wait_left_ = kCloseWait;
    deadline = start + wait_left_;
  }
  const bool reached = poll_until(deadline, done);
  const std::lock_guard lock(lock_);
  last_wait_ = ofi::OfiFabric::now();
  wait_left_ = std::max<transport::Time>(deadline - last_wait_, 0s);
  return reached;
}

Status LockedEngine::stop_transfers(const Condition& have_stopped) {
  const transport::Time wait = access()->teardown().look_for_gone_peers();
  if (poll_until(ofi::OfiFabric::now() + wait, have_stopped)) return {};
  return access()->teardown().shut_down(
      make_error(Fault::system,
                 "this communicator's endpoints were closed, to stop transfers in memory that was being released "
                 "while their peer did not answer. Make a new communicator"));
}

void LockedEngine::pause(transport::Time waited) {
  if (waited < 200us) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(50us);
  }
}

void LockedEngine::note_connection() {
  has_new_work_.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(lock_);
  wait_left_ = kCloseWait;
}

void LockedEngine::take_signals() {
  if ((signals_.exchange(0, std::memory_order_relaxed) & tick_due) == 0) return;
  engine_->counters().note_caller();
  engine_->poll();
  engine_->tick();
  note_address_work();
}

bool LockedEngine::attend(bool tick) {
  bool is_active = has_new_work_.exchange(false, std::memory_order_relaxed);
  const unsigned before = signals_.fetch_or(tick ? unattended | tick_due : unattended, std::memory_order_relaxed);
  if ((before & unattended) == 0) was_used_ = true;
  if (std::unique_lock lock(lock_, std::defer_lock); (before & unattended) != 0 && lock.try_lock()) {
    constexpr int kMostPolls = 16;
    for (int polls = 0; polls < kMostPolls && engine_->poll() > 0; ++polls) is_active = was_used_ = true;
    if ((signals_.fetch_and(unattended, std::memory_order_relaxed) & tick_due) != 0)
      engine_->tick(!std::exchange(was_used_, false));
    note_address_work();
  }
  // Last, as it waits for the NIC's firmware.
  if (!has_address_work_.load(std::memory_order_relaxed)) return is_active;
  tend_addresses();
  return true;
}

}  // namespace railyard::plugin
