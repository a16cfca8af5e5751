#include "railyard/bench/bench.hpp"

#include <thread>

#include "railyard/bench/auth.hpp"
#include "railyard/bench/client.hpp"
#include "railyard/bench/server.hpp"

namespace railyard::cli::bench {
namespace {

// The first process on that host to get the port is the server. The host, and its name in DNS, may come late.
Status run_server_or_client(Options options, const std::string& server, const std::optional<Rank>& rank) {
  const Deadline deadline = after(Seconds(options.wait_seconds));
  Deadline notice = after(Seconds(3));
  Socket listener;
  Channel channel;
  while (!listener && !channel.socket()) {
    try {
      Result<Socket> own = listen_as(server, options.port);
      if (!own) return own.error();
      listener = std::move(*own);
      if (!listener) channel = connect_to(server, options.port, deadline);
    } catch (const std::runtime_error& error) {
      const std::string cause = fmt::format("{}, port {}: {}", server, options.port, error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      if (has_passed(deadline)) {
        return make_error(
            Fault::remote,
            "no server within {:g} s (--wait) at {}. That host must run `railyard bench` too, and let this "
            "one reach that TCP port",
            options.wait_seconds, cause);
      }
      if (has_passed(notice)) {
        print_warning("still trying " + cause);
        notice = Deadline::max();
      }
    }
  }
  if (listener) return run_server(std::move(listener), options, rank);
  options.server = server;
  run_client(std::move(channel), options, rank, !rank);
}

}  // namespace

Status run(Options options) {
  const Result<std::optional<Rank>> found = options.hosts == 0 ? own_rank() : std::optional<Rank>();
  if (!found) return found.error();
  const std::optional<Rank>& rank = *found;
  const std::string address(trim(options.listen_address));
  const std::string server(trim(options.server.empty() && rank ? rank->first_host : options.server));
  if (server.empty() && address.empty()) {
    return make_error(Fault::argument, "{}",
                      rank ? "this launcher does not tell a rank where the others are. Name any one of the job's "
                             "hosts: railyard bench HOST"
                           : "it takes two hosts or more. Run `srun -N 2 railyard bench`, or `railyard bench HOST` on "
                             "HOST and on another");
  }
  const Result<std::string> secret = read_secret();
  if (!secret) return secret.error();
  options.secret = *secret;
  if (!address.empty()) {
    Socket listener = listen_at(address, options.port);
    if (!listener) return make_error(Fault::system, "port {} is in use. Give every host another --port", options.port);
    return run_server(std::move(listener), options, rank);
  }

  return run_server_or_client(std::move(options), server, rank);
}

}  // namespace railyard::cli::bench
