#include "src/train/constraints.hpp"

#include <costate/predict.hpp>
#include <ostream>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/train/objective/objective_copy.hpp"
#include "src/train/plan.hpp"
#include "src/train/unknowns.hpp"

namespace costate::detail {
namespace {

using Values = std::vector<double>;

constexpr int most_rounds = 40;
/// A path is checked at the ends of so many intervals and at the knots of inputs, and at first enforced at
/// every so many of those times.
constexpr std::size_t checked_intervals = 1024, first_stride = 32;

void check(const Objective& objective, const std::vector<costate::Stage>& stages,
           const TrainOptions& options) {
  plan(objective, stages, options);
  if (options.validation)
    fail("train: constraints belong to the members that are trained, so they take no validation batch");
  for (const costate::Stage& stage : stages) {
    if (std::holds_alternative<LevenbergMarquardt>(stage.optimiser))
      fail("train: constraints are no sum of squares; use Lbfgs, Newton or Adam");
    if (std::isfinite(stage.horizon) || stage.shooting.points > 0)
      fail(
          "train: constraints need the whole span in one piece; train with a horizon or shooting first, "
          "without them");
  }
  const Declarations& model = Declarations::of(objective.model());
  for (std::size_t i = 0; const auto& [value, lower, upper, where, tolerance] : options.constraints) {
    const std::string name = fmt::format("train: constraint {}", i++);
    model.check_own(name, value);
    if (graph_of(value) == nullptr) fail("{} is a plain number", name);
    if (!(lower <= upper && lower < HUGE_VAL && upper > -HUGE_VAL) ||
        (std::isinf(lower) && std::isinf(upper)))
      fail("{} has the limits {} and {}; one must be finite, and the lower not above the upper", name, lower,
           upper);
    if (!(tolerance > 0)) fail("{} has the tolerance {}; it must be positive", name, tolerance);
    for (const Id id : model.graph->reachable(ids_of({&value, 1}))) {
      if (const Declarations::Datum* datum = model.datum_of(id))
        fail("{} uses data '{}', which has values only at observations; use a feature or an input", name,
             datum->name);
    }
  }
}

/// The constraints of one kind, with a row of their entries for each time of each member.
struct Group {
  void add(const Constraint& constraint, const Expr& value) {
    parts.push_back(on_host(value));
    constraints.insert(constraints.end(), value.size(), &constraint);
  }
  std::size_t width() const { return constraints.size(); }

  /// An entry is measured against its limits, or else against the largest of its constraint's first values
  /// that are not all zero. Tells whether a size has changed.
  bool find_sizes(const Values& values) {
    const auto finite = [](double value) { return std::isfinite(value) ? std::abs(value) : 0; };
    std::map<const Constraint*, double> largest;
    for (std::size_t i = 0; i < values.size(); ++i)
      largest[constraints[i % width()]] = std::max(largest[constraints[i % width()]], finite(values[i]));
    const Values before = std::exchange(sizes, {});
    for (const Constraint* own : constraints) {
      double& size = known_sizes[own];
      if (size == 0) size = std::max(finite(own->lower), finite(own->upper));
      if (size == 0) size = largest[own];
      sizes.push_back(size > 0 ? size : 1);
    }
    return sizes != before;
  }

  /// How far entry i of all rows lies beyond its limits after a shift, in its size. Zero after a stop.
  double excess(std::size_t i, double value, double shift) const {
    const Constraint& own = *constraints[i % width()];
    const double moved = value + shift * sizes[i % width()];
    return std::isnan(value) ? 0 : (moved - std::clamp(moved, own.lower, own.upper)) / sizes[i % width()];
  }

  /// The same as an expression, squared and summed over a row.
  Expr squares() const {
    Expr total;
    for (int first = 0; const Expr& part : parts) {
      const Constraint& own = *constraints[first];
      const Expr moved = reshape(part, {part.size(), 1}) + slice(shift, first, part.size()) * size[first];
      const Expr beyond = own.lower == own.upper
                              ? moved - own.lower
                              : (std::isfinite(own.upper) ? relu(moved - own.upper) : 0) -
                                    (std::isfinite(own.lower) ? relu(own.lower - moved) : 0);
      total += sum(square(beyond / size[first]));
      first += part.size();
    }
    return total;
  }

  std::vector<Expr> parts;
  std::vector<const Constraint*> constraints;  ///< For each entry.
  Values sizes, shifts;
  std::map<const Constraint*, double> known_sizes;
  Expr size, shift;               ///< The symbols for a row of those.
  std::vector<Values> times;      ///< Of each member's rows.
  std::vector<bool> is_enforced;  ///< For each row.
};

/// How far a point is from the solution, in the measure of Constraint::tolerance.
struct Standing {
  double violation = 0;
  /// The largest change of a shift, over its tolerance. It also counts a constraint that is kept by too wide
  /// a margin.
  double change = 0;
  double at_new_times = 0;  ///< The same for the violation at times that are enforced from now on.
  bool is_feasible = true;
};

class Rounds {
 public:
  Rounds(Objective& objective, const TrainOptions& options)
      : given_(objective), options_(options), copy_(objective) {
    for (const Constraint& constraint : options.constraints)
      (constraint.where == Constraint::path ? path_ : end_).add(constraint, copy_.own(constraint.value));
    std::erase_if(groups_, [](const Group* group) { return group->parts.empty(); });
    if (!path_.parts.empty()) choose_times();
    plain_ = copy_.model;
  }

