// A model's parameters as named tensors, and back.
#include "src/io/weights/weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <sstream>

#include "src/base/fail.hpp"
#include "src/base/files.hpp"
#include "src/base/guest.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/weights/weight_names.hpp"

namespace costate {
namespace detail {
namespace {

using Extents = std::vector<std::size_t>;

// The keys of the metadata. The last three are followed by what a network's tensors' names start with.
constexpr const char *version_key = "costate_weights", *version = "1";
constexpr const char *layers_key = "costate_layers", *low_key = "costate_input_low",
                     *high_key = "costate_input_high";

/// The blocks that the options choose.
std::vector<const Declarations::Parameter*> chosen(const Model& model, const Parameters& parameters,
                                                   const WeightOptions& options) {
  std::vector<const Declarations::Parameter*> blocks;
  for (const Declarations::Parameter& block : Declarations::of(model).parameters) {
    if (!options.only.empty() && block.name != options.only) continue;
    const auto given = std::ranges::find(parameters.blocks(), block.name, &Block::name);
    if (given == parameters.blocks().end() || given->size != block.values->size())
      fail("the parameters are not this model's: they lack its '{}' of {} entries", block.name,
           block.values->size());
    blocks.push_back(&block);
  }
  if (!options.only.empty() && blocks.empty())
    fail("the model has no parameter or network '{}'", options.only);
  return blocks;
}

void check_finite(const std::string& key, const std::vector<double>& values, Precision precision) {
  require_finite(fmt::format("tensor '{}'", key), values);
  const auto large =
      std::ranges::find_if(values, [](double value) { return std::isinf(static_cast<float>(value)); });
  if (precision == Precision::f32 && large != values.end())
    fail("tensor '{}': entry {} is {}, which is too large for a float", key, large - values.begin(), *large);
}

Extents squeezed(Extents shape) {
  std::erase(shape, 1);
  return shape;
}

struct Loaded {
  std::string name;
  std::vector<double> values{};
  std::optional<InputRange> range{};
};

class Loader {
 public:
  Loader(const std::string& path, const WeightOptions& options) : file_(path), options_(options) {
    if (const std::string* found = metadata(version_key); found != nullptr && *found != version)
      fail("its format has version {:.20}, but this costate reads version {}", *found, version);
  }

  Loaded load(const Declarations::Parameter& block) {
    const FoundTensors found = find_tensors(file_, block, options_);
    Loaded loaded{block.name};
    if (const std::optional<std::string> scope =
            block.layers.empty() ? std::nullopt : saved_network(found.names[0])) {
      const std::string objection = layers_objection(block, *metadata(dotted(layers_key, *scope)));
      if (!objection.empty()) throw Error(objection);
      loaded.range = range_of(*scope);
    }
    for (std::size_t i = 0; i < block.tensors.size(); ++i) {
      const std::string& key = found.names[i];
      if (const auto [user, is_new] = users_.try_emplace(key, block.name); !is_new) {
        if (user->second == block.name) fail("WeightOptions::names gives its tensor '{}' to two layers", key);
        if (options_.names.empty())
          fail("its tensor '{}' fits both '{}' and '{}'; load one with WeightOptions::only", key,
               user->second, block.name);
      }
      check_shape(key, block.tensors[i]);
      const std::vector<double> values = file_.read(key).values;
      check_finite(key, values, block.precision);
      loaded.values.insert(loaded.values.end(), values.begin(), values.end());
    }
    return loaded;
  }

  std::vector<std::string> ignored() const {
    std::vector<std::string> names;
    for (const auto& [name, entry] : file_.entries)
      if (!users_.contains(name)) names.push_back(name);
    return names;
  }

 private:
  const std::string* metadata(const std::string& key) const {
    const auto found = file_.metadata.find(key);
    return found == file_.metadata.end() ? nullptr : &found->second;
  }

  /// The scope of the saved network that has this tensor, if the file states its layers.
  std::optional<std::string> saved_network(std::string scope) const {
    while (metadata(dotted(layers_key, scope)) == nullptr) {
      if (scope.empty()) return std::nullopt;
      const std::size_t dot = scope.rfind('.');
      scope.resize(dot == std::string::npos ? 0 : dot);
    }
    return scope;
  }

  void check_shape(const std::string& key, const Declarations::Tensor& wanted) const {
    const auto found = file_.entries.find(key);
    if (found == file_.entries.end()) fail("it has no tensor '{}'; it has {}", key, some_tensors(file_));
    const Extents& shape = found->second.shape;
    // PyTorch users write a scalar as [] or [1], and a vector as [n] or [n, 1].
    if (wanted.name.empty() ? squeezed(shape) != squeezed(wanted.shape) : shape != wanted.shape)
      fail("tensor '{}' has the shape [{}], but the model's is [{}]", key, fmt::join(shape, ", "),
           fmt::join(wanted.shape, ", "));
  }

