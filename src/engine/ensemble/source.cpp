// Every generated function has the arguments (t, y, own, p, extra, out). `own` is the member's own parameters
// and then its constants; `extra` is data or a cotangent. Those that pull back also add to the warp's `sums`.
// A kernel that packs members has `rhs` and `pull_rhs` twice: for one member, and for a vector V of them.
#include "src/engine/ensemble/source.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "sensitivity/kernel/sums.hpp"
#include "solvers/drivers/kernel/events.hpp"
#include "solvers/methods/methods.hpp"
#include "src/backend/cuda/function_text.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

using Exprs = KernelEquations::Exprs;
using Direction = KernelEquations::Direction;

/// A right-hand side with more operations is not repeated for each stage, and its stages are taped. On a GPU
/// that takes the stages out of the registers, which costs up to four times unless a network dominates.
constexpr std::size_t most_unrolled_operations = 160, most_unrolled_plain_operations_on_gpu = 700;
constexpr std::size_t exponential_operations = 20;  // What one counts for on a CPU.
constexpr int most_unrolled_implicit_width = 16, most_taped_activations = 256;
constexpr std::size_t most_packed_parameters = 512, long_array = 16;
constexpr std::size_t most_argument_bytes = 2048, most_tape_bytes = std::size_t{32} << 20;

class ModelText {
 public:
  /// With `many`, it packs members into vectors where that pays. With `takes_over`, it is the kernel for the
  /// members that the automatic method found stiff.
  ModelText(const PreparedModel& prepared, KernelJob job, Sensitivity sensitivity, bool many, bool takes_over,
            std::size_t tape_room)
      : prepared_(prepared),
        system_(prepared.system),
        options_(prepared.options),
        model_(prepared, job, sensitivity),
        sensitivity_(sensitivity),
        takes_over_(takes_over),
        takeover_room_(tape_room),
        method_(takes_over                             ? Method::esdirk
                : options_.method == Method::automatic ? Method::tsit5
                                                       : options_.method),
        transposes_(prepared.workspace.values().size()) {
    plan_.precision = options_.ensemble.devices.empty() ? Precision::f64 : options_.ensemble.precision;
    plan_.parameters = prepared.workspace.values().size();
    packs_ = many && !implicit() && gains_by_packing();
    plan_.rows = model_.rows;
  }

