// Every generated function has the arguments (t, y, own, p, extra, out). `own` is the member's own parameters
// and then its constants; `extra` is data or a cotangent. Those that pull back also add to the warp's `sums`.
#include "sensitivity/ensemble_source.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "sensitivity/ensemble_sums.hpp"
#include "sensitivity/tangents.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/random.hpp"
#include "src/runtime/function_text.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// Beyond these a thread runs out of registers, or its code takes too long to compile.
constexpr std::size_t most_states = 32, most_width = 100, most_parameters = 2048, most_operations = 6000,
                      most_entries = 128;
/// A right-hand side with more operations is not repeated for each stage, and its stages are taped.
constexpr std::size_t most_unrolled_operations = 160;
constexpr std::size_t most_argument_bytes = 2048;

void limit(std::string_view what, std::size_t count, std::size_t most) {
  if (count > most)
    throw TooLarge(fmt::format("the model is too large for one thread: it has {} {}, and a thread takes {}",
                               count, what, most));
}

class ModelText {
 public:
  ModelText(const Simulator& simulator, KernelJob job)
      : simulator_(simulator),
        system_(simulator.system),
        options_(simulator.options),
        graph_(*system_.graph),
        job_(job),
        rows_(std::max(system_.symbols->states, system_.integral_row + 1)),
        data_(system_.data),
        observed_(system_.observed) {
    for (std::size_t i = 0; i < system_.state.size(); ++i) {
      const bool moves = rows_of(y_) < rows_;
      (moves ? y_ : own_).push_back(system_.state[i]);
      if (moves) rhs_.push_back(system_.rhs[i]);
      if (moves) initial_.push_back(system_.initial[i]);
    }
    if (job == KernelJob::pullback) score_by_cotangents();
    plan_.precision = options_.ensemble.devices.empty() ? Precision::f64 : options_.ensemble.precision;
    plan_.rows = rows_;
    plan_.parameters = simulator.workspace.values().size();
    limit("states", rows_, most_states);
    limit("parameters", plan_.parameters, most_parameters);
    limit("values for each member", rows_of(own_) + system_.context_rows + rows_of(data_), most_entries);
    const Effort effort = effort_of(graph_, joined(joined(rhs_, initial_), {observed_}));
    limit("operations", effort.operations, most_operations);
    limit("entries in one array", effort.largest_array, most_entries);
  }

  KernelPlan write() {
    if (reverses() && options_.probe && options_.step == 0) add_probe();
    if (differentiates() && !reverses()) add_directions();
    write_loads();
    write_solve();
    write_scores();
    if (reverses()) write_pullbacks();
    write_store();
    finish();
    return std::move(plan_);
  }

 private:
  /// A tangent of the state, with the tangents of the leaves that it belongs to.
  struct Direction {
    Exprs state, leaves, seeds;
    Exprs given;  ///< Of the given state.
    Expr size;    ///< Of a change that matters.
  };

  /// A matrix of the gradient that the warp sums.
  struct Tile {
    std::size_t offset;
    int rows, columns;
    bool operator==(const Tile&) const = default;
  };

  bool scores() const { return job_ >= KernelJob::loss; }
  bool differentiates() const { return job_ != KernelJob::solve && job_ != KernelJob::loss; }
  bool reverses() const {
    return scores() && differentiates() && options_.sensitivity == Sensitivity::discrete;
  }
  bool by_initial() const { return differentiates() && options_.by_initial; }
  int width() const { return rows_ * (1 + static_cast<int>(directions_.size())); }

  Exprs inputs_like(const Exprs& leaves) {
    Exprs inputs;
    for (const Expr& leaf : leaves) inputs.push_back(graph_.input(leaf.shape()));
    return inputs;
  }

  void score_by_cotangents() {
    data_ = inputs_like(y_);
    for (std::size_t i = 0; i < y_.size(); ++i) observed_ += sum(data_[i] * y_[i]);
  }

  /// Values shaped like `leaves`, from their numbers in a row.
  Exprs filled(const Exprs& leaves, const std::function<double(int)>& number) {
    Exprs values;
    int row = 0;
    for (const Expr& leaf : leaves) {
      std::vector<double> entries(leaf.size());
      for (double& entry : entries) entry = number(row++);
      values.push_back(graph_.table(std::move(entries), type_of(leaf)));
    }
    return values;
  }

