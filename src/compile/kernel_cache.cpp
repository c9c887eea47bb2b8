#include "src/compile/kernel_cache.hpp"

#include <dirent.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <costate/error.hpp>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <optional>

#include "src/base/files.hpp"

namespace costate::detail {
namespace {

namespace fs = std::filesystem;

/// 64-bit FNV-1a.
std::uint64_t checksum(std::string_view bytes) {
  std::uint64_t sum = 0xCBF29CE484222325U;
  for (const char byte : bytes) sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100000001B3U;
  return sum;
}

std::string heading(std::string_view rest) {
  return fmt::format("costate kernel 1\n{:016x}\n", checksum(rest));
}

fs::path chosen_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return fs::path(value != nullptr ? value : "");
  };
  if (fs::path own = variable("COSTATE_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "costate";
  const fs::path home = variable("HOME");
  return home.is_absolute() ? home / ".cache" / "costate" : fs::path();
}

std::optional<fs::path> private_folder() {
  const fs::path folder = chosen_folder();
  std::error_code ignored;
  fs::create_directories((folder / "").parent_path().parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status {};
  const bool is_private = stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                          status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? std::optional(folder) : std::nullopt;
}

std::uintmax_t limit_in_bytes() {
  const char* given = std::getenv("COSTATE_CACHE_MIB");  // NOLINT(concurrency-mt-unsafe)
  std::uint32_t mebibytes = 512;
  if (given != nullptr) std::from_chars(given, given + std::strlen(given), mebibytes);
  return std::uintmax_t{mebibytes} << 20;
}

/// Removes the entries that were used longest ago. Other processes may be doing the same.
void keep_within_limit(const fs::path& folder) {
  std::multimap<fs::file_time_type, std::pair<fs::path, std::uintmax_t>> entries;
  std::uintmax_t total = 0;
  // Not std::filesystem's iterator, which ends the program if it runs out of memory.
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (const dirent* file = listing ? readdir(listing.get()) : nullptr) {  // NOLINT(concurrency-mt-unsafe)
    // An entry's name, or that of a draft which a killed process has left.
    const std::string_view name = file->d_name;
    if (name.find_first_not_of("0123456789abcdef") != 16 || !name.substr(16).starts_with(".kernel")) continue;
    const fs::path path = folder / name;
    std::error_code gone;
    const std::uintmax_t size = fs::file_size(path, gone);
    if (gone) continue;
    entries.emplace(fs::last_write_time(path, gone), std::pair(path, size));
    total += size;
  }
  const std::uintmax_t limit = limit_in_bytes();
  for (auto oldest = entries.begin(); total > limit; ++oldest) {
    std::error_code ignored;
    fs::remove(oldest->second.first, ignored);
    total -= oldest->second.second;
  }
}

}  // namespace

std::string cached_on_disk(const std::string& key, const std::function<std::string()>& compile) {
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return compile();
  const fs::path path = *folder / fmt::format("{:016x}.kernel", checksum(key));
  const std::string start = key + '\0', entry = read_file(path).value_or("");
  const std::string_view rest = std::string_view(entry).substr(std::min(entry.size(), heading("").size()));
  if (rest.starts_with(start) && entry.starts_with(heading(rest))) {
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return std::string(rest.substr(start.size()));
  }

  std::string code = compile();
  try {
    write_atomically(path, heading(start + code) + start + code, false);
  } catch (const Error&) {  // The next process compiles it again.
  }
  // Listing a full cache takes longer than compiling a small function. So that is done with a chance that
  // grows with the entry's size: about once for each hundredth of the limit that is written.
  if (checksum(key) % (limit_in_bytes() / 100 + 1) <= start.size() + code.size()) keep_within_limit(*folder);
  return code;
}

}  // namespace costate::detail
