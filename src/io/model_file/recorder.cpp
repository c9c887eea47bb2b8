#include "src/io/model_file/recorder.hpp"

#include <algorithm>
#include <numeric>

#include "src/graph/build.hpp"

namespace costate::detail::modelfile {

std::string Recorder::past_the_limit() {
  return fmt::format("by here the file's values have more than {:.0f} entries together, which is the limit",
                     limits::entries);
}

void Recorder::spend(std::size_t at, double entries) {
  entries_ += entries;
  if (entries_ > limits::entries) source().report(at, past_the_limit());
}

void Recorder::make_room(std::size_t at, double rows, double columns) {
  if (rows * columns > limits::array)
    source().fail(at, "an array of {:.0f} x {:.0f} is past the limit of {:.0f} entries", rows, columns,
                  limits::array);
  spend(at, rows * columns);
}

void Recorder::use_rows(std::vector<RowValue>* row_values) {
  row_values_ = row_values;
  values_in_row_.clear();
}

Expr Recorder::recorded(const Expr& value) const { return typed_like(value, model_.time()); }

Shape Recorder::shape_of(const Definition& definition) {
  const std::vector<Term>& sizes = definition.sizes;
  if (sizes.size() > 2) source().fail(sizes[2].begin, "an array has one or two axes");
  Shape shape;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const int extent = numbers_.whole(sizes[axis]);
    if (extent < 1) source().fail(sizes[axis].begin, "this size is {}, but must be at least 1", extent);
    (axis == 0 ? shape.rows : shape.columns) = extent;
  }
  make_room(definition.at, shape.rows, shape.columns);
  return shape;
}

Expr Recorder::fitted(std::size_t at, const Expr& value, Shape shape, std::string_view what) {
  if (value.size() != 1 && value.shape() != shape)
    source().fail(at, "this is an array of {}, but '{}' is {}", describe(value.shape()), what,
                  shape.size() == 1 ? "one number" : describe(shape));
  return shape.size() == 1 ? value : broadcast(recorded(value), shape);
}

Expr Recorder::joined(std::size_t at, std::vector<Expr> parts) {
  double size = 0;
  for (const Expr& part : parts) size += part.size();
  make_room(at, size, 1);
  if (std::ranges::any_of(parts, [](const Expr& part) { return graph_of(part) != nullptr; }))
    return concat(parts);
  std::vector<double> numbers;
  numbers.reserve(parts.size());
  for (const Expr& part : parts) numbers.push_back(Access::number(part));
  return source().locate(at, [&] { return model_.array(numbers, {static_cast<int>(size), 1}); });
}

Expr Recorder::computed(int index) {
  const Definition& definition = syntax_.definitions[index];
  std::map<int, Expr>& known = (definition.value->uses & uses_cell) != 0 ? values_in_row_ : values;
  if (const auto found = known.find(index); found != known.end()) return found->second;
  Expr result = value(*definition.value);
  if (!definition.sizes.empty())
    result = fitted(definition.value->begin, result, shape_of(definition), definition.name);
  return known[index] = result;
}

std::optional<Expr> Recorder::special(const Term& term) {
  if (row_values_ != nullptr && (term.uses & ~uses_time) == uses_cell) return row_value(term);
  switch (term.kind) {
    case Term::name: return named(term);
    case Term::rate: return rate(term);
    case Term::root: return root(term);
    case Term::unknown: return unknowns_.at(static_cast<std::size_t>(term.value));
    case Term::list: return list(term);
    case Term::index: {
      const Expr array = value(term.parts[0]);
      const Selection chosen = selection(term, array.shape());
      return reshape(gather(array, chosen.entries), chosen.shape);
    }
    case Term::call:
      if (term.definition >= 0) return declared_call(term);
      if (function_of(term).apply == nullptr) return array_function(term);
      return std::nullopt;
    default: return std::nullopt;
  }
}

Expr Recorder::named(const Term& name) {
  if (name.definition < 0) return name.spelling == "t" ? model_.time() : *named_number(name.spelling);
  const Definition& definition = syntax_.definitions[name.definition];
  if (definition.kind == Definition::column)
    source().fail(name.begin,
                  "the column '{0}' has values only at rows, so only 'at rows' and 'match' can use it; for a "
                  "value at all times, write 'input {0}' or 'const {0} = ...'",
                  name.spelling);
  if (definition.kind >= Definition::network)
    source().fail(name.begin, "'{0}' is a function; write {0}(...)", name.spelling);
  return definition.is_computed() ? computed(name.definition) : values.at(name.definition);
}

Expr Recorder::rate(const Term& name) {
  if (const auto input = entries_of_inputs.find(name.definition); input != entries_of_inputs.end()) {
    std::vector<Expr> rates;
    for (const Expr& entry : input->second)
      rates.push_back(source().locate(name.begin, [&] { return model_.rate(entry); }));
    return reshape(joined(name.begin, rates), values.at(name.definition).shape());
  }
  if (name.definition < 0 || syntax_.definitions[name.definition].kind != Definition::state)
    source().fail(name.begin, "'{}' is no state, so it has no derivative", name.spelling);
  if (syntax_.definitions[name.definition].is_algebraic)
    source().fail(name.begin, "'{}' is algebraic, so it has no derivative; declare it with 'state'",
                  name.spelling);
  if (!is_in_equation)
    source().fail(name.begin,
                  "the derivative of the state '{}' can stand only in an equation; use its right side here",
                  name.spelling);
  return model_.rate(values.at(name.definition));
}

