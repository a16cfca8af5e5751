#include "railyard/bench/client.hpp"

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdlib>

#include "base/files.hpp"
#include "config.h"
#include "platform/sysfs.hpp"
#include "railyard/bench/auth.hpp"
#include "railyard/bench/results.hpp"
#include "railyard/common/probe_loader.hpp"

namespace railyard::cli::bench {
namespace {

constexpr double kMostSeconds = 86400;

void on_watchdog(int /*signal*/) {
  constexpr std::string_view kText = "railyard: a call into libfabric has not returned. Look at dmesg on this host\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText.data(), kText.size());
  _exit(EXIT_FAILURE);
}

// For as long as it lives, the process ends if `limit` passes.
class Watchdog {
 public:
  explicit Watchdog(Seconds limit) {
    std::signal(SIGALRM, on_watchdog);
    alarm(static_cast<unsigned>(std::ceil(limit.count())));
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() { alarm(0); }
};

Message make_hello(const std::optional<Rank>& rank, const char* report_format) {
  const std::string name = platform::host_name();
  const Result<std::string> boot = read_file("/proc/sys/kernel/random/boot_id", 64);
  std::error_code ignored;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", ignored);
  return message(Hello::kMagic, Hello::kProtocol, PACKAGE_VERSION, rank ? rank->job : "",
                 rank ? fmt::format("{}", rank->number) : "", name,
                 fmt::format("{}{}{}", name, boot ? *boot : "", network), report_format, make_nonce());
}

class Client {
 public:
  Client(Channel server, bool json) : server_(std::move(server)), json_(json) {}

  Status run(const Message& hello, const std::string& secret, Seconds wait) {
    const Result<Message> welcomed = handshake(hello, secret, after(wait));
    if (!welcomed) return welcomed.error();
    for (Message request = *welcomed; request.text(0) != "end"; request = next_request()) {
      if (request.text(0) == "line") {
        report_ += request.text(1) + "\n";
      } else if (request.text(0) == "failure") {
        failure_ = request.text(1);
      } else {
        // Each request says how long the server may take until the next.
        timeout_ = Seconds(request.number(1, 0.0, 10 * kMostSeconds)) + kGrace;
        if (request.text(0) != "welcome") server_.send(execute(request));
      }
    }
    print_text(report_, json_);
    return failure_.empty() ? Status{} : make_error(Fault::remote, "{}", failure_);
  }

  bool run_has_failed() const { return !failure_.empty(); }

 private:
  static constexpr Seconds kGrace{10};

  // Returns the welcome of a server that has proved the secret.
  Result<Message> handshake(const Message& hello, const std::string& secret, Deadline deadline) {
    const auto ask = [&](const Message& question, std::string_view expected) -> Result<Message> {
      server_.send(question);
      Message answer = server_.receive(deadline);
      if (answer.text(0) == "refused") return make_error(Fault::usage, "the server refuses: {}", answer.text(1));
      if (answer.text(0) != expected)
        throw std::runtime_error("it is not `railyard bench`. Give every host another --port");
      return answer;
    };
    Result<Message> challenged = ask(hello, "challenge");
    if (!challenged) return challenged;
    const Challenge challenge{hello.text(Hello::nonce), challenged->text(1)};
    Result<Message> welcome = ask(message("proof", challenge.proof(secret, "client")), "welcome");
    if (!welcome || challenge.accepts(secret, "server", welcome->text(2))) return welcome;
    return make_error(Fault::usage, "the server does not have this host's {}. Something else may be using its port",
                      kSecretVariable);
  }

  Message next_request() {
    const Deadline deadline = after(timeout_);
    while (is_replying_ && !has_passed(deadline)) {
      if (std::optional<Message> request = server_.try_receive()) return std::move(*request);
      const Watchdog watchdog(timeout_);
      try {
        test_->reply(std::chrono::milliseconds(5));
      } catch (const std::runtime_error& error) {
        reply_error_ = error.what();
        is_replying_ = false;
      }
    }
    return server_.receive(deadline);
  }

  Message execute(const Message& request) try {
    const Watchdog watchdog(timeout_);
    const std::string& verb = request.text(0);
    if (verb == "idle") return message("done");
    if (verb == "describe") return describe();
    if (!test_) throw std::runtime_error("its NICs are not open");
    Message reply = message("done");
    if (verb == "open") {
      for (const std::byte byte : test_->open(request.number<std::size_t>(2, 0, kMostRails)))
        reply.fields.push_back(fmt::format("{}", std::to_integer<int>(byte)));
    } else if (verb == "connect") {
      std::vector<std::byte> address;
      for (std::size_t at = 2; at < request.fields.size(); ++at)
        address.push_back(std::byte(request.number(at, 0, 255)));
      test_->connect(address);
    } else if (verb == "reply") {
      test_->start_replying();
      is_replying_ = true;
      reply_error_.clear();
    } else if (verb == "measure") {
      const auto measured =
          test_->measure(Seconds(request.number(2, 0.0, kMostSeconds)), Seconds(request.number(3, 0.0, kMostSeconds)));
      reply = message("done", measured.latency_us, measured.gbps, measured.puts_per_second, measured.get_us);
    } else if (verb == "verify") {
      is_replying_ = false;
      if (!reply_error_.empty()) throw std::runtime_error(reply_error_);
      test_->verify();
    } else if (verb == "close") {
      is_replying_ = false;
      test_->close(request.text(2) == "healthy");
    } else {
      throw std::runtime_error("it does not know the request " + verb);
    }
    return reply;
  } catch (const std::exception& error) {
    return message("failed", error.what());
  }

  Message describe() {
    const QuietStderr quiet;
    const auto probe = load_probe();
    auto test = probe ? (*probe)->make_write_test() : probe.error();
    if (!test) return message("failed", test.error().text);
    test_ = std::move(*test);
    const WriteTest::Description nics = test_->describe();
    Message reply = message("done", nics.libfabric, nics.provider, nics.fabric_id);
    for (const auto& [name, speed_mbps] : nics.rails)
      reply.fields.insert(reply.fields.end(), {name, fmt::format("{}", speed_mbps)});
    return reply;
  }

  Channel server_;
  bool json_;
  std::unique_ptr<WriteTest> test_;
  Seconds timeout_{};
  bool is_replying_ = false;
  std::string reply_error_;
  std::string report_;
  std::string failure_;
};

}  // namespace

void run_client(Channel server, const Options& options, const std::optional<Rank>& rank, bool prints) {
  const bool json = prints && options.json;
  Client client(std::move(server), json);
  Status status;
  try {
    const char* const format = json ? "json" : "text";
    status = client.run(make_hello(rank, prints ? format : "none"), options.secret, Seconds(options.wait_seconds));
  } catch (const std::runtime_error& error) {
    status = make_error(Fault::remote, "lost the server at {}, port {}: {}",
                        options.server.empty() ? "this host" : options.server, options.port, error.what());
  }
  // Under a launcher only the server prints.
  std::_Exit(!prints && client.run_has_failed() ? EXIT_FAILURE : exit_status(status, json));
}

}  // namespace railyard::cli::bench
