// HMAC-SHA-256, as RFC 2104 and FIPS 180-4 define it. The command must run where no library has it.
#pragma once

#include <string>
#include <string_view>

namespace railyard::cli {

// In hexadecimal digits.
std::string hmac(std::string_view key, std::string_view text);

}  // namespace railyard::cli
