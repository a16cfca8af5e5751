// How the processes of `railyard bench` find each other.
#include "railyard/bench/bench.hpp"

#include <cstdio>
#include <thread>

namespace railyard::cli {
namespace {

// The first process on the server to get the port leads. Names and servers may both come late.
Status lead_or_serve(BenchOptions options, const std::string& server, const std::optional<Rank>& rank) {
  const Deadline deadline = in(Seconds(options.wait_seconds));
  Deadline notice = in(Seconds(3));
  Socket listener;
  Channel leader;
  while (!listener && !leader.socket()) {
    try {
      Result<Socket> own = listen_as(server, options.port);
      if (!own) return own.error();
      listener = std::move(*own);
      if (!listener) leader = connect_to(server, options.port, deadline);
    } catch (const std::runtime_error& error) {
      const std::string cause = fmt::format("{}, port {}: {}", server, options.port, error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      if (in({}) > deadline) {
        return make_error(
            Fault::remote,
            "no leader within {:g} s (--wait) at {}. That host must run `railyard bench` too, and let this "
            "one reach that TCP port",
            options.wait_seconds, cause);
      }
      if (in({}) > notice) {
        std::fprintf(stderr, "railyard: still trying %s\n", plain(cause).c_str());
        notice = Deadline::max();
      }
    }
  }
  if (listener) return bench::lead(std::move(listener), options, rank);
  options.server = server;
  bench::serve(std::move(leader), options, rank, !rank);
}

}  // namespace

Status run_bench(BenchOptions options) {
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
  const Result<std::string> secret = bench::read_secret();
  if (!secret) return secret.error();
  options.secret = *secret;
  if (!address.empty()) {
    Socket listener = listen_at(address, options.port);
    if (!listener) return make_error(Fault::system, "port {} is in use. Give every host another --port", options.port);
    return bench::lead(std::move(listener), options, rank);
  }

  return lead_or_serve(std::move(options), server, rank);
}

}  // namespace railyard::cli
