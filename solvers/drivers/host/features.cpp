#include "solvers/drivers/host/features.hpp"

#include "solvers/control/features.hpp"
#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {
namespace {

Signature signature_of(const System& system, const std::vector<Expr>& outputs) {
  return {.inputs = {joined(
              joined(joined({system.time}, system.state), joined(system.context, system.sizes.leaves)),
              system.features.inputs)},
          .outputs = {outputs},
          .is_hot = true};
}

}  // namespace

HostFeatures::HostFeatures(PreparedModel& prepared)
    : system_(prepared.system),
      survey_(*system_.graph, signature_of(system_, system_.features.survey), prepared.workspace),
      hidden_(*system_.graph, signature_of(system_, system_.features.hidden), prepared.workspace),
      points_(feature_inputs(system_.live_rows)) {}

void HostFeatures::start(const double* sizes, std::size_t count, std::span<const int> members) {
  sizes_ = sizes;
  member_count_ = count;
  members_ = members;
}

void HostFeatures::shorten(Lanes& lanes) {
  suspects_.clear();
  for (int lane = 0; lane < lanes.count; ++lane) {
    if (lanes.trials[lane].share > 0) suspects_.push_back(lane);
  }
  keep_suspects(lanes, 1, suspects_);
  for (const int lane : suspects_) {
    const auto may_hide = [&](double share) {
      one_.assign(1, lane);
      if (share < 1) keep_suspects(lanes, share, one_);
      return !one_.empty();
    };
    lanes.trials[lane].share = share_without_features(lanes.at(lane), may_hide);
  }
}

void HostFeatures::keep_suspects(Lanes& lanes, double share, std::vector<int>& which) {
  const std::size_t count = which.size();
  if (count == 0) return;
  load(lanes, share, which);
  found_.resize(survey_results * count);
  survey_.run(static_cast<int>(count), {inputs_.data()}, {found_.data()});
  const double *rough = &found_[survey_rough * count], *excursions = &found_[survey_excursions * count];
  if (std::any_of(rough, rough + count, [](double number) { return number > 0; })) {
    bounds_.resize(system_.events.first_input_row * count);
    hidden_.run(static_cast<int>(count), {inputs_.data()}, {bounds_.data()});
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Column<const double, false> hidden{bounds_.data() + i, static_cast<std::ptrdiff_t>(count)};
    if (excursions[i] > 0 ||
        (rough[i] > 0 && is_worth_a_step(lanes.at(which[i]), share, hidden, system_.events.first_input_row,
                                         system_.stepping.automatic_atol)))
      which[kept++] = which[i];
  }
  which.resize(kept);
}

void HostFeatures::load(Lanes& lanes, double share, const std::vector<int>& which) {
  const std::size_t count = which.size(), stride = lanes.count, sizes = rows_of(system_.sizes.leaves);
  inputs_.resize((1 + system_.rows + system_.context_rows + sizes + points_.size()) * count);
  for (std::size_t i = 0; i < count; ++i) {
    const int lane = which[i], job = lanes.jobs[lane];
    double* next = &inputs_[i];
    const auto append = [&](const double* column, std::size_t rows, std::size_t from) {
      for (std::size_t row = 0; row < rows; ++row, next += count) *next = column[row * from];
    };
    write_feature_inputs(lanes.at(lane), share, system_.live_rows, system_.features.reads_states,
                         points_.data());
    append(&lanes.t[lane], 1, 1);
    append(&lanes.y[lane], system_.rows, stride);
    if (system_.context_rows > 0) append(&lanes.context[lane], system_.context_rows, stride);
    if (sizes > 0) append(sizes_ + (members_.empty() ? job : members_[job]), sizes, member_count_);
    append(points_.data(), points_.size(), 1);
  }
}

}  // namespace costate::detail
