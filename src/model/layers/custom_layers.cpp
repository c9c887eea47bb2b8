// The layers that are written as users write their own. Weight files hold their names, so those never change.
#include <fmt/format.h>

#include <costate/layers.hpp>

#include "src/base/fail.hpp"
#include "src/model/layers/custom_weights.hpp"
#include "src/model/layers/description.hpp"
#include "src/model/layers/windows.hpp"

namespace costate {

using detail::fail;

namespace {

void check_epsilon(std::string_view layer, double epsilon) {
  if (!(epsilon > 0 && std::isfinite(epsilon)))
    fail("{}: epsilon is {}; it must be positive and finite", layer, epsilon);
}

/// As [rows, groups, all else].
Tensor in_groups(const Tensor& x, int groups) {
  return x.reshape({x.extents()[0], groups, x.entries().size() / x.extents()[0] / groups});
}

Tensor as_column(const Tensor& vector) { return vector.reshape({vector.entries().size(), 1}); }

Tensor standardised(const Tensor& centred, const Tensor& variance, double epsilon) {
  return centred * variance.map([&](const Expr& v) { return 1 / sqrt(v + epsilon); });
}

/// A gain and a bias for each channel.
struct ChannelScales {
  ChannelScales(const Tensor& x, LayerWeights& weights)
      : extents(x.extents()),
        gain(as_column(weights.bias("weight", {extents[1]}, 1))),
        bias(as_column(weights.bias("bias", {extents[1]}))) {}

  Tensor operator()(const Tensor& y) const {
    return (in_groups(y, extents[1]) * gain + bias).reshape(extents);
  }

  std::vector<int> extents;
  Tensor gain, bias;
};

}  // namespace

CustomLayer leaky_relu(double slope) {
  detail::require_finite("leaky_relu: the slope", {&slope, 1});
  return {fmt::format("leaky_relu {:.6e}", slope), [=](const Tensor& x, LayerWeights& /*weights*/) {
            return x.map([=](const Expr& entries) { return detail::leaky(entries, slope); });
          }};
}

CustomLayer softmax() {
  return {"softmax", [](const Tensor& x, LayerWeights& /*weights*/) { return x.softmax(1); }};
}

CustomLayer group_norm(int groups, double epsilon) {
  check_epsilon("group_norm", epsilon);
  return {fmt::format("group norm {} {:.6e}", groups, epsilon), [=](const Tensor& x, LayerWeights& weights) {
            if (groups < 1 || x.extents()[1] % groups != 0)
              fail("{} groups do not divide its {} channels", groups, x.extents()[1]);
            const Tensor grouped = in_groups(x, groups), centred = grouped - grouped.mean(2);
            return ChannelScales(x, weights)(standardised(centred, (centred * centred).mean(2), epsilon));
          }};
}

CustomLayer batch_norm(Statistics statistics, double epsilon) {
  check_epsilon("batch_norm", epsilon);
  const bool is_stored = statistics == Statistics::stored;
  return {fmt::format("batch norm {:.6e}{}", epsilon, is_stored ? "" : detail::over_rows),
          [=](const Tensor& x, LayerWeights& weights) {
            const ChannelScales scaled(x, weights);
            const int channels = x.extents()[1];
            if (!is_stored && x.entries().size() == channels)
              fail("one row has no statistics; apply the network to a matrix");
            const auto statistic = [&](const std::string& name, double start, const Tensor& values) {
              return is_stored ? as_column(weights.fixed(name, {channels}, start)) : values.mean(2).mean(0);
            };
            const Tensor lines = in_groups(x, channels),
                         centred = lines - statistic("running_mean", 0, lines);
            return scaled(standardised(centred, statistic("running_var", 1, centred * centred), epsilon));
          }};
}

CustomLayer conv_transpose(const Conv& layer, PerAxis output_padding) {
  return {fmt::format("transposed {} output padding {}", detail::describe(layer),
                      detail::describe(output_padding)),
          [=](const Tensor& x, LayerWeights& weights) {
            const std::vector<int> input(x.extents().begin() + 1, x.extents().end());
            const std::vector<int> output = detail::transposed_extents(input, layer, output_padding);
            Conv forward = layer;
            forward.channels = input[0];
            const detail::Windows windows = detail::windows_of("its windows", output, forward);
            const Tensor kernel = weights.weight("weight", detail::kernel_extents(windows, output, forward));
            std::vector<int> extents = output;
            extents.insert(extents.begin(), x.extents()[0]);
            Tensor y(detail::convolve_back(windows, layer.groups, x, kernel, extents), extents);
            if (!layer.bias) return y;
            return (in_groups(y, output[0]) + as_column(weights.bias("bias", {output[0]}))).reshape(extents);
          }};
}

CustomLayer attention(int heads) {
  return {
      fmt::format("attention {}", heads), [=](const Tensor& x, LayerWeights& weights) {
        if (x.extents().size() != 3 || heads < 1 || x.extents()[2] % heads != 0)
          fail("it takes {{length, features}}, and its {} heads must divide the features", heads);
        const int rows = x.extents()[0], length = x.extents()[1], width = x.extents()[2], own = width / heads;
        const auto dense = [&](const Tensor& input, const std::string& name, int outputs) {
          const Tensor product = input.matmul(weights.weight(name + "weight", {outputs, width}), {.b = true});
          return product + weights.bias(name + "bias", {outputs});
        };
        const Tensor all = dense(x, "in_proj_", detail::entries_of("its weights", {3, width}));
        const auto part = [&](int index) {
          return all.slice(2, index * width, width).reshape({rows, length, heads, own}).permute({0, 2, 1, 3});
        };
        const Tensor shares = (part(0) / std::sqrt(own)).matmul(part(1), {.b = true}).softmax(-1);
        return dense(shares.matmul(part(2)).permute({0, 2, 1, 3}).reshape(x.extents()), "out_proj.", width);
      }};
}

}  // namespace costate
