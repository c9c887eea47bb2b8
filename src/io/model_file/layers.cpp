#include "src/io/model_file/layers.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace costate::detail::modelfile {
namespace {

/// A layer's arguments. Each may be given by its name, or by its place in the order in which they are asked
/// for.
class Arguments {
 public:
  Arguments(const LayerLine& line, const ModelSource& source, NumberWalk& numbers)
      : line_(line), source_(source), numbers_(numbers), is_used_(line.arguments.size()) {}

  int whole(const std::string& name, std::optional<int> usual = {}) {
    const Term* term = find(name, usual.has_value());
    return term != nullptr ? numbers_.whole(*term) : usual.value_or(0);
  }
  double number(const std::string& name, double usual) {
    const Term* term = find(name, true);
    return term != nullptr ? numbers_.number(*term) : usual;
  }
  PerAxis per_axis(const std::string& name, std::optional<int> usual = {}) {
    const Term* term = find(name, usual.has_value());
    if (term == nullptr) return usual.value_or(0);
    if (term->kind != Term::list) return numbers_.whole(*term);
    if (term->parts.size() > 3) source_.fail(term->begin, "a window has at most three axes");
    const auto at = [&](std::size_t axis) { return numbers_.whole(term->parts[axis]); };
    return term->parts.size() == 1   ? at(0)
           : term->parts.size() == 2 ? PerAxis(at(0), at(1))
                                     : PerAxis(at(0), at(1), at(2));
  }
  bool flag(const std::string& name) {
    names_.push_back(name);
    return take([&](const LayerLine::Argument& given) { return given.name == name; }) != nullptr;
  }
  std::vector<Layer> layers() { return layers_of(line_.layers, source_, numbers_); }

  void refuse_others() const {
    const auto unused = std::ranges::find(is_used_, false);
    if (unused == is_used_.end()) return;
    source_.fail(line_.arguments[unused - is_used_.begin()].at, "'{}' has no use for this; it takes {}",
                 line_.name,
                 names_.empty() ? "no arguments" : fmt::format("{}, each once", fmt::join(names_, ", ")));
  }

 private:
  const LayerLine::Argument* take(const auto& fits) {
    for (std::size_t i = 0; i < is_used_.size(); ++i) {
      if (!is_used_[i] && fits(line_.arguments[i])) return is_used_[i] = true, &line_.arguments[i];
    }
    return nullptr;
  }

  const Term* find(const std::string& name, bool is_optional) {
    names_.push_back(name);
    const auto* found =
        take([&](const LayerLine::Argument& given) { return given.name.empty() || given.name == name; });
    if (found == nullptr && !is_optional) source_.fail(line_.at, "'{}' needs its {}", line_.name, name);
    return found != nullptr && found->value ? &*found->value : nullptr;
  }

  const LayerLine& line_;
  const ModelSource& source_;
  NumberWalk& numbers_;
  std::vector<bool> is_used_;
  std::vector<std::string> names_;
};

// A braced list asks for its arguments in order.
Conv convolution(Arguments& a) {
  return {.channels = a.whole("channels"),
          .size = a.per_axis("size"),
          .stride = a.per_axis("stride", 1),
          .padding = a.per_axis("padding", 0),
          .border = a.flag("periodic") ? Border::periodic : Border::zeros,
          .bias = !a.flag("no_bias"),
          .dilation = a.per_axis("dilation", 1),
          .groups = a.whole("groups", 1)};
}

template <Activation Kind>
Layer activation(Arguments& /*a*/) {
  return Kind;
}

template <Recurrent::Kind Kind>
Layer cell(Arguments& a) {
  return Recurrent{Kind, a.whole("hidden")};
}

template <class Pool>
Layer pool(Arguments& a) {
  return Pool{a.per_axis("size", 2), a.per_axis("stride", 0)};
}

const std::map<std::string, Layer (*)(Arguments&)> kinds{
    {"tanh", activation<Activation::tanh>},
    {"relu", activation<Activation::relu>},
    {"sigmoid", activation<Activation::sigmoid>},
    {"softplus", activation<Activation::softplus>},
    {"swish", activation<Activation::swish>},
    {"gelu", activation<Activation::gelu>},
    {"gaussian", activation<Activation::gaussian>},
    {"elu", activation<Activation::elu>},
    {"sine", activation<Activation::sine>},
    {"leaky_relu",
     [](Arguments& a) {
       const double slope = a.number("slope", 0.01);
       return slope == 0.01 ? Layer(Activation::leaky_relu) : leaky_relu(slope);
     }},
    {"softmax", [](Arguments& /*a*/) -> Layer { return softmax(); }},
    {"dense",
     [](Arguments& a) -> Layer {
       return Dense{a.whole("outputs"), !a.flag("no_bias")};
     }},
    {"conv", [](Arguments& a) -> Layer { return convolution(a); }},
    {"conv_transpose",
     [](Arguments& a) -> Layer {
       const Conv windows = convolution(a);
       return conv_transpose(windows, a.per_axis("output_padding", 0));
     }},
    {"max_pool", pool<MaxPool>},
    {"average_pool", pool<AveragePool>},
    {"flatten", [](Arguments& /*a*/) -> Layer { return Flatten{}; }},
    {"layer_norm", [](Arguments& a) -> Layer { return LayerNorm{a.number("epsilon", 1e-5)}; }},
    {"group_norm",
     [](Arguments& a) -> Layer {
       const int groups = a.whole("groups");
       return group_norm(groups, a.number("epsilon", 1e-5));
     }},
    {"batch_norm",
     [](Arguments& a) -> Layer {
       const double epsilon = a.number("epsilon", 1e-5);
       return batch_norm(a.flag("over_rows") ? Statistics::rows : Statistics::stored, epsilon);
     }},
    {"dropout", [](Arguments& a) -> Layer { return Dropout{a.number("rate", 0.5)}; }},
    {"attention", [](Arguments& a) -> Layer { return attention(a.whole("heads")); }},
    {"rnn", cell<Recurrent::Kind::rnn>},
    {"gru", cell<Recurrent::Kind::gru>},
    {"lstm", cell<Recurrent::Kind::lstm>},
    {"residual", [](Arguments& a) -> Layer { return Residual{a.layers()}; }}};

}  // namespace

std::vector<Layer> layers_of(const std::vector<LayerLine>& lines, const ModelSource& source,
                             NumberWalk& numbers) {
  std::vector<Layer> layers;
  for (const LayerLine& line : lines) {
    const auto kind = kinds.find(line.name);
    if (kind == kinds.end()) {
      std::vector<std::string> names;
      names.reserve(kinds.size());
      for (const auto& known : kinds) names.push_back(known.first);
      source.fail(line.at, "there is no layer '{}'{}", source.excerpt(line.at, line.at + line.name.size()),
                  suggestion(line.name, names));
    }
    Arguments arguments(line, source, numbers);
    layers.push_back(source.locate(line.at, [&] { return kind->second(arguments); }));
    arguments.refuse_others();
  }
  return layers;
}

}  // namespace costate::detail::modelfile
