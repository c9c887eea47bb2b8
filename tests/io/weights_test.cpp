// Weight files, and the safetensors format under them.
#include <gmock/gmock.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include "src/base/files.hpp"
#include "src/base/random.hpp"
#include "src/base/safetensors.hpp"
#include "tests/support/agree.hpp"
#include "tests/support/layer_cases.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {
namespace {

using detail::read_tensors;
using detail::TensorFile;
using detail::write_tensors;
using Vector = std::vector<double>;
using Words = std::initializer_list<std::string_view>;

class WeightFiles : public OnTarget {
 protected:
  WeightFiles() { std::filesystem::create_directories(folder); }
  ~WeightFiles() override { std::filesystem::remove_all(folder); }

  void write(const std::string& bytes) const { std::ofstream(path, std::ios::binary) << bytes; }
  void write(const std::string& header, const std::string& data, std::uint64_t claimed = 0) const {
    const auto length =
        std::bit_cast<std::array<char, 8>>(claimed > 0 ? claimed : std::uint64_t{header.size()});
    write(std::string(length.begin(), length.end()) + header + data);
  }
  testing::AssertionResult unreadable(Words words) const {
    return refuses([&] { read_tensors(path); }, words);
  }

  static Model sample(Device device = {}) {
    Model model;
    model.parameter("rate", 0.1);
    model.parameter("v", {1, 2}, {2, 1});
    model.parameter("m", {1, 2, 3, 4, 5, 6}, {2, 3});
    model.network("net", mlp({2, 3, 1}, Activation::tanh, {.precision = Precision::f32}), device);
    model.network("gru", recurrent(Recurrent::Kind::gru, 1, 2), device);
    return model;
  }

  static Parameters shuffled(const Model& model) {
    detail::Random random(2);
    Vector values(model.parameters().size());
    for (double& value : values) value = 2 * random.uniform() - 1;
    return model.parameters().set(values);
  }

