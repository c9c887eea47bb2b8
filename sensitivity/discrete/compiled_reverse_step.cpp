#include "sensitivity/discrete/compiled_reverse_step.hpp"

#include <numeric>
#include <utility>
#include "sensitivity/discrete/reverse_stage.hpp"
#include "solvers/methods/step_graph.hpp"
#include "src/graph/rewrites/plain_arithmetic.hpp"

namespace costate::detail {

namespace {

using Exprs = std::vector<Expr>;

/// The pullback of one stage, as a function of what was saved of it, the context and a cotangent. It gives
/// the state's cotangent; then the plain terms of the gradient; then the two factors of each term that is a
/// product.
struct StagePullback {
  StagePullback(const Signature& pullback, const SavedValues& saved, bool reads_time)
      : outputs(pullback.outputs[0]) {
    Exprs factors;
    for (const auto& [leaf, cotangent] : pullback.gradients) {
      for (const Term& term : terms_of(cotangent)) {
        (term.is_product ? products : plain).emplace_back(leaf, term);
        (term.is_product ? factors : outputs).push_back(on_host(term.left));
        if (term.is_product) factors.push_back(on_host(term.right));
      }
    }
    const Exprs& activations = saved.activations;
    Exprs restored;
    for (const Expr& value : saved.activations) restored.push_back(graph_of(value)->input(value.shape()));
    outputs = rewrite(joined(outputs, factors),
                      [&](const Expr& y, const Exprs& /*operands*/) -> std::optional<Expr> {
                        const auto found = std::ranges::find(activations, id_of(y), id_of);
                        if (found == activations.end()) return std::nullopt;
                        return cast(restored[found - activations.begin()], type_of(y).precision);
                      });
    inputs = joined(joined(reads_time ? pullback.inputs[0] : Exprs{}, pullback.inputs[1]),
                    joined(restored, joined(pullback.inputs[2], pullback.inputs[3])));
  }

  Exprs inputs, outputs;
  std::vector<std::pair<Expr, Term>> plain, products;  ///< With their parameter's leaf.
};

}  // namespace

/// Records the two graphs.
class CompiledReverseStep::Recorder {
 public:
  Recorder(const Signature& pullback, const Tableau& method, const StagePullback& stage,
           const LaneLayout& layout, bool is_copied)
      : graph(*graph_of(pullback.inputs[0][0])),
        method(method),
        parts(pullback.inputs[1], 0),
        stage_(stage),
        function_(stage.inputs, stage.outputs, is_copied),
        context_(pullback.inputs[2]),
        saved_rows_(rows_of(stage.inputs) - rows_of(context_) - parts.rows()),
        most_joined_(is_copied ? 0 : layout.most_entries()) {}

  Signature stages() const {
    Step step(*this, 1, method.last);
    const Exprs y1_bar = parts.inputs(), carried = parts.inputs();
    Exprs passed;
    for (Exprs* cotangent : step.passed()) {
      *cotangent = parts.inputs();
      passed = joined(passed, *cotangent);
    }
    for (int i = 0; i < parts.count(); ++i) {
      step.y1_bar[i] += y1_bar[i];
      step.k_bar[method.last][i] += carried[i];
    }
    step.reverse();
    return step.signature({passed, y1_bar, carried}, {step.y0_bar, step.k_bar[0]});
  }

  Signature interpolant() const {
    Step step(*this, method.last + 1, method.stages - 1);
    step.y0_bar = parts.inputs();
    std::vector<Exprs> terms_bar(method.terms);
    for (Exprs& term : terms_bar) term = parts.inputs();
    std::vector<Exprs> inputs{step.y0_bar};
    inputs.insert(inputs.end(), terms_bar.begin(), terms_bar.end());
    reverse_interpolant_terms<double>(method, parts.count(), step.h, terms_bar, step.y0_bar, step.y1_bar,
                                      step.k_bar);
    step.reverse();
    Exprs passed;
    for (const Exprs* cotangent : step.passed()) passed = joined(passed, *cotangent);
    return step.signature(inputs, {passed});
  }

  Graph& graph;
  const Tableau& method;
  const StateParts parts;

 private:
  /// What `reverse_explicit_stage` works on, for the stages from `first` to `last`.
  struct Step {
    Step(const Recorder& recorder, int first, int last)
        : recorder(recorder),
          first(first),
          last(last),
          entries(recorder.parts.count()),
          h{recorder.graph.input()},
          y0_bar(recorder.parts.zeros()),
          y1_bar(y0_bar),
          k_bar(recorder.method.stages, y0_bar) {
      for (int s = first; s <= last; ++s) saved.push_back(recorder.graph.input({recorder.saved_rows_, 1}));
    }

    void pull(int s, const Exprs& cotangent) {
      results.push_back(recorder.function_(joined(joined({saved[s - first]}, recorder.context_), cotangent)));
      bar = recorder.parts.among(results.back());
    }

    void spread(int s) { reverse_stage_state<double>(recorder.method, s, entries, h, bar, y0_bar, k_bar); }

    void reverse() {
      for (int s = last; s >= first; --s) reverse_explicit_stage(*this, recorder.method, s);
    }

