#include "solvers/methods/compiled_step.hpp"

#include "solvers/methods/step_graph.hpp"
#include "src/backend/llvm/blocks.hpp"
#include "src/graph/rewrites/plain_arithmetic.hpp"

namespace costate::detail {

namespace {

std::vector<Expr> outputs_of(const Signature& rhs, const SavedValues& saved) {
  std::vector<Expr> outputs = rhs.outputs[0];
  for (const Expr& value : saved.activations) outputs.push_back(on_host(value));
  const std::vector<Expr>& state = rhs.inputs[1];
  std::vector<Expr> moving = rhs.inputs[0], rates;
  for (std::size_t i = 0; i < state.size(); ++i) {
    if (!is_zero(outputs[i])) moving.push_back(state[i]);
  }
  // A probe need not be finite.
  rates.assign(outputs.begin(), outputs.begin() + std::ssize(state) / (rhs.tangent_inputs.empty() ? 1 : 2));
  return with_plain_arithmetic(outputs, rates, moving);
}

}  // namespace

/// Records the two graphs.
class CompiledStep::Recorder {
 public:
  using Exprs = std::vector<Expr>;

  Recorder(const Signature& rhs, const Tableau& method, const SavedValues& saved, const StateParts& parts,
           const Exprs& outputs, bool is_copied)
      : graph(*graph_of(rhs.inputs[0][0])),
        method(method),
        reads_time(std::ranges::count(graph.reachable(ids_of(rhs.outputs[0])), id_of(rhs.inputs[0][0])) > 0),
        saved_rows(saved.rows == 0 ? 0 : (reads_time ? 1 : 0) + saved.rows + rows_of(saved.activations)),
        rhs_(rhs),
        saved_(saved),
        parts_(parts),
        function_(joined(joined(rhs.inputs[0], rhs.inputs[1]), rhs.inputs[2]), outputs, is_copied),
        times_(graph.input({method.stages, 1})),
        h_{graph.input()},
        rtol_(graph.input()),
        y_(parts.inputs()) {}

  Signature trial_step() const {
    const int n = parts_.count();
    const Exprs slope = parts_.inputs();
    std::vector<Exprs> k{moving(slope)};
    Exprs saved, errors(n), scratch(n);
    const Exprs atol = parts_.inputs(), y_next = evaluate_stages(method.last, k, saved);
    step_errors<double>(method, n, h_, y_, y_next, k, rtol_, atol, errors, scratch);
    for (int i = 0; i < n; ++i) errors[i] = parts_.is_still(i) ? abs(keep_nan(y_[i])) : errors[i];
    const std::span<const Expr> of_state(errors.data(), parts_.count_of_state()),
        of_tangent = std::span(errors).subspan(of_state.size());

    Signature step = begin(slope);
    add_state(step.inputs, step.tangent_inputs, atol);
    add_state(step.outputs, step.tangent_outputs, y_next);
    step.outputs.insert(
        step.outputs.end(),
        {{largest_entry(of_state), of_tangent.empty() ? keep_nan(rtol_) : largest_entry(of_tangent)}, saved});
    step.tangent_outputs.insert(step.tangent_outputs.end(), {1, 0});
    for (const Exprs& stage : k) add_state(step.outputs, step.tangent_outputs, stage);
    return step;
  }

  Signature interpolant() const {
    std::vector<Exprs> k(method.last + 1), terms(method.terms, Exprs(parts_.count()));
    const Exprs y_next = parts_.inputs();
    Signature step = begin(y_next);
    for (Exprs& stage : k) {
      stage = parts_.inputs();
      add_state(step.inputs, step.tangent_inputs, stage);
      stage = moving(stage);
    }
    Exprs saved;
    evaluate_stages(method.stages - 1, k, saved);
    // Part by part, so that few values are alive at once. Keeping many in registers takes long to compile.
    for (int i = 0; i < parts_.count(); ++i)
      interpolant_terms<double>(method, 1, h_, &y_[i], &y_next[i], Part{k, i}, Part{terms, i});
    for (Exprs& term : terms) term = moving(term);
    step.outputs = {saved};
    step.tangent_outputs = {0};
    for (const Exprs& term : terms) add_state(step.outputs, step.tangent_outputs, term);
    return step;
  }

  Graph& graph;
  const Tableau& method;
  const bool reads_time;
  const int saved_rows;

 private:
  /// One part of each of several states.
  struct Part {
    std::vector<Exprs>& states;
    int part;

    Expr* operator[](int index) const { return &states[index][part]; }
  };

  int tangent_rows(std::size_t group) const {
    return rhs_.tangent_inputs.empty() ? 0 : rhs_.tangent_inputs[group];
  }

