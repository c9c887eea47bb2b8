#include "src/engine/ensemble/source.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "solvers/drivers/kernel/events.hpp"
#include "solvers/methods/methods.hpp"
#include "src/backend/cuda/function_text.hpp"
#include "src/backend/cuda/warp_sums.hpp"
#include "src/engine/ensemble/sparse_lu.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

using Exprs = KernelEquations::Exprs;
using Direction = KernelEquations::Direction;

/// A right-hand side with more operations is not repeated for each stage, and its stages are taped. That
/// takes the stages out of the registers, which costs up to four times unless a network dominates.
constexpr std::size_t most_unrolled_operations = 160, most_unrolled_plain_operations = 700;
constexpr int most_unrolled_implicit_width = 16;
constexpr std::size_t most_argument_bytes = 2048, most_parameters_in_shared = 2048;
/// A wider state lies in memory anyway, so the loops over it need not be unrolled.
constexpr int most_unrolled_width = 64;
/// Newton's matrix is kept by its pattern from the first size on, and must be beyond the second.
constexpr int least_sparse_states = 7, most_dense_states = 32;
/// The way back keeps its factors through a step if new ones cost more than so many refinements.
constexpr std::size_t refinements_for_a_stage = 4;

struct Facts : StepFacts, ensemble::KernelFacts {};

