// A residual is r = sqrt(w) q, for a root q and its weight w. In the direction of a parameter p it changes by
//
//   dr = sqrt(w) ((dq/dy) dy + dq/dp),
//
// where dy is the forward sensitivity of all the system's rows.
#include "src/train/objective/residuals.hpp"

#include <cmath>

#include "sensitivity/common/mode.hpp"
#include "sensitivity/common/observations.hpp"
#include "src/base/fail.hpp"
#include "src/engine/row_solver.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/train/distributed/share.hpp"
#include "src/train/objective/squares.hpp"

namespace costate::detail {
namespace {

constexpr int no_member = Linearisation::no_member;

Signature tangent_signature(const System& system, const std::vector<Expr>& roots, std::vector<Expr> inputs) {
  const Seeds seeds = unit_seeds(system, roots);
  const std::vector<Expr> tangent = system.like_state();
  std::vector<Expr> leaves = system.state;
  for (const System::Trainable& parameter : seeds.parameters) leaves.push_back(parameter.leaf);
  return {.inputs = {std::move(inputs), joined(seeds.context, tangent)},
          .outputs = {jvp(roots, leaves, joined(tangent, seeds.tangents))}};
}

/// The residuals of one term of the loss.
class LossTerm {
 public:
  /// `mark` says which outputs have the term. The penalty has none.
  LossTerm(RowSolver& solver, std::string_view name, const Expr& term, std::optional<Mark> mark)
      : solver_(solver),
        system_(solver.prepared.system),
        name_(name),
        mark_(mark),
        is_absent_(is_zero(term)),
        squares_(squares_of(system_, name, term)),
        size_(rows_of(squares_.roots)),
        value_(*system_.graph,
               {.inputs = {inputs()},
                .outputs = {joined(joined(squares_.roots, squares_.weights), {sum(term)})}},
               solver.prepared.workspace),
        tangent_(*system_.graph, tangent_signature(system_, squares_.roots, inputs()),
                 solver.prepared.workspace) {}

  /// Computes them, and fails the members for which they are not finite.
  void linearise(std::span<const Observation> observations, ResultData& record) {
    places_.clear();
    next_ = 0;
    if (is_absent_) return;
    if (!mark_) places_.push_back({no_member, 0, 0, 0, {}});
    for (const Observation& at : observations) {
      if (mark_ && at.kind[*mark_]) places_.push_back(at);
    }
    find_values(record);
    find_tangents(record);
  }

  /// Appends those of a member, unless it is left out. The members must come in order.
  void append(int member, bool left_out, Linearisation& result) {
    const std::vector<std::size_t>& directions = solver_.directions();
    const std::size_t columns = solver_.prepared.workspace.values().size();
    for (; next_ < places_.size() && places_[next_].member == member; ++next_) {
      for (std::size_t i = next_ * size_; !left_out && i < (next_ + 1) * size_; ++i) {
        if (factors_[i] == 0) continue;
        const double residual = result.residuals.emplace_back(factors_[i] * roots_[i]);
        result.members.push_back(member);
        const std::size_t row = result.jacobian.size();
        result.jacobian.resize(row + columns);
        for (std::size_t j = 0; j < directions.size(); ++j)
          result.jacobian[row + directions[j]] = tangents_[i * directions.size() + j];
        if (mark_ != mark_counts) continue;
        ++result.observed;
        result.observed_squares += residual * residual;
      }
    }
  }

 private:
  std::vector<Expr> inputs() const { return mark_ ? ObservationLanes::leaves(system_) : std::vector<Expr>(); }
  const double* load(std::span<const Observation> places) {
    return mark_ ? lanes_.load(solver_.prepared, places) : nullptr;
  }
  std::size_t most() const { return most_lanes(system_.rows + system_.data_rows + size_); }

  void fail_at(const Observation& at, Pass pass, ResultData& record) const {
    if (at.member != no_member) {
      merge(record.outcomes[at.member], {.status = Status::not_finite, .time = at.time}, pass);
    } else if (record.fault.empty()) {
      record.fault =
          pass == Pass::loss ? "the penalty is not finite" : "a derivative of the penalty is not finite";
    }
  }

  void find_values(ResultData& record) {
    for (auto* each : {&roots_, &factors_}) each->resize(places_.size() * size_);
    for (std::size_t first = 0; first < places_.size(); first += most()) {
      const std::size_t lanes = std::min(most(), places_.size() - first);
      out_.resize((2 * size_ + 1) * lanes);
      value_.run(static_cast<int>(lanes), {load(std::span(places_).subspan(first, lanes))}, {out_.data()});
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        const Observation& at = places_[first + lane];
        if (!std::isfinite(out_[2 * size_ * lanes + lane])) fail_at(at, Pass::loss, record);
        for (std::size_t i = 0; i < size_; ++i) {
          const double weight = out_[(size_ + i) * lanes + lane];
          roots_[(first + lane) * size_ + i] = out_[i * lanes + lane];
          factors_[(first + lane) * size_ + i] = std::sqrt(weight);
          if (weight < 0) note_negative(weight, at, record);
        }
      }
    }
  }

  void note_negative(double weight, const Observation& at, ResultData& record) const {
    if (!record.fault.empty()) return;
    record.fault = fmt::format(
        "a square in {} has the weight {}{}; least squares takes no negative weight, so use L-BFGS", name_,
        weight, mark_ ? fmt::format(" for member {} at t = {:.9g}", at.member, at.time) : "");
  }

