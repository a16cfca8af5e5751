// The handshake of a client and the server, in which both prove that they have the secret without sending it.
//
//   client: hello, with a nonce
//   server: "challenge", with its own nonce
//   client: "proof"
//   server: "welcome", with its own proof
//
// The client proves first, so one without the secret gets nothing to try guesses against.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.hpp"

namespace railyard::cli::bench {

// Its fields up to `name`, and the reply "refused" with a reason, are the same in every version, so that releases which
// cannot work together can say so.
struct Hello {
  static constexpr std::string_view kMagic = "railyard-bench";
  static constexpr std::string_view kProtocol = "4";
  enum Field : std::uint8_t { magic, protocol, version, job, rank, name, machine, report_format, nonce };
};

struct Challenge {
  std::string client_nonce;
  std::string server_nonce;

  // `role` is "client" or "server".
  std::string proof(std::string_view secret, std::string_view role) const;
  bool accepts(std::string_view secret, std::string_view role, std::string_view given) const;
};

inline constexpr const char* kSecretVariable = "RAILYARD_BENCH_SECRET";
Result<std::string> read_secret();
std::string make_nonce();

}  // namespace railyard::cli::bench
