#pragma once

#include <string>

namespace costate::detail {

/// The address of the C function `name` in `source`, which may include the embedded headers. It is compiled
/// by $COSTATE_CXX, or else the c++ on the PATH, once for each user, and loaded once for each process. Throws
/// if there is no compiler, or if it fails.
void* load_host_function(const std::string& source, const char* name);

}  // namespace costate::detail
