// The process of `railyard bench` that gathers the others and takes them through the measurements in step.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <deque>
#include <map>
#include <set>
#include <sstream>

#include "config.h"
#include "railyard/bench/bench.hpp"
#include "railyard/common/findings.hpp"

namespace railyard::cli::bench {
namespace {

using Verdict = probe::Finding::Verdict;

// The member for the leader's own host.
class OwnMember {
 public:
  OwnMember(Socket& listener, const BenchOptions& options, const std::optional<Rank>& rank) {
    auto [near, far] = Channel::pair();
    process_ = fork();
    if (process_ < 0) throw std::runtime_error("cannot start a process: " + describe_errno(errno));
    if (process_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      listener = Socket();
      near = Channel();
      serve(std::move(far), options, rank, false);
    }
    channel = std::move(near);
  }
  OwnMember(const OwnMember&) = delete;
  OwnMember& operator=(const OwnMember&) = delete;
  // A process that is stuck in a driver cannot be waited for.
  ~OwnMember() {
    kill(process_, SIGKILL);
    for (int tries = 0; tries < 200 && waitpid(process_, nullptr, WNOHANG) == 0; ++tries) usleep(10000);
  }

  Channel channel;

 private:
  pid_t process_ = 0;
};

class Leader {
 public:
  Leader(const BenchOptions& options, const std::optional<Rank>& rank)
      : options_(options), rank_(rank), expected_(rank ? rank->count : std::max<std::size_t>(options.hosts, 2)) {}

  void gather(const Socket& listener, Channel own) {
    const Deadline deadline = in(Seconds(options_.wait_seconds));
    // Those that say nothing must not use up the descriptors.
    const std::size_t most_callers = expected_ + 256;
    Caller first{std::move(own)};
    while (!hear(first, first.channel.receive(deadline))) continue;
    std::deque<Caller> callers;
    while (arrived_.size() < expected_ && in({}) < deadline) {
      std::vector descriptors{listener.get()};
      for (const Caller& caller : callers) descriptors.push_back(caller.channel.socket().get());
      await_input(descriptors, deadline);
      if (Socket socket = accept_from(listener)) callers.push_back({Channel(std::move(socket))});
      if (callers.size() > most_callers) callers.pop_front();
      std::erase_if(callers, [&](Caller& caller) {
        try {
          const std::optional<Message> said = caller.channel.try_receive();
          return said && hear(caller, *said);
        } catch (const std::runtime_error&) {
          return true;  // A stranger, such as a health check.
        }
      });
    }
    name_the_missing();
    choose_hosts();
  }

  void describe_hosts() {
    Orders orders;
    for (std::size_t host = 0; host < outcome_.hosts.size(); ++host) orders[host] = message("describe");
    // CUDA can take long to start.
    for (const auto& [host, reply] : exchange(orders, Seconds(options_.wait_seconds) + step_time())) {
      if (reply.text(0) != "done") {
        outcome_.blame_host(name_of(host), fmt::format(" cannot use its NICs: {}", reply.text(1)));
        continue;
      }
      read_from(host, [&, &fields = reply, &nics = outcome_.hosts[host].nics] {
        probe::Gauge::Description given{fields.text(1), fields.text(2), fields.number(3, 0U, UINT32_MAX), {}};
        for (std::size_t at = 4; at < fields.fields.size() && given.rails.size() < kMostRails; at += 2)
          given.rails.push_back({fields.text(at), fields.number(at + 1, 0, INT32_MAX)});
        nics = given;
      });
    }
  }

  void measure() {
    plan(outcome_);
    std::vector<Link*> all;
    all.reserve(outcome_.links.size());
    for (Link& link : outcome_.links) all.push_back(&link);
    measure_all(all);

    // One busy moment must not condemn a rail, so the better of two tries counts.
    std::vector<Link> again;
    std::vector<Link*> firsts;
    const std::vector<bool> slow = slow_links(outcome_, options_);
    for (std::size_t at = 0; at < slow.size(); ++at) {
      if (!slow[at]) continue;
      firsts.push_back(all[at]);
      again.push_back({all[at]->ends});
    }
    all.clear();
    for (Link& link : again) all.push_back(&link);
    measure_all(all);
    for (std::size_t at = 0; at < again.size(); ++at) {
      if (again[at].is_tried && (!again[at].error.empty() || again[at].gbps() > firsts[at]->gbps()))
        *firsts[at] = again[at];
    }
    judge(outcome_, options_);
  }

