// A model file's functions of whole arrays, its derivatives among them.
#include <costate/derivatives.hpp>
#include <costate/fourier.hpp>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/io/model_file/recorder.hpp"

namespace costate::detail::modelfile {
namespace {

using Values = const std::vector<Expr>&;

/// Complex numbers are the rows of a matrix with two columns.
Expr transformed(Complex (*transform)(const Complex&, int), const Expr& a) {
  const auto [rows, columns] = a.shape();
  if (columns > 2)
    fail("this is an array of {}, but must be a vector, or have a real and an imaginary column",
         describe(a.shape()));
  const Tensor all(a, {rows, columns});
  const Complex result = transform({all.slice(1, 0, 1), columns == 2 ? all.slice(1, 1, 1) : 0}, 0);
  return reshape(result.real.concat(1, result.imaginary).entries(), {rows, 2});
}

/// Those whose arguments are all values of the graph.
const std::map<std::string_view, Expr (*)(Values)> of_values{
    {"dot", [](Values x) { return dot(x[0], x[1]); }},
    {"softmax",
     [](Values x) {
       return x[0].size() == 1 ? 1 : reshape(Tensor(x[0]).softmax(-1).entries(), x[0].shape());
     }},
    {"fft", [](Values x) { return transformed(fft, x[0]); }},
    {"ifft", [](Values x) { return transformed(ifft, x[0]); }},
    {"variable", [](Values x) { return variable(x[0]); }},
    {"grad", [](Values x) { return grad(x[0], x[1]); }},
    {"jvp", [](Values x) { return costate::jvp(x[0], x[1], x[2]); }},
    {"vjp", [](Values x) { return costate::vjp(x[0], x[1], x[2]); }},
    {"jacobian", [](Values x) { return jacobian(x[0], x[1]); }},
    {"hessian", [](Values x) { return hessian(x[0], x[1]); }},
    {"divergence",
     [](Values x) { return x.size() == 2 ? divergence(x[0], x[1]) : divergence(x[0], x[1], x[2]); }}};

}  // namespace

Expr Recorder::array_function(const Term& call) {
  const std::string& name = call.spelling;
  const std::vector<Term>& parts = call.parts;
  if (name == "concat") return joined(call.begin, values_of(parts));
  if (name == "squared_weights") {
    if (parts[0].kind != Term::name || !networks.contains(parts[0].definition))
      source().fail(parts[0].begin, "'squared_weights' takes the name of a network");
    return networks.at(parts[0].definition).network.squared_weights();
  }
  if (const auto function = of_values.find(name); function != of_values.end()) {
    std::vector<Expr> arguments = values_of(parts);
    for (Expr& argument : arguments) argument = recorded(argument);
    Expr result = within_limit(call.begin, [&] { return function->second(arguments); });
    make_room(call.begin, result.shape().rows, result.shape().columns);
    return result;
  }
  if (name == "noise") {
    const Shape shape = shape_of({.at = call.begin, .sizes = parts});
    if (++noise_count_ > static_cast<int>(limits::names))
      source().fail(call.begin, "the file has noise in more than {} places, which is the limit",
                    limits::names);
    return model_.noise(fmt::format("noise {}", noise_count_), shape);
  }

  const Expr a = value(parts[name == "sparse_matmul" ? 2 : 0]);
  make_room(call.begin, a.shape().rows, a.shape().columns);
  if (name == "sum") return sum(recorded(a));
  if (name == "mean") return mean(recorded(a));
  if (name == "transpose") return transpose(a);
  if (name == "matmul") return product(call.begin, a, value(parts[1]));
  return source().locate(call.begin,
                         [&] { return name == "solve" ? solve(a, value(parts[1])) : with_numbers(call, a); });
}

std::vector<int> Recorder::indices_of(const Term& list) {
  if (list.kind != Term::list)
    source().fail(list.begin, "this must be a list of whole numbers, such as [0, 2, 1]");
  std::vector<int> indices;
  indices.reserve(list.parts.size());
  for (const Term& part : list.parts) indices.push_back(numbers_.whole(part));
  return indices;
}

/// Those whose other arguments are computed when the file is read.
Expr Recorder::with_numbers(const Term& call, const Expr& a) {
  const std::string& name = call.spelling;
  const std::vector<Term>& parts = call.parts;
  if (name == "gather") return gather(recorded(a), indices_of(parts[1]));
  if (name == "scatter_add")
    return scatter_add(recorded(a), indices_of(parts[1]),
                       shape_of({.at = call.begin, .sizes = {parts[2]}}).rows);
  if (name == "sparse_matmul") {
    std::vector<SparseEntry> entries;
    for (const Term& entry : parts[1].kind == Term::list ? parts[1].parts : parts) {
      if (entry.kind != Term::list || entry.parts.size() != 3)
        source().fail(parts[1].begin,
                      "a sparse matrix is a list of entries, each of them [row, column, value]");
      entries.push_back(
          {numbers_.whole(entry.parts[0]), numbers_.whole(entry.parts[1]), numbers_.number(entry.parts[2])});
    }
    const Shape shape{numbers_.whole(parts[0]), a.shape().rows};
    make_room(call.begin, shape.rows, a.shape().columns);
    spend(call.begin, 4.0 * static_cast<double>(entries.size()) * a.shape().columns);
    return sparse_matmul(shape, entries, recorded(a));
  }
  if (name == "linspace") {
    const Expr first = fitted(parts[0].begin, a, {}, "an end"),
               last = fitted(parts[1].begin, value(parts[1]), {}, "an end");
    const int count = numbers_.whole(parts[2]);
    if (count < 2) source().fail(parts[2].begin, "'linspace' makes at least 2 numbers");
    spend(call.begin, 4.0 * count);
    // Dividing last keeps whole numbers whole, so that they can be the times of events.
    return first + (last - first) * model_.array(linspace(0, count - 1, count), {count, 1}) / (count - 1);
  }
  const Shape wanted{numbers_.whole(parts[1]), parts.size() > 2 ? numbers_.whole(parts[2]) : 1};
  if (name == "reshape") return reshape(a, wanted);
  make_room(call.begin, wanted.rows, wanted.columns);
  return broadcast(recorded(a), wanted);
}

}  // namespace costate::detail::modelfile
