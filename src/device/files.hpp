#pragma once

#include <filesystem>
#include <string_view>

namespace costate::detail {

/// Writes beside `path` and then renames, so readers see the old file or the whole new one. Throws on
/// failure.
void write_atomically(const std::filesystem::path& path, std::string_view bytes);

}  // namespace costate::detail
