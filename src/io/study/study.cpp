#include "src/io/study/study.hpp"

#include <algorithm>
#include <costate/steady.hpp>

#include "src/base/fail.hpp"
#include "src/io/study/loss.hpp"

namespace costate::detail {

namespace {

void check_options(const Translation& file, const StudyOptions& options) {
  if (options.from.time_unit && options.time_unit != options.from.time_unit)
    fail("--time-unit: the fit counted time in {}s, so its values hold only for that",
         name(*options.from.time_unit));
  for (const External& external : file.externals) {
    if (!external.value)
      fail("{} calls 'extern {}', which only a program that loads the file can bind", file.name(),
           external.name);
  }
  if (options.logarithmic && !file.matches.empty())
    fail(
        "--loss log does not apply to {}, whose 'match' lines give the loss; write: match log(y) ~ "
        "normal(log(x), sd)",
        file.name());
}

/// Gives the model an event for the time `inf`, if that is asked for.
void add_steady_states(const Translation& file, const StudyOptions& options, const StudyGroups& data,
                       Model& model, StudyConditions& conditions) {
  conditions.steady_start = file.steady_start;
  const auto asks = [](const Study::Group& group) { return std::ranges::count(group.times, HUGE_VAL) > 0; };
  if (!options.needs_steady_end && std::ranges::none_of(data.groups(), asks)) return;
  for (const Declarations::Event& event : Declarations::of(model).events) {
    if (event.moving_times)
      fail(
          "the time inf comes after all events, so their times must be numbers; {} has an 'at' line whose "
          "time is not",
          file.name());
    for (const double time : event.times) conditions.last_event = std::max(conditions.last_event, time);
  }
  conditions.steady_end = model.at(std::vector<double>(), steady_state(model, {.holds_time = false}));
}

/// Adds what the `at rows` lines do to the conditions, and returns the batch with an output for each row.
Batch act_on_rows(const Translation& file, const StudyGroups& data, StudyConditions& conditions,
                  StudyLog& log) {
  const std::vector<Study::Group>& groups = data.groups();
  modelfile::RowActions actions = modelfile::act_on_rows(file, data.sheets(), groups);
  if (!actions.event_times.empty()) conditions.row_event = file.row_event;
  conditions.event_times = std::move(actions.event_times);
  std::ranges::move(actions.data, std::back_inserter(conditions.values));
  Batch batch = conditions.batch(groups, actions.output_times);
  for (std::size_t group = 0; group < groups.size() && !file.actions.empty(); ++group) {
    for (std::size_t i = 0; i < groups[group].times.size(); ++i) {
      const double written = groups[group].times[i], placed = actions.output_times[group][i];
      if (placed != written) conditions.moved[{group, written}] = placed;
    }
  }
  if (!actions.before.empty()) batch.before(actions.before);
  for (std::size_t i = 0; i < file.actions.size(); ++i)
    log.summary +=
        fmt::format("'at rows' on line {}: {} rows\n", file.line_of(file.actions[i]), actions.counts[i]);
  return batch;
}

}  // namespace

Study::Study(const ModelFile& file, const StudyOptions& options)
    : file_(Translation::shared(file)), model_(file.model()), model_time_unit_(options.time_unit) {
  check_options(*file_, options);
}

Study::Study(const ModelFile& file, const std::vector<Table>& tables, const StudyOptions& options)
    : Study(file, options) {
  const StudyParameters parameters(model_, *file_, options);
  const StudyGroups data(*file_, tables, options, log_);
  StudyConditions conditions = read_conditions(*file_, options, parameters, data, log_);
  add_steady_states(*file_, options, data, model_, conditions);
  batch_ = act_on_rows(*file_, data, conditions, log_);
  time_name_ = data.sheets()[0].time_heading().name;
  time_unit_ = data.unit_of(std::nullopt);
  no_loss_ = "StudyOptions::compare is off, so there is no loss";
  if (options.compare) {
    StudyLoss built = build_loss(*file_, options, data, conditions, model_, batch_, log_);
    loss_ = std::move(built.loss);
    comparisons_ = std::move(built.comparisons);
    no_loss_ = std::move(built.objection);
  }
  keep(parameters, data, std::move(conditions));
}

Study::Study(const ModelFile& file, const std::vector<double>& times, const StudyOptions& options)
    : Study(file, options) {
  const StudyParameters parameters(model_, *file_, options);
  const StudyGroups data(*file_, times, options, log_);
  StudyConditions conditions = read_conditions(*file_, options, parameters, data, log_);
  add_steady_states(*file_, options, data, model_, conditions);
  keep(parameters, data, std::move(conditions));
  batch_ = conditions_->batch(groups_, {times});
  no_loss_ = "there is no table, so there is nothing to compare the model with";
}

void Study::keep(const StudyParameters& parameters, const StudyGroups& data, StudyConditions conditions) {
  reported_ = parameters.reported();
  std::ranges::copy_if(file_->symbols, std::back_inserter(each_), [&](const ModelFile::Symbol& symbol) {
    return parameters.own().contains(symbol.name);
  });
  std::ranges::copy_if(file_->bounds, std::back_inserter(bounds_),
                       [&](const Bound& bound) { return parameters.is_fitted(bound.name); });
  groups_ = data.groups();
  first_date_ = data.first_date();
  conditions_ = std::make_shared<const StudyConditions>(std::move(conditions));
}

const Loss& Study::loss() const {
  if (!no_loss_.empty()) throw Error(no_loss_);
  return loss_;
}

bool Study::is_likelihood() const { return !file_->matches.empty(); }

Batch Study::batch_at(const std::vector<std::vector<double>>& times, const Batch& fitted) const {
  if (times.size() != 1 && times.size() != groups_.size())
    fail("batch_at: {} lists of times were given for {} groups", times.size(), groups_.size());
  for (std::size_t group = 0; group < groups_.size(); ++group)
    file_->check_times(times[group % times.size()], groups_[group].start);
  std::vector<std::vector<double>> placed = times;
  if (!conditions_->moved.empty()) placed.resize(groups_.size(), times[0]);
  for (const auto& [written, time] : conditions_->moved)
    std::ranges::replace(placed[written.first], written.second, time);
  Batch result = conditions_->batch(groups_, placed);
  for (const ModelFile::Symbol& symbol : each_) result.set(symbol.value, fitted.values(symbol.value));
  return result;
}

FittedValues Study::values(const Parameters& parameters, const Batch& fitted) const {
  FittedValues result{.shared = conditions_->given, .time_unit = model_time_unit_, .first_date = first_date_};
  for (const std::string& name : reported_) result.shared[name] = parameters.values(name);
  for (const Declarations::Parameter& block : Declarations::of(model_).parameters) {
    if (!block.layers.empty() && result.shared.contains(block.name))
      result.networks[block.name] = {block.layers, parameters.trained_range(block.name)};
  }
  for (const ModelFile::Symbol& symbol : each_) {
    const std::vector<double> all = fitted.values(symbol.value);
    const std::size_t size = symbol.value.size();
    if (all.size() != size * groups_.size()) fail("values: the batch is not one of this study");
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const std::span<const double> own = std::span(all).subspan(group * size, size);
      result.groups[groups_[group].name][symbol.name].assign(own.begin(), own.end());
    }
  }
  return result;
}

}  // namespace costate::detail