  // A launcher ends the whole job when one rank fails, so the report is out before any rank learns the verdict.
  Status finish() {
    std::map<std::string, std::string> reports;
    const auto report_as = [&](const std::string& format) -> const std::string& {
      if (!reports.contains(format)) reports[format] = report(outcome_, options_, format == "json");
      return reports[format];
    };
    options_.json ? print_json_text(report_as("json"))
                  : static_cast<void>(std::fputs(report_as("text").c_str(), stdout));
    std::fflush(stdout);
    const std::string verdict = has_failure(outcome_.findings) ? "not every rail is sound" : "";
    for (Joined& member : members_) {
      if (!member.channel.socket()) continue;
      try {
        std::istringstream lines(member.report_format == "none" ? "" : report_as(member.report_format));
        for (std::string line; std::getline(lines, line);) member.channel.send(message("line", line));
        member.channel.send(message("verdict", verdict));
        member.channel.send(message("end"));
      } catch (const std::runtime_error&) {
        continue;  // Its rails were measured, and it will say for itself that it lost the leader.
      }
    }
    return verdict.empty() ? Status{} : make_error(Fault::system, "{}", verdict);
  }

 private:
  struct Caller {
    Channel channel;
    Message greeting{};
    std::optional<Challenge> challenge{};
  };
  struct Joined {
    Channel channel;
    std::size_t rank;
    std::string name;
    std::string version;
    std::string machine;
    std::string report_format;
  };
  static constexpr std::size_t kLongestName = 64;
  using Orders = std::map<std::size_t, Message>;  // By position among the members, which the hosts come first in.

  Seconds step_time() const { return Seconds(options_.seconds + 2 * options_.timeout_seconds + 2); }
  const std::string& name_of(std::size_t member) const { return members_[member].name; }

  // True once the caller is admitted or turned away. One that has not shown the secret takes nobody's place.
  bool hear(Caller& caller, const Message& said) {
    if (caller.challenge) {
      if (said.text(0) == "proof" && caller.challenge->accepts(options_.secret, "member", said.text(1))) {
        admit(caller.channel, caller.greeting, caller.challenge->proof(options_.secret, "leader"));
      } else {
        refuse(caller, fmt::format(" has another {} than the leader. Give all hosts the same", kSecretVariable));
      }
      return true;
    }
    if (said.text(Greeting::mark) != Greeting::kMark) return true;
    caller.greeting = said;
    if (said.text(Greeting::protocol) != Greeting::kProtocol) {
      refuse(caller,
             fmt::format(
                 " has Railyard {}, whose bench cannot work with the leader's {}. Install one release on all hosts",
                 said.text(Greeting::version).substr(0, kLongestName), PACKAGE_VERSION));
      return true;
    }
    caller.challenge = {said.text(Greeting::nonce), make_nonce()};
    caller.channel.send(message("challenge", caller.challenge->leader_nonce));
    return false;
  }

  void refuse(Caller& caller, const std::string& why) {
    last_refusal_ = caller.greeting.text(Greeting::name).substr(0, kLongestName) + why;
    caller.channel.send(message("refused", last_refusal_));
  }

  void admit(Channel& caller, const Message& greeting, const std::string& proof) {
    const bool has_rank = rank_ && !greeting.text(Greeting::rank).empty();
    const std::size_t rank = has_rank ? greeting.number<std::size_t>(Greeting::rank, 0, kMostRanks) : arrived_.size();
    if (has_rank != rank_.has_value() || greeting.text(Greeting::job) != plain(rank_ ? rank_->job : "") ||
        rank >= expected_ || arrived_.contains(rank)) {
      return caller.send(message("refused", "it leads another run. Give every host of this one another --port"));
    }
    const std::string& name = greeting.text(Greeting::name);
    const std::string& version = greeting.text(Greeting::version);
    Joined member{
        Channel(), rank, name, version, greeting.text(Greeting::machine), greeting.text(Greeting::report_format)};
    caller.send(message("welcome", options_.wait_seconds, proof));
    member.channel = std::move(caller);
    members_.push_back(std::move(member));
    arrived_.insert(rank);
  }

  void name_the_missing() {
    constexpr std::size_t kMostNamed = 32;
    if (arrived_.size() == expected_) return;
    std::vector<std::string> ranks;
    for (std::size_t rank = 0; rank_ && rank < expected_ && ranks.size() <= kMostNamed; ++rank) {
      if (!arrived_.contains(rank)) ranks.push_back(ranks.size() < kMostNamed ? fmt::format("{}", rank) : "and more");
    }
    outcome_.findings.push_back(
        {"start", Verdict::failure,
         fmt::format("only {} of {} processes came within {:g} s (--wait){}{}. Each must reach TCP port {} on {}{}{}",
                     arrived_.size(), expected_, options_.wait_seconds,
                     ranks.empty() ? "" : ". Missing ranks: ", join(ranks, ", "), options_.port, name_of(0),
                     last_refusal_.empty() ? "" : ". A caller was refused: ", last_refusal_)});
  }