  KernelPlan write() {
    if (packs_) body_ += "  using V = Simd<T>;\n";
    write_loads();
    write_solve();
    write_step_control();
    if (implicit()) write_jacobian();
    if (system_.events.any()) write_events();
    write_scores();
    if (model_.reverses) write_pullbacks();
    write_store();
    body_ += fmt::format("  static COSTATE_PORTABLE void transpose(T* p) {{\n{}  }}\n", transposes_.text());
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

  bool implicit() const { return method_ == Method::esdirk; }
  bool detects_stiffness() const {
    return options_.method == Method::automatic && options_.fixed_step == 0 && !takes_over_;
  }

  /// A wide network, or a model of long arrays, fills the vectors with one member. And a gradient of many
  /// parameters for each lane would not stay in the cache.
  bool gains_by_packing() const {
    const Effort effort = effort_of(model_.graph, model_.rhs);
    return plan_.parameters <= most_packed_parameters &&
           (effort.multiplies_matrices || effort.operations <= long_array * effort.arrays);
  }

  /// Starts a function, with the state and its tangents in y.
  FunctionText open(const Exprs& extra, bool in_lanes) {
    FunctionText text(model_.graph, transposes_, in_lanes);
    Exprs state = model_.y;
    for (const Direction& direction : model_.directions) state = joined(state, direction.state);
    text.bind(std::span(&system_.time, 1), "time");
    text.bind(state, "y");
    text.bind(joined(joined(model_.own, system_.context), model_.sizes), "own");
    text.bind(extra, "extra");
    return text;
  }

  void close(std::string_view name, const FunctionText& text, bool in_lanes, bool pulls) {
    const char* type = in_lanes ? "V" : "T";
    body_ += fmt::format(
        "  template <bool Compact = false>\n"
        "  static COSTATE_PORTABLE void {0}({1} t, const {1}* y, const {1}* own, const T* p, "
        "const {1}* extra, {1}* out{2}) {{\n"
        "    const {1} time[] = {{t}};\n{3}  }}\n",
        name, type, pulls ? fmt::format(", const Warp& warp, {}* sums", type) : "", text.text());
  }

  void function(std::string_view name, const Exprs& outputs, const Exprs& extra = {}, bool in_lanes = false) {
    FunctionText text = open(extra, in_lanes);
    text.store(outputs, "out");
    close(name, text, in_lanes, false);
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
      if (is_data && model_.job != KernelJob::pullback) data += load("data", row, size, entry.column);
    }
    if (model_.job == KernelJob::pullback) {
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
    limit_thread("operations with its tangents", effort.operations, 3 * most_kernel_operations);
    const bool on_gpu = has_gpu(options_.ensemble),
               plain_on_gpu = on_gpu && !implicit() && !effort.multiplies_matrices;
    rolled_ = effort.operations + (on_gpu ? 0 : exponential_operations * effort.exponentials) >
                  (plain_on_gpu ? most_unrolled_plain_operations_on_gpu : most_unrolled_operations) ||
              (packs_ && effort.multiplies_matrices) ||
              (implicit() && model_.width() > most_unrolled_implicit_width);
    if (rolled_ && model_.reverses && !implicit() && !packs_ && !on_gpu) choose_activations();

    function("rhs", joined(rates, activations_));
    if (packs_) function("rhs", rates, {}, true);
    function("initial", model_.with_tangents(model_.initial, &Direction::given));
    Exprs factors{typed_like(1, system_.time)};
    for (const Direction& direction : model_.directions)
      factors.push_back(typed_like(1 / direction.size, system_.time));
    function("tolerances", factors);
  }

  int scales() const { return system_.scales.groups.empty() ? 0 : system_.events.first_input_row; }

  /// A function of a number that has these values.
  void lookup(std::string_view type, std::string_view name, const std::vector<int>& values) {
    body_ += fmt::format("  static COSTATE_PORTABLE {} {}(int i) {{ return ", type, name);
    for (std::size_t i = 0; i < values.size(); ++i) body_ += fmt::format("i == {} ? {} : ", i, values[i]);
    body_ += "0; }\n";
  }

  void write_step_control() {
    if (!model_.sizes.empty()) function("find_sizes", model_.size_values, {system_.sizes.end});
    if (const FeatureEquations& features = system_.features; features.any()) {
      function("survey", features.survey, features.inputs);
      function("hidden", features.hidden, features.inputs);
    }
    std::vector<int> depths, loops;
    for (const ScaleEquations::Group& group : system_.scales.groups) {
      depths.insert(depths.end(), group.count, static_cast<int>(group.depth));
      loops.insert(loops.end(), group.count, group.in_loop ? 1 : 0);
    }
    lookup("int", "depth", depths);
    lookup("bool", "in_loop", loops);
    if (scales() > 0) function("rounding", system_.scales.rounding);
  }

  /// A CPU has the cache to tape what the pullback needs of a network, and so not to run it twice.
  void choose_activations() {
    const Exprs bar = model_.inputs_like(model_.y);
    Exprs pulled = vjp(model_.rhs, joined(model_.y, model_.own), bar);
    for (const ParameterCotangent& gradient : system_.parameter_cotangents(model_.rhs, bar))
      pulled.push_back(gradient.cotangent);
    activations_ = activations(model_.graph, model_.rhs, pulled);
    if (rows_of(activations_) > most_taped_activations) activations_.clear();
  }

  /// Column after column; or where that is too much code, the product with a vector.
  void write_jacobian() {
    const Exprs rates(model_.rhs.begin(), model_.rhs.begin() + std::ssize(model_.states));
    Exprs columns;
    for (int column = 0; column < rows_of(model_.states); ++column)
      columns = joined(columns, jvp(rates, model_.states, model_.one_hot(model_.states, column)));
    whole_jacobian_ = effort_of(model_.graph, columns).operations <= most_kernel_operations;
    const Exprs direction = model_.inputs_like(model_.states);
    function("jacobian", whole_jacobian_ ? columns : jvp(rates, model_.states, direction), direction);
    if (!model_.reverses || system_.integral_row < 0) return;
    const Exprs weight{model_.graph.input()};
    function("pull_integrand", vjp({&model_.rhs[model_.states.size()], 1}, model_.states, weight), weight);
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
    pullback("pull_rhs", model_.rhs, bar, joined(bar, activations_));
    if (packs_) pullback("pull_rhs", model_.rhs, bar, bar, true);
    pullback("pull_score", {model_.observed}, {typed_like(1, model_.observed)},
             joined(model_.data, system_.marks));
    pullback("pull_initial", model_.initial, bar, bar);
    if (system_.events.any())
      pullback("pull_jump", model_.stepped(system_.events.jump), bar,
               joined(system_.events.jump_inputs(), bar));
  }

  void pullback(std::string_view name, const Exprs& values, const Exprs& cotangents, const Exprs& extra,
                bool in_lanes = false) {
    FunctionText text = open(extra, in_lanes);
    const std::vector<ParameterCotangent> gradients = system_.parameter_cotangents(values, cotangents);
    for (auto gradient = gradients.rbegin(); gradient != gradients.rend(); ++gradient) {
      for (const Term& term : terms_of(gradient->cotangent))
        add_term(text, node_of(gradient->leaf).offset, term);
    }
    text.store(vjp(values, joined(model_.y, model_.own), cotangents), "out");
    close(name, text, in_lanes, true);
  }

  void add_term(FunctionText& text, std::size_t offset, const Term& term) {
    const Tile tile = term.is_product ? Tile{offset, term.left.shape().columns, term.right.shape().columns}
                                      : Tile{offset, term.left.size(), 1};
    limit_thread("entries in one array", std::max(tile.rows, tile.columns), most_kernel_entries);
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
    for (std::size_t j = 0; model_.scores && j < model_.shared.size(); ++j)
      tiles_.push_back({model_.shared[j], 1, 1});
    std::string stores;
    body_ += "  static constexpr int end0 = 0;\n";
    for (std::size_t i = 0; i < tiles_.size(); ++i) {
      const auto [offset, rows, columns] = tiles_[i];
      body_ += fmt::format(
          "  static constexpr int tile{0} = Tiling({2}, {3}).start(end{0});\n"
          "  static constexpr int end{1} = tile{0} + Tiling({2}, {3}).size();\n",
          i, i + 1, rows, columns);
      stores += fmt::format("    store_outer<{}, {}>(warp, sums + tile{}, gradient + {});\n", rows, columns,
                            i, offset);
    }
    body_ += fmt::format(
        "  static constexpr int sums = end{};\n  static COSTATE_PORTABLE void store(const Warp& warp, const "
        "T* sums, double* gradient) {{\n{}  }}\n",
        tiles_.size(), stores);
  }

  /// What a slot of the tape holds: a step with some of its stages, or a jump.
  struct Slot {
    int kept_stages, times, numbers;
  };

  Slot slot_of(const Tableau& method) const {
    const bool is_implicit = method.diagonal != 0, events = system_.events.any();
    const int kept = rolled_ || is_implicit || packs_ ? method.stages : 0;
    return {kept,
            events        ? ensemble::slot_times
            : is_implicit ? 2
                          : 1,
            std::max(model_.rows + kept * (model_.rows + (is_implicit ? 0 : rows_of(activations_))),
                     events ? model_.rows + rows_of(system_.events.jump_inputs()) : 0)};
  }

  /// A thread has a tape for each member that it holds at once. Outside an ensemble they share the memory
  /// budget. A kernel that takes over shares the first one's.
  void plan_tape() {
    const std::size_t bytes = bytes_of(plan_.precision);
    const auto size = [&](const Slot& slot) { return 8 * slot.times + slot.numbers * bytes; };
    const std::size_t own = size(slot_of(*tableau_of(method_)));
    const std::size_t tapes = packs_ ? ensemble::row_members : 1;
    std::size_t room = own * options_.ensemble.tape_steps;
    if (options_.ensemble.devices.empty()) {
      const std::size_t budget = std::min(options_.tape_bytes / 2, most_tape_bytes) / tapes;
      room = std::min(budget / own, 4 * system_.stepping.max_steps) * own;
    }
    room = takes_over_
               ? takeover_room_
               : std::max(room, size(slot_of(*tableau_of(detects_stiffness() ? Method::esdirk : method_))));
    plan_.tape_steps = static_cast<int>(room / own);
    takeover_room_ = tapes * room;
    const int guards = system_.events.guard_count();
    plan_.tape_bytes =
        tapes * (round_up(room, 8) +
                 ensemble::checkpoint_slots *
                     (ensemble::checkpoint_bytes(model_.width(), static_cast<int>(bytes), scales()) +
                      (system_.events.any() ? ensemble::event_memory_bytes(system_.live_rows, guards) : 0)));
  }

  void finish() {
    const Tableau& method = *tableau_of(method_);
    const EventEquations& events = system_.events;
    const std::size_t bytes = bytes_of(plan_.precision),
                      directions = model_.probes ? 0 : model_.directions.size();
    const Slot slot = slot_of(method);
    const bool has_gradient = model_.scores && model_.differentiates;
    plan_.parameters_in_argument = plan_.parameters * bytes <= most_argument_bytes ? plan_.parameters : 0;
    plan_.states = model_.scores ? 0 : prepared_.writes_all_rows ? model_.rows : rows_of(model_.states);
    plan_.tangents = plan_.states * (directions + (model_.by_initial ? 2 : 0));
    plan_.given_rows = has_gradient && !prepared_.differentiated_rows().empty()
                           ? system_.rows + (model_.by_initial ? 2 : 0)
                           : 0;
    plan_.sum_columns = ensemble::totals + (has_gradient ? plan_.parameters : 0);
    plan_.shared_bytes =
        (ensemble::block_threads / 32 * scratch_ + plan_.parameters - plan_.parameters_in_argument) * bytes;
    plan_.probes = model_.probes;
    plan_.cue_size = events.cue.size();
    plan_.skips_beyond_stop = options_.skip_beyond_stop;
    if (model_.reverses) plan_tape();
    if (detects_stiffness()) {
      plan_.takeover = [&prepared = prepared_, job = model_.job, sensitivity = sensitivity_,
                        room = takeover_room_] {
        return ModelText(prepared, job, sensitivity, false, true, room).write();
      };
    }

    std::string facts;
    const auto fact = [&](std::string_view name, auto value) {
      facts += fmt::format("  static constexpr auto {} = {};\n", name, value);
    };
    fact("order", method.order);
    fact("last", method.last);
    fact("stages", method.stages);
    fact("terms", method.terms);
    fact("implicit", implicit());
    fact("whole_jacobian", whole_jacobian_);
    fact("detects_stiffness", detects_stiffness());
    fact("takes_over", takes_over_);
    fact("packs", packs_);
    fact("rolled", rolled_);
    fact("kept_stages", slot.kept_stages);
    fact("activations", rows_of(activations_));
    fact("slot_times", slot.times);
    fact("slot_numbers", slot.numbers);
    fact("fixed", options_.fixed_step > 0);
    const std::vector<Id> read = model_.graph.reachable(ids_of(model_.rhs));
    fact("reads_time", std::ranges::count(read, id_of(system_.time)) > 0);
    fact("one_sided", system_.stepping.one_sided());
    fact("states", rows_of(model_.states));
    fact("written", plan_.states);
    fact("hides_beyond_stop", !prepared_.writes_all_rows);
    fact("live", system_.live_rows);
    fact("rows", model_.rows);
    fact("width", model_.width());
    fact("has_events", events.any());
    fact("timed", events.times_move);
    fact("curved", events.curved);
    fact("guards", events.guard_count());
    fact("switches", events.switches);
    fact("first_stop", events.first_stop);
    fact("stops", events.first_stop < events.guard_count());
    fact("cue", events.cue.size());
    fact("first_input_row", events.first_input_row);
    fact("input_rows", events.input_rows);
    fact("observes", system_.observes);
    fact("pulls_states", model_.job == KernelJob::pullback);
    fact("own_parameters", rows_of(model_.own));
    fact("own", rows_of(model_.own) + system_.context_rows + rows_of(model_.sizes));
    fact("sizes", rows_of(model_.sizes));
    fact("scales", scales());
    fact("has_features", system_.features.any());
    fact("has_max_step", options_.max_step > 0);
    const int first_step = first_step_row(system_);
    fact("resumes", first_step >= 0);
    fact("first_step", first_step >= 0 ? rows_of(model_.own) + first_step : 0);
    fact("data", rows_of(model_.data));
    fact("columns", plan_.columns.size());
    fact("parameters", plan_.parameters);
    fact("parameters_in_argument", plan_.parameters_in_argument);
    fact("parameters_with_transposes", transposes_.size());
    fact("scores", model_.scores);
    fact("differentiates", model_.differentiates);
    fact("reverses", model_.reverses);
    fact("probes", model_.probes);
    fact("probe_weight", system_.stepping.probe_weight);
    fact("by_initial", model_.by_initial);
    fact("directions", directions);
    fact("shared_directions", model_.shared.size());

    fact("cooperates", scratch_ > 0);
    fact("scratch", scratch_);
    fact("sum_columns", plan_.sum_columns);
    plan_.source =
        fmt::format(R"(#define COSTATE_{}
#include "sensitivity/kernel/{}.hpp"
#include "src/backend/cuda/function_parts.hpp"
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
extern "C" [[gnu::visibility("default")]] void run_row(const void* arguments, long long row) {{ {}(*static_cast<const Arguments<Model>*>(arguments), row); }}
#endif
)",
                    rolled_ ? "ROLLED" : "UNROLLED", packs_ ? "pack" : "job",
                    implicit() && options_.fixed_step > 0 ? "fixed_esdirk" : name(method_),
                    bytes == 4 ? "float" : "double", facts, body_, packs_ ? "run_pack" : "run_members");
  }

  const PreparedModel& prepared_;
  const System& system_;
  const Options& options_;
  const KernelEquations model_;
  Sensitivity sensitivity_;
  bool takes_over_;
  std::size_t takeover_room_;  // For the slots of the tape.
  Method method_;
  Transposes transposes_;

  Exprs activations_;
  std::vector<Tile> tiles_;
  bool packs_ = false, rolled_ = false, whole_jacobian_ = false;
  int scratch_ = 0;
  std::string body_;
  KernelPlan plan_;
};

}  // namespace

KernelPlan plan_kernel(const PreparedModel& prepared, KernelJob job, bool many) {
  return ModelText(prepared, job, prepared.sensitivity, many, false, 0).write();
}

}  // namespace costate::detail
