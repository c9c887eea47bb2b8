#include "src/cli/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <costate/predict.hpp>
#include <costate/weights.hpp>

#include "src/base/fail.hpp"
#include "src/cli/fit/earlier_fit.hpp"
#include "src/cli/words.hpp"
#include "src/device/driver.hpp"
#include "src/io/model_file/translation.hpp"
#include "src/model/declarations.hpp"

namespace costate::cli {
namespace {

std::vector<Table> read_tables(const DataRequest& data) {
  std::vector<Table> tables;
  tables.reserve(data.paths.size());
  for (const std::string& path : data.paths) tables.push_back(Table::load(path, data.table));
  return tables;
}

StudyOptions with_data(StudyOptions choices, const DataRequest& data) {
  choices.time = data.time;
  choices.columns = data.columns;
  choices.group = data.group;
  return choices;
}

/// Weight files replace what an earlier fit gave.
void take_weights(const Request& request, const ModelFile& file, FittedValues& values) {
  std::map<std::string, WeightOptions> loads;
  for (const auto& [ours, theirs] : request.weight_names) {
    const std::string network = ours.substr(0, ours.find('.'));
    if (!request.weights.contains(network))
      detail::fail("--weight-names: '{}' must start with the name of a network that --weights loads", ours);
    loads[network].names[ours] = theirs;
  }
  for (const auto& [name, path] : request.weights) {
    Parameters parameters = file.model().parameters();
    loads[name].only = name;
    std::vector<std::string> ignored = load_weights(file.model(), parameters, path, loads[name]);
    if (const std::size_t count = ignored.size(); count > 0) {
      ignored.resize(std::min<std::size_t>(count, 8));
      say(fmt::format("{}: '{}' has no use for {} of the tensors: {}{}", path, name, count,
                      fmt::join(ignored, ", "), count > 8 ? ", ..." : ""));
    }
    values.shared[name] = parameters.values(name);
    const auto& blocks = detail::Declarations::of(file.model()).parameters;
    values.networks[name] = {std::ranges::find(blocks, name, &detail::Declarations::Parameter::name)->layers,
                             parameters.trained_range(name)};
  }
}

StudyOptions choices_of(const Request& request, const ModelFile& file) {
  StudyOptions choices{.logarithmic = request.logarithmic,
                       .each = request.each,
                       .fit = request.fit,
                       .set = request.set,
                       .compare = request.command != Command::solve,
                       .needs_steady_end = std::ranges::count(request.times, HUGE_VAL) > 0};
  if (!request.from.empty()) choices.from = read_fit(request.from);
  if (request.data.paths.empty() && !request.data.group.empty()) detail::fail("--group needs a table");
  choices.time_unit = request.time_unit ? request.time_unit : choices.from.time_unit;
  take_weights(request, file, choices.from);
  return with_data(std::move(choices), request.data);
}

StudyOptions choices_after(const Problem& trained, const FittedValues& values) {
  StudyOptions choices = with_data(trained.choices, trained.request.test);
  choices.from = values;
  for (const Block& block : trained.shared) choices.set.erase(block.name);
  for (const ModelFile::Symbol& own : trained.own) choices.set.erase(own.name);
  return choices;
}

Options options_of(const Request& request, const Study& study) {
  Options options = request.options;
  const Parameters declared = study.model().parameters();
  const bool has_network = std::ranges::any_of(declared.blocks(), &Block::is_network);
  const bool has_float = std::ranges::count(declared.blocks(), Precision::f32, &Block::precision) > 0;
  options.rtol = request.rtol.value_or(has_float ? 1e-5 : has_network ? 1e-6 : 1e-8);
  options.check = request.check;
  // With no network to place there, a GPU gets the whole solve.
  if (!has_network && !request.device.is_cpu() && !request.device.is_automatic())
    options.ensemble.devices = {request.device};
  return options;
}

void check_device(Device device) {
  if (device.is_cpu() || device.is_automatic() ||
      std::ranges::count(devices(), device, &DeviceInfo::device) > 0)
    return;
  const bool is_there = device.index() < detail::gpu_driver().count();
  detail::fail("--device: there is no usable {}{}; 'costate devices' lists what there is", device.name(),
               is_there ? ", since " + detail::gpu_objection(device.index()) : "");
}

}  // namespace

std::vector<double> spanning_times(double start, const std::vector<double>& times, std::size_t count) {
  double low = start, high = start;
  for (const double time : times) {
    low = std::min(low, time);
    high = std::isinf(time) ? high : std::max(high, time);
  }
  std::vector<double> result = linspace(low, high, count);
  for (double& time : result) time = std::clamp(time, low, high);
  return result;
}

Problem::Problem(const Request& request)
    : request(request),
      file(ModelFile::load(request.model)),
      tables(read_tables(request.data)),
      choices(choices_of(request, file)),
      study(tables.empty() ? Study(file, request.times, choices) : Study(file, tables, choices)) {
  if (!study.summary().empty()) say(study.summary());
  check_device(request.device);
  options = options_of(request, study);
  const std::vector<ModelFile::Symbol> parameters = file.symbols(ModelFile::Kind::parameter);
  const Parameters declared = study.model().parameters();
  for (const Block& block : declared.blocks()) {
    const auto is_in = [&](const std::vector<std::string>& names) {
      return std::ranges::count(names, block.name) > 0;
    };
    const bool is_free =
        block.is_network || std::ranges::count(parameters, block.name, &ModelFile::Symbol::name) > 0;
    if (!is_in(request.each) && !(request.fit.empty() ? is_free : is_in(request.fit))) continue;
    const auto each = std::ranges::find(study.each(), block.name, &ModelFile::Symbol::name);
    each == study.each().end() ? shared.push_back(block) : own.push_back(*each);
  }
}

Problem::Problem(const Problem& trained, const FittedValues& values)
    : request(trained.request),
      file(trained.file),
      tables(read_tables(request.test)),
      choices(choices_after(trained, values)),
      study(file, tables, choices),
      options(options_of(request, study)) {}

Model Problem::placed() const { return transfer(study.model(), request.device); }

Objective Problem::objective() const { return {placed(), study.batch(), study.loss(), options}; }

Options Problem::plain_options() const {
  Options plain = options;
  plain.ensemble = {};
  return plain;
}

Bound Problem::bound(const std::string& name) const {
  const auto found = std::ranges::find(study.bounds(), name, &Bound::name);
  return found != study.bounds().end() ? *found : Bound{name};
}

bool Problem::is_each(const std::string& name) const {
  return std::ranges::count(own, name, &ModelFile::Symbol::name) > 0;
}

std::string Problem::of_group(const std::string& name, const std::string& group) const {
  if (group.empty()) return name;
  return fmt::format("{} ({}{})", name, tables.size() == 1 ? choices.group + ' ' : "", group);
}

std::vector<std::string> Problem::labels(const ParameterMatrix& matrix) const {
  std::vector<std::string> names;
  for (const Block& block : matrix.blocks) {
    const std::size_t size = block.size / (is_each(block.name) ? study.groups().size() : 1);
    for (std::size_t i = 0; i < block.size; ++i)
      names.push_back(of_group(entry_name(block.name, i % size, size),
                               is_each(block.name) ? study.groups()[i / size].name : ""));
  }
  return names;
}

std::string Problem::failure(const Result& result) const {
  for (std::size_t i = 0; i < result.members() && result.members() > 1; ++i) {
    if (result.outcome(i).ok()) continue;
    return fmt::format("{} of {} groups failed; in '{}', {}", result.failed_members(), result.members(),
                       study.groups()[i].name, result.outcome(i).message());
  }
  return result.failure();
}

std::vector<std::string> Problem::extrapolations(const Parameters& parameters, const Batch& batch) const {
  const std::vector<detail::modelfile::CalledNet>& networks = detail::Translation::of(file).networks;
  std::vector<Expr> outputs;
  for (const detail::modelfile::CalledNet& net : networks) {
    for (const auto& call : net.calls)
      if (parameters.trained_range(net.name)) outputs.push_back(sum(call.output));
  }
  if (outputs.empty()) return {};
  // An input may leave the range between two outputs.
  std::vector<std::vector<double>> times;
  for (const Study::Group& group : study.groups()) {
    std::vector<double>& own = times.emplace_back(request.times.empty() ? group.times : request.times);
    const std::vector<double> between = spanning_times(group.start, own, 200);
    own.insert(own.end(), between.begin(), between.end());
  }
  const Prediction result =
      predict(placed(), parameters, study.batch_at(times, batch), concat(outputs), plain_options());
  std::vector<std::string> sentences;
  for (const Extrapolation& outside : result.extrapolations()) {
    const auto& calls = std::ranges::find(networks, outside.network, &ModelFile::Net::name)->calls;
    const bool is_labelled = calls.size() == 1 && !calls[0].labels.empty();
    sentences.push_back(fmt::format("The prediction lies outside the range of the training data: {}{}.",
                                    of_group(outside.message(), study.groups()[outside.member].name),
                                    is_labelled ? "; that input is " + calls[0].labels[outside.input] : ""));
  }
  return sentences;
}

void Problem::check(const Result& result) const {
  if (!result.ok()) throw NumericalFailure(failure(result));
}

}  // namespace costate::cli
