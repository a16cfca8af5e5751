#include "railyard/probe/raw_endpoint.hpp"

#include <algorithm>
#include <thread>

namespace railyard::probe {

Station::Station(const ofi::Provider& provider, std::size_t nic, const Settings& settings,
                 const std::optional<ofi::Range>& gpu_memory)
    : buffer_(kSlots * kSlotBytes), source_(gpu_memory ? static_cast<std::byte*>(gpu_memory->data) : buffer_.data()) {
  must(domains_.open(provider, {&nic, 1}, false));
  region_ = must(gpu_memory ? domains_.register_range(*gpu_memory, ofi::kGpuAccess)
                            : domains_.register_range({buffer_.data(), buffer_.size()}, FI_WRITE | FI_REMOTE_WRITE));
  must(fabric_.open(domains_, settings, provider.fabric_id));
}

Station::~Station() {
  Status status = fabric_.close();
  status.also(domains_.close(*region_));
  status.also(domains_.close());
  if (!status) log::warn(status.error().text);
}

Station::Card Station::card() const {
  return {fabric_.address(0), fabric_.sink_address(0), region_->remote_begin, region_->keys[0]};
}

void Station::meet(const Card& other) {
  other_ = other;
  control_ = must(fabric_.insert(0, other.control));
  sink_ = must(fabric_.insert(0, other.sink));
}

Station::Post& Station::aim(unsigned slot, std::size_t offset, std::size_t length) {
  Post& post = posts_[slot];
  post.immediate = slot;
  post.source = source_ + slot * kSlotBytes;
  post.length = length;
  post.descriptor = region_->descriptors[0];
  post.address = other_.address + slot * kSlotBytes + offset;
  post.key = other_.key;
  return post;
}

bool Station::note(Post& post, proto::Posted posted) {
  if (posted == proto::Posted::failed) throw std::runtime_error("a post failed: " + fabric_.last_failure());
  return post.is_busy = posted == proto::Posted::yes;
}

bool Station::write(unsigned slot, std::size_t length) {
  return !posts_[slot].is_busy && note(posts_[slot], fabric_.write(sink_, aim(slot, 0, length)));
}

bool Station::send_unread_packet(unsigned slot) {
  return !posts_[slot].is_busy &&
         note(posts_[slot], fabric_.send(control_, fabric_.packet_memory(), sizeof(wire::Header), posts_[slot]));
}

std::uint64_t Station::read_end_of(unsigned slot) {
  Post& post = aim(slot, kSlotBytes - sizeof(std::uint64_t), sizeof(std::uint64_t));
  post.descriptor = fabric_.packet_descriptor(0);
  const std::size_t failures_before = failures;
  constexpr auto kPatience = std::chrono::seconds(10);
  if (!poll_until({this}, kPatience, [&] { return note(post, fabric_.read(sink_, fabric_.packet_memory(), post)); }) ||
      !poll_until({this}, kPatience, [&] { return !post.is_busy; }) || failures != failures_before) {
    throw std::runtime_error("a read did not succeed. " + last_failure);
  }
  return wire::get<std::uint64_t>(fabric_.packet_memory());
}

void Station::replace_sink() {
  const auto drain = [&] {
    while (fabric_.poll(0, *this) > 0) continue;
  };
  drain();
  must(fabric_.close_part(proto::Part::sink, 0));
  drain();
  must(fabric_.open_part(proto::Part::sink, 0));
}

unsigned Station::in_flight() const { return static_cast<unsigned>(std::ranges::count_if(posts_, &Post::is_busy)); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the posts are its own.
void Station::on_completion(proto::Operation& operation, std::size_t /*received_bytes*/, bool /*more*/) {
  static_cast<Post&>(operation).is_busy = false;
}

void Station::on_immediate(unsigned /*rail*/, std::uint32_t immediate, std::size_t /*written_bytes*/) {
  ++arrivals;
  on_arrival(immediate % kSlots);
}

void Station::on_error(proto::Operation& operation, const proto::Mishap& mishap) {
  static_cast<Post&>(operation).is_busy = false;
  ++failures;
  last_failure = mishap.text;
}

bool poll_until(std::initializer_list<Station*> stations, proto::Time patience, const std::function<bool()>& done) {
  constexpr unsigned kPollsPerYield = 64;
  const proto::Time deadline = ofi::OfiFabric::now() + patience;
  for (unsigned polls = 1; !done(); ++polls) {
    for (Station* station : stations) station->poll();
    if (polls % kPollsPerYield != 0) continue;
    if (ofi::OfiFabric::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace railyard::probe
