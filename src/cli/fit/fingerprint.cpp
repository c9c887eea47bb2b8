#include "src/cli/fit/fingerprint.hpp"

#include <fmt/format.h>

#include "src/model/declarations.hpp"
#include "src/train/archive.hpp"

namespace costate::cli {
namespace {

using detail::Declarations;
using detail::Digest;

void add_model(Digest& digest, const Declarations& model, const Loss& loss) {
  std::vector<Expr> exprs{loss.observed, loss.integral, loss.final, loss.penalty};
  for (const Declarations::State& state : model.states)
    exprs.insert(exprs.end(),
                 {state.symbol, state.initial, state.derivative.value_or(state.rate.value_or(0))});
  for (const Declarations::Equation& equation : model.equations) exprs.push_back(equation.residual);
  for (const Declarations::Input& input : model.inputs)
    exprs.emplace_back(static_cast<int>(input.interpolation));
  for (const Declarations::Event& event : model.events) {
    digest.add(event.times);
    exprs.insert(exprs.end(), {event.stops ? 1.0 : 0.0, event.moving_times.value_or(0)});
    if (event.crossing) exprs.insert(exprs.end(), {event.crossing->value, 1.0 * event.crossing->direction});
    for (const Assignment& assignment : event.assignments)
      exprs.insert(exprs.end(), {assignment.target, assignment.value});
  }
  digest.add(std::to_string(detail::structure_hash(exprs)));
  for (const Declarations::Parameter& block : model.parameters)
    digest.add(fmt::format("{} {} {};", block.name, block.frozen, block.layers)).add(*block.values);
}

}  // namespace

std::string fingerprint(const Problem& problem) {
  const Study& study = problem.study;
  const Options& options = problem.options;
  Digest digest;
  digest.add(costate_version()).add(detail::digest_of(study.batch()));
  add_model(digest, Declarations::of(study.model()), study.loss());
  for (const Bound& bound : study.bounds())
    digest.add(fmt::format("{} {} {} {};", bound.name, bound.lower, bound.upper, bound.log));
  for (const ModelFile::Symbol& own : study.each()) digest.add(own.name + ';');
  digest.add(fmt::format("{} {} {} {} {} {} {} {} {} {}", name(options.method), name(options.sensitivity),
                         options.rtol, options.fixed_step, options.max_step, options.max_steps, options.seed,
                         options.skip_beyond_stop, problem.request.starts,
                         problem.request.iterations.value_or(-1)));
  return digest.add(options.atol.values).add(options.breakpoints).text();
}

}  // namespace costate::cli
