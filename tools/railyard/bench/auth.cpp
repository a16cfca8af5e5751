#include "railyard/bench/auth.hpp"

#include <sodium.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "base/environment.hpp"

namespace railyard::cli::bench {

Result<std::string> read_secret() {
  constexpr std::size_t kShortest = 16;
  const std::string secret(trim(environment::get(kSecretVariable).value_or("")));
  if (secret.size() >= kShortest) return secret;
  return make_error(Fault::usage,
                    "{}{}. Give all hosts the same one, of at least {} characters: export {}=$(openssl rand -hex 16), "
                    "and with mpirun add -x {}",
                    kSecretVariable, secret.empty() ? " is not set" : " is too short", kShortest, kSecretVariable,
                    kSecretVariable);
}

std::string make_nonce() {
  std::array<std::uint64_t, 2> bits{};
  if (getentropy(bits.data(), sizeof bits) != 0)
    throw std::runtime_error("the kernel gives no random numbers: " + describe_errno(errno));
  return fmt::format("{}-{}", bits[0], bits[1]);
}

std::string Challenge::proof(std::string_view secret, std::string_view role) const {
  const std::string text = fmt::format("{}\t{}\t{}", role, client_nonce, server_nonce);
  const auto bytes = [](std::string_view of) { return reinterpret_cast<const unsigned char*>(of.data()); };
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, bytes(secret), secret.size());
  crypto_auth_hmacsha256_update(&state, bytes(text), text.size());
  std::array<unsigned char, crypto_auth_hmacsha256_BYTES> digest{};
  crypto_auth_hmacsha256_final(&state, digest.data());
  std::array<char, 2 * digest.size() + 1> digits{};
  return sodium_bin2hex(digits.data(), digits.size(), digest.data(), digest.size());
}

bool Challenge::accepts(std::string_view secret, std::string_view role, std::string_view given) const {
  const std::string wanted = proof(secret, role);
  return given.size() == wanted.size() && sodium_memcmp(given.data(), wanted.data(), wanted.size()) == 0;
}

}  // namespace railyard::cli::bench
