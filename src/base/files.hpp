// Reads and writes whole files. A write is atomic, so that an interrupted program leaves the old file intact.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace costate::detail {

/// Nothing if it is not a regular file that can be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Writes beside `path` and then renames, so readers see the old file or the whole new one. Throws on
/// failure.
/// Unless it `is_precious`, this does not wait for the disk, and a power cut may leave the file damaged.
void write_atomically(const std::filesystem::path& path, std::string_view bytes, bool is_precious = true);

}  // namespace costate::detail