  /// A slope, with zeros where it is known to have them.
  Exprs moving(Exprs slope) const {
    const Exprs zeros = parts_.zeros();
    for (int i = 0; i < parts_.count(); ++i) slope[i] = parts_.is_still(i) ? zeros[i] : slope[i];
    return slope;
  }

  void add_state(std::vector<Exprs>& groups, std::vector<int>& tangents, const Exprs& state) const {
    groups.push_back(state);
    tangents.push_back(tangent_rows(1));
  }

  /// The inputs that both graphs begin with. One of them is a second state.
  Signature begin(const Exprs& other) const {
    return {.inputs = {{times_}, {h_.value, rtol_}, y_, other, rhs_.inputs[2]},
            .directions = rhs_.directions,
            .tangent_inputs = {0, 0, tangent_rows(1), tangent_rows(1), tangent_rows(2)},
            .is_hot = true,
            .omits_zeros = true};
  }

  /// Appends the stages up to `last`, and what is saved of them. Gives the state of the last.
  Exprs evaluate_stages(int last, std::vector<Exprs>& k, Exprs& saved) const {
    Exprs y(parts_.count());
    for (int s = static_cast<int>(k.size()); s <= last; ++s) {
      stage_state<double>(method, s, parts_.count(), h_, y_, k, y);
      const Expr time = reads_time ? entries_of(times_, s, 1) : typed_like(0, rtol_);
      const Expr result = function_(joined(joined({time}, y), rhs_.inputs[2]));
      k.push_back(moving(parts_.among(result)));
      if (saved_.rows == 0) continue;
      if (reads_time) saved.push_back(time);
      saved.push_back(entries_of(concat(y), 0, saved_.rows));
      if (!saved_.activations.empty())
        saved.push_back(entries_of(result, parts_.rows(), rows_of(saved_.activations)));
    }
    return y;
  }

  const Signature& rhs_;
  const SavedValues& saved_;
  const StateParts& parts_;
  Subgraph function_;
  Expr times_;
  Uniform<Expr> h_;
  Expr rtol_;
  Exprs y_;
};

std::unique_ptr<CompiledStep> CompiledStep::make(const Signature& rhs, const Tableau& method,
                                                 const SavedValues& saved, Workspace& workspace) {
  if (!workspace.compiles) return nullptr;
  const LaneLayout layout = LaneLayout::of(workspace.side_by_side, rhs.directions);
  const StateParts parts(rhs.inputs[1], rhs.tangent_inputs.empty() ? 0 : rhs.tangent_inputs[1],
                         rhs.outputs[0]);
  if (!layout.cost_of(rhs.outputs[0])) return nullptr;
  const std::vector<Expr> outputs = outputs_of(rhs, saved);
  const std::optional<std::size_t> cost = layout.cost_of(outputs), sums = parts.cost_of_sums(method, layout);
  if (!cost || !sums || std::max(*cost, *sums) > most_block_cost) return nullptr;

  const Recorder recorder(rhs, method, saved, parts, outputs,
                          is_worth_copying(*cost, rows_of(rhs.inputs[2]) + 2 * parts.rows(), method, layout));
  Signature trial = recorder.trial_step(), interpolant = recorder.interpolant();
  if (!is_one_block(layout, trial) || !is_one_block(layout, interpolant)) return nullptr;
  return std::unique_ptr<CompiledStep>(
      new CompiledStep(recorder, std::move(trial), std::move(interpolant), workspace));
}

CompiledStep::CompiledStep(const Recorder& recorder, Signature trial, Signature interpolant,
                           Workspace& workspace)
    : last_(recorder.method.last),
      terms_(recorder.method.terms),
      saved_rows_(recorder.saved_rows),
      reads_time_(recorder.reads_time),
      trial_(recorder.graph, std::move(trial), workspace),
      interpolant_(recorder.graph, std::move(interpolant), workspace) {}

void CompiledStep::interpolate(Lanes& lanes, const Arguments& arguments, Rows<double> terms) {
  std::array<const double*, Tableau::most_stages + 5> inputs{arguments.times, arguments.sizes, lanes.y.data(),
                                                             lanes.y_next.data(), lanes.context.data()};
  for (int s = 0; s <= last_; ++s) inputs[5 + s] = lanes.k[s];
  std::array<double*, Tableau::most_terms + 1> outputs{arguments.saved};
  for (int term = 0; term < terms_; ++term) outputs[1 + term] = terms[term];
  interpolant_.run({lanes.count, inputs.data(), outputs.data()});
}

}  // namespace costate::detail
