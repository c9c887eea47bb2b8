#include "src/io/weights/weight_names.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>
#include <sstream>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"

namespace costate::detail {
namespace {

using Block = Declarations::Parameter;
using Extents = std::vector<std::size_t>;

/// The tensors that share a path, as "fc1.weight" and "fc1.bias" do.
struct StoredLayer {
  std::string path;
  std::map<std::string, Extents> shapes;  ///< By the last part of the name.
  std::map<std::string, std::string> names;
};
using Layers = std::vector<const StoredLayer*>;

/// A name as its path and its last part.
std::pair<std::string, std::string> parted(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  if (dot == std::string::npos) return {"", name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

bool lies_in(std::string_view name, std::string_view scope) {
  return scope.empty() ||
         (name.starts_with(scope) && (name.size() == scope.size() || name[scope.size()] == '.'));
}

std::string_view below(std::string_view name, std::string_view scope) {
  return name.substr(scope.empty() ? 0 : std::min(name.size(), scope.size() + 1));
}

bool has_part(const std::string& path, const std::string& part) {
  return ('.' + path + '.').find('.' + part + '.') != std::string::npos;
}

void add_tensor(std::vector<StoredLayer>& layers, const Block& block, const std::string& name,
                const Extents& shape) {
  auto [path, last] = parted(name);
  // A batch norm's statistics count, so that it is not taken for a layer norm. Other buffers do not.
  const auto is_namesake = [&last = last](const Declarations::Tensor& own) {
    return parted(own.name).second == last;
  };
  if (!last.starts_with("weight") && !last.starts_with("bias") && !last.starts_with("running_") &&
      std::ranges::none_of(block.tensors, is_namesake))
    return;
  if (last.ends_with("_l0")) last.resize(last.size() - 3);  // nn.GRU with one layer is a cell.
  // A custom layer may come back to its own path after one below it.
  auto layer = std::ranges::find_if(layers.rbegin(), layers.rend(), [&path = path](const StoredLayer& other) {
    return other.path == path || !lies_in(other.path, path);
  });
  StoredLayer& own =
      layer != layers.rend() && layer->path == path ? *layer : layers.emplace_back(StoredLayer{path, {}, {}});
  own.shapes[last] = shape;
  own.names[last] = name;
}

/// In the order of their paths, with "2" before "10".
std::vector<StoredLayer> layers_in(const TensorReader& file, const Block& block, const std::string& scope) {
  std::vector<std::pair<std::string, const std::string*>> names;
  for (const auto& [name, entry] : file.entries)
    if (lies_in(name, scope)) names.emplace_back(parted(name).first, &name);
  std::ranges::stable_sort(
      names, [](const auto& a, const auto& b) { return strverscmp(a.first.c_str(), b.first.c_str()) < 0; });
  std::vector<StoredLayer> layers;
  for (const auto& [path, name] : names) add_tensor(layers, block, *name, file.entries.at(*name).shape);
  return layers;
}

/// Paths that differ in their numbers alone have one stem, and are taken to be applied in order.
std::string stem_of(std::string path) {
  std::erase_if(path, [](char letter) { return letter == '.' || (letter >= '0' && letter <= '9'); });
  return path;
}

class Matcher {
 public:
  Matcher(const Block& block, const TensorReader& file, const std::string& scope)
      : block_(block), stored_(layers_in(file, block, scope)) {
    for (const Declarations::Tensor& tensor : block.tensors)
      add_tensor(wanted_, block, tensor.name, tensor.shape);
    // Where the file uses the network's name, it means nothing else.
    const auto is_named = [&](const StoredLayer& layer) {
      return has_part(std::string(below(layer.path, scope)), block.name);
    };
    if (std::ranges::any_of(stored_, is_named)) std::erase_if(stored_, std::not_fn(is_named));

    std::map<std::string, Layers> modules;  // Each with all the layers below it.
    for (const StoredLayer& layer : stored_) {
      for (std::string path = layer.path; lies_in(path, scope); path = parted(path).first) {
        modules[path].push_back(&layer);
        if (path.empty()) break;
      }
    }
    for (const auto& [path, layers] : modules) consider(path, layers);
  }

  /// Nothing if no module fits.
  std::optional<FoundTensors> result() const {
    if (matches_.size() > 1) {
      const std::string first = matches_.begin()->second, second = std::next(matches_.begin())->second;
      fail("both '{1}' and '{2}' fit the network '{0}'; choose with WeightOptions::names, as in {0}={1}",
           block_.name, first, second);
    }
    if (matches_.empty() && !unordered_.empty()) refuse_order();
    if (matches_.empty()) return std::nullopt;
    const auto& [layers, path] = *matches_.begin();
    FoundTensors found{{}, path};
    for (const Declarations::Tensor& tensor : block_.tensors) {
      const auto [own, last] = parted(tensor.name);
      const auto index = std::ranges::find(wanted_, own, &StoredLayer::path) - wanted_.begin();
      found.names.push_back(layers[index]->names.at(last));
    }
    return found;
  }

 private:
  /// A module is the network if all its layers are; or if they are without those of inner modules that cannot
  /// be a part of it.
  void consider(const std::string& path, Layers layers) {
    if (layers.size() > wanted_.size()) {
      std::erase_if(layers, [&](const StoredLayer* layer) {
        return below(layer->path, path).find('.') != std::string_view::npos && !could_lie_between(*layer);
      });
    }
    match(path, std::move(layers));
  }

  /// Whether a layer could be one more hidden layer of the network.
  bool could_lie_between(const StoredLayer& layer) const {
    const auto is_hidden_width = [&](std::size_t width) {
      return std::any_of(wanted_.begin(), wanted_.end() - 1,
                         [&](const StoredLayer& own) { return own.shapes.begin()->second[0] == width; });
    };
    const Extents& shape = layer.shapes.rbegin()->second;
    return std::all_of(shape.begin(), shape.begin() + std::min<std::ptrdiff_t>(std::ssize(shape), 2),
                       is_hidden_width);
  }

  /// Each of the network's layers takes the first stored one of its shapes that is still free.
  void match(const std::string& path, Layers free) {
    if (free.size() != wanted_.size()) return;
    Layers chosen;
    std::map<std::string, const StoredLayer*> last_of_stem;
    bool is_in_doubt = false;
    for (const StoredLayer& layer : wanted_) {
      const auto fits = [&](const StoredLayer* other) { return other->shapes == layer.shapes; };
      const auto first = std::ranges::find_if(free, fits);
      if (first == free.end()) return;
      const std::string stem = stem_of((*first)->path);
      is_in_doubt = is_in_doubt || std::ranges::any_of(free, [&](const StoredLayer* other) {
                      return fits(other) && stem_of(other->path) != stem;
                    });
      if (!is_in_doubt && last_of_stem.contains(stem) && last_of_stem[stem] > *first) return;
      chosen.push_back(last_of_stem[stem] = *first);
      free.erase(first);
    }
    if (is_in_doubt) {
      unordered_ = chosen;
    } else {
      matches_[chosen] = path;  // The longest path comes last.
    }
  }

  [[noreturn]] void refuse_order() const {
    std::vector<std::string> ours, theirs;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      ours.push_back(dotted(block_.name, wanted_[i].path) + "=NAME");
      theirs.push_back(unordered_[i]->path);
    }
    std::ranges::sort(theirs);
    fail(
        "its layers {} fit the network '{}', but their names do not show their order; give it with "
        "WeightOptions::names, as {}",
        fmt::join(theirs, ", "), block_.name, fmt::join(ours, ","));
  }

  const Block& block_;
  std::vector<StoredLayer> stored_, wanted_;
  std::map<Layers, std::string> matches_;
  Layers unordered_;
};

/// A plain parameter has its own name, or else the one name that ends with it.
std::string find_parameter(const TensorReader& file, const Block& block, const std::string& prefix) {
  std::string exact = dotted(prefix, block.name);
  if (file.entries.contains(exact)) return exact;
  std::vector<std::string> found;
  for (const auto& [name, entry] : file.entries)
    if (lies_in(name, prefix) && name.ends_with('.' + block.name)) found.push_back(name);
  if (found.size() > 1)
    fail("both '{1}' and '{2}' could be '{0}'; choose with WeightOptions::names, as in {0}={1}", block.name,
         found[0], found[1]);
  return found.empty() ? exact : found[0];
}

/// Throws if a Sequential of the file goes on beyond the network's layers, or one of them has more tensors.
void refuse_further_layers(const TensorReader& file, const Block& block, const FoundTensors& found) {
  const std::set<std::string> used(found.names.begin(), found.names.end());
  if (!std::ranges::all_of(used, [&](const std::string& name) { return file.entries.contains(name); }))
    return;
  std::set<std::string> paths;
  for (const std::string& name : used) paths.insert(parted(name).first);
  for (const StoredLayer& layer : layers_in(file, block, found.scope.value_or(""))) {
    const bool is_numbered = found.scope &&
                             stem_of(std::string(below(layer.path, *found.scope).substr(0, 1))).empty() &&
                             layer.path != *found.scope;
    if (!is_numbered && !paths.contains(layer.path)) continue;
    for (const auto& [last, name] : layer.names)
      if (!used.contains(name)) fail("the network has no place for its tensor '{}'", name);
  }
}

}  // namespace

std::string dotted(std::string_view first, std::string_view second) {
  if (first.ends_with('.')) first.remove_suffix(1);
  return fmt::format("{}{}{}", first, first.empty() || second.empty() ? "" : ".", second);
}

std::string saved_scope(const Block& block, const WeightOptions& options) {
  return dotted(options.prefix, options.only.empty() || block.layers.empty() ? block.name : "");
}

bool names_part_of(const std::string& key, const Block& block) {
  return !key.empty() && std::ranges::any_of(block.tensors, [&](const Declarations::Tensor& tensor) {
    return lies_in(key, block.name) && lies_in(dotted(block.name, tensor.name), key);
  });
}

FoundTensors find_tensors(const TensorReader& file, const Block& block, const WeightOptions& options) {
  const std::string prefix = dotted(options.prefix, "");
  const auto whole = options.names.find(block.name);
  const bool is_named = whole != options.names.end();
  const std::string scope = is_named ? dotted(prefix, whole->second) : saved_scope(block, options);
  if (block.layers.empty()) return {{is_named ? scope : find_parameter(file, block, prefix)}, std::nullopt};

  FoundTensors found{{}, scope};
  for (const Declarations::Tensor& tensor : block.tensors) {
    std::string& name = found.names.emplace_back(dotted(scope, tensor.name));
    const std::string own = dotted(block.name, tensor.name);
    for (const auto& [key, theirs] : options.names) {  // A longer key comes later, and wins.
      if (key == block.name || !names_part_of(key, block) || !lies_in(own, key)) continue;
      name = dotted(dotted(prefix, theirs), below(own, key));
      found.scope.reset();
    }
  }
  const auto is_there = [&](const std::string& name) { return file.entries.contains(name); };
  if (found.scope && !std::ranges::all_of(found.names, is_there)) {
    if (auto other = Matcher(block, file, is_named ? scope : prefix).result()) return *other;
    if (std::ranges::none_of(found.names, is_there))
      fail(
          "none of its modules has the layers of the network '{}' ({}); it has {}. WeightOptions::names can "
          "name each layer, as in {}=NAME",
          block.name, block.layers, some_tensors(file),
          dotted(block.name, parted(block.tensors[0].name).first));
  }
  refuse_further_layers(file, block, found);
  return found;
}

std::map<std::string, std::string> parse_weight_names(std::string_view text) {
  std::map<std::string, std::string> names;
  std::istringstream list{std::string(text)};
  for (std::string pair; std::getline(list >> std::ws, pair, ',');) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos)
      fail("'{}' needs the model's name, '=' and the file's name, as in f.0=fc1", pair);
    names[std::string(trimmed(pair.substr(0, equals)))] = trimmed(pair.substr(equals + 1));
  }
  return names;
}

std::string some_tensors(const TensorReader& file) {
  constexpr std::size_t most = 12;
  std::vector<std::string> names;
  for (auto at = file.entries.begin(); at != file.entries.end() && names.size() < most; ++at)
    names.push_back(
        fmt::format("'{:.100}' [{:.100}]", at->first, fmt::format("{}", fmt::join(at->second.shape, ", "))));
  if (file.entries.size() > most) names.push_back(fmt::format("and {} more", file.entries.size() - most));
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace costate::detail