  std::optional<InputRange> range_of(const std::string& scope) const {
    const auto numbers = [&](const char* key) {
      std::vector<double> values;
      const std::string* text = metadata(dotted(key, scope));
      std::istringstream words(text != nullptr ? *text : "");
      for (std::string word; words >> word;) values.push_back(cell_number(word, '.').value_or(NAN));
      return values;
    };
    InputRange range{numbers(low_key), numbers(high_key)};
    if (range.low.empty() && range.high.empty()) return std::nullopt;
    if (!is_valid(range)) fail("the range that it states for a network's inputs is damaged");
    return range;
  }

  TensorReader file_;
  const WeightOptions& options_;
  std::map<std::string, std::string> users_;  // The block that has taken each tensor.
};

}  // namespace

std::string layers_objection(const Declarations::Parameter& network, const std::string& saved) {
  if (saved == network.layers) return "";
  return fmt::format("the weights are those of the layers ({:.2000}), but the network '{}' has ({})", saved,
                     network.name, network.layers);
}

bool is_valid(const InputRange& range) {
  return std::ranges::equal(range.low, range.high, std::less_equal());
}

std::string encode_weights(const Model& model, const Parameters& parameters, const WeightOptions& options) {
  if (!options.names.empty()) fail("WeightOptions::names is for loading only");
  TensorFile file{.tensors = {}, .metadata = {{"format", "pt"}, {version_key, version}}};
  for (const Declarations::Parameter* block : chosen(model, parameters, options)) {
    const std::string scope = saved_scope(*block, options);
    const std::vector<double> values = parameters.values(block->name);
    auto next = values.begin();
    for (const Declarations::Tensor& tensor : block->tensors) {
      const std::string key = dotted(scope, tensor.name);
      if (file.tensors.contains(key)) fail("two of the model's tensors would be named '{}'", key);
      const auto first = next;
      next += std::accumulate(tensor.shape.begin(), tensor.shape.end(), std::ptrdiff_t{1}, std::multiplies());
      file.tensors[key] = {tensor.shape, block->precision, {first, next}};
      check_finite(key, file.tensors[key].values, block->precision);
    }
    if (!block->layers.empty()) file.metadata[dotted(layers_key, scope)] = block->layers;
    if (const std::optional<InputRange> range = parameters.trained_range(block->name)) {
      file.metadata[dotted(low_key, scope)] = fmt::format("{}", fmt::join(range->low, " "));
      file.metadata[dotted(high_key, scope)] = fmt::format("{}", fmt::join(range->high, " "));
    }
  }
  return encode_tensors(file);
}

}  // namespace detail

void save_weights(const Model& model, const Parameters& parameters, const std::string& path,
                  const WeightOptions& options) {
  const detail::DefaultArithmetic arithmetic;
  std::string bytes;
  try {
    bytes = detail::encode_weights(model, parameters, options);
  } catch (const Error& error) {
    detail::fail("cannot save '{}': {}", path, error.what());
  }
  detail::write_atomically(path, bytes);
}

std::vector<std::string> load_weights(const Model& model, Parameters& parameters, const std::string& path,
                                      const WeightOptions& options) {
  const detail::DefaultArithmetic arithmetic;
  std::vector<detail::Loaded> loaded;
  std::vector<std::string> ignored;
  try {
    const auto blocks = detail::chosen(model, parameters, options);
    for (const auto& name : options.names) {
      if (std::ranges::none_of(blocks,
                               [&](const auto* block) { return detail::names_part_of(name.first, *block); }))
        detail::fail(
            "WeightOptions::names: '{}' is no network, layer, tensor or parameter of those that are loaded",
            name.first);
    }
    detail::Loader loader(path, options);
    for (const auto* block : blocks) loaded.push_back(loader.load(*block));
    ignored = loader.ignored();
  } catch (const Error& error) {
    detail::fail("cannot load '{}': {}", path, error.what());
  }
  // All that can fail for want of memory comes before the first change.
  detail::InputRanges ranges;
  for (const auto& [name, values, range] : loaded)
    if (range) ranges[name] = *range;
  for (const auto& [name, values, range] : loaded) parameters.set(name, values);
  detail::Vectors::ranges(parameters).merge(ranges);
  return ignored;
}

}  // namespace costate
