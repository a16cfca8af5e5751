#include "railyard/bench/server.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <map>
#include <set>
#include <sstream>

#include "railyard/bench/admission.hpp"
#include "railyard/bench/analysis.hpp"
#include "railyard/bench/client.hpp"
#include "railyard/bench/plan.hpp"
#include "railyard/bench/report.hpp"

namespace railyard::cli::bench {
namespace {

// The client for the server's own host.
class OwnClient {
 public:
  OwnClient(Socket& listener, const Options& options, const std::optional<Rank>& rank) {
    auto [near, far] = Channel::pair();
    process_ = fork();
    if (process_ < 0) throw std::runtime_error("cannot start a process: " + describe_errno(errno));
    if (process_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      listener = Socket();
      near = Channel();
      run_client(std::move(far), options, rank, false);
    }
    channel = std::move(near);
  }
  OwnClient(const OwnClient&) = delete;
  OwnClient& operator=(const OwnClient&) = delete;
  // A process that is stuck in a driver cannot be waited for.
  ~OwnClient() {
    kill(process_, SIGKILL);
    for (int tries = 0; tries < 200 && waitpid(process_, nullptr, WNOHANG) == 0; ++tries) usleep(10000);
  }

  Channel channel;

 private:
  pid_t process_ = 0;
};

class Server {
 public:
  Server(const Options& options, std::vector<ClientConnection> clients, Findings findings)
      : options_(options), clients_(std::move(clients)), results_{{}, {}, std::move(findings), {}} {
    choose_hosts();
  }

  void describe_hosts() {
    Messages requests;
    for (std::size_t host = 0; host < results_.hosts.size(); ++host) requests[host] = message("describe");
    // CUDA can take long to start.
    for (const auto& [host, reply] : exchange(requests, Seconds(options_.wait_seconds) + step_time())) {
      if (reply.text(0) != "done") {
        results_.fail_host(name_of(host), fmt::format("cannot use its NICs: {}", reply.text(1)));
        continue;
      }
      talk_to(host, [&, &fields = reply, &nics = results_.hosts[host].nics] {
        WriteTest::Description given{fields.text(1), fields.text(2), fields.number(3, 0U, UINT32_MAX), {}};
        for (std::size_t at = 4; at < fields.fields.size() && given.rails.size() < kMostRails; at += 2)
          given.rails.push_back({fields.text(at), fields.number(at + 1, 0, INT32_MAX)});
        nics = given;
      });
    }
  }

  void measure() {
    plan(results_);
    std::vector<Link*> all;
    all.reserve(results_.links.size());
    for (Link& link : results_.links) all.push_back(&link);
    measure_all(all);

    // One busy moment must not fail a rail, so the better of two tries counts.
    std::vector<Link> again;
    std::vector<Link*> firsts;
    const std::vector<bool> slow = slow_links(results_, options_);
    for (std::size_t at = 0; at < slow.size(); ++at) {
      if (!slow[at]) continue;
      firsts.push_back(all[at]);
      again.push_back({all[at]->ends});
    }
    all.clear();
    for (Link& link : again) all.push_back(&link);
    measure_all(all);
    for (std::size_t at = 0; at < again.size(); ++at) {
      if (again[at].is_tested && (!again[at].error.empty() || again[at].gbps() > firsts[at]->gbps()))
        *firsts[at] = again[at];
    }
    analyse(results_, options_);
  }

  // A launcher ends the whole job when one rank fails, so the report is out before any rank learns the result.
  Status finish() {
    std::map<std::string, std::string> reports;
    const auto report_as = [&](const std::string& format) -> const std::string& {
      if (!reports.contains(format)) reports[format] = report(results_, options_, format == "json");
      return reports[format];
    };
    print_text(report_as(options_.json ? "json" : "text"), options_.json);
    std::fflush(stdout);
    const std::string failure = has_failure(results_.findings) ? "not every rail is healthy" : "";
    for (ClientConnection& client : clients_) {
      if (!client.channel.socket()) continue;
      try {
        std::istringstream lines(client.report_format == "none" ? "" : report_as(client.report_format));
        for (std::string line; std::getline(lines, line);) client.channel.send(message("line", line));
        client.channel.send(message("failure", failure));
        client.channel.send(message("end"));
      } catch (const std::runtime_error&) {
        continue;  // Its rails were measured, and it will say for itself that it lost the server.
      }
    }
    return failure.empty() ? Status{} : make_error(Fault::system, "{}", failure);
  }

 private:
  using Messages = std::map<std::size_t, Message>;  // By position among the clients, which the hosts come first in.

  Seconds step_time() const { return Seconds(options_.seconds + 2 * options_.timeout_seconds + 2); }
  const std::string& name_of(std::size_t client) const { return clients_[client].name; }

  // Processes of one host would measure each other's load, so one works for each and the rest idle.
  void choose_hosts() {
    std::set<std::string> machines;
    std::vector<ClientConnection> working;
    std::vector<ClientConnection> idle;
    for (ClientConnection& client : clients_)
      (machines.insert(client.machine).second ? working : idle).push_back(std::move(client));
    std::size_t count = working.size();
    clients_ = std::move(working);
    std::ranges::move(idle, std::back_inserter(clients_));
    if (count == 1 && clients_.size() > 1) {
      results_.findings.push_back(
          {"start", Verdict::warning, "all processes are on one host, so this says nothing of the network"});
      count = 2;
    }
    std::map<std::string, int> uses;
    for (std::size_t host = 0; host < count; ++host) ++uses[name_of(host)];
    for (std::size_t at = 0; at < clients_.size(); ++at) {
      ClientConnection& client = clients_[at];
      if (at >= count || uses[client.name] > 1) client.name += fmt::format("#{}", client.rank);
      if (at < count) results_.hosts.push_back({client.name, client.version, {}});
    }
  }

