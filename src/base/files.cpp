#include "base/files.hpp"

#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <tuple>

namespace railyard {

Result<std::string> read_file(const std::string& file, std::size_t most_bytes) {
  std::ifstream in(file, std::ios::binary);
  std::string contents;
  std::array<char, 1 << 14> block{};
  while (in && contents.size() <= most_bytes) {
    contents.append(block.data(), static_cast<std::size_t>(in.read(block.data(), block.size()).gcount()));
  }
  if (contents.size() > most_bytes) {
    return make_error(Fault::usage, "{}: it is larger than the limit of {}", printable(file), size_text(most_bytes));
  }
  if (!in.eof()) return make_error(Fault::usage, "{}: cannot read it: {}", printable(file), describe_errno(errno));
  return contents;
}

Status replace_file(const std::string& file, const std::string& contents) {
  // A link is followed, and what is no plain file, such as a pipe, is written in place.
  std::error_code ignored;
  const bool in_place = std::filesystem::exists(file, ignored) && !std::filesystem::is_regular_file(file, ignored);
  const std::string target = in_place ? file : std::filesystem::weakly_canonical(file, ignored).string();
  const std::string draft = in_place ? file : fmt::format("{}.{}.part", target, getpid());
  std::ofstream out(draft, std::ios::binary);
  if (struct stat old{}; out && !in_place && stat(target.c_str(), &old) == 0) {
    // Only root may give a file away, but any member of its group may keep that.
    if (chown(draft.c_str(), old.st_uid, old.st_gid) != 0) std::ignore = chown(draft.c_str(), getuid(), old.st_gid);
    chmod(draft.c_str(), old.st_mode & ALLPERMS);
  }
  out << contents;
  out.close();
  if (out && (in_place || std::rename(draft.c_str(), target.c_str()) == 0)) return {};
  Error error = make_error(Fault::system, "{}: cannot write it: {}", printable(file), describe_errno(errno));
  if (!in_place) std::remove(draft.c_str());
  return error;
}

std::vector<std::string> loaded_libraries(std::string_view stem) {
  using Paths = std::vector<std::filesystem::path>;
  Paths all;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* paths) {
        static_cast<Paths*>(paths)->emplace_back(library->dlpi_name);
        return 0;
      },
      &all);
  std::vector<std::string> found;
  for (const std::filesystem::path& path : all) {
    std::error_code ignored;
    const std::string name = path.filename();
    if (name.starts_with(fmt::format("{}.", stem)) || name.starts_with(fmt::format("{}-", stem)))
      found.push_back(printable(std::filesystem::weakly_canonical(path, ignored).string()));
  }
  return found;
}

}  // namespace railyard
