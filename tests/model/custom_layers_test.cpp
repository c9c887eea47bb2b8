// What a layer of one's own keeps of a network's: first values, decay, files, and clear errors.
#include <gtest/gtest.h>
#include <unistd.h>

#include <costate/costate.hpp>
#include <filesystem>

#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

CustomLayer gate(const std::string& name = "gate") {
  return {name, [](const Tensor& x, LayerWeights& weights) {
            const Tensor mixed = x.matmul(weights.weight("mixing", {2, 2}, 0.1), {.b = true});
            const Tensor level = weights.fixed("level", {2}, 3);
            return mixed * level + weights.bias("offset", {2}, 5) * weights.array({1, -1}, {2});
          }};
}

struct Gated {
  explicit Gated(const CustomLayer& layer = gate(), const std::string& name = "net")
      : net(model.network(name, {{2}, {layer}})), y(net(model.array({1, 2}, {2, 1}))) {}

  Model model;
  Network net;
  Expr y;
  Parameters parameters = model.parameters();
};

TEST(CustomLayers, DeclareTheirArraysInOrderAndGiveThemAsExpressions) {
  const Gated own;
  const Vector w = own.parameters.values();
  ASSERT_EQ(w.size(), 8);
  EXPECT_TRUE(std::all_of(w.begin(), w.begin() + 4,
                          [](double entry) { return entry != 0 && std::abs(entry) < 0.1; }));
  EXPECT_EQ(Vector(w.begin() + 4, w.end()), (Vector{3, 3, 5, 5}));
  const Expr all =
      concat({own.y, own.net.squared_weights(), own.net.weights("0.mixing").slice(0, 1, 1).entries()});
  EXPECT_TRUE(agree(predict(own.model, own.parameters, {0.0}, all).values(),
                    {3 * (w[0] + 2 * w[1]) + 5, 3 * (w[2] + 2 * w[3]) - 5,
                     w[0] * w[0] + w[1] * w[1] + w[2] * w[2] + w[3] * w[3], w[2], w[3]},
                    1e-14));
  EXPECT_TRUE(
      refuses([&] { own.net.weights("0.weight"); }, {"no array '0.weight'", "0.mixing, 0.level, 0.offset"}));
}

TEST(CustomLayers, KeepTheirFixedArraysThroughTrainingAndChecks) {
  const Gated own;
  Objective objective(own.model, {0.0}, square(own.y));
  EXPECT_TRUE(check_gradient(objective, own.parameters).ok());
  const Fit fit = train(objective, {{Adam{.rate = 0.1, .weight_decay = 0.5}, 20}, {Lbfgs{}}, {Newton{}}});
  EXPECT_LT(fit.loss, 1e-12);
  EXPECT_EQ(fit.parameters.values()[4], 3);
  EXPECT_EQ(fit.parameters.values()[5], 3);
}

TEST(CustomLayers, LoadUnderAnotherNetworksNameButNotIntoAnotherLayer) {
  const std::string path =
      std::filesystem::temp_directory_path() / ("costate-gate-" + std::to_string(getpid()));
  Gated saved, renamed(gate(), "other"), different(gate("gate 2"));
  save_weights(saved.model, saved.parameters.set(Vector{1, 2, 3, 4, 5, 6, 7, 8}), path);
  load_weights(renamed.model, renamed.parameters, path);
  EXPECT_EQ(renamed.parameters.values(), saved.parameters.values());
  EXPECT_TRUE(
      refuses([&] { load_weights(different.model, different.parameters, path); }, {"gate)", "gate 2"}));
  std::filesystem::remove(path);
}

TEST(CustomLayers, NameThemselvesInErrors) {
  const auto refused = [](const Sequence& layers, std::initializer_list<std::string_view> words) {
    return refuses([&] { Model().network("net", layers); }, words);
  };
  EXPECT_TRUE(refused({{3}, {Dense{3}, gate()}}, {"network 'net', layer 1 (gate)", "matmul"}));
  EXPECT_TRUE(refused({{3}, {CustomLayer{"total", [](const Tensor& x, LayerWeights&) { return x.sum(0); }}}},
                      {"(total)", "first axis"}));
  EXPECT_TRUE(refused({{3}, {CustomLayer{}}}, {"a name and a function"}));
  EXPECT_TRUE(refused({{3, 4}, {group_norm(2)}}, {"2 groups", "3 channels"}));
  EXPECT_TRUE(refused({{3, 4}, {attention(3)}}, {"3 heads"}));
  EXPECT_TRUE(refused({{3}, {conv_transpose({2, 3})}}, {"channels followed by"}));
  EXPECT_TRUE(refused({{3, 4}, {conv_transpose({2, 3}, 1)}}, {"output padding is 1"}));
  const CustomLayer by_rows{
      "rows", [](const Tensor& x, LayerWeights& weights) { return x * weights.bias("gain", x.extents()); }};
  EXPECT_TRUE(refuses([&] { Gated{by_rows}; }, {"'0.gain'", "number of rows"}));
  EXPECT_TRUE(refuses([&] { Gated{batch_norm(Statistics::rows)}; }, {"one row has no statistics"}));
}

TEST(Softmax, DoesNotOverflow) {
  Model model;
  const Tensor x(model.parameter("x", {1000, 1000, -1000, 0, std::log(3), -800}, {2, 3}));
  EXPECT_TRUE(agree(predict(model, model.parameters(), {0.0}, x.softmax(1).entries()).values(),
                    {0.5, 0.5, 0, 0.25, 0.75, 0}, 1e-14));
}

}  // namespace
}  // namespace costate::test