Expr Recorder::root(const Term& term) {
  const Expr guess = recorded(value(term.parts[1]));
  spend(term.begin, 1.0 * guess.size() * guess.size());
  const auto residual = [&](const Expr& unknown) {
    unknowns_[term.begin] = unknown;
    return value(term.parts[0]);
  };
  return source().locate(term.begin, [&] { return costate::root(residual, guess); });
}

Expr Recorder::row_value(const Term& term) {
  const std::string name = fmt::format("{} (row value {})", syntax_.excerpt(term), ++data_count_);
  if (data_count_ > static_cast<int>(limits::names))
    source().fail(term.begin, "the file uses cells in more than {} places, which is the limit",
                  limits::names);
  return row_values_->emplace_back(RowValue{&term, model_.data(name)}).data;
}

std::vector<Expr> Recorder::values_of(const std::vector<Term>& terms) {
  std::vector<Expr> all;
  all.reserve(terms.size());
  for (const Term& term : terms) all.push_back(value(term));
  return all;
}

Expr Recorder::list(const Term& term) {
  const std::vector<Expr> parts = values_of(term.parts);
  Expr all = joined(term.begin, parts);
  if (!std::ranges::all_of(term.parts, [](const Term& part) { return part.kind == Term::list; })) return all;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].shape() != Shape{parts[0].size(), 1})
      source().fail(term.parts[i].begin, "each row of this matrix must be a list of {}", parts[0].size());
  }
  return reshape(all, {static_cast<int>(parts.size()), parts[0].size()});
}

std::vector<int> Recorder::span_of(const Term& subscript, int extent) {
  const auto place = [&](const Term& term, int otherwise, int last) {
    if (term.kind == Term::omitted) return otherwise;
    const int given = numbers_.whole(term);
    if (given < -extent || given > last)
      source().fail(term.begin, "index {} lies outside {} entr{}, counted from 0", given, extent,
                    extent == 1 ? "y" : "ies");
    return given < 0 ? given + extent : given;
  };
  if (subscript.kind != Term::range) return {place(subscript, 0, extent - 1)};
  const int first = place(subscript.parts[0], 0, extent), end = place(subscript.parts[1], extent, extent);
  if (end <= first) source().fail(subscript.begin, "this slice is empty: a:b stops before b");
  std::vector<int> span(end - first);
  std::iota(span.begin(), span.end(), first);
  return span;
}

Selection Recorder::selection(const Term& index, Shape array) {
  const std::size_t axes = index.parts.size() - 1;
  if (axes > 2 || (axes == 1 && array.rows > 1 && array.columns > 1))
    source().fail(index.parts[1].begin, "this array is {}, so it takes {}", describe(array),
                  array.columns > 1 ? "two indices, such as [0, :]" : "one index");
  if (axes == 1) array = {array.size(), 1};
  const std::vector<int> rows = span_of(index.parts[1], array.rows),
                         columns = axes == 2 ? span_of(index.parts[2], array.columns) : std::vector{0};
  Selection result{{}, {static_cast<int>(rows.size()), static_cast<int>(columns.size())}};
  make_room(index.begin, result.shape.rows, result.shape.columns);
  for (const int row : rows) {
    for (const int column : columns) result.entries.push_back(row * array.columns + column);
  }
  if (index.parts[1].kind != Term::range) result.shape = {result.shape.columns, 1};
  return result;
}

Expr Recorder::declared_call(const Term& call) {
  const std::vector<Expr> arguments = values_of(call.parts);
  const Expr input = arguments.size() == 1 ? recorded(arguments[0]) : joined(call.begin, arguments);
  const Definition& definition = syntax_.definitions[call.definition];
  const bool is_sequence = !definition.layers.empty();
  const int inputs = is_sequence ? networks.at(call.definition).inputs : numbers_.whole(definition.sizes[0]);
  const bool is_vector = input.shape() == Shape{inputs, 1};
  if (!is_vector && (arguments.size() > 1 || (!is_sequence && input.shape().columns != inputs)))
    source().fail(call.begin, "'{}' takes {} input{}, but is given {}", call.spelling, inputs,
                  inputs == 1 ? "" : "s",
                  input.shape().columns == 1 ? std::to_string(input.size()) : describe(input.shape()));
  const int rows = input.size() / inputs;
  if (!is_sequence) {
    for (const Term& width : definition.sizes) spend(call.begin, 1.0 * rows * numbers_.whole(width));
  }
  make_room(call.begin, rows,
            is_sequence ? networks.at(call.definition).outputs : numbers_.whole(definition.sizes.back()));
  if (externals.contains(call.definition)) return externals.at(call.definition)(input);

  CalledNet& net = networks.at(call.definition);
  const auto apply = [&] { return net.network(input); };
  CalledNet::Call record{input, is_sequence ? within_limit(call.begin, apply) : apply(), {}};
  const bool is_new =
      std::ranges::none_of(net.calls, [&](const auto& other) { return same(other.input, input); });
  if (!is_new || (call.uses & uses_cell) != 0) return record.output;
  spend(call.begin, 20.0 * inputs);  // A label takes the room of many entries.
  for (std::size_t i = 0; is_vector && i < arguments.size(); ++i) {
    const std::string text = syntax_.excerpt(call.parts[i]);
    for (int entry = 0; entry < arguments[i].size(); ++entry) {
      record.labels.push_back(arguments[i].size() == 1           ? text
                              : call.parts[i].kind == Term::name ? fmt::format("{}[{}]", text, entry)
                                                                 : fmt::format("({})[{}]", text, entry));
    }
  }
  return net.calls.emplace_back(std::move(record)).output;
}

}  // namespace costate::detail::modelfile
