// A network fits the data only along their trajectories, and there wrong terms can fit the network better
// than the right ones. So regression only proposes, and the data decide.
#include <algorithm>
#include <cmath>
#include <costate/predict.hpp>
#include <costate/regression.hpp>
#include <costate/train.hpp>
#include <numeric>
#include <set>
#include <utility>

#include "src/analysis/regression/replacement.hpp"
#include "src/analysis/regression/subsets.hpp"
#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/train/objective/residuals.hpp"

namespace costate {
namespace {

using detail::Declarations;
using detail::fail;
using detail::Subset;
using Values = std::vector<double>;

constexpr std::size_t sets_of_each_size = 3;
constexpr int refit_iterations = 50;
constexpr double loosest_rtol = 1e-7;

double squared_length(const Values& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

/// Makes the values the model's declared ones.
void declare(Model& model, const Parameters& values) {
  for (Declarations::Parameter& parameter : Declarations::edit(model).parameters)
    parameter.values = std::make_shared<Values>(values.values(parameter.name));
}

/// The library's terms and the learned outputs, with a sample for each cell at each output time.
struct Samples {
  Samples(const Model& model, const Expr& learned, const std::vector<NamedExpr>& library) {
    const Declarations& declarations = Declarations::of(model);
    declarations.check_own("regress", learned);
    if (detail::graph_of(learned) == nullptr) fail("regress: what was learned is a plain number");
    if (library.empty()) fail("regress: the library has no terms");
    std::set<std::string> names;
    for (const auto& [name, value] : library) {
      declarations.check_own(fmt::format("regress: the term '{}'", name), value);
      if (!names.insert(name).second) fail("regress: the library has two terms named '{}'", name);
      if (value.size() > 1 && value.size() != learned.shape().rows) {
        fail(
            "regress: the term '{}' is {}; it must be a scalar, or have an entry for each of the {} rows of "
            "what was learned",
            name, detail::describe(value.shape()), learned.shape().rows);
      }
      cells = std::max(cells, value.size());
    }
    for (const NamedExpr& term : library) {
      const Expr value = detail::typed_like(detail::on_host(term.value), declarations.time);
      exprs.push_back(broadcast(reshape(value, {value.size(), 1}), {cells, 1}));
    }
    terms.resize(library.size());
    outputs.resize(learned.size() / cells);
  }

  /// Takes `learned`, then `exprs`, at one output time.
  void add(std::span<const double> row, const std::vector<NamedExpr>& library) {
    for (std::size_t cell = 0; cell < static_cast<std::size_t>(cells); ++cell) {
      const std::span<const double> learned = row.subspan(cell * outputs.size(), outputs.size());
      if (!std::ranges::all_of(learned, [](double value) { return std::isfinite(value); })) continue;
      for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(learned[i]);
      for (std::size_t i = 0; i < terms.size(); ++i) {
        if (!std::isfinite(terms[i].emplace_back(row[(outputs.size() + i) * cells + cell])))
          fail("regress: the term '{}' is {} at one of the output times", library[i].name, terms[i].back());
      }
    }
  }

  int cells = 1;
  std::vector<Expr> exprs;  ///< Of the terms, as columns on the host.
  std::vector<Values> terms, outputs;
};

/// A set of terms for each output, refitted.
struct Candidate {
  std::vector<Subset> sets;
  Regression result{};
  std::size_t residuals = 0;  ///< None if it failed.
  double response = 0;        ///< The squared change of the residuals per relative change of the equations.
  std::string failure{};
};

class Search {
 public:
  Search(const Objective& objective, const Parameters& trained, Expr learned,
         const std::vector<NamedExpr>& library, const RegressionOptions& options)
      : model_(objective.model()),
        batch_(objective.batch()),
        loss_{.observed = objective.loss().observed, .final = objective.loss().final},
        options_(objective.options()),
        learned_(std::move(learned)),
        library_(library),
        name_(options.name),
        samples_(model_, learned_, library) {
    if (options.max_terms < 1) fail("regress: max_terms is {}; it must be at least 1", options.max_terms);
    if (detail::is_zero(loss_.observed) && detail::is_zero(loss_.final))
      fail("regress: the objective has no Loss::observed or Loss::final to refit the terms to");
    suit_options(sample(trained));
    declare(model_, trained);
    for (const Values& output : samples_.outputs)
      proposals_.push_back(
          detail::best_subsets(samples_.terms, output, options.max_terms, sets_of_each_size));
  }

  /// Changes one equation at a time, for as long as that helps.
  Regression run() {
    const Candidate* best = start();
    for (const Candidate* last = nullptr; std::exchange(last, best) != best;) {
      for (std::size_t output = 0; output < proposals_.size(); ++output) {
        std::vector<Subset> sets = best->sets;
        for (const Subset& alternative : alternatives(output, best->sets[output])) {
          sets[output] = alternative;
          if (const Candidate& other = refitted(sets); rank(other) < rank(*best)) best = &other;
        }
      }
    }
    return best->result;
  }

 private:
  Prediction sample(const Parameters& trained) {
    const Expr row = concat(detail::joined({detail::on_host(learned_)}, samples_.exprs));
    Prediction prediction = predict(model_, trained, batch_, row, options_);
    if (!prediction.ok() && !options_.skip_failed)
      fail("regress: with the trained parameters, {}", prediction.failure());
    for (std::size_t member = 0; member < prediction.members(); ++member) {
      const Values values = prediction.outcome(member).ok() ? prediction.values(member) : Values();
      for (std::size_t at = 0; at < values.size(); at += row.size())
        samples_.add(std::span(values).subspan(at, row.size()), library_);
    }
    if (samples_.outputs[0].empty()) fail("regress: what was learned is not finite at any output time");
    return prediction;
  }

  /// Candidates are many, so none is compiled, and one that runs wild is given up early.
  void suit_options(const Result& trained) {
    options_.compile = false;
    options_.ensemble = {};
    std::size_t steps = 0;
    for (std::size_t member = 0; member < trained.members(); ++member)
      steps = std::max(steps, trained.outcome(member).stats.steps);
    options_.max_steps = 1000 + 100 * steps;
    options_.check = false;
    if (options_.rtol <= loosest_rtol) return;
    for (double& atol : options_.atol.values) atol *= loosest_rtol / options_.rtol;
    options_.rtol = loosest_rtol;
  }

  /// The best of those that have the same number of terms in each equation.
  const Candidate* start() {
    std::vector<const Candidate*> all;
    for (std::size_t size = 0; size < proposals_[0].size(); ++size) {
      std::vector<Subset> sets;
      sets.reserve(proposals_.size());
      for (const auto& by_size : proposals_) sets.push_back(by_size[size][0]);
      all.push_back(&refitted(sets));
    }
    const auto best = [&] {
      return std::ranges::min(all, {}, [&](const Candidate* one) { return rank(*one); });
    };
    if (best()->residuals == 0) fail("regress: no set of terms could be refitted: {}", all.back()->failure);
    // With exact data the loss ends up being the solver's error, which further terms must not get credit for.
    least_loss_ = std::pow(10 * std::max(options_.rtol, 1e-12), 2) * best()->response;
    return best();
  }

  std::vector<Subset> alternatives(std::size_t output, const Subset& current) const {
    std::vector<Subset> all;
    for (const std::vector<Subset>& sets : proposals_[output])
      all.insert(all.end(), sets.begin(), sets.end());
    for (std::ptrdiff_t i = 0; i < std::ssize(current.columns); ++i) {
      Subset& shorter = all.emplace_back(current);
      shorter.columns.erase(shorter.columns.begin() + i);
      shorter.coefficients.erase(shorter.coefficients.begin() + i);
    }
    return all;
  }

  /// Lower is better. A candidate that loses residuals, to a failed member or a stop, must not gain by it.
  std::pair<double, double> rank(const Candidate& candidate) const {
    if (candidate.residuals == 0) return {0, 0};
    const auto count = static_cast<double>(candidate.residuals);
    double score = count * std::log(std::max({candidate.result.loss, least_loss_, 1e-300}));
    for (const Subset& set : candidate.sets)
      score += 2 * static_cast<double>(set.columns.size()) * std::log(count);
    return {-count, score};
  }

  std::string name_of(std::size_t output) const { return fmt::format("{}[{}]", name_, output); }
  std::string name_of(std::size_t output, int term) const {
    return name_of(output) + ": " + library_[term].name;
  }

  const Candidate& refitted(const std::vector<Subset>& sets) {
    std::vector<std::vector<int>> key(sets.size());
    std::ranges::transform(sets, key.begin(), &Subset::columns);
    const auto [at, is_new] = candidates_.try_emplace(std::move(key), Candidate{sets});
    if (is_new) refit(at->second);
    return at->second;
  }

  /// Declares the coefficients, and returns the equations.
  Expr add_equations(Model& model, const std::vector<Subset>& sets) const {
    std::vector<Expr> sums;
    for (std::size_t output = 0; output < sets.size(); ++output) {
      Expr& total = sums.emplace_back(model.array(Values(samples_.cells), {samples_.cells, 1}));
      for (std::size_t i = 0; i < sets[output].columns.size(); ++i) {
        const int term = sets[output].columns[i];
        const double scale =
            std::sqrt(squared_length(samples_.outputs[output]) / squared_length(samples_.terms[term]));
        total += model.parameter(name_of(output, term), sets[output].coefficients[i], {.scale = scale}) *
                 samples_.exprs[term];
      }
    }
    std::vector<int> by_cell(learned_.size());
    for (int i = 0, outputs = static_cast<int>(sets.size()); i < learned_.size(); ++i)
      by_cell[i] = i % outputs * samples_.cells + i / outputs;
    return reshape(gather(concat(sums), by_cell), learned_.shape());
  }

  void refit(Candidate& candidate) const {
    Regression& result = candidate.result;
    result.model = model_;
    result.value = add_equations(result.model, candidate.sets);
    Loss loss = loss_;
    detail::replace("regress", result.model, loss, learned_, result.value);

    Objective objective(result.model, batch_, loss, options_);
    detail::Residuals residuals(objective);
    const Fit fit = train(objective, LevenbergMarquardt{.tolerance = 1e-6}, {.iterations = refit_iterations});
    const detail::Linearisation at = residuals.at(fit.parameters, fit.batch);
    candidate.failure = at.failure.empty() ? "there are no residuals" : at.failure;
    candidate.residuals = at.residuals.size();
    result.loss = squared_length(at.residuals);
    result.batch = fit.batch;
    declare(result.model, fit.parameters);

    // The coefficients were declared last.
    Values coefficients, response(at.residuals.size());
    for (std::size_t output = 0; output < candidate.sets.size(); ++output) {
      Subset& set = candidate.sets[output];
      Equation equation{name_of(output), {}, {}};
      for (const int term : set.columns) {
        equation.terms.push_back(library_[term].name);
        equation.coefficients.push_back(coefficients.emplace_back(fit.parameters[name_of(output, term)]));
      }
      set.coefficients = equation.coefficients;
      result.equations.push_back(std::move(equation));
    }
    for (std::size_t row = 0; row < response.size(); ++row) {
      const double* last = at.jacobian.data() + (row + 1) * fit.parameters.size();
      response[row] =
          std::inner_product(coefficients.begin(), coefficients.end(), last - coefficients.size(), 0.0);
    }
    candidate.response = squared_length(response);
  }

  Model model_;
  Batch batch_;
  Loss loss_;
  Options options_;
  Expr learned_;
  const std::vector<NamedExpr>& library_;
  std::string name_;
  Samples samples_;
  std::vector<std::vector<std::vector<Subset>>> proposals_;  // By output, then size.
  std::map<std::vector<std::vector<int>>, Candidate> candidates_;
  double least_loss_ = 0;
};

}  // namespace

Regression regress(const Objective& objective, const Parameters& trained, const Expr& learned,
                   const std::vector<NamedExpr>& library, const RegressionOptions& options) {
  const detail::DefaultArithmetic arithmetic;
  return Search(objective, trained, learned, library, options).run();
}

}  // namespace costate
