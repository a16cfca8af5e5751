#include "railyard/bench/admission.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "config.h"
#include "platform/sysfs.hpp"
#include "railyard/bench/auth.hpp"

namespace railyard::cli::bench {
namespace {

class Admission {
 public:
  Admission(const Options& options, const std::optional<Rank>& rank)
      : options_(options), rank_(rank), expected_(rank ? rank->count : std::max<std::size_t>(options.hosts, 2)) {}

  void wait_for_all(const Socket& listener, Channel own) {
    const Deadline deadline = after(Seconds(options_.wait_seconds));
    // Connections that send nothing must not use up the descriptors.
    const std::size_t most_pending = expected_ + 256;
    Pending first{std::move(own)};
    while (!on_message(first, first.channel.receive(deadline))) continue;
    std::deque<Pending> pending;
    while (admitted_.size() < expected_ && !has_passed(deadline)) {
      std::vector descriptors{listener.get()};
      for (const Pending& client : pending) descriptors.push_back(client.channel.socket().get());
      await_input(descriptors, deadline);
      if (Socket socket = accept_from(listener)) pending.push_back({Channel(std::move(socket))});
      if (pending.size() > most_pending) pending.pop_front();
      std::erase_if(pending, [&](Pending& client) {
        try {
          const std::optional<Message> received = client.channel.try_receive();
          return received && on_message(client, *received);
        } catch (const std::runtime_error&) {
          return true;  // It is no client, but something like a health check.
        }
      });
    }
  }

  void report_missing(Findings& findings) const {
    constexpr std::size_t kMostNamed = 32;
    if (admitted_.size() == expected_) return;
    std::vector<std::string> ranks;
    for (std::size_t rank = 0; rank_ && rank < expected_ && ranks.size() <= kMostNamed; ++rank) {
      if (!admitted_.contains(rank)) ranks.push_back(ranks.size() < kMostNamed ? std::to_string(rank) : "and more");
    }
    findings.push_back(
        {"start", Verdict::failure,
         fmt::format("only {} of {} processes came within {:g} s (--wait){}. Each must reach TCP port {} on {}{}",
                     admitted_.size(), expected_, options_.wait_seconds,
                     ranks.empty() ? "" : ". Missing ranks: " + join(ranks, ", "), options_.port, platform::host_name(),
                     last_refusal_.empty() ? "" : ". A client was refused: " + last_refusal_)});
  }

  std::vector<ClientConnection> take_clients() {
    std::vector<ClientConnection> clients;
    clients.reserve(admitted_.size());
    for (auto& [rank, client] : admitted_) clients.push_back(std::move(client));
    return clients;
  }

 private:
  struct Pending {
    Channel channel;
    Message hello{};
    std::optional<Challenge> challenge{};
  };
  static constexpr std::size_t kLongestName = 64;

  // True once the client is admitted or refused. One that has not proved the secret takes no rank.
  bool on_message(Pending& client, const Message& received) {
    if (client.challenge) {
      if (received.text(0) == "proof" && client.challenge->accepts(options_.secret, "client", received.text(1))) {
        admit(client.channel, client.hello, client.challenge->proof(options_.secret, "server"));
      } else {
        refuse(client, fmt::format("has another {} than the server. Give all hosts the same", kSecretVariable));
      }
      return true;
    }
    if (received.text(Hello::magic) != Hello::kMagic) return true;
    client.hello = received;
    if (received.text(Hello::protocol) != Hello::kProtocol) {
      refuse(client, fmt::format("has Railyard {}, whose bench cannot work with the server's {}. Install one release "
                                 "on all hosts",
                                 received.text(Hello::version).substr(0, kLongestName), PACKAGE_VERSION));
      return true;
    }
    client.challenge = {received.text(Hello::nonce), make_nonce()};
    client.channel.send(message("challenge", client.challenge->server_nonce));
    return false;
  }

  void refuse(Pending& client, const std::string& why) {
    last_refusal_ = client.hello.text(Hello::name).substr(0, kLongestName) + " " + why;
    client.channel.send(message("refused", last_refusal_));
  }

  void admit(Channel& channel, const Message& hello, const std::string& proof) {
    const bool has_rank = rank_ && !hello.text(Hello::rank).empty();
    const std::size_t rank = has_rank ? hello.number<std::size_t>(Hello::rank, 0, kMostRanks) : admitted_.size();
    if (has_rank != rank_.has_value() || hello.text(Hello::job) != plain(rank_ ? rank_->job : "") ||
        rank >= expected_ || admitted_.contains(rank)) {
      return channel.send(message("refused", "it serves another run. Give every host of this one another --port"));
    }
    ClientConnection client{Channel(),
                            rank,
                            hello.text(Hello::name),
                            hello.text(Hello::version),
                            hello.text(Hello::machine),
                            hello.text(Hello::report_format)};
    channel.send(message("welcome", options_.wait_seconds, proof));
    client.channel = std::move(channel);
    admitted_.emplace(rank, std::move(client));
  }

  const Options& options_;
  const std::optional<Rank>& rank_;
  std::size_t expected_;
  std::map<std::size_t, ClientConnection> admitted_;  // By rank.
  std::string last_refusal_;
};

}  // namespace

std::vector<ClientConnection> admit_clients(const Socket& listener, Channel own, const Options& options,
                                            const std::optional<Rank>& rank, Findings& findings) {
  Admission admission(options, rank);
  admission.wait_for_all(listener, std::move(own));
  admission.report_missing(findings);
  return admission.take_clients();
}

}  // namespace railyard::cli::bench
