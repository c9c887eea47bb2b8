#include "src/io/study/parameters.hpp"

#include <algorithm>

#include "src/base/fail.hpp"
#include "src/io/weights/weights.hpp"

namespace costate::detail {

using Kind = ModelFile::Kind;

StudyParameters::StudyParameters(Model& model, const Translation& file, const StudyOptions& options)
    : model_(model), file_(file), options_(options) {
  take_values();
  choose_fitted();
}

Declarations::Parameter& StudyParameters::block(std::string_view option, const std::string& name) const {
  std::vector<Declarations::Parameter>& blocks = Declarations::edit(model_).parameters;
  const auto found = std::ranges::find(blocks, name, &Declarations::Parameter::name);
  if (found != blocks.end()) return *found;
  if (const ModelFile::Symbol* symbol = file_.find(name))
    fail("{}: '{}' is {}", option, name,
         symbol->kind == Kind::state   ? "a state; to fit its initial value, make that a 'param'"
         : symbol->kind == Kind::input ? "an input, which takes its values from a table"
                                       : "computed from other names; choose among those");
  std::vector<std::string> names;
  names.reserve(blocks.size());
  for (const Declarations::Parameter& other : blocks) names.push_back(other.name);
  fail("{}: {} has no parameter, constant or network '{}'{}", option, file_.name(), name,
       modelfile::suggestion(name, names));
}

void StudyParameters::require_unsettled(std::string_view option, const std::string& name) const {
  if (file_.settled.contains(name))
    fail(
        "{} cannot change '{}': {} computes a size, an index, a bound, a condition on rows, the start or a "
        "parameter's first value from it; change it in the file",
        option, name, file_.name());
}

std::vector<double> StudyParameters::filled(std::string_view option, const std::string& name,
                                            std::vector<double> values, std::size_t size) {
  require_finite(fmt::format("{}: '{}'", option, name), values);
  if (values.size() == 1) values.resize(size, double{values[0]});
  if (values.size() != size)
    fail("{}: '{}' has {} entries, but {} values were given", option, name, size, values.size());
  return values;
}

void StudyParameters::declare(std::string_view option, const std::string& name,
                              const std::vector<double>& given) {
  Declarations::Parameter& parameter = block(option, name);
  auto values = std::make_shared<std::vector<double>>(filled(option, name, given, parameter.values->size()));
  if (*values != *parameter.values) require_unsettled(option, name);
  parameter.values = std::move(values);
  parameter.trained_in.reset();
  replaced_.insert(name);
}

void StudyParameters::take(std::string_view option, const std::string& name,
                           const std::vector<double>& values) {
  const ModelFile::Symbol* symbol = file_.find(name);
  if (symbol != nullptr && (symbol->kind == Kind::state || symbol->kind == Kind::input)) {
    given_[name] = filled(option, name, values, symbol->value.size());
  } else {
    declare(option, name, values);
  }
}

void StudyParameters::take_values() {
  for (const auto& [name, values] : options_.from.shared) {
    const auto origin = options_.from.networks.find(name);
    if (origin == options_.from.networks.end()) {
      take("--from", name, values);
      continue;
    }
    Declarations::Parameter& network = block("--from", name);
    if (const std::string objection = layers_objection(network, origin->second.layers); !objection.empty())
      fail("--from: {}", objection);
    declare("--from", name, values);
    network.trained_in = origin->second.range;
  }
  for (const auto& [name, values] : options_.set) take("--set", name, values);
}

void StudyParameters::choose_fitted() {
  const auto add = [&](std::string_view option, const std::string& name, std::set<std::string>& names) {
    names.insert(block(option, name).name);
    require_unsettled(option, name);
    if (&names == &own_ && file_.find(name) == nullptr)
      fail("{}: '{}' is a network, which all groups share", option, name);
  };
  for (const std::string& name : options_.fit) add("--fit", name, fitted_);
  for (const std::string& name : options_.each) add("--each", name, own_);
  fitted_.insert(own_.begin(), own_.end());
  for (const auto& [group, values] : options_.from.groups) {
    for (const auto& [name, numbers] : values) add("--from", name, own_);
  }
  for (Declarations::Parameter& parameter : Declarations::edit(model_).parameters) {
    if (options_.fit.empty() && !parameter.frozen) fitted_.insert(parameter.name);
    parameter.frozen = !fitted_.contains(parameter.name);
    if (!own_.contains(parameter.name) && (!parameter.frozen || replaced_.contains(parameter.name)))
      reported_.push_back(parameter.name);
  }
}

}  // namespace costate::detail
