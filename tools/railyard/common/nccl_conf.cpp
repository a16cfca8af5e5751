#include "railyard/common/nccl_conf.hpp"

#include <sstream>

#include "base/environment.hpp"
#include "base/files.hpp"

namespace railyard::cli {

// The first to set a variable wins. NCCL trims nothing but the line end.
Origins read_nccl_files() {
  std::string own = environment::get("NCCL_CONF_FILE").value_or("");
  if (const auto home = environment::get("HOME"); home && own.empty()) own = *home + "/.nccl.conf";
  Origins origins;
  for (const std::string& file : {own, std::string("/etc/nccl.conf")}) {
    const Result<std::string> text = read_file(file, 1 << 20);
    std::istringstream lines(text ? *text : "");
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with('\r')) line.pop_back();
      const std::string name = line.substr(0, line.find('='));
      if (name.empty() || name == line || name[0] == '#' || environment::get(name.c_str())) continue;
      environment::set(name, line.substr(name.size() + 1));
      origins[name] = file;
    }
  }
  return origins;
}

}  // namespace railyard::cli