  void add_probe() {
    const Seeds seeds = probe_seeds(system_, options_.seed);
    Random random(options_.seed, "initial");
    Direction probe{
        inputs_like(y_), own_, {}, filled(y_, [&](int) { return by_initial() ? random.near_one() : 0; }), 1};
    probe.seeds = filled(own_, [&](int) { return random.near_one(); });
    for (std::size_t i = 0; i < y_.size(); ++i) probe.given[i] *= max(abs(initial_[i]), 1);
    for (std::size_t i = 0; i < own_.size(); ++i) probe.seeds[i] *= max(abs(own_[i]), 1);
    for (const System::Trainable& parameter : seeds.parameters) probe.leaves.push_back(parameter.leaf);
    probe.seeds = joined(probe.seeds, seeds.tangents);
    directions_.push_back(probe);
    probes_ = true;
  }

  void add_directions() {
    shared_ = shared_directions(system_);
    const int first = simulator_.first_differentiated_row();
    limit("states times forward sensitivities", rows_ * (1 + shared_.size() + system_.rows - first),
          most_width);
    const auto one_hot = [&](const Exprs& leaves, int at) {
      return filled(leaves, [&](int row) { return row == at ? 1 : 0; });
    };
    const auto add = [&](const Expr& leaf, int entry, double scale) {
      directions_.push_back({inputs_like(y_),
                             {leaf},
                             one_hot({leaf}, entry),
                             one_hot(y_, -1),
                             scale > 0 ? scale : max(abs(leaf[entry]), 1)});
    };
    for (const System::Trainable& parameter : system_.trainable) {
      for (int entry = 0; entry < parameter.leaf.size(); ++entry) add(parameter.leaf, entry, parameter.scale);
    }
    for (int row = first; row < rows_; ++row)
      directions_.push_back({inputs_like(y_), {}, {}, one_hot(y_, row), 1});
    for (const Expr& leaf : own_) {
      for (int entry = 0; entry < leaf.size(); ++entry) add(leaf, entry, 0);
    }
  }

  /// Starts a function, with the state and its tangents in y.
  FunctionText open(const Exprs& extra) const {
    FunctionText text(graph_);
    Exprs state = y_;
    for (const Direction& direction : directions_) state = joined(state, direction.state);
    text.bind(std::span(&system_.time, 1), "time");
    text.bind(state, "y");
    text.bind(joined(own_, system_.context), "own");
    text.bind(extra, "extra");
    return text;
  }

  void close(std::string_view name, const FunctionText& text, std::string_view more_arguments = "") {
    body_ += fmt::format(
        "  template <bool Compact = false>\n  static COSTATE_PORTABLE void {}(T t, const T* y, const T* own, "
        "const T* p, const T* extra, T* "
        "out{}) {{\n    const T time[] = {{t}};\n{}  }}\n",
        name, more_arguments, text.text());
  }

  void function(std::string_view name, const Exprs& outputs, const Exprs& extra = {}) {
    FunctionText text = open(extra);
    text.store(outputs, "out");
    close(name, text);
  }

  Exprs with_tangents(const Exprs& values, Exprs Direction::*state = &Direction::state) const {
    Exprs all = values;
    for (const Direction& direction : directions_) {
      all = joined(all, jvp(values, joined(y_, direction.leaves), joined(direction.*state, direction.seeds)));
    }
    return all;
  }

  void write_loads() {
    std::string member, data;
    const auto load = [](std::string_view to, int row, int size, std::size_t column) {
      return fmt::format(
          "    COSTATE_ENTRIES(i, {}) {}[{} + i] = static_cast<const T*>(columns[{}].data)[at * "
          "columns[{}].stride + i];\n",
          size, to, row, column, column);
    };
    plan_.columns.resize(system_.columns.size());
    for (const Symbols::Entry& entry : system_.symbols->entries) {
      if (entry.column < 0) continue;
      using Kind = Symbols::Kind;
      const int size = entry.symbol.size(),
                row = entry.row + (entry.kind == Kind::own_parameter  ? -rows_
                                   : entry.kind == Kind::own_constant ? rows_of(own_)
                                                                      : 0);
      const bool is_data = entry.kind == Kind::data;
      plan_.columns[entry.column] = {static_cast<std::size_t>(size), is_data};
      if (!is_data) member += load(entry.kind == Kind::state ? "given" : "own", row, size, entry.column);
      if (is_data && job_ != KernelJob::pullback) data += load("data", row, size, entry.column);
    }
    if (job_ == KernelJob::pullback) {
      data = load("data", 0, rows_, plan_.columns.size());
      plan_.columns.push_back({plan_.rows, true});
    }
    body_ += fmt::format(
        "  static COSTATE_PORTABLE void load_member(const Column* columns, long long at, T* given, T* own) "
        "{{\n{}  }}\n"
        "  static COSTATE_PORTABLE void load_data(const Column* columns, long long at, T* data) {{\n{}  }}\n",
        member, data);
  }