  Fit run(std::vector<costate::Stage> stages, const TrainOnce& train_once) {
    Fit fit;
    fit.parameters = first_parameters(given_, options_);
    fit.batch = BatchData::as_batch(copy_.batch);
    for (Group* group : groups_) group->shifts.resize(values_of(*group, fit).size());
    find_sizes(fit);
    Objective augmented = augment();
    double scale = std::abs(loss_of(fit)), change = HUGE_VAL;
    weight_ = 10 * (scale > 0 && std::isfinite(scale) ? scale : 1);

    for (int round = 1;; ++round) {
      augmented.set_batch(with_shifts(fit.batch));
      fit = joined_to(fit, train_once(augmented, stages, options_of(round, fit)));
      stages.erase(stages.begin(), stages.end() - 1);
      fit.loss = loss_of(fit);
      if (round == 1 && fit.ok() && fit.stop != StopReason::callback && find_sizes(fit)) continue;
      const Standing standing = move_shifts(fit);
      fit.violation = standing.violation;
      if (options_.progress != nullptr && given_.ranks().rank == 0)
        *options_.progress << fmt::format("Round {}: loss {:.6g}, constraints broken by {:.1e}\n", round,
                                          fit.loss, fit.violation);
      if (!fit.ok() || fit.stop == StopReason::callback || (standing.is_feasible && standing.change <= 1))
        break;
      if (round == most_rounds) {
        if (!standing.is_feasible) fit.stop = StopReason::infeasible;
        break;
      }
      if (scale == 0 && fit.loss != 0) {  // Only now has the loss a size.
        set_weight(10 * (scale = std::abs(fit.loss)));
      } else if (standing.change > std::max(change, standing.at_new_times) / 4) {
        set_weight(10 * weight_);
      }
      change = standing.change;
    }
    fit.batch = users_batch(fit.batch);
    return fit;
  }

 private:
  void choose_times() {
    for (std::size_t member = 0; member < copy_.batch.count; ++member) {
      const Span span = copy_.batch.timeline(member).span;
      Values times = linspace(span.start, span.end, checked_intervals + 1);
      const auto [low, high] = std::minmax(span.start, span.end);
      for (const Declarations::Input& input : Declarations::of(copy_.model).inputs) {
        if (input.values)
          std::ranges::copy_if(input.series.times, std::back_inserter(times),
                               [low = low, high = high](double time) { return time > low && time < high; });
      }
      std::ranges::sort(times);
      for (std::size_t i = 0; i < times.size(); ++i)
        path_.is_enforced.push_back(i % first_stride == 0 || i + 1 == times.size());
      path_.times.push_back(std::move(times));
    }
  }

  /// A value that is zero at the end shows its size on the way there.
  bool find_sizes(const Fit& fit) {
    bool has_changed = false;
    for (Group* group : groups_) {
      Group sampled = *group;
      for (std::size_t member = sampled.times.size(); member < copy_.batch.count; ++member) {
        const Span span = copy_.batch.timeline(member).span;
        sampled.times.push_back(linspace(span.start, span.end, first_stride + 1));
      }
      has_changed = group->find_sizes(values_of(sampled, fit)) || has_changed;
    }
    return has_changed;
  }

  Objective augment() {
    Model& model = copy_.model;
    weight_symbol_ = model.feature("(weight of the constraints)");
    Expr squares;
    if (!end_.parts.empty()) {
      end_.shift = model.feature("(shifts at the end)", {static_cast<int>(end_.width()), 1});
      end_.size = model.feature("(sizes at the end)", end_.shift.shape());
      squares += end_.squares();
    }
    Options options = given_.options();
    if (!path_.parts.empty()) {
      path_.shift = model.data("(shifts along the path)", {static_cast<int>(path_.width()), 1});
      path_.size = model.feature("(sizes along the path)", path_.shift.shape());
      const Expr total = model.state("(squares along the path)", 0.0);
      model.derivative(total, 0);
      event_ = model.at({}, {{total, total + path_.squares()}});
      squares += total;
      if (options.atol.values.size() > 1) options.atol.values.push_back(options.atol.values[0]);
    }
    Loss loss = copy_.loss;
    loss.final = sum(on_host(typed_like(loss.final, weight_symbol_))) + weight_symbol_ * squares / 2;
    return {model, with_shifts(BatchData::as_batch(copy_.batch)), loss, options, given_.ranks()};
  }

