#include "src/backend/tangent_layout.hpp"

namespace costate::detail {

TangentLayout::TangentLayout(const Signature& signature)
    : directions_(signature.directions),
      input_matrices_(signature.inputs.size()),
      output_matrices_(signature.outputs.size()) {
  const auto describe = [](const std::vector<std::vector<Expr>>& groups, std::vector<int> tangents) {
    tangents.resize(groups.size());
    std::vector<Group> all(groups.size());
    for (std::size_t i = 0; i < groups.size(); ++i)
      all[i] = {static_cast<std::size_t>(rows_of(groups[i]) - tangents[i]),
                static_cast<std::size_t>(tangents[i])};
    return all;
  };
  inputs_ = describe(signature.inputs, signature.tangent_inputs);
  outputs_ = describe(signature.outputs, signature.tangent_outputs);
}

Call TangentLayout::widen(const Call& call) {
  const std::size_t lanes = call.lanes, wide = lanes * directions_;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    Group& group = inputs_[i];
    group.matrix.resize((group.common + group.tangent) * wide);
    const double* from = call.inputs[i];
    double* to = group.matrix.data();
    input_matrices_[i] = to;
    for (std::size_t row = 0; row < group.common; ++row, from += lanes) {
      if (lanes == 1) to = std::fill_n(to, directions_, *from);
      for (std::size_t copy = 0; lanes > 1 && copy < directions_; ++copy) to = std::copy_n(from, lanes, to);
    }
    std::copy_n(from, group.tangent * wide, to);
  }
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    outputs_[i].matrix.resize((outputs_[i].common + outputs_[i].tangent) * wide);
    output_matrices_[i] = outputs_[i].matrix.data();
  }
  return {static_cast<int>(wide), input_matrices_.data(), output_matrices_.data()};
}

void TangentLayout::narrow(const Call& call) const {
  const std::size_t lanes = call.lanes, wide = lanes * directions_;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const Group& group = outputs_[i];
    double* to = call.outputs[i];
    for (std::size_t row = 0; row < group.common; ++row)
      to = std::copy_n(&group.matrix[row * wide], lanes, to);
    std::copy_n(group.matrix.data() + group.common * wide, group.tangent * wide, to);
  }
}

}  // namespace costate::detail