  // A client that fails here is dropped.
  template <class Action>
  void talk_to(std::size_t client, Action action) {
    if (!clients_[client].channel.socket()) return;
    try {
      action();
    } catch (const std::runtime_error& error) {
      results_.fail_host(name_of(client),
                         fmt::format("was lost: {}. Look at its output, and at dmesg there", error.what()));
      clients_[client].channel = Channel();
    }
  }

  // The other clients get "idle", which shows each side that the other is alive. The replies are "done" or "failed".
  Messages exchange(const Messages& requests, Seconds time) {
    for (std::size_t client = 0; client < clients_.size(); ++client) {
      Message request = requests.contains(client) ? requests.at(client) : message("idle");
      request.fields.insert(request.fields.begin() + 1, fmt::format("{:g}", time.count()));
      talk_to(client, [&] { clients_[client].channel.send(request); });
    }
    const Deadline deadline = after(time);
    Messages replies;
    for (std::size_t client = 0; client < clients_.size(); ++client) {
      talk_to(client, [&] {
        Message reply = clients_[client].channel.receive(deadline);
        if (reply.text(0) != "done") reply = message("failed", reply.text(1));
        if (requests.contains(client)) replies[client] = std::move(reply);
      });
    }
    return replies;
  }

  bool is_alive(const Link& link) const {
    return std::ranges::all_of(link.ends,
                               [&](End end) { return static_cast<bool>(clients_[end.host].channel.socket()); });
  }

  // In batches in which no host has two links.
  void measure_all(std::vector<Link*> links) {
    const std::size_t total = links.size();
    const bool shows_progress = isatty(STDERR_FILENO) != 0;
    while (!links.empty()) {
      if (shows_progress) std::fprintf(stderr, "%zu of %zu links\r", total - links.size(), total);
      std::set<std::size_t> busy;
      std::vector<Link*> batch;
      std::erase_if(links, [&](Link* link) {
        if (!is_alive(*link)) return true;
        if (busy.contains(link->ends[0].host) || busy.contains(link->ends[1].host)) return false;
        busy.insert({link->ends[0].host, link->ends[1].host});
        batch.push_back(link);
        return true;
      });
      measure_batch(batch);
      if (shows_progress) std::fputs("\x1b[K", stderr);
    }
  }

  // Gives each of these ends of the links that have no error yet their request. The first failure is a link's error.
  template <class MakeRequest>
  Messages step(const std::vector<Link*>& links, std::initializer_list<std::size_t> sides, const MakeRequest& request) {
    Messages requests;
    for (const Link* link : links) {
      if (!link->error.empty() || !is_alive(*link)) continue;
      for (const std::size_t side : sides) requests[link->ends[side].host] = request(*link, side);
    }
    Messages replies = exchange(requests, step_time());
    for (Link* link : links) {
      for (const std::size_t side : sides) {
        const auto reply = replies.find(link->ends[side].host);
        if (reply == replies.end() || reply->second.text(0) == "done" || !link->error.empty()) continue;
        link->error = fmt::format("{} says: {}", name_of(reply->first), reply->second.text(1));
        if (requests[reply->first].text(0) == "open") link->unopened_side = side;
      }
    }
    return replies;
  }

  void measure_batch(const std::vector<Link*>& links) {
    const auto just = [](const Message& request) { return [request](const Link&, std::size_t) { return request; }; };
    const Messages addresses =
        step(links, {0, 1}, [](const Link& link, std::size_t side) { return message("open", link.ends[side].rail); });
    step(links, {0, 1}, [&](const Link& link, std::size_t side) {
      Message request = addresses.at(link.ends[1 - side].host);
      request.fields[0] = "connect";
      return request;
    });
    for (const std::size_t side : {0, 1}) {
      step(links, {1 - side}, just(message("reply")));
      const Messages measured =
          step(links, {side}, just(message("measure", options_.seconds, options_.timeout_seconds)));
      for (Link* link : links) {
        if (!link->error.empty() || !is_alive(*link)) continue;
        talk_to(link->ends[side].host, [&] {
          const Message& reply = measured.at(link->ends[side].host);
          link->from[side] = {reply.number(1, 0.0, 1e12), reply.number(2, 0.0, 1e12), reply.number(3, 0.0, 1e12),
                              reply.number(4, 0.0, 1e12)};
        });
      }
      step(links, {1 - side}, just(message("verify")));
    }
    Messages requests;
    for (const Link* link : links) {
      for (const End end : link->ends)
        requests[end.host] = message("close", link->error.empty() && is_alive(*link) ? "healthy" : "broken");
    }
    exchange(requests, step_time());
    for (Link* link : links) link->is_tested = is_alive(*link);
  }

  const Options& options_;
  std::vector<ClientConnection> clients_;
  Results results_;
};

}  // namespace

Status run_server(Socket listener, const Options& options, const std::optional<Rank>& rank) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  OwnClient own(listener, options, rank);
  if (!rank) print_warning(fmt::format("waiting on port {} for the other hosts", options.port));
  Findings findings;
  std::vector<ClientConnection> clients = admit_clients(listener, std::move(own.channel), options, rank, findings);
  listener = Socket();
  Server server(options, std::move(clients), std::move(findings));
  server.describe_hosts();
  server.measure();
  return server.finish();
}

}  // namespace railyard::cli::bench
