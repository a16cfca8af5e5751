#include "ofi/courier.hpp"

#include <mutex>

namespace railyard::ofi {

Status Courier::open(const Domains& domains, const QueueSizes& sizes) {
  rails_ = domains.rails();
  for (unsigned rail = 0; rail < rails_; ++rail) {
    if (Status opened = endpoints_[rail].open(domains.courier(rail), sizes, domains.quirks()); !opened) return opened;
  }
  thread_.start("railyard-send", [this] { serve(); });
  return {};
}

Status Courier::close_endpoints() {
  thread_.stop();
  Status status;
  for (Endpoint& endpoint : endpoints_) status.also(endpoint.close_endpoint());
  return status;
}

Status Courier::close() {
  Status status = close_endpoints();
  for (Endpoint& endpoint : endpoints_) status.also(endpoint.close());
  return status;
}

Status Courier::insert(unsigned rail, const wire::Address& address, proto::Destination destination) {
  const std::lock_guard lock(lock_);
  const Result<proto::Destination> own = endpoints_[rail].insert(address);
  if (!own) return own.error();
  if (destination >= routes_[rail].size()) routes_[rail].resize(destination + 1);
  routes_[rail][destination] = {*own, false};
  return {};
}

Status Courier::remove(unsigned rail, const wire::Address& address) {
  const std::lock_guard lock(lock_);
  return endpoints_[rail].remove(address);
}

// A write does not wait for the thread to wake. Nor is it taken before there is a connection, as only the engine can
// judge a peer that refuses one: until then the caller tries the post here itself.
bool Courier::take(proto::Destination to, proto::Write& write) {
  const bool is_idle = outcomes_.size() == carried_;
  const bool is_due = thread_.is_awake() && carried_ < kMostCarried && (is_idle || !took_last_);
  Route& route = routes_[write.rail][to];
  const Job job{&write, route.destination};
  if (is_due && route.is_connected) {
    jobs_.push(job);
  } else if (is_due) {
    const std::unique_lock lock(lock_, std::try_to_lock);
    route.is_connected = lock && post(job) == 0;
  }
  thread_.rouse();
  took_last_ = is_due && route.is_connected;
  carried_ += took_last_ ? 1 : 0;
  return took_last_;
}

// tcp needs no descriptor, and that of the write is of another domain.
ssize_t Courier::post(const Job& job) const {
  proto::Write& write = *job.write;
  return post_write(endpoints_[write.rail].writer(), job.to, write, nullptr, FI_REMOTE_CQ_DATA);
}

void Courier::serve() {
  const std::lock_guard lock(lock_);
  post_next();
  for (const Endpoint& endpoint : std::span(endpoints_).first(rails_)) collect(endpoint);
}

// A refusal means that the connection has broken, and each further post is an attempt to make it again.
void Courier::post_next() {
  const Job* job = jobs_.front();
  if (job == nullptr) return;
  const ssize_t code = post(*job);
  if (code != 0) [[unlikely]] {
    if (!refused_since_) refused_since_ = Clock::now();
    if (code == -FI_EAGAIN && Clock::now() - *refused_since_ < proto::kGoneAfterRefusals) return;
  }
  proto::Write* const write = job->write;
  jobs_.pop();
  refused_since_.reset();
  if (code == 0) return;
  const std::string cause = code == -FI_EAGAIN ? proto::kSeemsGone : describe_code(code);
  outcomes_.push({write, proto::Mishap{cause}});
}

void Courier::collect(const Endpoint& endpoint) {
  std::array<fi_cq_data_entry, kMostCarried> entries;
  const ssize_t count = fi_cq_read(endpoint.queue(), entries.data(), entries.size());
  if (count == -FI_EAGAIN) return;
  if (count < 0) [[unlikely]] {
    const Result<Failure> failure = endpoint.read_error(count);
    if (!failure) return breakdown_.set(failure.error().text);
    if (failure->context != nullptr)
      outcomes_.push({static_cast<proto::Operation*>(failure->context), failure->mishap});
    return;
  }
  for (const fi_cq_data_entry& entry : std::span(entries).first(count))
    outcomes_.push({static_cast<proto::Operation*>(entry.op_context), std::nullopt});
}

}  // namespace railyard::ofi
