#include "src/base/files.hpp"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fstream>

#include "src/base/fail.hpp"

namespace costate::detail {

std::optional<std::string> read_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return std::nullopt;
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size)))
    return std::nullopt;
  return bytes;
}

void write_atomically(const std::filesystem::path& path, std::string_view bytes, bool is_precious) {
  static std::atomic<unsigned> written{0};
  const std::filesystem::path draft = fmt::format("{}.{}-{}.part", path.string(), getpid(), written++);
  errno = 0;
  std::FILE* file = std::fopen(draft.c_str(), "wbe");
  // Without fsync, a power cut could leave the new name on bytes that never reached the disk.
  bool whole = file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
               std::fflush(file) == 0 && (!is_precious || fsync(fileno(file)) == 0);
  if (file != nullptr && std::fclose(file) != 0) whole = false;
  std::error_code error(whole ? 0 : errno != 0 ? errno : EIO, std::generic_category());
  if (!error) std::filesystem::rename(draft, path, error);
  if (!error) return;
  std::error_code ignored;
  std::filesystem::remove(draft, ignored);
  fail("cannot write '{}': {}", path.string(), error.message());
}

}  // namespace costate::detail