  const std::filesystem::path folder = testing::TempDir() + "costate-weights-" + std::to_string(getpid());
  const std::string path = folder / "weights.safetensors";
};

TEST_F(WeightFiles, TensorsComeBackBitForBit) {
  const Vector odd{0.1, -0.0, std::bit_cast<double>(0x7FF8000000000123U), -HUGE_VAL, 5e-324, 1e308};
  write_tensors(path, {.tensors = {{"odd", {{2, 3}, Precision::f64, odd}},
                                   {"empty", {{4, 0}, Precision::f64, {}}},
                                   {"a \"float\"", {{}, Precision::f32, {0.1}}}},
                       .metadata = {{"note", "two\nlines"}}});
  const TensorFile file = read_tensors(path);
  for (std::size_t i = 0; i < odd.size(); ++i)
    EXPECT_EQ(std::bit_cast<std::uint64_t>(file.tensors.at("odd").values.at(i)),
              std::bit_cast<std::uint64_t>(odd[i]));
  EXPECT_THAT(file.tensors.at("empty"),
              testing::FieldsAre(testing::ElementsAre(4, 0), Precision::f64, Vector{}));
  EXPECT_THAT(file.tensors.at("a \"float\""),
              testing::FieldsAre(testing::IsEmpty(), Precision::f32, Vector{0.1F}));
  EXPECT_EQ(file.metadata.at("note"), "two\nlines");
}

TEST_F(WeightFiles, HalfPrecisionAndCountersAreRead) {
  const auto data = std::bit_cast<std::array<char, 20>>(
      std::array<std::uint16_t, 10>{0x3C00, 0xC500, 0x0001, 0xFC00, 0x3F80, 0xC049, 7, 0, 0, 0});
  write(
      R"({"h":{"dtype":"F16","shape":[4],"data_offsets":[0,8]},"b":{"dtype":"BF16","shape":[2],"data_offsets":[8,12]},)"
      R"("n":{"dtype":"I64","shape":[],"data_offsets":[12,20]}})",
      {data.begin(), data.end()});
  const TensorFile file = read_tensors(path);
  EXPECT_EQ(file.tensors.at("h").values, (Vector{1, -5, 0x1p-24, -HUGE_VAL}));
  EXPECT_EQ(file.tensors.at("b").values, (Vector{1, -3.140625}));
  EXPECT_EQ(file.tensors.at("n").values, Vector{7});
}

TEST_F(WeightFiles, AFileCutAnywhereIsRefusedAsTruncated) {
  const Model model = sample();
  save_weights(model, model.parameters(), path);
  const std::string whole = detail::read_file(path).value();
  for (std::size_t size = 0; size < whole.size(); size += 7) {
    write(whole.substr(0, size));
    ASSERT_TRUE(unreadable({path, "truncated"})) << size;
  }
  write(whole + "x");
  EXPECT_TRUE(unreadable({"last 1 bytes"}));
}

TEST_F(WeightFiles, ADamagedHeaderIsRefusedWithItsCause) {
  const auto tensor = [](const std::string& name, const std::string& shape, const std::string& offsets,
                         const std::string& type = "F32") {
    return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
           offsets + "]}";
  };
  const auto refused = [&](const std::string& entries, Words words) {
    write("{" + entries + "}", std::string(8, '\0'));
    return unreadable(words);
  };
  EXPECT_TRUE(refused(tensor("a", "250000000000", "0,1000000000000"), {"'a'", "1000000000000", "only 8"}));
  EXPECT_TRUE(refused(tensor("a", "4294967296,4294967296", "0,0"), {"'a'", "does not fit"}));
  EXPECT_TRUE(refused(tensor("a", "3", "0,8"), {"'a'", "8 bytes", "shape [3]"}));
  EXPECT_TRUE(refused(tensor("a", "-2", "0,8"), {"'a'", "shape"}));
  EXPECT_TRUE(refused(tensor("a", "2", "8,0"), {"'a'", "data_offsets"}));
  EXPECT_TRUE(refused(tensor("a", "2", "0,8") + "," + tensor("b", "1", "4,8"), {"'a' and 'b' overlap"}));
  EXPECT_TRUE(refused(tensor("a", "1", "4,8"), {"4 bytes before", "'a'"}));
  EXPECT_TRUE(refused(tensor("a", "1", "0,4") + "," + tensor("a", "1", "4,8"), {"'a' twice"}));
  EXPECT_TRUE(refused(tensor("a", "8", "0,8", "F8_E5M2"), {"F8_E5M2", "F32"}));
  EXPECT_TRUE(refused(tensor("a", std::string(1000000, '['), "0,8"), {"nested too deeply"}));
  EXPECT_TRUE(refused(R"("a":{})", {"'a'", "dtype"}));
  EXPECT_TRUE(refused(R"("a":[1])", {"'a'", "not an object"}));
  EXPECT_TRUE(refused(R"("__metadata__":{"n":1})", {"'n'", "not a string"}));
  EXPECT_TRUE(refused(R"("a")", {"not valid JSON"}));
  write("{}", "", std::uint64_t{1} << 40);
  EXPECT_TRUE(unreadable({"claims a header of 1099511627776 bytes"}));
  write("PK\3\4 and the rest of an archive");
  EXPECT_TRUE(unreadable({"torch.save"}));
  std::filesystem::remove(path);
  EXPECT_TRUE(unreadable({path, "No such file"}));
  EXPECT_TRUE(refuses([&] { read_tensors(folder); }, {"directory"}));
}

TEST_F(WeightFiles, AModelHasTheNamesAndShapesOfAStateDictAndLoadsOnAnotherDevice) {
  const Model model = sample();
  const Parameters saved = shuffled(model);
  save_weights(model, saved, path);
  std::map<std::string, std::vector<std::size_t>> shapes;
  for (const auto& [name, tensor] : read_tensors(path).tensors) {
    shapes[name] = tensor.shape;
    EXPECT_EQ(tensor.precision, name.starts_with("net") ? Precision::f32 : Precision::f64) << name;
  }
  const decltype(shapes) expected{{"rate", {}},
                                  {"v", {2}},
                                  {"m", {2, 3}},
                                  {"net.0.weight", {3, 2}},
                                  {"net.0.bias", {3}},
                                  {"net.2.weight", {1, 3}},
                                  {"net.2.bias", {1}},
                                  {"gru.weight_ih", {6, 1}},
                                  {"gru.weight_hh", {6, 2}},
                                  {"gru.bias_ih", {6}},
                                  {"gru.bias_hh", {6}}};
  EXPECT_EQ(shapes, expected);

  use(Target::simulated);
  Parameters loaded = sample(device()).parameters();
  load_weights(sample(device()), loaded, path);
  EXPECT_EQ(loaded.values(), saved.values());
  EXPECT_EQ(loaded.blocks().back().device, device());
}

TEST_F(WeightFiles, OneBlockLoadsUnderAnotherName) {
  const Model model = sample();
  const Parameters saved = shuffled(model);
  Model other;
  other.parameter("rate", 7);
  other.network("update", recurrent(Recurrent::Kind::gru, 1, 2));
  Parameters loaded = other.parameters();
  save_weights(model, saved, path, {.prefix = "model."});
  load_weights(other, loaded, path, {.only = "update", .prefix = "model.gru"});
  EXPECT_EQ(loaded.values("update"), saved.values("gru"));
  EXPECT_EQ(loaded["rate"], 7);
  load_weights(other, loaded, path, {.only = "rate", .prefix = "model"});
  EXPECT_EQ(loaded["rate"], saved["rate"]);

  save_weights(model, model.parameters(), path, {.only = "gru"});
  load_weights(other, loaded, path, {.only = "update"});
  EXPECT_EQ(loaded.values("update"), model.parameters().values("gru"));
}

TEST_F(WeightFiles, AFailedLoadNamesTheCauseAndChangesNothing) {
  const Model model = sample();
  Parameters parameters = model.parameters();
  const auto refused = [&](const std::function<void(TensorFile&)>& spoil, Words words) {
    save_weights(model, shuffled(model), path);
    TensorFile file = read_tensors(path);
    spoil(file);
    write_tensors(path, file);
    return refuses([&] { load_weights(model, parameters, path); }, words);
  };
  EXPECT_TRUE(refused(
      [](TensorFile& file) {
        file.tensors["gru.weight_hh"].shape = {2, 6};
      },
      {path, "'gru.weight_hh'", "[2, 6]", "[6, 2]"}));
  EXPECT_TRUE(refused([](TensorFile& file) { file.tensors["m"].shape = {3, 2}; }, {"'m'", "[3, 2]"}));
  EXPECT_TRUE(
      refused([](TensorFile& file) { file.tensors.erase("gru.bias_hh"); }, {"no tensor 'gru.bias_hh'"}));
  EXPECT_TRUE(refused([](TensorFile& file) { file.tensors["net.4.bias"] = file.tensors["net.2.bias"]; },
                      {"no place", "'net.4.bias'"}));
  EXPECT_TRUE(refused([](TensorFile& file) { file.tensors["gru.bias_hh"].values[2] = NAN; },
                      {"'gru.bias_hh'", "entry 2", "finite"}));
  EXPECT_TRUE(refused(
      [](TensorFile& file) {
        file.tensors["net.2.bias"] = {{1}, Precision::f64, {1e60}};
      },
      {"'net.2.bias'", "too large for a float"}));
  EXPECT_TRUE(refused([](TensorFile& file) { file.metadata.at("costate_weights") = "2"; }, {"version 2"}));
  EXPECT_EQ(parameters.values(), model.parameters().values());
}

TEST_F(WeightFiles, OtherLayersAreRefused) {
  const auto with = [](std::vector<Layer> layers) {
    Model model;
    model.network("f", {{1, 6}, std::move(layers)});
    return model;
  };
  const Model model = with({Conv{1, 3, 1, 1}, Activation::tanh});
  for (const WeightOptions& options : {WeightOptions{}, {.only = "f"}, {.prefix = "a.b"}}) {
    save_weights(model, shuffled(model), path, options);
    for (const Model& other :
         {with({Conv{1, 3, 1, 1}, Activation::relu}), with({Conv{1, 3, 2, 1}, Activation::tanh}),
          with({Conv{1, 3, 1, 1, Border::periodic}, Activation::tanh})}) {
      Parameters parameters = other.parameters();
      EXPECT_TRUE(refuses([&] { load_weights(other, parameters, path, {.only = "f"}); },
                          {"stride 1 padding 1, tanh"}));
    }
    const Model dropping = with({Dropout{}, Conv{1, 3, 1, 1}, Activation::tanh});
    Parameters parameters = dropping.parameters();
    load_weights(dropping, parameters, path, options);
    EXPECT_EQ(parameters.values(), shuffled(model).values());
  }
}

/// Files as PyTorch modules of many shapes save them, for a network 2-3-3-3-1 whose layers hold 1, 2, 3
/// and 4.
class ForeignNames : public WeightFiles {
 protected:
  ForeignNames() { model.network("f", mlp({2, 3, 3, 3, 1})); }

