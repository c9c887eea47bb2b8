#include <array>
#include <chrono>
#include <costate/compare.hpp>

#include "src/analysis/reference.hpp"
#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/pool.hpp"
#include "src/engine/ensemble/equations.hpp"
#include "src/engine/ensemble/source.hpp"
#include "src/engine/sensitivity_choice.hpp"
#include "src/train/unknowns.hpp"

namespace costate {
namespace {

using detail::Declarations;
using detail::fail;
using Row = SensitivityComparison::Row;
using Values = std::vector<double>;

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// The least of a few calls, or one slow call.
double warm_seconds(const std::function<void()>& call) {
  const Stopwatch all;
  double least = HUGE_VAL;
  for (int i = 0; i < 20 && all.seconds() < 0.05; ++i) {
    const Stopwatch one;
    call();
    least = std::min(least, one.seconds());
  }
  return least;
}

template <class Kind>
Kind succeeded(Kind result) {
  if (!result.ok()) fail("failed: {}", result.failure());
  return result;
}

/// An objective with its parameters where it wants them.
struct Subject {
  Subject(const Objective& like, const Model& model, const Options& options, const Parameters& given)
      : objective(model, like.batch(), like.loss(), options),
        parameters(
            detail::Vectors::placed("compare_sensitivities", given, Declarations::of(model).layout())) {}

  Evaluation value() { return succeeded(objective.value(parameters)); }
  /// By the shared parameters, and then by the members' own.
  Values gradient() {
    const detail::Unknowns unknowns(objective);
    return unknowns.gradient(succeeded(objective.evaluate(parameters)), unknowns.own()).values();
  }

  Objective objective;
  Parameters parameters;
};

class Comparer {
 public:
  Comparer(const Objective& objective, const Parameters& parameters, const ComparisonOptions& options)
      : given_(objective), parameters_(parameters), options_(options) {}

  SensitivityComparison run() {
    Options own = given_.options();
    find_reference(own);
    for (const double rtol : own.fixed_step > 0 ? Values{0} : options_.tolerances) {
      for (const std::optional<Sensitivity> mode : {std::optional<Sensitivity>(),
                                                    {Sensitivity::forward},
                                                    {Sensitivity::interpolating},
                                                    {Sensitivity::discrete}}) {
        Row row{.sensitivity = mode, .rtol = rtol};
        try {
          measure(row);
        } catch (const Error& error) {
          row = {.sensitivity = mode, .rtol = rtol, .failure = error.what()};
        }
        result_.rows.push_back(std::move(row));
      }
    }
    // Last, so that the rows pay for their kernels.
    own.sensitivity = Sensitivity::automatic;
    Subject automatic(given_, given_.model(), own, parameters_);
    const Choices choices = automatic.objective.evaluate(automatic.parameters).choices();
    result_.automatic = choices.sensitivity.value();
    result_.reason = choices.reason;
    return std::move(result_);
  }

 private:
  void find_reference(Options own) {
    own.compile = false;
    Subject plain(given_, given_.model(), own, parameters_);
    find_sizes(plain);
    const Evaluation first = plain.objective.value(plain.parameters);
    if (!first.ok()) fail("compare_sensitivities: the loss cannot be computed: {}", first.failure());

    Options tight = detail::tightened(own, first, options_.reference_rtol);
    const Model model = detail::in_double(given_.model());
    // The interpolating adjoint controls its own error; but only the others differentiate fixed steps
    // exactly.
    using enum Sensitivity;
    std::string failures;
    for (const Sensitivity mode : own.fixed_step > 0 ? std::array{discrete, forward, interpolating}
                                                     : std::array{interpolating, discrete, forward}) {
      tight.sensitivity = mode;
      try {
        if (mode == forward) afford_forward(model, tight);
        Values gradient = Subject(given_, model, tight, parameters_).gradient();
        if (!reference_.empty()) {
          result_.reference_error = error_of(gradient);
          result_.reference += fmt::format(", confirmed by {}", name(mode));
          return;
        }
        reference_ = std::move(gradient);
        result_.reference = fmt::format(
            "{} with {} at {}", name(mode), name(own.fixed_step > 0 ? first.choices().method : tight.method),
            own.fixed_step > 0 ? "the same steps" : fmt::format("rtol {:g}", tight.rtol));
        double largest = 0;
        for (std::size_t i = 0; i < sizes_.size(); ++i)
          largest = std::max(largest, sizes_[i] * std::abs(reference_[i]));
        unit_ = detail::error_unit(largest, first.loss());
      } catch (const Error& error) {
        failures += fmt::format("\n  {}: {}", name(mode), error.what());
      }
    }
    if (reference_.empty())
      fail("compare_sensitivities: no mode gives a reference at reference_rtol = {:g}:{}",
           options_.reference_rtol, failures);
    result_.reference += ", which no other mode confirms:" + failures;
  }

