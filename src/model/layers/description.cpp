#include "src/model/layers/description.hpp"

#include <fmt/format.h>

#include <array>
#include <span>

namespace costate::detail {
namespace {

std::string text_of(const std::vector<Layer>& layers);

std::string text_of(Activation activation) {
  constexpr std::array names{"tanh", "relu",     "sigmoid", "softplus",   "swish",
                             "gelu", "gaussian", "elu",     "leaky_relu", "sine"};
  return names.at(static_cast<std::size_t>(activation));
}

std::string text_of(const Dense& dense) {
  return fmt::format("dense {}{}", dense.outputs, dense.bias ? "" : " without bias");
}

/// One number where all axes have the same.
std::string text_of(PerAxis numbers) {
  if (numbers == numbers[0]) return std::to_string(numbers[0]);
  return fmt::format("{}", fmt::join(std::span(numbers.values).first(numbers.axes), " x "));
}

std::string text_of(const Conv& conv) {
  return fmt::format(
      "conv {} size {} stride {} padding {}{}{}{}{}", conv.channels, text_of(conv.size), text_of(conv.stride),
      text_of(conv.padding), conv.padding != 0 && conv.border == Border::periodic ? " periodic" : "",
      conv.dilation != 1 ? " dilation " + text_of(conv.dilation) : "",
      conv.groups != 1 ? fmt::format(" groups {}", conv.groups) : "", conv.bias ? "" : " without bias");
}

std::string pool_text(const char* kind, PerAxis size, PerAxis stride) {
  return fmt::format("{} pool {} stride {}", kind, text_of(size), text_of(stride == 0 ? size : stride));
}

std::string text_of(const MaxPool& pool) { return pool_text("max", pool.size, pool.stride); }
std::string text_of(const AveragePool& pool) { return pool_text("average", pool.size, pool.stride); }
std::string text_of(const Flatten& /*flatten*/) { return "flatten"; }
std::string text_of(const LayerNorm& norm) { return fmt::format("layer norm {:.6e}", norm.epsilon); }
/// Dropout acts in training only, so weights fit the same layers without it.
std::string text_of(const Dropout& /*dropout*/) { return ""; }

std::string text_of(const Recurrent& cell) {
  constexpr std::array names{"rnn", "gru", "lstm"};
  return fmt::format("{} {}", names.at(static_cast<std::size_t>(cell.kind)), cell.hidden);
}

std::string text_of(const Residual& residual) {
  return fmt::format("residual ({})", text_of(residual.layers));
}

std::string text_of(const CustomLayer& layer) { return layer.name; }

std::string text_of(const std::vector<Layer>& layers) {
  std::vector<std::string> texts;
  texts.reserve(layers.size());
  for (const Layer& layer : layers)
    texts.push_back(std::visit([](const auto& kind) { return text_of(kind); },
                               static_cast<const Layer::variant&>(layer)));
  std::erase(texts, "");
  return fmt::format("{}", fmt::join(texts, ", "));
}

}  // namespace

std::string describe(const Conv& conv) { return text_of(conv); }
std::string describe(PerAxis numbers) { return text_of(numbers); }

std::string describe(const Sequence& sequence) {
  return fmt::format("input {}, {}", fmt::join(sequence.input, " x "), text_of(sequence.layers));
}

}  // namespace costate::detail
