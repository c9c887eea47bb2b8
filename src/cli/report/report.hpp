#pragma once

#include "src/cli/report/findings.hpp"

namespace costate::cli {

/// One page that needs no other file, no script and no network.
std::string report_html(const Findings& findings);

}  // namespace costate::cli
