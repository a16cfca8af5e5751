// How the two ends of a connection of `railyard bench` show that they have one secret, without sending it.
#include <unistd.h>

#include "base/environment.hpp"
#include "cli/bench.hpp"
#include "cli/hmac.hpp"

namespace railyard::cli::bench {

Result<std::string> read_secret() {
  constexpr std::size_t kShortest = 16;
  const std::string secret(trim(environment::get(kSecretVariable).value_or("")));
  if (secret.size() >= kShortest) return secret;
  return make_error(Fault::usage, kSecretVariable, secret.empty() ? " is not set" : " is too short",
                    ". Give all hosts the same one, of at least ", kShortest, " characters: export ", kSecretVariable,
                    "=$(openssl rand -hex 16), and with mpirun add -x ", kSecretVariable);
}

std::string make_nonce() {
  std::array<std::uint64_t, 2> bits{};
  if (getentropy(bits.data(), sizeof bits) != 0)
    throw std::runtime_error("the kernel gives no random numbers: " + describe_errno(errno));
  return concat(bits[0], "-", bits[1]);
}

std::string Challenge::proof(std::string_view secret, std::string_view role) const {
  return hmac(secret, concat(role, "\t", member_nonce, "\t", leader_nonce));
}

// Hashing both hides from the time taken how much of a guess was right.
bool Challenge::accepts(std::string_view secret, std::string_view role, std::string_view given) const {
  return hmac(secret, given) == hmac(secret, proof(secret, role));
}

}  // namespace railyard::cli::bench