  Batch with_shifts(Batch batch) const {
    batch.set(weight_symbol_, {weight_});
    for (const Group* group : groups_) batch.set(group->size, group->sizes);
    if (!end_.parts.empty()) batch.set(end_.shift, end_.shifts);
    if (!event_) return batch;
    std::vector<Values> times;
    Values shifts;
    for (std::size_t row = 0; const Values& all : path_.times) {
      Values& own = times.emplace_back();
      for (const double time : all) {
        if (!path_.is_enforced[row++]) continue;
        own.push_back(time);
        std::copy_n(&path_.shifts[(row - 1) * path_.width()], path_.width(), std::back_inserter(shifts));
      }
    }
    return batch.schedule(*event_, times).set(path_.shift, shifts);
  }

  /// The user's batch, with the members' own parameters of a batch of the copy.
  Batch users_batch(const Batch& batch) const {
    Batch result = given_.batch();
    for (const Tie& own : own_) result.set(own.symbol, batch.values(copy_.own(own.symbol)));
    return result;
  }

  double loss_of(const Fit& fit) const {
    return with_batch(given_, users_batch(fit.batch), [&] { return given_.value(fit.parameters).loss(); });
  }

  Values values_of(const Group& group, const Fit& fit) const {
    BatchData members = copy_.own(users_batch(fit.batch));
    const Declarations& model = Declarations::of(plain_);
    std::set<Id> of_events;
    for (const Declarations::Event& event : model.events) {
      for (const Declarations::Datum& datum : model.data_of(event)) of_events.insert(id_of(datum.symbol));
    }
    std::erase_if(members.columns, [&](const BatchData::Column& column) {
      return node_of(column.symbol).is_data && !of_events.contains(id_of(column.symbol));
    });
    std::vector<Values> times = group.times;
    for (std::size_t member = times.size(); member < members.count; ++member)
      times.push_back({members.timeline(member).span.end});
    BatchData at = *BatchData::of(Batch::ragged(times));
    at.starts = members.starts;
    at.columns = members.columns;
    at.schedules = members.schedules;
    at.closes = &group == &end_;
    Options options = given_.options();
    options.check = false;
    return predict(plain_, fit.parameters, BatchData::as_batch(at), concat(group.parts), options).values();
  }

  Standing move_shifts(const Fit& fit) {
    Standing standing;
    for (Group* group : groups_) {
      const Values values = values_of(*group, fit);
      const std::size_t width = group->width();
      const auto broken = [&](std::size_t i) {
        return i < values.size() ? std::abs(group->excess(i, values[i], 0)) : 0;
      };
      for (std::size_t i = 0; i < values.size(); ++i) {
        const double tolerance = group->constraints[i % width]->tolerance;
        standing.violation = std::max(standing.violation, broken(i));
        standing.is_feasible = standing.is_feasible && broken(i) <= tolerance;
        if (group == &end_ || group->is_enforced[i / width]) {
          const double shift = group->excess(i, values[i], group->shifts[i]);
          standing.change =
              std::max(standing.change, std::abs(shift - std::exchange(group->shifts[i], shift)) / tolerance);
        } else if (broken(i) > std::max({tolerance, broken(i - width)}) && broken(i) >= broken(i + width)) {
          group->is_enforced[i / width] = true;
          standing.at_new_times = std::max(standing.at_new_times, broken(i) / tolerance);
        }
      }
    }
    return standing;
  }

  /// The multipliers stay as they are.
  void set_weight(double weight) {
    for (Group* group : groups_) {
      for (double& shift : group->shifts) shift *= weight_ / weight;
    }
    weight_ = weight;
  }

  TrainOptions options_of(int round, const Fit& start) const {
    TrainOptions options = options_;
    options.start = start.parameters;
    options.target = -HUGE_VAL;
    if (!options.checkpoint.path.empty()) options.checkpoint.path += fmt::format(".round-{}", round);
    if (!options.callback) return options;
    options.callback = [this](const Progress& now) {
      return options_.callback({now.stage, now.iteration, now.loss, now.best_loss, now.seconds,
                                now.failed_solves, now.parameters, users_batch(now.batch)});
    };
    return options;
  }

  static Fit joined_to(const Fit& earlier, Fit fit) {
    fit.history.insert(fit.history.begin(), earlier.history.begin(), earlier.history.end());
    fit.failed_solves += earlier.failed_solves;
    if (fit.last_failure.empty()) fit.last_failure = earlier.last_failure;
    return fit;
  }

  Objective& given_;
  const TrainOptions& options_;
  const std::vector<Tie> own_ = Unknowns(given_).own();
  ObjectiveCopy copy_;
  Model plain_;  // The copy before it is augmented.
  Group end_, path_;
  std::vector<Group*> groups_{&end_, &path_};
  std::optional<Event> event_;
  Expr weight_symbol_;
  double weight_ = 1;
};

}  // namespace

Fit train_within_constraints(Objective& objective, const std::vector<costate::Stage>& stages,
                             const TrainOptions& options, const TrainOnce& train_once) {
  check(objective, stages, options);
  return Rounds(objective, options).run(stages, train_once);
}

}  // namespace costate::detail
