#include "ofi/tcp/copy_threads.hpp"

#include "ofi/tcp/writes.hpp"

namespace railyard::ofi::tcp {

Status CopyThreads::add_rail(const Interface& interface, const Quirks& quirks) {
  const unsigned rail = rail_count_++;
  const Status opened = sender_.domains.at(rail).open(interface, quirks);
  return opened ? receiver_.domains[rail].open(interface, quirks) : opened;
}

Status CopyThreads::start(const QueueSizes& sizes) {
  for (Worker* worker : {&sender_, &receiver_}) {
    for (unsigned rail = 0; rail < rail_count_; ++rail) {
      if (Status opened = worker->rails[rail].open(worker->domains[rail], sizes); !opened) return opened;
    }
  }
  sender_.thread.start("railyard-send", [this] { send(); });
  receiver_.thread.start("railyard-recv", [this] { receive(); });
  return {};
}

Status CopyThreads::close_endpoints() {
  Status status;
  for (Worker* worker : {&sender_, &receiver_}) {
    worker->thread.stop();
    const std::lock_guard lock(worker->lock);
    for (Rail& rail : worker->rails) status.also(rail.close_endpoints());
  }
  return status;
}

Status CopyThreads::close() {
  Status status = close_endpoints();
  for (Worker* worker : {&sender_, &receiver_}) {
    for (Rail& rail : worker->rails) status.also(rail.close());
    for (Domain& domain : worker->domains) status.also(domain.close());
  }
  return status;
}

Status CopyThreads::register_range(unsigned rail, const Range& range, std::uint64_t access,
                                   Owned<fid_mr>& registration) {
  const auto lock = lock_registrations();
  return receiver_.domains[rail].register_range(range, access, registration);
}

Status CopyThreads::insert(unsigned rail, const wire::Address& address, transport::Destination destination) {
  const std::lock_guard lock(sender_.lock);
  const Result<transport::Destination> own = sender_.rails[rail].insert(address);
  if (!own) return own.error();
  if (destination >= routes_[rail].size()) routes_[rail].resize(destination + 1);
  routes_[rail][destination] = {*own, false};
  receiver_.thread.rouse();  // A new peer pings the sinks.
  return {};
}

Status CopyThreads::remove(unsigned rail, const wire::Address& address) {
  const std::lock_guard lock(sender_.lock);
  return sender_.rails[rail].remove(address);
}

// A write does not wait for the thread to wake. Nor is it taken before there is a connection, as only the engine can
// judge a peer that refuses one: until then the caller tries the post here itself.
bool CopyThreads::take(transport::Destination to, transport::WorkRequest& write) {
  if (write.length <= kLongWrite) return false;
  // The receive thread is worth a core only while long writes go out and others are expected in.
  if (expects_writes_) receiver_.thread.rouse();
  const bool is_idle = outcomes_.size() == taken_;
  const bool is_due = sender_.thread.is_awake() && taken_ < kMostTaken && (is_idle || !took_last_);
  Route& route = routes_[write.rail][to];
  const Job job{&write, route.destination};
  if (is_due && route.is_connected) {
    jobs_.push(job);
  } else if (is_due) {
    const std::unique_lock lock(sender_.lock, std::try_to_lock);
    route.is_connected = lock && post(job) == 0;
  }
  sender_.thread.rouse();
  took_last_ = is_due && route.is_connected;
  taken_ += took_last_ ? 1 : 0;
  return took_last_;
}

ssize_t CopyThreads::post(const Job& job) const {
  return post_write(sender_.rails[job.write->rail].writer(), job.to, *job.write);
}

void CopyThreads::send() {
  const std::lock_guard lock(sender_.lock);
  post_next();
  for (const Rail& rail : std::span(sender_.rails).first(rail_count_)) collect(rail);
}

// A refusal means that the connection has broken, and each further post is an attempt to make it again.
void CopyThreads::post_next() {
  const Job* job = jobs_.front();
  if (job == nullptr) return;
  const ssize_t code = post(*job);
  if (code != 0) [[unlikely]] {
    if (!refused_since_) refused_since_ = Clock::now();
    if (code == -FI_EAGAIN && Clock::now() - *refused_since_ < transport::kGoneAfterRefusals) return;
  }
  transport::WorkRequest* const write = job->write;
  jobs_.pop();
  refused_since_.reset();
  if (code != 0)
    outcomes_.push({static_cast<transport::Operation*>(write),
                    transport::CompletionError{code == -FI_EAGAIN ? transport::kSeemsGone : describe_code(code)}});
}

void CopyThreads::collect(const Rail& rail) {
  std::array<fi_cq_data_entry, kMostTaken> entries;
  const Result<std::size_t> count = rail.read(
      entries,
      [&](const fi_cq_data_entry& entry) {
        outcomes_.push({entry.op_context, std::nullopt});
      },
      [&](const Failure& failure) {
        outcomes_.push({failure.context, failure.error});
      });
  if (!count) sender_.breakdown.set(count.error().text);
}

void CopyThreads::receive() {
  const std::unique_lock lock(receiver_.lock, std::try_to_lock);
  for (unsigned rail = 0; lock && rail < rail_count_; ++rail) receive(rail);
}

void CopyThreads::receive(unsigned rail) {
  const Rail& sink = receiver_.rails[rail];
  PingBuffer& ping = pings_[rail];
  if (!ping.posted) [[unlikely]] {
    ping.posted = fi_recv(sink.receiver(), &ping.bytes, sizeof ping.bytes, nullptr, FI_ADDR_UNSPEC, &ping) == 0;
  }
  std::array<fi_cq_data_entry, 16> entries;
  if (arrivals_.room() < entries.size()) return;
  const auto on_entry = [&](const fi_cq_data_entry& entry) {
    if ((entry.flags & FI_REMOTE_WRITE) != 0)
      return arrivals_.push({rail, static_cast<std::uint32_t>(entry.data), written_length(entry)});
    ping.posted = false;
  };
  // The writer of a write that failed here learns of it too, and tells the connection.
  const Result<std::size_t> count = sink.read(entries, on_entry, [&](const Failure&) { ping.posted = false; });
  if (!count) receiver_.breakdown.set(count.error().text);
}

}  // namespace railyard::ofi::tcp