  /// Zero for entries that are frozen, or that the members' own replace.
  void find_sizes(Subject& subject) {
    const Declarations& model = Declarations::of(given_.model());
    const Values values = detail::Unknowns(subject.objective).start(subject.parameters).values();
    std::vector<const Declarations::Parameter*> own;
    for (const detail::BatchData::Column& column : detail::BatchData::of(given_.batch())->columns) {
      const Declarations::Parameter* block = model.parameter_of(detail::node_of(column.symbol));
      if (block != nullptr && !block->frozen) own.push_back(block);
    }
    const auto add = [&](const Declarations::Parameter& block, std::size_t copies, bool counts) {
      for (std::size_t i = 0; i < copies * block.values->size(); ++i)
        sizes_.push_back(counts ? detail::size_of(block, values[sizes_.size()]) : 0);
    };
    for (const Declarations::Parameter& block : model.parameters)
      add(block, 1, !block.frozen && std::ranges::count(own, &block) == 0);
    for (const Declarations::Parameter* block : own) add(*block, given_.batch().members(), true);
    if (unknowns() == 0) fail("compare_sensitivities: the model has no parameter that is not frozen");
  }

  std::size_t unknowns() const { return sizes_.size() - std::ranges::count(sizes_, 0.0); }

  double error_of(const Values& gradient) const {
    double worst = 0;
    for (std::size_t i = 0; i < sizes_.size(); ++i)
      worst = std::max(worst, sizes_[i] * std::abs(gradient[i] - reference_[i]));
    return worst / unit_;
  }

  void afford(double seconds) const {
    if (seconds > options_.max_seconds)
      fail("skipped: a gradient should take about {:.3g} s, and the budget is {:g} s", seconds,
           options_.max_seconds);
  }

  /// Scales the time of a plain solve on the back end that forward mode will get.
  void afford_forward(const Model& model, Options options) const {
    const std::shared_ptr<const detail::BatchData> batch = detail::BatchData::of(given_.batch());
    detail::PreparedModel prepared(model, *batch, given_.loss(), options);
    prepared.sensitivity = Sensitivity::forward;
    bool on_gpus = detail::is_on_gpus(options.ensemble);
    try {
      if (on_gpus) plan_kernel(prepared, detail::Job::gradient);
    } catch (const detail::TooLarge&) {
      on_gpus = false;
      options.ensemble = {};
    }
    Subject plain(given_, model, options, parameters_);
    plain.value();
    const detail::Costs costs(prepared);
    afford(warm_seconds([&] { plain.value(); }) * costs.of(Sensitivity::forward, on_gpus, *batch) /
           costs.of(std::nullopt, on_gpus, *batch));
  }

  void measure(Row& row) const {
    Options options = given_.options();
    options.sensitivity = row.sensitivity.value_or(Sensitivity::automatic);
    if (options.fixed_step == 0) {
      for (double& atol : options.atol.values)
        atol = options.rtol > 0 ? atol * row.rtol / options.rtol : row.rtol;
      options.rtol = row.rtol;
    }
    if (row.sensitivity == Sensitivity::forward) afford_forward(given_.model(), options);

    const detail::PoolWatch pool;
    const Stopwatch preparing;
    std::optional<Subject> subject(std::in_place, given_, given_.model(), options, parameters_);
    const auto call = [&] {
      return succeeded(row.sensitivity ? subject->objective.evaluate(subject->parameters) : subject->value());
    };
    note_work(call(), row);
    const double cold = preparing.seconds();
    row.warm_seconds = warm_seconds(call);
    row.prepare_seconds = std::max(0.0, cold - row.warm_seconds);
    row.host_bytes = pool.host_peak();
    row.device_bytes = pool.device_peak();
    row.error = error_of(row.sensitivity ? subject->gradient() : differences(*subject, row));

    // Workspaces only grow, so what the objective frees is their peak. It leaves out what CUDA and the
    // compilers have kept for the process.
    const std::ptrdiff_t held = detail::heap_outside_pool();
    subject.reset();
    row.host_bytes += std::max<std::ptrdiff_t>(held - detail::heap_outside_pool(), 0);
  }

