// Compiled kernels on disk, in $COSTATE_CACHE_DIR, $XDG_CACHE_HOME/costate or ~/.cache/costate.
//
// An entry is the line "costate kernel 1", a line with a checksum of the rest, the whole key, and the
// compiled code. It is used only if all of that is right, so a damaged, foreign or colliding entry just means
// compiling again. The cache holds code that will be run, so a folder that others can write to is not used.
// Past $COSTATE_CACHE_MIB mebibytes, by default 512, the entries that were used longest ago are removed.
#pragma once

#include <functional>
#include <string>

namespace costate::detail {

/// What `compile` returns for `key`, which names the source, the compiler and the target. Never fails on the
/// cache's account.
std::string cached_on_disk(const std::string& key, const std::function<std::string()>& compile);

}  // namespace costate::detail
