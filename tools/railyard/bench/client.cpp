// A process of `railyard bench` that does as the leader says. It answers each order with "done" or "failed".
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/files.hpp"
#include "config.h"
#include "railyard/bench/bench.hpp"
#include "railyard/common/findings.hpp"

namespace railyard::cli::bench {
namespace {

void give_up(int /*signal*/) {
  constexpr std::string_view kText = "railyard: a call into libfabric has not returned. Look at dmesg on this host\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText.data(), kText.size());
  _exit(EXIT_FAILURE);
}

// For as long as it lives, the process ends if `limit` passes.
class Watchdog {
 public:
  explicit Watchdog(Seconds limit) {
    std::signal(SIGALRM, give_up);
    alarm(static_cast<unsigned>(std::ceil(limit.count())));
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { alarm(0); }
};

Message greeting(const std::optional<Rank>& rank, const char* report_format) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const Result<std::string> boot = read_file("/proc/sys/kernel/random/boot_id", 64);
  std::error_code ignored;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", ignored);
  return message(Greeting::kMark, Greeting::kProtocol, PACKAGE_VERSION, rank ? rank->job : "",
                 rank ? fmt::format("{}", rank->number) : "", name.data(),
                 fmt::format("{}{}{}", name.data(), boot ? *boot : "", network), report_format, make_nonce());
}

class Member {
 public:
  Member(Channel leader, bool json) : leader_(std::move(leader)), json_(json) {}

  Status run(const Message& greeting, const std::string& secret, Seconds wait) {
    const Result<Message> welcomed = introduce(greeting, secret, in(wait));
    if (!welcomed) return welcomed.error();
    for (Message order = *welcomed; order.text(0) != "end"; order = next_order()) {
      if (order.text(0) == "line") {
        report_ += order.text(1) + "\n";
      } else if (order.text(0) == "verdict") {
        verdict_ = order.text(1);
      } else {
        // Each order says how long the leader may take until the next.
        patience_ = Seconds(order.number(1, 0.0, 10 * kMostSeconds)) + kGrace;
        if (order.text(0) != "welcome") leader_.send(obey(order));
      }
    }
    json_ ? print_json_text(report_) : static_cast<void>(std::fputs(report_.c_str(), stdout));
    return verdict_.empty() ? Status{} : make_error(Fault::remote, "{}", verdict_);
  }

  bool has_verdict() const { return !verdict_.empty(); }

 private:
  static constexpr Seconds kGrace{10};

  // Gives the welcome of a leader that has the secret.
  Result<Message> introduce(const Message& greeting, const std::string& secret, Deadline deadline) {
    const auto ask = [&](const Message& question, std::string_view expected) -> Result<Message> {
      leader_.send(question);
      Message answer = leader_.receive(deadline);
      if (answer.text(0) == "refused") return make_error(Fault::usage, "the leader refuses: {}", answer.text(1));
      if (answer.text(0) != expected)
        throw std::runtime_error("it is not `railyard bench`. Give every host another --port");
      return answer;
    };
    Result<Message> challenged = ask(greeting, "challenge");
    if (!challenged) return challenged;
    const Challenge challenge{greeting.text(Greeting::nonce), challenged->text(1)};
    Result<Message> welcome = ask(message("proof", challenge.proof(secret, "member")), "welcome");
    if (!welcome || challenge.accepts(secret, "leader", welcome->text(2))) return welcome;
    return make_error(Fault::usage, "the leader does not have this host's {}. Something else may be using its port",
                      kSecretVariable);
  }

  Message next_order() {
    const Deadline deadline = in(patience_);
    while (is_answering_ && in({}) < deadline) {
      if (std::optional<Message> order = leader_.try_receive()) return std::move(*order);
      const Watchdog watchdog(patience_);
      try {
        gauge_->answer(std::chrono::milliseconds(5));
      } catch (const std::runtime_error& error) {
        failure_to_answer_ = error.what();
        is_answering_ = false;
      }
    }
    return leader_.receive(deadline);
  }

  Message obey(const Message& order) try {
    const Watchdog watchdog(patience_);
    const std::string& verb = order.text(0);
    if (verb == "rest") return message("done");
    if (verb == "describe") return describe();
    if (!gauge_) throw std::runtime_error("its NICs are not open");
    Message reply = message("done");
    if (verb == "open") {
      for (const std::byte byte : gauge_->open(order.number<std::size_t>(2, 0, kMostRails)))
        reply.fields.push_back(fmt::format("{}", std::to_integer<int>(byte)));
    } else if (verb == "meet") {
      std::vector<std::byte> card;
      for (std::size_t at = 2; at < order.fields.size(); ++at) card.push_back(std::byte(order.number(at, 0, 255)));
      gauge_->meet(card);
    } else if (verb == "answer") {
      gauge_->start_answering();
      is_answering_ = true;
      failure_to_answer_.clear();
    } else if (verb == "measure") {
      const auto figures =
          gauge_->measure(Seconds(order.number(2, 0.0, kMostSeconds)), Seconds(order.number(3, 0.0, kMostSeconds)));
      reply = message("done", figures.latency_us, figures.gbps);
    } else if (verb == "check") {
      is_answering_ = false;
      if (!failure_to_answer_.empty()) throw std::runtime_error(failure_to_answer_);
      gauge_->check();
    } else if (verb == "close") {
      is_answering_ = false;
      gauge_->close(order.text(2) == "sound");
    } else {
      throw std::runtime_error("it does not know the order " + verb);
    }
    return reply;
  } catch (const std::exception& error) {
    return message("failed", error.what());
  }

  Message describe() {
    const Hush hush;
    const auto probe = load_probe();
    auto gauge = probe ? (*probe)->make_gauge() : probe.error();
    if (!gauge) return message("failed", gauge.error().text);
    gauge_ = std::move(*gauge);
    const probe::Gauge::Description nics = gauge_->describe();
    Message reply = message("done", nics.libfabric, nics.provider, nics.fabric_id);
    for (const auto& [name, speed_mbps] : nics.rails)
      reply.fields.insert(reply.fields.end(), {name, fmt::format("{}", speed_mbps)});
    return reply;
  }

  Channel leader_;
  bool json_;
  std::unique_ptr<probe::Gauge> gauge_;
  Seconds patience_{};
  bool is_answering_ = false;
  std::string failure_to_answer_;
  std::string report_;
  std::string verdict_;
};

}  // namespace

void serve(Channel leader, const BenchOptions& options, const std::optional<Rank>& rank, bool prints) {
  const bool json = prints && options.json;
  Member member(std::move(leader), json);
  Status status;
  try {
    const char* const format = json ? "json" : "text";
    status = member.run(greeting(rank, prints ? format : "none"), options.secret, Seconds(options.wait_seconds));
  } catch (const std::runtime_error& error) {
    status = make_error(Fault::remote, "lost the leader at {}, port {}: {}",
                        options.server.empty() ? "this host" : options.server, options.port, error.what());
  }
  // Under a launcher the leader speaks for all.
  std::_Exit(!prints && member.has_verdict() ? EXIT_FAILURE : conclude(status, json));
}

}  // namespace railyard::cli::bench
