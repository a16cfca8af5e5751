#include <algorithm>

#include "config.h"
#include "railyard/watch/snapshot.hpp"

namespace railyard::cli::traffic {
namespace {

class JsonView {
 public:
  JsonView(const Change* change, const WatchOptions& options) : change_(change), options_(options) {}

  // Each `moved` is the same thing, with the counts of the last interval.
  Json of(const counters::ProcessView& process, const counters::ProcessView& moved) const {
    Json::Array devices;
    for (std::size_t at = 0; at < process.devices.size(); ++at)
      devices.push_back(of(process.devices[at], moved.devices[at]));
    std::vector<std::string> troubles = troubles_of(process, options_);
    std::ranges::transform(troubles, troubles.begin(), plain);
    return Json::Object{{"pid", process.process},      {"command", plain(process.command)},
                        {"host", plain(process.host)}, {"provider", plain(process.provider)},
                        {"troubles", troubles},        {"devices", devices}};
  }

 private:
  Json of(const counters::DeviceView& device, const counters::DeviceView& moved) const {
    Json::Array rails;
    for (std::size_t rail = 0; rail < device.rails.size(); ++rail) {
      const RailState state = state_of(device, rail);
      rails.push_back(of_rail(device.rails[rail], state.health(), state.queued_bytes, device.totals.rails[rail],
                              moved.totals.rails[rail]));
    }
    Json::Object fields{{"device", device.number}};
    add(fields, device.totals, moved.totals);
    fields.push_back({"rails", rails});
    if (!options_.has_peers) return fields;
    Json::Array peers;
    for (std::size_t at = 0; at < device.peers.size(); ++at)
      peers.push_back(of(device, device.peers[at], moved.peers[at].counts));
    fields.push_back({"peers", peers});
    return fields;
  }

  Json of(const counters::DeviceView& device, const counters::PeerView& peer, const counters::PeerCounts& moved) const {
    const counters::PeerState& state = peer.state;
    Json::Array rails;
    for (std::size_t rail = 0; rail < device.rails.size(); ++rail)
      rails.push_back(of_rail(device.rails[rail], state.health[rail], state.queued_bytes[rail], peer.counts.rails[rail],
                              moved.rails[rail]));
    Json::Object fields{{"name", plain(peer.name)},
                        {"connections", state.connections},
                        {"lost", state.is_lost != 0},
                        {"stalled", is_stalled(peer, options_)},
                        {"waits_for", name_of(state.waits_for)},
                        {"waited_seconds", state.waited_seconds}};
    add(fields, peer.counts, moved);
    fields.push_back({"rails", rails});
    return fields;
  }

  Json of_rail(const std::string& name, counters::Health health, std::uint64_t queued_bytes,
               const counters::RailCounts& counts, const counters::RailCounts& moved) const {
    Json::Object fields{{"name", plain(name)}, {"health", name_of(health)}, {"queued_bytes", queued_bytes}};
    add(fields, counts, moved);
    return fields;
  }

  void add(Json::Object& fields, const counters::PeerCounts& counts, const counters::PeerCounts& moved) const {
    fields.insert(fields.end(), {{"sent_messages", counts.messages_sent},
                                 {"received_messages", counts.messages_received},
                                 {"stalls", counts.stalls},
                                 {"failed_connections", counts.failures}});
    add(fields, over_rails(counts), over_rails(moved));
  }

  void add(Json::Object& fields, const counters::RailCounts& counts, const counters::RailCounts& moved) const {
    fields.insert(fields.end(), {{"sent_bytes", counts.bytes_sent},
                                 {"received_bytes", counts.bytes_received},
                                 {"errors", counts.errors},
                                 {"outages", counts.outages}});
    if (change_ == nullptr) return;
    const auto gbps = [&](std::uint64_t bytes) { return static_cast<double>(bytes) * 8e-9 / change_->seconds; };
    fields.insert(fields.end(), {{"sent_gbps", gbps(moved.bytes_sent)}, {"received_gbps", gbps(moved.bytes_received)}});
  }

  const Change* change_;
  const WatchOptions& options_;
};

}  // namespace

Json as_json(const Survey& survey, const Change* change, const WatchOptions& options) {
  Json::Array processes;
  bool is_well = survey.errors.empty();
  for (std::size_t at = 0; at < survey.processes.size(); ++at) {
    processes.push_back(JsonView(change, options)
                            .of(survey.processes[at], (change != nullptr ? change->counts : survey).processes[at]));
    is_well &= troubles_of(survey.processes[at], options).empty();
  }
  const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
  Json::Object fields{{"version", PACKAGE_VERSION}, {"ok", is_well}, {"time", time.count()}};
  if (change != nullptr) fields.push_back({"interval_seconds", change->seconds});
  fields.insert(fields.end(), {{"errors", survey.errors}, {"processes", processes}});
  return fields;
}

}  // namespace railyard::cli::traffic