  void write_solve() {
    const Exprs rates = with_tangents(rhs_);
    const std::size_t operations = effort_of(graph_, rates).operations;
    limit("operations with its tangents", operations, 3 * most_operations);
    rolled_ = operations > most_unrolled_operations;

    function("rhs", rates);
    function("initial", with_tangents(initial_, &Direction::given));
    Exprs factors{typed_like(1, system_.time)};
    for (const Direction& direction : directions_)
      factors.push_back(typed_like(1 / direction.size, system_.time));
    function("tolerances", factors);
  }

  void write_scores() {
    if (!scores()) return;
    function("score", probes_ ? Exprs{observed_} : with_tangents({observed_}), data_);
    const Exprs slope = inputs_like(y_);
    function("drift",
             by_initial() ? jvp({&observed_, 1}, joined(y_, {system_.time}), joined(slope, {1})) : Exprs{},
             joined(data_, slope));
  }

  void write_pullbacks() {
    const Exprs bar = inputs_like(y_), weight{graph_.input()};
    pullback("pull_rhs", rhs_, bar, bar);
    pullback("pull_score", {observed_}, weight, joined(data_, weight));
    pullback("pull_initial", initial_, bar, bar);
  }

  void pullback(std::string_view name, const Exprs& values, const Exprs& cotangents, const Exprs& extra) {
    FunctionText text = open(extra);
    const std::vector<ParameterCotangent> gradients = system_.parameter_cotangents(values, cotangents);
    for (auto gradient = gradients.rbegin(); gradient != gradients.rend(); ++gradient) {
      for (const Term& term : terms_of(gradient->cotangent))
        add_term(text, node_of(gradient->leaf).offset, term);
    }
    text.store(vjp(values, joined(y_, own_), cotangents), "out");
    close(name, text, ", const Warp& warp, T* sums");
  }

  void add_term(FunctionText& text, std::size_t offset, const Term& term) {
    const Tile tile = term.is_product ? Tile{offset, term.left.shape().columns, term.right.shape().columns}
                                      : Tile{offset, term.left.size(), 1};
    limit("entries in one array", std::max(tile.rows, tile.columns), most_entries);
    if (std::ranges::find(tiles_, tile) == tiles_.end()) tiles_.push_back(tile);
    if (tile.rows * tile.columns > ensemble::most_private_entries)
      scratch_ = std::max(scratch_, (tile.rows + tile.columns) * ensemble::scratch_stride);
    const std::string left = text.pointer_to(term.left),
                      right = term.is_product ? text.pointer_to(term.right) : "";
    for (int k = 0; k < term.left.size() / tile.rows; ++k) {
      text.line(fmt::format("add_outer<{}, {}, {}>(warp, {} + {}, {} + {}, sums + tile{});", tile.rows,
                            tile.columns, term.is_product, left, k * tile.rows,
                            term.is_product ? right : left, k * tile.columns,
                            std::ranges::find(tiles_, tile) - tiles_.begin()));
    }
  }

  void write_store() {
    for (std::size_t j = 0; scores() && j < shared_.size(); ++j) tiles_.push_back({shared_[j], 1, 1});
    std::string stores;
    body_ += "  static constexpr int tile0 = 0;\n";
    for (std::size_t i = 0; i < tiles_.size(); ++i) {
      const auto [offset, rows, columns] = tiles_[i];
      body_ += fmt::format("  static constexpr int tile{} = tile{} + Tiling({}, {}).size();\n", i + 1, i,
                           rows, columns);
      stores += fmt::format("    store_outer<{}, {}>(warp, sums + tile{}, gradient + {});\n", rows, columns,
                            i, offset);
    }
    body_ += fmt::format(
        "  static constexpr int sums = tile{};\n  static COSTATE_PORTABLE void store(const Warp& warp, const "
        "T* sums, double* gradient) {{\n{}  }}\n",
        tiles_.size(), stores);
  }

