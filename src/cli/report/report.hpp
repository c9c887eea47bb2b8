// Writes the report of a fit as one HTML page, which needs no other file, no script and no network.
#pragma once

#include "src/cli/report/findings.hpp"

namespace costate::cli {

std::string report_html(const Findings& findings);

}  // namespace costate::cli
