// The charts of a report.
#pragma once

#include <costate/plot.hpp>

#include "src/cli/report/findings.hpp"
#include "src/io/model_file/translation.hpp"

namespace costate::cli {

struct Chart {
  std::string caption;
  Plot plot;
};

/// Charts of one kind, and a sentence on what is left out of them.
struct Charts {
  std::vector<Chart> charts;
  std::string omitted;
};

/// Data against fit, for each group and each comparison.
Charts fit_charts(const Assessment& assessment);
Charts residual_charts(const Assessment& assessment);
Charts loss_charts(const Fit& fit);
/// Each output against each input.
Charts network_charts(const Assessment& assessment, const detail::modelfile::CalledNet& net);

}  // namespace costate::cli