  void finish() {
    const Tableau& method = *system_.stepping.method;
    const std::size_t bytes = bytes_of(plan_.precision), directions = probes_ ? 0 : directions_.size();
    const int kept_stages = rolled_ ? method.stages : 0;
    const bool has_gradient = scores() && differentiates();
    plan_.parameters_in_argument = plan_.parameters * bytes <= most_argument_bytes ? plan_.parameters : 0;
    plan_.states = scores() ? 0 : rows_;
    plan_.tangents = plan_.states * (directions + (by_initial() ? 2 : 0));
    plan_.given_rows = has_gradient && simulator_.first_differentiated_row() < system_.rows
                           ? system_.rows + (by_initial() ? 2 : 0)
                           : 0;
    plan_.sum_columns = ensemble::totals + (has_gradient ? plan_.parameters : 0);
    plan_.shared_bytes =
        (ensemble::block_threads / 32 * scratch_ + plan_.parameters - plan_.parameters_in_argument) * bytes;
    plan_.probes = probes_;
    if (reverses()) {
      plan_.tape_bytes =
          round_up(options_.ensemble.tape_steps * (8 + (kept_stages + 1) * rows_ * bytes), 8) +
          ensemble::checkpoint_slots * ensemble::checkpoint_bytes(width(), static_cast<int>(bytes));
    }

    std::string facts;
    const auto fact = [&](std::string_view name, auto value) {
      facts += fmt::format("  static constexpr auto {} = {};\n", name, value);
    };
    fact("order", method.order);
    fact("last", method.last);
    fact("stages", method.stages);
    fact("terms", method.terms);
    fact("kept_stages", kept_stages);
    fact("fixed", options_.step > 0);
    fact("one_sided", simulator_.switches.any_in_time());
    fact("rows", rows_);
    fact("width", width());
    fact("integral_row", system_.integral_row);
    fact("own_parameters", rows_of(own_));
    fact("own", rows_of(own_) + system_.context_rows);
    fact("data", rows_of(data_));
    fact("columns", plan_.columns.size());
    fact("parameters", plan_.parameters);
    fact("parameters_in_argument", plan_.parameters_in_argument);
    fact("scores", scores());
    fact("differentiates", differentiates());
    fact("reverses", reverses());
    fact("probes", probes_);
    fact("by_initial", by_initial());
    fact("directions", directions);
    fact("shared_directions", shared_.size());
    fact("first_given_row", simulator_.first_differentiated_row());
    fact("cooperates", scratch_ > 0);
    fact("scratch", scratch_);
    fact("sum_columns", plan_.sum_columns);
    plan_.source = fmt::format(R"(#define COSTATE_{}
#include "sensitivity/ensemble_kernel.hpp"
#include "src/runtime/function_parts.hpp"
using namespace costate::detail;
using namespace costate::detail::ensemble;
COSTATE_CONSTANT constexpr Tableau tableau = {}();
struct Model {{
  using T = {};
  static COSTATE_PORTABLE const Tableau& method() {{ return tableau; }}
{}{}}};
#if defined(__CUDA_ARCH__)
extern "C" __global__ void __launch_bounds__(block_threads, 1) members(const __grid_constant__ Arguments<Model> arguments) {{ run_thread(arguments); }}
#else
extern "C" [[gnu::visibility("default")]] void run_row(const Arguments<Model>* arguments, long long row) {{ run_members(*arguments, row); }}
#endif
)",
                               rolled_ ? "ROLLED" : "UNROLLED", name(options_.method),
                               bytes == 4 ? "float" : "double", facts, body_);
  }

  const Simulator& simulator_;
  const System& system_;
  const Options& options_;
  Graph& graph_;
  KernelJob job_;
  int rows_;
  Exprs y_, own_, data_, rhs_, initial_;
  Expr observed_;

  std::vector<Direction> directions_;
  std::vector<std::size_t> shared_;
  std::vector<Tile> tiles_;
  bool probes_ = false, rolled_ = false;
  int scratch_ = 0;
  std::string body_;
  KernelPlan plan_;
};

}  // namespace

KernelPlan plan_kernel(const Simulator& simulator, KernelJob job) {
  return ModelText(simulator, job).write();
}

std::vector<std::size_t> shared_directions(const System& system) {
  std::vector<std::size_t> entries;
  for (const System::Trainable& parameter : system.trainable) {
    for (int entry = 0; entry < parameter.leaf.size(); ++entry)
      entries.push_back(node_of(parameter.leaf).offset + entry);
  }
  return entries;
}

}  // namespace costate::detail