  void add(const std::string& layer, std::size_t inputs, std::size_t outputs, double value) {
    file.tensors[layer + ".weight"] = {{outputs, inputs}, Precision::f32, Vector(inputs * outputs, value)};
    file.tensors[layer + ".bias"] = {{outputs}, Precision::f32, Vector(outputs, value)};
  }
  void add(const std::string& prefix, const std::array<const char*, 4>& layers, double factor = 1) {
    for (int i = 0; i < 4; ++i) add(prefix + layers[i], i == 0 ? 2 : 3, i == 3 ? 1 : 3, factor * (i + 1));
  }
  /// The values that the layers get.
  Vector loaded(const WeightOptions& options = {}) {
    write_tensors(path, file);
    Parameters parameters = model.parameters();
    load_weights(model, parameters, path, options);
    Vector values = parameters.values();
    values.erase(std::unique(values.begin(), values.end()), values.end());
    return values;
  }

  Model model;
  TensorFile file;
  const Vector in_order{1, 2, 3, 4};
};

TEST_F(ForeignNames, LayersThatFitInOneWayAreFound) {
  using Names = std::array<const char*, 4>;
  for (const char* prefix : {"", "net.", "_orig_mod.", "module.func._orig_mod.net."}) {
    for (const Names& names : {Names{"0", "2", "4", "6"},
                               {"0", "3", "6", "9"},
                               {"fc1", "fc2", "fc3", "fc4"},
                               {"8", "9", "10", "11"},
                               {"input", "hidden.0", "hidden.1", "head"}}) {
      file = {};
      add(prefix, names);
      add("encoder.layers.0", 7, 5, 9);
      file.tensors["steps"] = {{}, Precision::f64, {9}};
      EXPECT_EQ(loaded(), in_order) << prefix << names[1];
      EXPECT_EQ(loaded({.only = "f"}), in_order) << prefix << names[1];
    }
  }
}

TEST_F(ForeignNames, DoubtIsRefusedAndSettledByNames) {
  add("", {"a", "second", "next", "z"});
  EXPECT_TRUE(refuses([&] { loaded(); }, {"their order", "f.0=NAME,"}));
  EXPECT_EQ(loaded({.names = {{"f.0", "a"}, {"f.2", "second"}, {"f.4", "next"}, {"f.6", "z"}}}), in_order);
  EXPECT_TRUE(refuses([&] { loaded({.names = {{"f.1", "a"}}}); }, {"'f.1' is no"}));
  EXPECT_TRUE(refuses(
      [&] {
        loaded({.names = {{"f.0", "a"}, {"f.2", "next"}, {"f.4", "next"}, {"f.6", "z"}}});
      },
      {"two layers"}));

  file = {};
  add("drift.", {"fc1", "fc2", "fc3", "fc4"});
  add("noise.", {"fc1", "fc2", "fc3", "fc4"}, -1);
  EXPECT_TRUE(refuses([&] { loaded(); }, {"'drift'", "'noise'"}));
  EXPECT_EQ(loaded({.names = {{"f", "drift"}}}), in_order);
  add("model.f.", {"0", "1", "2", "3"}, 2);
  EXPECT_EQ(loaded(), (Vector{2, 4, 6, 8}));
}

TEST_F(ForeignNames, AnotherNetworkIsNotTakenForIt) {
  add("", {"fc1", "fc2", "fc3", "out"});
  add("blocks.0.linear", 3, 3, 9);
  EXPECT_TRUE(refuses([&] { loaded(); }, {"none of its modules", "'fc1.weight' [3, 2]"}));
  file = {};
  add("", {"fc4", "fc2", "fc3", "fc1"});
  EXPECT_TRUE(refuses([&] { loaded(); }, {"none of its modules"}));
  file = {};
  add("", {"0", "2", "4", "6"});
  file.tensors["1.weight"] = {{1}, Precision::f32, {0.25}};  // nn.PReLU
  EXPECT_TRUE(refuses([&] { loaded({.only = "f"}); }, {"no place", "'1.weight'"}));
}

TEST_F(WeightFiles, UnrelatedTensorsMayHaveAnyType) {
  const auto number = std::bit_cast<std::array<char, 8>>(2.5);
  write(
      R"({"func.k":{"dtype":"F64","shape":[],"data_offsets":[0,8]},"a":{"dtype":"F8_E4M3","shape":[3],"data_offsets":[8,11]},)"
      R"("b":{"dtype":"F4","shape":[2],"data_offsets":[11,12]}})",
      std::string(number.begin(), number.end()) + "abcd");
  Model model;
  model.parameter("k", 0);
  Parameters parameters = model.parameters();
  load_weights(model, parameters, path);
  EXPECT_EQ(parameters["k"], 2.5);
}

TEST_F(WeightFiles, TheRangeOfTrainingIsKeptAndWatched) {
  // The network has no part in the motion, which is x = a sin t.
  Model model;
  const Expr x = model.state("x", 0), v = model.state("v", 1);
  model.derivative(x, v);
  model.derivative(v, -x);
  const Expr output = model.network("f", mlp({2, 2, 1}))({x, model.time()});
  Vector amplitudes(5000, 1);
  amplitudes[1234] = 3;
  Objective objective(model, Batch(5000, {3}).set(v, amplitudes), square(output - 1), {.compile = false});
  save_weights(model, train(objective, Adam{}, {.iterations = 1, .batch_size = 4}).parameters, path);

  Parameters parameters = model.parameters();
  load_weights(model, parameters, path);
  const InputRange range = transfer(parameters, Device::cpu()).trained_range("f").value();
  EXPECT_EQ(range.low, (Vector{0, 0}));
  EXPECT_THAT(range.high, testing::ElementsAre(testing::DoubleNear(3, 1e-3), 3));
  EXPECT_TRUE(predict(model, parameters, {1, 2}, output).extrapolations().empty());
  const Prediction far = predict(model, parameters, Batch(2, {1.5}).set(v, {1, 5}), output);
  EXPECT_THAT(far.extrapolations(),
              testing::ElementsAre(testing::FieldsAre("f", 0, 0, range.high[0],
                                                      testing::DoubleNear(5 * std::sin(1.5), 1e-4), 1, 1.5)));
  EXPECT_THAT(far.report(), testing::HasSubstr("in member 1, input 0 of the network 'f' is 4.987"));
  EXPECT_FALSE(parameters.set(parameters.values()).trained_range("f"));
}

TEST_F(WeightFiles, ASolveSaysWhereItLeavesThatRange) {
  Model model;
  const Expr y = model.state("y", 1);
  model.derivative(y, model.network("f", mlp({1, 2, 1}))(y));
  Objective objective(model, {1}, square(y), {.compile = false});
  const Parameters trained = train(objective, Adam{}, {.iterations = 2}).parameters;
  EXPECT_TRUE(solve(model, trained, {0.5, 1}).extrapolations().empty());
  EXPECT_THAT(solve(model, trained, Batch{1}.set(y, {50})).report(), testing::HasSubstr("trained only from"));
}

TEST_F(WeightFiles, AFailedSaveLeavesTheOldFile) {
  Model model = sample();
  save_weights(model, model.parameters(), path);
  const auto before = detail::read_file(path);
  EXPECT_TRUE(
      refuses([&] { save_weights(model, model.parameters().set("rate", NAN), path); }, {"'rate'", "nan"}));
  EXPECT_TRUE(refuses([&] { save_weights(model, Parameters(), path); }, {"not this model's", "'rate'"}));
  EXPECT_TRUE(refuses([&] { save_weights(model, model.parameters(), path, {.only = "nte"}); }, {"'nte'"}));
  EXPECT_TRUE(
      refuses([&] { save_weights(model, model.parameters(), folder / "no/file"); }, {"No such file"}));
  model.parameter("net.0.bias", 1);
  EXPECT_TRUE(refuses([&] { save_weights(model, model.parameters(), path); }, {"two", "'net.0.bias'"}));
  EXPECT_EQ(detail::read_file(path), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

// With COSTATE_EXPORT_DIR the files stay there, for `scripts/pytorch_layers.py check`.
TEST_F(WeightFiles, EachLayerIsSavedAsPyTorchSavesIt) {
  const char* asked = std::getenv("COSTATE_EXPORT_DIR");
  const std::filesystem::path to = asked != nullptr ? asked : folder;
  std::filesystem::create_directories(to);
  const TensorFile theirs = read_tensors(pytorch_file);
  for (const auto& [name, layers] : layer_cases()) {
    const Applied applied(layers, Device::cpu());
    const Parameters weights = shuffled(applied.model);
    save_weights(applied.model, weights, to / (name + ".safetensors"), {.only = "net"});
    const Vector outputs = applied.outputs(weights, from_pytorch(name, "input"));
    write_tensors(to / (name + ".output.safetensors"),
                  {{{"output", {{outputs.size()}, Precision::f64, outputs}}}, {}});

    const std::string prefix = name + ".weights.";
    std::map<std::string, std::vector<std::size_t>> actual, expected;
    for (const auto& [key, tensor] : read_tensors(to / (name + ".safetensors")).tensors)
      actual[key] = tensor.shape;
    for (const auto& [key, tensor] : theirs.tensors) {
      if (key.starts_with(prefix)) expected[key.substr(prefix.size())] = tensor.shape;
    }
    EXPECT_EQ(actual, expected) << name;
  }
}

}  // namespace
}  // namespace costate::test