    std::vector<Exprs*> passed() {
      std::vector<Exprs*> all{&y0_bar, &y1_bar};
      for (int s = 0; s <= recorder.method.last; ++s) all.push_back(&k_bar[s]);
      return all;
    }

    Signature signature(std::vector<Exprs> inputs, std::vector<Exprs> outputs) const {
      inputs.insert(inputs.begin(), {{h.value}, recorder.context_, saved});
      return hot({std::move(inputs), std::move(outputs), recorder.gradients(results)});
    }

    const Recorder& recorder;
    int first, last, entries;
    Uniform<Expr> h;
    Exprs y0_bar, y1_bar;
    std::vector<Exprs> k_bar;
    Exprs bar{}, saved{}, results{};
  };

  /// Plain terms are summed over the stages, all in one array if that fills vectors. The factors of a product
  /// are stacked, so that one product sums it.
  std::vector<ParameterCotangent> gradients(const Exprs& results) const {
    if (results.empty()) return {};
    const auto of_stages = [&](int first, int count) {
      Exprs slices(results.size());
      std::ranges::transform(results, slices.begin(),
                             [&](const Expr& result) { return entries_of(result, first, count); });
      return slices;
    };
    const auto total = [&](int first, int count) {
      const Exprs slices = of_stages(first, count);
      return std::accumulate(slices.begin() + 1, slices.end(), slices[0]);
    };
    int plain_rows = 0, first = parts.rows();
    for (const auto& [leaf, term] : stage_.plain) plain_rows += leaf.size();

    std::vector<ParameterCotangent> all;
    for (const auto& [leaf, term] : stage_.plain) {
      const Expr sum = plain_rows > most_joined_
                           ? total(first, leaf.size())
                           : entries_of(total(parts.rows(), plain_rows), first - parts.rows(), leaf.size());
      all.push_back({leaf, cast(sum, type_of(leaf).precision)});
      first += leaf.size();
    }
    for (const auto& [leaf, term] : stage_.products) {
      const auto stacked = [&, precision = type_of(leaf).precision](const Expr& factor) {
        Exprs slices = of_stages(std::exchange(first, first + factor.size()), factor.size());
        for (Expr& slice : slices) slice = cast(slice, precision);
        return reshape(concat(slices),
                       {static_cast<int>(slices.size()) * factor.shape().rows, factor.shape().columns});
      };
      const Expr left = stacked(term.left), right = stacked(term.right);
      all.push_back({leaf, matmul(left, right, {.a = true})});
    }
    return all;
  }

  const StagePullback& stage_;
  Subgraph function_;
  Exprs context_;
  int saved_rows_, most_joined_;
};

std::unique_ptr<CompiledReverseStep> CompiledReverseStep::make(const Signature& pullback,
                                                               std::span<const Expr> rates,
                                                               const Tableau& method,
                                                               const SavedValues& saved, bool reads_time,
                                                               Workspace& workspace) {
  const LaneLayout layout = LaneLayout::of(workspace.side_by_side, 1);
  StagePullback stage(pullback, saved, reads_time);
  // Among several lanes, one whose step was rejected may hold anything.
  if (!workspace.side_by_side) stage.outputs = with_plain_arithmetic(stage.outputs, rates, stage.inputs);
  const std::optional<std::size_t> cost = layout.cost_of(stage.outputs);
  if (!cost || *cost > most_block_cost ||
      std::max(rows_of(stage.inputs), rows_of(stage.outputs)) > layout.most_listed_entries())
    return nullptr;
  const Recorder recorder(
      pullback, method, stage, layout,
      is_worth_copying(*cost, rows_of(stage.inputs) + rows_of(stage.outputs), method, layout));
  return std::unique_ptr<CompiledReverseStep>(new CompiledReverseStep(recorder, workspace));
}

CompiledReverseStep::CompiledReverseStep(const Recorder& recorder, Workspace& workspace)
    : method_(recorder.method),
      rows_(recorder.parts.rows()),
      stages_(recorder.graph, recorder.stages(), workspace),
      interpolant_(recorder.graph, recorder.interpolant(), workspace) {}

void CompiledReverseStep::run(const Arguments& arguments, const OfInterpolant* inside, double* y0_bar,
                              double* k0_bar) {
  if (const std::size_t size = (method_.last + 3) * rows_ * arguments.lanes; zeros_.size() < size) {
    passed_.resize(size);
    zeros_.resize(size);
  }
  if (inside != nullptr) {
    std::array<const double*, Tableau::most_terms + 4> inputs{arguments.h, arguments.context,
                                                              arguments.saved[1], inside->y0_bar};
    for (int term = 0; term < method_.terms; ++term) inputs[4 + term] = inside->terms_bar[term];
    double* passed = passed_.data();
    interpolant_.run({arguments.lanes, inputs.data(), &passed});
  }
  const std::array<const double*, 6> inputs{arguments.h,        arguments.context,
                                            arguments.saved[0], (inside != nullptr ? passed_ : zeros_).data(),
                                            arguments.y1_bar,   arguments.carried};
  const std::array<double*, 2> outputs{y0_bar, k0_bar};
  stages_.run({arguments.lanes, inputs.data(), outputs.data()});
}

}  // namespace costate::detail