  // Processes of one host would measure each other's load, so one works for each and the rest idle.
  void choose_hosts() {
    std::ranges::sort(members_, {}, &Joined::rank);
    std::set<std::string> machines;
    std::vector<Joined> working;
    std::vector<Joined> idle;
    for (Joined& member : members_)
      (machines.insert(member.machine).second ? working : idle).push_back(std::move(member));
    std::size_t count = working.size();
    members_ = std::move(working);
    std::ranges::move(idle, std::back_inserter(members_));
    if (count == 1 && members_.size() > 1) {
      outcome_.findings.push_back(
          {"start", Verdict::warning, "all processes are on one host, so this says nothing of the network"});
      count = 2;
    }
    std::map<std::string, int> uses;
    for (std::size_t host = 0; host < count; ++host) ++uses[name_of(host)];
    for (std::size_t at = 0; at < members_.size(); ++at) {
      Joined& member = members_[at];
      if (at >= count || uses[member.name] > 1) member.name += fmt::format("#{}", member.rank);
      if (at < count) outcome_.hosts.push_back({member.name, member.version, {}});
    }
  }

  // A member that fails here is given up.
  template <class Action>
  void read_from(std::size_t member, Action action) {
    if (!members_[member].channel.socket()) return;
    try {
      action();
    } catch (const std::runtime_error& error) {
      outcome_.blame_host(name_of(member),
                          fmt::format(" was lost: {}. Look at its output, and at dmesg there", error.what()));
      members_[member].channel = Channel();
    }
  }

  // Those with no order rest, which shows each side that the other lives. The replies are "done" or "failed".
  Orders exchange(const Orders& orders, Seconds time) {
    for (std::size_t member = 0; member < members_.size(); ++member) {
      Message order = orders.contains(member) ? orders.at(member) : message("rest");
      order.fields.insert(order.fields.begin() + 1, fmt::format("{:g}", time.count()));
      read_from(member, [&] { members_[member].channel.send(order); });
    }
    const Deadline deadline = in(time);
    Orders replies;
    for (std::size_t member = 0; member < members_.size(); ++member) {
      read_from(member, [&] {
        Message reply = members_[member].channel.receive(deadline);
        if (reply.text(0) != "done") reply = message("failed", reply.text(1));
        if (orders.contains(member)) replies[member] = std::move(reply);
      });
    }
    return replies;
  }

  bool is_alive(const Link& link) const {
    return std::ranges::all_of(link.ends,
                               [&](End end) { return static_cast<bool>(members_[end.host].channel.socket()); });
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

  // Gives each of these ends of the links that are still sound its order. The first failure is a link's error.
  template <class Order>
  Orders step(const std::vector<Link*>& links, std::initializer_list<std::size_t> sides, const Order& order) {
    Orders orders;
    for (const Link* link : links) {
      if (!link->error.empty() || !is_alive(*link)) continue;
      for (const std::size_t side : sides) orders[link->ends[side].host] = order(*link, side);
    }
    Orders replies = exchange(orders, step_time());
    for (Link* link : links) {
      for (const std::size_t side : sides) {
        const auto reply = replies.find(link->ends[side].host);
        if (reply == replies.end() || reply->second.text(0) == "done" || !link->error.empty()) continue;
        link->error = fmt::format("{} says: {}", name_of(reply->first), reply->second.text(1));
        if (orders[reply->first].text(0) == "open") link->culprit = side;
      }
    }
    return replies;
  }

  void measure_batch(const std::vector<Link*>& links) {
    const auto just = [](const Message& order) { return [order](const Link&, std::size_t) { return order; }; };
    const Orders cards =
        step(links, {0, 1}, [](const Link& link, std::size_t side) { return message("open", link.ends[side].rail); });
    step(links, {0, 1}, [&](const Link& link, std::size_t side) {
      Message order = cards.at(link.ends[1 - side].host);
      order.fields[0] = "meet";
      return order;
    });
    for (const std::size_t side : {0, 1}) {
      step(links, {1 - side}, just(message("answer")));
      const Orders figures = step(links, {side}, just(message("measure", options_.seconds, options_.timeout_seconds)));
      for (Link* link : links) {
        if (!link->error.empty() || !is_alive(*link)) continue;
        read_from(link->ends[side].host, [&] {
          const Message& reply = figures.at(link->ends[side].host);
          link->from[side] = {reply.number(1, 0.0, 1e12), reply.number(2, 0.0, 1e12)};
        });
      }
      step(links, {1 - side}, just(message("check")));
    }
    Orders orders;
    for (const Link* link : links) {
      for (const End end : link->ends)
        orders[end.host] = message("close", link->error.empty() && is_alive(*link) ? "sound" : "broken");
    }
    exchange(orders, step_time());
    for (Link* link : links) link->is_tried = is_alive(*link);
  }

  const BenchOptions& options_;
  const std::optional<Rank>& rank_;
  std::size_t expected_;
  std::set<std::size_t> arrived_;
  std::string last_refusal_;
  std::vector<Joined> members_;
  Outcome outcome_;
};

}  // namespace

Status lead(Socket listener, const BenchOptions& options, const std::optional<Rank>& rank) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  OwnMember own(listener, options, rank);
  if (!rank) std::fprintf(stderr, "railyard: waiting on port %d for the other hosts\n", options.port);
  Leader leader(options, rank);
  leader.gather(listener, std::move(own.channel));
  listener = Socket();
  leader.describe_hosts();
  leader.measure();
  return leader.finish();
}

}  // namespace railyard::cli::bench