  /// A lane is one direction at one place.
  void find_tangents(ResultData& record) {
    const std::size_t count = solver_.directions().size(), all = size_ == 0 ? 0 : places_.size() * count;
    tangents_.resize(all * size_);
    for (std::size_t first = 0; first < all; first += most()) {
      const std::size_t lanes = std::min(most(), all - first);
      seed(first, lanes);
      out_.resize(size_ * lanes);
      tangent_.run(static_cast<int>(lanes), {load(repeated_), seeds_.data()}, {out_.data()});
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        const std::size_t place = (first + lane) / count, direction = (first + lane) % count;
        for (std::size_t i = 0, at = place * size_; i < size_; ++i, ++at) {
          const double tangent = op::scale(factors_[at], out_[i * lanes + lane]);
          if (!std::isfinite(tangent)) fail_at(places_[place], Pass::tangent, record);
          tangents_[at * count + direction] = tangent;
        }
      }
    }
  }

  /// The context of unit seeds, then the tangents of the rows.
  void seed(std::size_t first, std::size_t lanes) {
    const std::vector<std::size_t>& directions = solver_.directions();
    const std::size_t rows = system_.rows;
    repeated_.resize(lanes);
    seeds_.resize((2 + rows) * lanes);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const std::size_t direction = (first + lane) % directions.size();
      const Observation& at = repeated_[lane] = places_[(first + lane) / directions.size()];
      seeds_[lane] = direction < solver_.shared_count() ? static_cast<double>(directions[direction]) : -1;
      seeds_[lanes + lane] = 1;
      for (std::size_t row = 0; mark_ && row < rows; ++row)
        seeds_[(2 + row) * lanes + lane] = solver_.tangent(at.index, row, direction);
    }
  }

  RowSolver& solver_;
  const System& system_;
  std::string_view name_;
  std::optional<Mark> mark_;
  bool is_absent_;
  Squares squares_;
  std::size_t size_;  // The residuals at one place.
  Program value_, tangent_;

  std::vector<Observation> places_, repeated_;
  std::size_t next_ = 0;
  ObservationLanes lanes_;
  std::vector<double> seeds_, out_;
  std::vector<double> roots_, factors_, tangents_;  // By place, then residual, then direction.
};

struct PreparedResiduals : RowSolver {
  using RowSolver::RowSolver;

  const System& system = prepared.system;
  LossTerm observed{*this, "Loss::observed", system.observed_entries, mark_counts};
  LossTerm final{*this, "Loss::final", system.final, mark_last};
  LossTerm penalty{*this, "Loss::penalty", system.penalty, std::nullopt};
};

}  // namespace

struct Residuals::State {
  PreparedResiduals& serve(const BatchData& batch) {
    if (!prepared || !prepared->system.serves(batch))
      prepared = std::make_unique<PreparedResiduals>(model, batch, loss, options);
    return *prepared;
  }

  Model model;
  Loss loss;
  Options options;
  std::unique_ptr<PreparedResiduals> prepared{};
};

Residuals::Residuals(const Objective& objective)
    : state_(std::make_unique<State>(State{objective.model(), objective.loss(), objective.options()})) {
  if (!is_zero(state_->loss.integral)) refuse_as_squares("the loss", "it has a Loss::integral");
  state_->serve(*BatchData::of(objective.batch()));
}

Residuals::~Residuals() = default;

bool is_sum_of_squares(const Objective& objective) {
  try {
    const Residuals residuals(objective);
    return true;
  } catch (const NoSquares&) {
    return false;
  }
}

Linearisation Residuals::at(const Parameters& parameters, const Batch& whole, const Ranks& ranks) {
  const Share share(ranks, whole.members());
  if (share.count == 0) return {};
  const Batch batch = ranks.size == 1 ? whole : share.of(state_->model, whole);
  PreparedResiduals& prepared = state_->serve(*BatchData::of(batch));
  const std::shared_ptr<ResultData> record =
      prepared.differentiate("least squares", parameters, BatchData::of(batch));
  record->skips_failed = state_->options.skip_failed;
  const int members = prepared.prepared.run.members();
  std::vector<Observation> observations;
  for (int member = 0; member < members; ++member)
    list_observations(prepared.prepared, member, record->outcomes[member], observations);
  for (LossTerm* term : {&prepared.observed, &prepared.final, &prepared.penalty})
    term->linearise(observations, *record);

  Linearisation result;
  result.failure = Results::make<Result>(record).failure();
  // Where failed members are left out, a whole share may be.
  if (ranks.size > 1 && record->skips_failed && record->fault.empty()) result.failure.clear();
  if (!result.failure.empty()) {
    if (ranks.size > 1)
      result.failure = fmt::format("on rank {}, whose member 0 is the batch's {}: {}", ranks.rank,
                                   share.first, result.failure);
    return result;
  }
  for (int member = 0; member < members; ++member) {
    for (LossTerm* term : {&prepared.observed, &prepared.final})
      term->append(member, !record->outcomes[member].ok(), result);
  }
  for (int& member : result.members) member += static_cast<int>(share.first);
  if (ranks.rank == 0) prepared.penalty.append(no_member, false, result);
  return result;
}

}  // namespace costate::detail