std::string declarations_of(const Facts& facts) {
  std::string text;
#define COSTATE_DECLARE(type, name) \
  text += fmt::format("  static constexpr " #type " " #name " = {};\n", facts.name);
  COSTATE_STEP_FACTS(COSTATE_DECLARE)
  COSTATE_KERNEL_FACTS(COSTATE_DECLARE)
#undef COSTATE_DECLARE
  return text;
}

class ModelText {
 public:
  /// With `takes_over`, it is the kernel for the members that the automatic method found stiff.
  ModelText(const PreparedModel& prepared, Job job, Sensitivity sensitivity, bool takes_over,
            std::size_t tape_room)
      : prepared_(prepared),
        system_(prepared.system),
        options_(prepared.options),
        model_(prepared, job, sensitivity),
        sensitivity_(sensitivity),
        takes_over_(takes_over),
        tape_room_(tape_room),
        method_(takes_over ? Method::esdirk : system_.stepping.first_method()) {
    if (method_ == Method::esdirk && suits_rosenbrock()) method_ = Method::rosenbrock;
    plan_.method = method_;
    plan_.precision = options_.ensemble.precision;
    plan_.parameters = prepared.workspace.values().size();
    plan_.rows = model_.rows;
  }

  KernelPlan write() {
    write_loads();
    write_solve();
    write_step_control();
    if (implicit()) write_jacobian();
    if (system_.has_constraints()) write_constraints();
    if (system_.events.any()) write_events();
    write_scores();
    if (model_.reverses) write_pullbacks();
    write_store();
    finish();
    return std::move(plan_);
  }

 private:
  /// A matrix of the gradient that the warp sums.
  struct Tile {
    std::size_t offset;
    int rows, columns;
    bool operator==(const Tile&) const = default;
  };

  /// It gains on esdirk while its further stages stay in the registers. It needs the exact Jacobian of all
  /// that moves, which for a tangent or an adjoint would take second derivatives. Its large coefficients
  /// cancel too far for float, and a guard needs a slope that stiffness has not magnified.
  bool suits_rosenbrock() const {
    const bool is_wanted =
        options_.method == Method::rosenbrock ||
        (options_.method == Method::automatic && model_.rows <= most_unrolled_implicit_width);
    return is_wanted && !model_.differentiates && options_.fixed_step == 0 &&
           options_.ensemble.precision == Precision::f64 && system_.live_rows == system_.coupled_rows &&
           !system_.has_constraints() && !system_.has_roots() && system_.events.guards.empty();
  }
  bool implicit() const { return method_ == Method::esdirk || method_ == Method::rosenbrock; }
  bool detects_stiffness() const {
    return system_.stepping.kind == Method::automatic && options_.fixed_step == 0 && !takes_over_;
  }

  /// Starts a function, with the state and its tangents in y.
  FunctionText open(const Exprs& extra, bool in_warp = false) {
    FunctionText text(model_.graph, in_warp && !implicit() ? &packed_ : nullptr);
    Exprs state = model_.y;
    for (const Direction& direction : model_.directions)
      state = joined(state, model_.stepped(direction.of_state.state()));
    text.bind(std::span(&system_.time, 1), "time");
    text.bind(state, "y");
    text.bind(joined(joined(model_.own, system_.context), model_.sizes), "own");
    text.bind(extra, "extra");
    return text;
  }

  void close(std::string_view name, const FunctionText& text, bool pulls) {
    body_ += fmt::format(
        "  template <bool Compact = false>\n"
        "  static COSTATE_PORTABLE void {}(T t, const T* y, const T* own, const T* p, const T* extra, T* "
        "out{}) {{\n"
        "    const T time[] = {{t}};\n{}  }}\n",
        name, pulls ? ", const Warp& warp, T* sums" : "", text.text());
  }

  void function(std::string_view name, const Exprs& outputs, const Exprs& extra = {}) {
    FunctionText text = open(extra);
    text.store(outputs, "out");
    close(name, text, false);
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
                row = entry.row + (entry.kind == Kind::own_parameter  ? -model_.rows
                                   : entry.kind == Kind::own_constant ? rows_of(model_.own)
                                                                      : 0);
      const bool is_data = entry.kind == Kind::data;
      plan_.columns[entry.column] = {static_cast<std::size_t>(size),
                                     is_data ? KernelPlan::Per::datum : KernelPlan::Per::member};
      if (!is_data) member += load(entry.kind == Kind::state ? "given" : "own", row, size, entry.column);
      if (is_data && model_.job != Job::pullback) data += load("data", row, size, entry.column);
    }
    if (model_.job == Job::pullback) {
      data = load("data", 0, rows_of(model_.states), plan_.columns.size());
      plan_.columns.push_back({static_cast<std::size_t>(rows_of(model_.states)), KernelPlan::Per::output});
    }
    body_ += fmt::format(
        "  static COSTATE_PORTABLE void load_member(const Column* columns, long long at, T* given, T* own) "
        "{{\n{}  }}\n"
        "  static COSTATE_PORTABLE void load_data(const Column* columns, long long at, T* data) {{\n{}  }}\n",
        member, data);
  }

  void write_solve() {
    const Exprs rates = model_.with_tangents(model_.rhs);
    const Effort effort = effort_of(model_.graph, rates);
    limit_thread("operations with its tangents", effort.statements, 3 * most_kernel_operations);
    operations_ = effort.operations;
    const bool is_plain = !implicit() && !effort.multiplies_matrices;
    rolled_ = effort.operations > (is_plain ? most_unrolled_plain_operations : most_unrolled_operations) ||
              model_.width() > (implicit() ? most_unrolled_implicit_width : most_unrolled_width);

    function("rhs", rates);
    FunctionText in_warp = open({}, true);
    in_warp.store(rates, "out");
    multiplies_in_warps_ = !packed_.sources.empty();
    if (multiplies_in_warps_) close("rhs_in_warp", in_warp, true);
    rolled_ = rolled_ || multiplies_in_warps_;  // The way back then evaluates no stage again.
    function("initial", model_.with_tangents(model_.initial, &Direction::of_given));
    Exprs factors{typed_like(1, system_.time)};
    for (const Direction& direction : model_.directions)
      factors.push_back(typed_like(1 / direction.size, system_.time));
    function("tolerances", factors);
  }

  int scales() const { return static_cast<int>(system_.scales.groups.size()); }

  /// A function of a number that has these values.
  template <class Value>
  void lookup(std::string_view type, std::string_view name, const std::vector<Value>& values) {
    body_ += fmt::format("  static COSTATE_PORTABLE {} {}(int i) {{ return ", type, name);
    for (std::size_t i = 0; i < values.size(); ++i)
      body_ += fmt::format("i == {} ? {}{{{}}} : ", i, type, values[i]);
    body_ += fmt::format("{}{{}}; }}\n", type);
  }

  void write_step_control() {
    if (!model_.sizes.empty()) function("find_sizes", model_.size_values, {system_.sizes.end});
    if (const FeatureEquations& features = system_.features; features.any()) {
      function("survey", features.survey, features.inputs);
      function("hidden", features.hidden, features.inputs);
    }
    std::vector<std::string> groups;
    std::vector<std::size_t> group_of_row;
    for (const auto& [first, count, depth, in_loop, is_algebraic, is_tangent] : system_.scales.groups) {
      group_of_row.resize(first + count, groups.size());
      groups.push_back(fmt::format("{}, {}, Depth({}), {}, {}, {}", first, count, static_cast<int>(depth),
                                   in_loop, is_algebraic, is_tangent));
    }
    lookup("ScaleGroup", "group", groups);
    lookup("int", "group_of", group_of_row);
    if (scales() > 0) function("rounding", system_.scales.rounding);
  }

  /// Fixed steps cannot be shortened where a pivot is too small, and a constraint may have none on the
  /// diagonal.
  bool write_sparse_jacobian(const Exprs& rates) {
    if (rows_of(rates) < least_sparse_states || options_.fixed_step > 0 || system_.has_constraints())
      return false;
    const std::optional<Pattern> pattern = jacobian_pattern(rates, model_.coupled);
    if (!pattern) return false;
    const SparseLu lu(pattern->with_diagonal());
    Exprs products;
    for (int colour = 0; colour < lu.colours().columns(); ++colour)
      products = joined(
          products, jvp(rates, model_.coupled, model_.ones_in(model_.coupled, lu.colours().column(colour))));
    if (lu.operations() > most_kernel_operations ||
        effort_of(model_.graph, products).statements > 3 * most_kernel_operations)
      return false;
    function("jacobian", products);
    body_ += lu.text();
    sparse_entries_ = lu.entries();
    colours_ = lu.colours().columns();
    factor_operations_ = lu.operations() + effort_of(model_.graph, products).operations;
    return true;
  }

  /// Column after column; or where that is too much code, the product with a vector.
  void write_dense_jacobian(const Exprs& rates) {
    limit_thread("stiff states that are all coupled", rows_of(rates), most_dense_states);
    Exprs columns;
    for (int column = 0; column < rows_of(model_.coupled); ++column)
      columns = joined(columns, jvp(rates, model_.coupled, model_.one_hot(model_.coupled, column)));
    const std::size_t n = rows_of(rates), operations = effort_of(model_.graph, columns).operations;
    whole_jacobian_ = operations <= most_kernel_operations;
    factor_operations_ = operations + 2 * n * n * n / 3;
    const Exprs direction = model_.inputs_like(model_.coupled);
    function("jacobian", whole_jacobian_ ? columns : jvp(rates, model_.coupled, direction), direction);
  }

  void write_refinement(const Exprs& rates) {
    const Exprs bar = model_.inputs_like(model_.coupled), product = vjp(rates, model_.coupled, bar);
    const std::size_t n = rows_of(rates), entries = sparse_entries_ > 0 ? sparse_entries_ : n * n;
    refines_ = options_.fixed_step == 0 && options_.ensemble.precision == Precision::f64 &&
               factor_operations_ >
                   refinements_for_a_stage * (2 * entries + effort_of(model_.graph, product).operations);
    if (refines_) function("pull_states", product, bar);
  }

  void write_jacobian() {
    const Exprs rates(model_.residual.begin(), model_.residual.begin() + std::ssize(model_.coupled));
    if (!write_sparse_jacobian(rates)) write_dense_jacobian(rates);
    if (method_ == Method::rosenbrock) function("by_time", jvp(model_.rhs, {&system_.time, 1}, Exprs{1}));
    if (!model_.reverses) return;
    write_refinement(rates);
    if (system_.integral_row < 0) return;
    const Exprs weight{model_.graph.input()};
    function("pull_integrand", vjp({&model_.rhs[model_.coupled.size()], 1}, model_.coupled, weight), weight);
  }

  void write_constraints() {
    function("residual", model_.with_tangents(model_.residual));
    std::vector<int> marks(model_.rows);
    for (const int row : system_.stepping.algebraic_rows) marks[row] = 1;
    lookup("bool", "is_algebraic", marks);
  }

  void write_events() {
    const EventEquations& events = system_.events;
    function("guard_values", events.guards);
    function("guard_slopes", events.slopes, events.before);
    function("guard_noises", events.noises, events.before);
    function("act", model_.stepped(events.act), events.cue);
    const Exprs jumps = model_.with_tangents(model_.stepped(events.jump));
    function("jump_tangents", {jumps.begin() + std::ssize(model_.y), jumps.end()}, events.jump_inputs());
    lookup("int", "direction", events.directions);
  }

  void write_scores() {
    if (!model_.scores) return;
    const Exprs extra = joined(model_.data, system_.marks), slope = model_.inputs_like(model_.y);
    function("score", model_.probes ? Exprs{model_.observed} : model_.with_tangents({model_.observed}),
             extra);
    function("drift",
             model_.by_initial
                 ? jvp({&model_.observed, 1}, joined(model_.y, {system_.time}), joined(slope, {1}))
                 : Exprs{},
             joined(extra, slope));
  }

  void write_pullbacks() {
    const Exprs bar = model_.inputs_like(model_.y);
    pullback("pull_rhs", model_.rhs, bar, bar);
    if (system_.has_constraints()) pullback("pull_residual", model_.residual, bar, bar);
    pullback("pull_score", {model_.observed}, {typed_like(1, model_.observed)},
             joined(model_.data, system_.marks));
    pullback("pull_initial", model_.initial, bar, bar);
    if (system_.events.any())
      pullback("pull_jump", model_.stepped(system_.events.jump), bar,
               joined(system_.events.jump_inputs(), bar));
  }

  void pullback(std::string_view name, const Exprs& values, const Exprs& cotangents, const Exprs& extra) {
    FunctionText text = open(extra, multiplies_in_warps_);
    const std::vector<ParameterCotangent> gradients = system_.parameter_cotangents(values, cotangents);
    for (auto gradient = gradients.rbegin(); gradient != gradients.rend(); ++gradient) {
      for (const Term& term : terms_of(gradient->cotangent))
        add_term(text, node_of(gradient->leaf).offset, term);
    }
    text.store(vjp(values, joined(model_.y, model_.own), cotangents), "out");
    close(name, text, true);
  }

  void add_term(FunctionText& text, std::size_t offset, const Term& term) {
    const Tile tile = term.is_product ? Tile{offset, term.left.shape().columns, term.right.shape().columns}
                                      : Tile{offset, term.left.size(), 1};
    limit_thread("entries in one array", std::max(tile.rows, tile.columns), most_kernel_entries);
    if (std::ranges::find(tiles_, tile) == tiles_.end()) tiles_.push_back(tile);
    scratch_ = std::max(scratch_, scratch_for_outer(tile.rows, tile.columns));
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
    for (std::size_t j = 0; model_.scores && j < model_.shared.size(); ++j)
      tiles_.push_back({model_.shared[j], 1, 1});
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

  /// What a slot of the tape holds: a step with some of its stages, or a jump.
  struct Slot {
    int kept_stages, times, numbers;
  };

  Slot slot_of(const Tableau& method) const {
    const bool is_implicit = method.diagonal != 0, events = system_.events.any();
    const int kept = rolled_ || is_implicit ? method.stages : 0;
    return {
        kept,
        events        ? ensemble::slot_times
        : is_implicit ? 2
                      : 1,
        std::max((1 + kept) * model_.rows, events ? model_.rows + rows_of(system_.events.jump_inputs()) : 0)};
  }

  /// A kernel that takes over shares the first one's memory.
  void plan_tape() {
    const std::size_t bytes = bytes_of(plan_.precision);
    const auto size = [&](const Slot& slot) { return 8 * slot.times + slot.numbers * bytes; };
    const std::size_t own = size(slot_of(*tableau_of(method_)));
    const std::size_t least = size(slot_of(*tableau_of(detects_stiffness() ? Method::esdirk : method_)));
    if (!takes_over_) tape_room_ = std::max(own * options_.ensemble.tape_steps, least);
    plan_.tape_steps = static_cast<int>(tape_room_ / own);
    const int guards = system_.events.guard_count();
    plan_.tape_bytes =
        round_up(tape_room_, 8) +
        ensemble::checkpoint_slots *
            (ensemble::checkpoint_bytes(model_.width(), static_cast<int>(bytes), scales()) +
             (system_.events.any() ? ensemble::event_memory_bytes(system_.live_rows, guards) : 0));
  }

  void finish() {
    const std::size_t bytes = bytes_of(plan_.precision);
    const bool has_gradient = model_.scores && model_.differentiates;
    plan_.parameters_in_argument = plan_.parameters * bytes <= most_argument_bytes ? plan_.parameters : 0;
    plan_.states = model_.scores ? 0 : prepared_.written_rows();
    plan_.tangents = plan_.states * (forward_directions() + (model_.by_initial ? 2 : 0));
    plan_.given_rows = has_gradient && !prepared_.differentiated_rows().empty()
                           ? system_.rows + (model_.by_initial ? 2 : 0)
                           : 0;
    plan_.sum_columns = ensemble::totals + (has_gradient ? plan_.parameters : 0);
    plan_.packed = packed_.sources;
    scratch_ = std::max(scratch_, packed_.scratch);
    plan_.shared_bytes = (ensemble::block_threads / 32 * scratch_ + parameters_in_shared()) * bytes;
    plan_.probes = model_.probes;
    plan_.skips_beyond_stop = options_.skip_beyond_stop;
    if (model_.reverses) plan_tape();
    if (detects_stiffness()) {
      plan_.stiff_method = suits_rosenbrock() ? Method::rosenbrock : Method::esdirk;
      plan_.takeover = [&prepared = prepared_, job = model_.job, sensitivity = sensitivity_,
                        room = tape_room_] {
        return ModelText(prepared, job, sensitivity, true, room).write();
      };
    }

    plan_.source = fmt::format(R"(#define COSTATE_{}
#include "sensitivity/kernel/job.hpp"
#include "src/backend/cuda/function_parts.hpp"
using namespace costate::detail;
using namespace costate::detail::ensemble;
COSTATE_CONSTANT constexpr auto tableau = {}();
struct Model : Functions<{}> {{
  using T = {};
  static COSTATE_PORTABLE const auto& method() {{ return tableau; }}
{}{}}};
#if defined(__CUDA_ARCH__)
extern "C" __global__ void __launch_bounds__(block_threads, {}) members(const __grid_constant__ Arguments<Model> arguments) {{ run_thread(arguments); }}
#endif
)",
                               model_.width() > most_unrolled_width ? "ROLLED\n#define COSTATE_WIDE"
                               : rolled_                            ? "ROLLED"
                                                                    : "UNROLLED",
                               tableau_name(method_, options_.fixed_step > 0), number_type(), number_type(),
                               declarations_of(facts()), body_, least_blocks());
  }

  /// The compiler takes all the registers that it may. A small explicit step does as well with two thirds of
  /// them, and then more blocks run at once.
  int least_blocks() const {
    constexpr std::size_t most_stage_bytes = 320, most_operations = 60;
    const Tableau& method = *tableau_of(method_);
    const int forward_entries = (method.last + 1) * model_.width();
    const int reverse_entries = model_.reverses ? 2 * method.stages * model_.rows : 0;
    const std::size_t stage_bytes = bytes_of(plan_.precision) * std::max(forward_entries, reverse_entries);
    const bool is_plain = !implicit() && !system_.events.any() && !system_.features.any() && scales() == 0;
    return is_plain && stage_bytes <= most_stage_bytes && operations_ <= most_operations ? 6 : 1;
  }

  std::size_t parameters_in_shared() const {
    return plan_.parameters <= most_parameters_in_shared ? plan_.parameters - plan_.parameters_in_argument
                                                         : 0;
  }

  std::string_view number_type() const { return plan_.precision == Precision::f32 ? "float" : "double"; }
  int forward_directions() const { return model_.probes ? 0 : static_cast<int>(model_.directions.size()); }

  Facts facts() const {
    const Tableau& method = *tableau_of(method_);
    const EventEquations& events = system_.events;
    const Slot slot = slot_of(method);
    const int first_step = first_step_row(system_), own_parameters = rows_of(model_.own);
    const auto count = [](std::size_t number) { return static_cast<int>(number); };
    return {{.states = system_.coupled_rows,
             .rows = model_.rows,
             .width = model_.width(),
             .fixed = options_.fixed_step > 0,
             .has_max_step = options_.max_step > 0,
             .detects_stiffness = detects_stiffness(),
             .probes = model_.probes,
             .probe_weight = system_.stepping.probe_weight},
            {.last = method.last,
             .stages = method.stages,
             .terms = method.terms,
             .implicit = implicit(),
             .rosenbrock = method_ == Method::rosenbrock,
             .has_constraints = system_.has_constraints(),
             .takes_over = takes_over_,
             .rolled = rolled_,
             .whole_jacobian = whole_jacobian_,
             .sparse_entries = sparse_entries_,
             .colours = colours_,
             .refines = refines_,
             .multiplies_in_warps = multiplies_in_warps_,
             .one_sided = system_.stepping.one_sided(),
             .scales = scales(),
             .scaled_rows = scales() > 0 ? events.first_input_row : 0,
             .has_features = system_.features.any(),
             .features_read_states = system_.features.reads_states,
             .first_step = first_step >= 0 ? own_parameters + first_step : -1,
             .has_events = events.any(),
             .timed = events.times_move,
             .curved = events.curved,
             .stops = events.first_stop < events.guard_count(),
             .live = system_.live_rows,
             .guards = events.guard_count(),
             .switches = events.switches,
             .first_stop = events.first_stop,
             .cue = count(events.cue.size()),
             .first_input_row = events.first_input_row,
             .input_rows = events.input_rows,
             .own = own_parameters + system_.context_rows + rows_of(model_.sizes),
             .own_parameters = own_parameters,
             .sizes = rows_of(model_.sizes),
             .data = rows_of(model_.data),
             .columns = count(plan_.columns.size()),
             .parameters = count(plan_.parameters),
             .parameters_in_argument = count(plan_.parameters_in_argument),
             .parameters_in_shared = count(parameters_in_shared()),
             .scores = model_.scores,
             .observes = system_.observes,
             .pulls_states = model_.job == Job::pullback,
             .written = count(plan_.states),
             .hides_beyond_stop = !prepared_.writes_all_rows,
             .differentiates = model_.differentiates,
             .by_initial = model_.by_initial,
             .directions = forward_directions(),
             .shared_directions = count(model_.shared.size()),
             .reverses = model_.reverses,
             .kept_stages = slot.kept_stages,
             .slot_times = slot.times,
             .slot_numbers = slot.numbers,
             .scratch = scratch_,
             .sum_columns = count(plan_.sum_columns)}};
  }

  const PreparedModel& prepared_;
  const System& system_;
  const Options& options_;
  const KernelEquations model_;
  Sensitivity sensitivity_;
  bool takes_over_;
  std::size_t tape_room_;  // For the slots of the tape.
  Method method_;

  std::vector<Tile> tiles_;
  bool rolled_ = false, whole_jacobian_ = false, multiplies_in_warps_ = false, refines_ = false;
  int scratch_ = 0, sparse_entries_ = 0, colours_ = 0;
  PackedWeights packed_{prepared_.workspace.values().size()};
  std::size_t operations_ = 0;         // Of the right-hand side with its tangents.
  std::size_t factor_operations_ = 0;  // Of the Jacobian and its factors.
  std::string body_;
  KernelPlan plan_;
};

}  // namespace

KernelPlan plan_kernel(const PreparedModel& prepared, Job job) {
  return ModelText(prepared, job, prepared.sensitivity, false, 0).write();
}

}  // namespace costate::detail