  static void note_work(const Evaluation& evaluation, Row& row) {
    const detail::Totals totals = detail::Results::record(evaluation)->totals();
    row.backend = evaluation.choices().backend;
    row.stats = totals.stats;
    row.derivative_stats = totals.derivative_stats;
  }

  /// The row has the figures of one solve, and gets those of all.
  Values differences(Subject& subject, Row& row) const {
    afford(row.warm_seconds * static_cast<double>(2 * unknowns() + 1));
    detail::Unknowns layout(subject.objective);
    Parameters moved = layout.start(subject.parameters);
    Values values = moved.values(), gradient(values.size());
    const bool has_own = moved.size() > parameters_.size();
    const auto loss = [&](std::size_t i, double value) {
      std::swap(values[i], value);
      moved.set(values);
      std::swap(values[i], value);
      if (has_own) subject.objective.set_batch(layout.batch(moved));
      const Evaluation evaluation = succeeded(subject.objective.value(layout.shared(moved)));
      row.derivative_stats += evaluation.stats();
      return evaluation.loss();
    };
    const double step = std::cbrt(row.rtol > 0 ? row.rtol : has_float() ? 1e-7 : 1e-15);
    const Stopwatch all;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double h = step * sizes_[i];
      if (h > 0) gradient[i] = (loss(i, values[i] + h) - loss(i, values[i] - h)) / (2 * h);
    }
    row.warm_seconds += all.seconds();
    return gradient;
  }

  bool has_float() const {
    const Ensemble& ensemble = given_.options().ensemble;
    return (!ensemble.devices.empty() && ensemble.precision == Precision::f32) ||
           std::ranges::count(Declarations::of(given_.model()).parameters, Precision::f32,
                              &Declarations::Parameter::precision) > 0;
  }

  const Objective& given_;
  const Parameters& parameters_;
  const ComparisonOptions& options_;
  Values sizes_, reference_;
  double unit_ = 1;
  SensitivityComparison result_;
};

std::string figures(const Row& row, double floor) {
  const auto megabytes = [](std::size_t bytes) { return 1e-6 * static_cast<double>(bytes); };
  return fmt::format("{:>8.1e}{} {:>10.1f} {:>10.3f} {:>7} {:>8} {:>9} {:>10} {:>8.2f} {:>8.2f}{}", row.error,
                     row.error <= 2 * floor ? '*' : ' ', 1e3 * row.prepare_seconds, 1e3 * row.warm_seconds,
                     row.stats.steps, row.stats.rejected_steps, row.stats.rhs_evals,
                     row.derivative_stats.rhs_evals, megabytes(row.host_bytes), megabytes(row.device_bytes),
                     row.backend == Backend::kernel ? "  kernel" : "");
}

}  // namespace

SensitivityComparison compare_sensitivities(const Objective& objective, const Parameters& parameters,
                                            const ComparisonOptions& options) {
  const detail::DefaultArithmetic arithmetic;
  if (options.tolerances.empty()) fail("ComparisonOptions::tolerances is empty");
  if (!(options.reference_rtol > 0))
    fail("ComparisonOptions::reference_rtol is {}; it must be positive", options.reference_rtol);
  for (const double rtol : options.tolerances) {
    if (!(rtol > options.reference_rtol && rtol < 1))
      fail("ComparisonOptions::tolerances has {}; each must lie between reference_rtol, {}, and 1", rtol,
           options.reference_rtol);
  }
  if (!(options.max_seconds >= 0))
    fail("ComparisonOptions::max_seconds is {}; it must not be negative", options.max_seconds);
  return Comparer(objective, parameters, options).run();
}

std::string SensitivityComparison::report() const {
  const detail::DefaultArithmetic arithmetic;
  std::string text = fmt::format("{:<7} {:<18} {:>8}  {:>10} {:>10} {:>7} {:>8} {:>9} {:>10} {:>8} {:>8}\n",
                                 "rtol", "mode", "error", "prepare ms", "warm ms", "steps", "rejected",
                                 "rhs evals", "derivative", "host MB", "GPU MB");
  for (const Row& row : rows) {
    text += fmt::format("{:<7} {:<18} {}\n", row.rtol > 0 ? fmt::format("{:.1e}", row.rtol) : "fixed",
                        row.sensitivity ? name(*row.sensitivity) : "finite differences",
                        row.ok() ? figures(row, reference_error) : row.failure);
  }
  text += "Reference: " + reference;
  if (!std::isnan(reference_error))
    text += fmt::format(" to {:.1e}; * marks an error within twice that.", reference_error);
  return text + '\n' + reason + '\n';
}

}  // namespace costate
