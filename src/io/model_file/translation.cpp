// Turns a model file's statements into a Model.
#include "src/io/model_file/translation.hpp"

#include <algorithm>
#include <cmath>
#include <costate/steady.hpp>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/io/model_file/layers.hpp"
#include "src/model/declarations.hpp"
#include "src/model/layers/blueprint.hpp"

namespace costate::detail {

using namespace modelfile;

namespace {

/// A value for an array that lines give piece by piece.
struct Pieces {
  std::vector<Expr> parts;
  std::vector<int> origins;  ///< For each entry, its place among all entries of the parts, or -1.
  int count = 0;
};

class Translator {
 public:
  Translator(Translation& result, const std::vector<External>& bound)
      : result_(result), bound_(bound), syntax_(*result.syntax), source_(syntax_.source) {}

  void translate() {
    if (syntax_.definitions.empty())
      source_.fail(0, "the file defines nothing; a model starts like: state x = 1");
    for (int i = 0; i < std::ssize(syntax_.definitions); ++i) declare(i);
    for (int i = 0; i < std::ssize(syntax_.definitions); ++i) {
      if (syntax_.definitions[i].kind == Definition::state) declare_state(i);
    }
    for (int i = 0; i < std::ssize(syntax_.definitions); ++i) list_symbol(i);
    derivatives();
    for (const EventLine& line : syntax_.events) {
      if (line.kind != EventLine::rows) result_.events.push_back(event(line));
    }
    row_event();
    for (const MatchLine& line : syntax_.matches) match(line);
    for (const Term& term : syntax_.penalties)
      result_.loss.penalty += sum(result_.penalties.emplace_back(fixed(term, "a penalty")));
    for (const Term& term : syntax_.integrals) result_.loss.integral += sum(value(term));
    start();
    for (auto& [index, net] : recorder_.networks) result_.networks.push_back(std::move(net));
    for (const int index : numbers_.constants()) result_.settled.insert(syntax_.definitions[index].name);
  }

 private:
  double finite(const Term& term) {
    const double number = numbers_.number(term);
    if (!std::isfinite(number)) source_.fail(term.begin, "this is {}, but must be finite", number);
    return number;
  }

  /// A value that the graph gets. A mistake such as 1/0 shows here, and not as a failed solve.
  Expr value(const Term& term) {
    Expr result = recorder_.value(term);
    if (const auto number = constant_value(result); number && !std::isfinite(*number))
      source_.fail(term.begin, "this is {}, but must be finite", *number);
    return result;
  }

  Expr fixed(const Term& term, std::string_view what) {
    if ((term.uses & (uses_time | uses_state)) != 0)
      source_.fail(term.begin, "{} may use parameters and constants, but not time, states or inputs", what);
    return value(term);
  }

  Expr scalar(const Term& term) {
    Expr result = value(term);
    if (result.size() != 1)
      source_.fail(term.begin, "this is an array of {}, but must be one number", describe(result.shape()));
    return result;
  }

  void declare(int index) {
    const Definition& definition = syntax_.definitions[index];
    switch (definition.kind) {
      case Definition::parameter:
      case Definition::constant: recorder_.values[index] = parameter(definition); break;
      case Definition::input: recorder_.values[index] = input(index); break;
      case Definition::network: recorder_.networks.emplace(index, network(definition)); break;
      case Definition::external: recorder_.externals.emplace(index, external(definition)); break;
      default: break;
    }
  }

  /// Each entry of an array is an input of its own, since its column may have other rows.
  Expr input(int index) {
    const Definition& definition = syntax_.definitions[index];
    const Shape shape = recorder_.shape_of(definition);
    input_entries_ += shape.size();
    if (input_entries_ > limits::names)
      source_.fail(definition.at, "the file's inputs have more than {} entries, which is the limit",
                   limits::names);
    std::vector<Expr>& entries = recorder_.entries_of_inputs[index];
    for (int i = 0; i < shape.size(); ++i) {
      const std::string name =
          shape.size() == 1 ? definition.name : fmt::format("{}[{}]", definition.name, i);
      entries.push_back(model_.input(name, {{0}, {0}}, definition.interpolation));
    }
    return reshape(concat(entries), shape);
  }

  /// Adds the numbers of a list, or of a list of lists, and returns their shape.
  Shape read_numbers(const Term& term, std::vector<double>& numbers) {
    if (term.kind != Term::list) return numbers.push_back(finite(term)), Shape{};
    const Shape first = read_numbers(term.parts[0], numbers);
    for (const Term& part : std::span(term.parts).subspan(1)) {
      if (read_numbers(part, numbers) != first)
        source_.fail(part.begin, "this row differs in length from the first");
    }
    if (first.columns > 1) source_.fail(term.begin, "an array has one or two axes");
    return {static_cast<int>(term.parts.size()), first.rows};
  }

  Expr parameter(const Definition& definition) {
    std::vector<double> numbers;
    const Shape given = read_numbers(*definition.value, numbers);
    const Shape shape = definition.sizes.empty() ? given : recorder_.shape_of(definition);
    if (definition.value->kind != Term::list) numbers.assign(shape.size(), double{numbers[0]});
    if (given != shape && (given.columns > 1 || std::ssize(numbers) != shape.size()))
      source_.fail(definition.value->begin, "this is an array of {}, but '{}' is {}", describe(given),
                   definition.name, describe(shape));
    if (!definition.bounds.empty()) bound(definition, numbers);
    Expr symbol = model_.parameter(definition.name, std::move(numbers), shape);
    if (definition.kind == Definition::constant) model_.freeze(definition.name);
    return symbol;
  }

  void bound(const Definition& definition, const std::vector<double>& numbers) {
    const std::vector<Term>& ends = definition.bounds;
    const double lower = numbers_.number(ends[0]), upper = numbers_.number(ends[1]);
    if (!(lower < upper))
      source_.fail(ends[0].begin, "the lower bound, {}, must lie below the upper, {}", lower, upper);
    for (const double number : numbers) {
      if (number < lower || number > upper)
        source_.fail(definition.value->begin, "{} lies outside the bounds [{}, {}]", number, lower, upper);
      if (definition.log && (number <= 0 || lower < 0))
        source_.fail(definition.value->begin, "'log' needs a positive value, and no negative bound");
    }
    result_.bounds.push_back({definition.name, lower, upper, definition.log});
  }

  std::vector<int> widths_of(const Definition& definition) {
    std::vector<int> widths;
    for (const Term& size : definition.sizes) {
      if (widths.emplace_back(numbers_.whole(size)) < 1)
        source_.fail(size.begin, "this size is {}, but must be at least 1", widths.back());
    }
    return widths;
  }

  void count_weights(std::size_t at, double weights) {
    weights_ += weights;
    if (weights_ > limits::weights)
      source_.fail(at, "the file's networks have {:.0f} weights, which is past the limit of {:.0f}", weights_,
                   limits::weights);
  }

  CalledNet network(const Definition& definition) {
    const std::size_t at = definition.sizes[0].begin;
    const bool is_mlp = definition.layers.empty();
    if (is_mlp && definition.sizes.size() < 2)
      source_.fail(at, "give at least two widths, of the input and of the output");
    if (definition.sizes.size() > limits::layers + 1)
      source_.fail(at, "this network has more than {} layers, which is the limit", limits::layers);
    const std::vector<int> sizes = widths_of(definition);
    for (std::size_t i = 1; is_mlp && i < sizes.size(); ++i)
      count_weights(at, (sizes[i - 1] + 1.0) * sizes[i]);
    const Sequence layers =
        is_mlp ? mlp(sizes, definition.activation, definition.options)
               : Sequence{sizes, layers_of(definition.layers, source_, numbers_), definition.options};
    const Blueprint blueprint =
        recorder_.within_limit(at, [&] { return Blueprint(definition.name, layers); });
    recorder_.make_room(at, blueprint.inputs, 1);
    for (const Blueprint::Slot& slot : blueprint.slots) count_weights(at, is_mlp ? 0 : slot.shape.size());
    const Network made = source_.locate(at, [&] { return model_.network(definition.name, layers); });
    return {{definition.name, made, blueprint.inputs, blueprint.outputs}};
  }

  External external(const Definition& definition) {
    const std::vector<int> sizes = widths_of(definition);
    const auto found = std::ranges::find(bound_, definition.name, &External::name);
    External routine = result_.externals.emplace_back(
        found != bound_.end() ? *found : External{definition.name, sizes[0], sizes[1]});
    if (routine.value) return routine;
    routine.value = [syntax = result_.syntax, &definition](External::In, External::Out) -> bool {
      syntax->source.fail(definition.at, "'{}' is not bound; the program that loads this file must bind it",
                          definition.name);
    };
    return routine;
  }

  void declare_state(int index) {
    const Definition& definition = syntax_.definitions[index];
    const Term& term = *definition.value;
    Expr initial = fixed(term, "an initial value");
    if (!definition.sizes.empty())
      initial = recorder_.fitted(term.begin, initial, recorder_.shape_of(definition), definition.name);
    recorder_.values[index] = definition.is_algebraic ? model_.algebraic(definition.name, initial)
                                                      : model_.state(definition.name, initial);
  }

  void list_symbol(int index) {
    static_assert(static_cast<int>(ModelFile::Kind::definition) == Definition::let);
    const Definition& definition = syntax_.definitions[index];
    if (definition.kind > Definition::let) return;
    if (definition.kind == Definition::let && (definition.value->uses & uses_cell) != 0) return;
    const Expr symbol = definition.is_computed() ? recorder_.computed(index) : recorder_.values.at(index);
    const bool has_entries = definition.kind == Definition::input && symbol.size() > 1;
    const auto kind =
        has_entries ? ModelFile::Kind::definition : static_cast<ModelFile::Kind>(definition.kind);
    result_.symbols.push_back({definition.name, kind, recorder_.recorded(symbol)});
    for (int i = 0; has_entries && i < symbol.size(); ++i)
      result_.symbols.push_back({fmt::format("{}[{}]", definition.name, i), ModelFile::Kind::input,
                                 recorder_.entries_of_inputs[index][i]});
  }

  /// Checks that the target is of a kind up to `last`, and adds the value to its pieces.
  void add_piece(std::map<int, Pieces>& all, const Equality& equality, Definition::Kind last) {
    const Term& name = equality.target.kind == Term::index ? equality.target.parts[0] : equality.target;
    if (name.definition < 0 || syntax_.definitions[name.definition].kind > last) {
      if (last == Definition::state)
        source_.fail(name.begin, "'{}' is no state, so it has no derivative", name.spelling);
      source_.fail(name.begin, "an event can change a state, a parameter or a constant, but not '{}'",
                   name.spelling);
    }
    const Shape shape = recorder_.values.at(name.definition).shape();
    Selection chosen{{}, shape};
    if (equality.target.kind == Term::index) {
      chosen = recorder_.selection(equality.target, shape);
    } else {
      recorder_.make_room(name.begin, shape.rows, shape.columns);
      chosen.entries.resize(shape.size());
      std::iota(chosen.entries.begin(), chosen.entries.end(), 0);
    }
    const std::string target = syntax_.excerpt(equality.target);
    Pieces& pieces = all[name.definition];
    pieces.origins.resize(shape.size(), -1);
    for (const int entry : chosen.entries) {
      if (pieces.origins[entry] >= 0)
        source_.fail(name.begin, "'{}' has been given {} already", target,
                     last == Definition::state ? "a derivative" : "a value in this event");
      pieces.origins[entry] = pieces.count++;
    }
    pieces.parts.push_back(
        recorder_.fitted(equality.value.begin, value(equality.value), chosen.shape, target));
  }

  /// Entries that no piece gives keep the value of the symbol.
  Expr assembled(int index, Pieces pieces) {
    const Expr symbol = recorder_.values.at(index);
    recorder_.make_room(syntax_.definitions[index].at, symbol.size(), 1);
    if (pieces.count < symbol.size()) pieces.parts.push_back(symbol);
    if (pieces.parts.size() == 1) return reshape(pieces.parts[0], symbol.shape());
    for (int entry = 0; entry < symbol.size(); ++entry) {
      if (pieces.origins[entry] < 0) pieces.origins[entry] = pieces.count + entry;
    }
    pieces.parts[0] = recorder_.recorded(pieces.parts[0]);
    return reshape(gather(concat(pieces.parts), pieces.origins), symbol.shape());
  }

  void derivatives() {
    std::map<int, Pieces> all;
    for (const Equality& line : syntax_.derivatives) add_piece(all, line, Definition::state);
    recorder_.is_in_equation = true;
    for (const Equality& line : syntax_.equations) equation(line, value(line.target));
    int unknowns = 0;
    for (int i = 0; i < std::ssize(syntax_.definitions); ++i) {
      if (syntax_.definitions[i].kind == Definition::state) unknowns += give_derivative(i, std::move(all[i]));
    }
    recorder_.is_in_equation = false;
    if (unknowns == equations_) return;
    const auto first = std::ranges::find_if(syntax_.definitions, &Definition::is_algebraic);
    source_.fail(syntax_.equations.empty() ? first->at : syntax_.equations.back().target.begin,
                 "each algebraic state needs one constraint, 0 = ..., and each other state one equation; the "
                 "file has {} too {}",
                 std::abs(equations_ - unknowns), equations_ < unknowns ? "few" : "many");
  }

  void equation(const Equality& line, const Expr& left) {
    const Expr right = value(line.value);
    const std::size_t at = line.target.begin;
    source_.locate(at, [&] { model_.equation(left, right, fmt::format("line {}", source_.line(at))); });
    equations_ += std::max(left.size(), right.size());
  }

  /// Returns the entries of the state that are left to the equations.
  int give_derivative(int index, Pieces pieces) {
    const Definition& state = syntax_.definitions[index];
    const Expr symbol = recorder_.values.at(index);
    const bool is_whole = pieces.count == symbol.size();
    if (is_whole && !state.is_algebraic) {
      model_.derivative(symbol, assembled(index, std::move(pieces)));
      return 0;
    }
    if (pieces.count == 0 && !state.is_algebraic && !Declarations::edit(model_).state_of("rate", symbol).rate)
      source_.fail(state.at, "'{0}' has no derivative; add a line: {0}' = ...{1}", state.name,
                   syntax_.equations.empty() ? "" : ", or declare it with 'algebraic'");
    if (syntax_.equations.empty() && !state.is_algebraic)
      source_.fail(state.at, "entry {} of '{}' has no derivative",
                   std::ranges::find(pieces.origins, -1) - pieces.origins.begin(), state.name);
    for (const Equality& line : syntax_.derivatives) {
      const Term& name = line.target.kind == Term::index ? line.target.parts[0] : line.target;
      if (name.definition != index) continue;
      const Expr rate = recorder_.rate(name);  // It refuses an algebraic state, so the line gives a part.
      const Selection chosen = recorder_.selection(line.target, rate.shape());
      equation(line, reshape(gather(rate, chosen.entries), chosen.shape));
    }
    return symbol.size();
  }

  /// The new values, by definition.
  std::map<int, Expr> changes(const EventLine& line) {
    std::map<int, Pieces> all;
    for (const Equality& assignment : line.assignments) add_piece(all, assignment, Definition::constant);
    std::map<int, Expr> result;
    for (auto& [index, pieces] : all) result[index] = assembled(index, std::move(pieces));
    return result;
  }

  std::vector<Assignment> assignments(const std::map<int, Expr>& changed) const {
    std::vector<Assignment> all;
    all.reserve(changed.size());
    for (const auto& [index, now] : changed) all.push_back({recorder_.values.at(index), now});
    return all;
  }

  Event event(const EventLine& line) {
    const std::vector<Assignment> changed = assignments(changes(line));
    if (line.kind == EventLine::crossing) {
      const Expr watched = scalar(line.heads[0]);
      const Crossing crossing = Access::crossing({watched - scalar(line.heads[1]), line.direction});
      return source_.locate(line.heads[0].begin, [&] {
        return changed.empty() ? model_.stop_when(crossing) : model_.when(crossing, changed);
      });
    }
    std::vector<Expr> times;
    std::vector<double> numbers;
    for (const Term& head : line.heads) {
      if (const auto number = constant_value(times.emplace_back(fixed(head, "an event's time")));
          number && times.back().size() == 1)
        numbers.push_back(*number);
    }
    return source_.locate(line.at, [&] {
      return numbers.size() == times.size() ? model_.at(numbers, changed)
                                            : model_.at(recorder_.joined(line.at, times), changed);
    });
  }

  /// Tries a rule's terms on a row, so that their faults show before there is a table.
  void rehearse(const Translation::RowRule& rule) {
    const NumberWalk::Row row{0, [](const Term&) { return 1.0; },
                              [](const Term&) { return std::string_view(); }, false};
    if (rule.condition != nullptr) numbers_.number(*rule.condition, &row);
    for (const RowValue& part : rule.values) numbers_.number(*part.term, &row);
    recorder_.use_rows(nullptr);
  }

  void row_event() {
    std::map<int, Expr> changed;
    for (const EventLine& line : syntax_.events) {
      if (line.kind != EventLine::rows) continue;
      if (result_.actions.empty()) result_.which_action = model_.data("the 'at rows' line");
      const Expr is_this = result_.which_action == static_cast<double>(result_.actions.size());
      Translation::RowRule& rule = result_.actions.emplace_back(
          Translation::RowRule{line.at, line.condition ? &*line.condition : nullptr});
      recorder_.use_rows(&rule.values);
      for (const auto& [index, now] : changes(line)) {
        Expr& all = changed.emplace(index, recorder_.values.at(index)).first->second;
        all = select(is_this, now, all);
      }
      rehearse(rule);
    }
    if (!changed.empty()) result_.row_event = model_.at(std::vector<double>(), assignments(changed));
  }

  void match(const MatchLine& line) {
    if (result_.matches.size() == limits::names)
      source_.fail(line.at, "the file has more than {} 'match' lines, which is the limit", limits::names);
    Translation::Match& rule = result_.matches.emplace_back();
    rule.at = line.at;
    rule.condition = line.condition ? &*line.condition : nullptr;
    rule.line = &line;
    rule.active = model_.data(fmt::format("'match' line {}", result_.matches.size()));
    recorder_.use_rows(&rule.values);
    rule.measured = scalar(line.measured);
    rule.measured_values = rule.values.size();
    rule.mean = recorder_.recorded(scalar(line.mean));
    rule.sigma = scalar(line.sigma);
    if (constant_value(rule.sigma).value_or(1) <= 0)
      source_.fail(line.sigma.begin, "a standard deviation must be positive");
    rehearse(rule);
  }

  void start() {
    if (!syntax_.start) return;
    const StartLine& line = *syntax_.start;
    result_.start = {line.time ? finite(*line.time) : 0, true, !line.time, line.backward};
    if (!line.steady) return;
    result_.steady_start =
        source_.locate(line.at, [&] { return model_.at({result_.start.time}, steady_state(model_)); });
    // Events of one time take place in the order of the model, and this one comes before any other.
    std::vector<Declarations::Event>& events = Declarations::edit(model_).events;
    std::rotate(events.begin(), events.end() - 1, events.end());
  }

  Translation& result_;
  const std::vector<External>& bound_;
  const ModelSyntax& syntax_;
  const ModelSource& source_;
  Model& model_ = result_.model;
  NumberWalk numbers_{syntax_};
  Recorder recorder_{syntax_, model_, numbers_};
  double weights_ = 0;
  std::size_t input_entries_ = 0;
  int equations_ = 0;  // Their entries.
};

}  // namespace

Translation::Translation(std::shared_ptr<const ModelSyntax> syntax, const std::vector<External>& bound)
    : syntax(std::move(syntax)) {
  Translator(*this, bound).translate();
}

const ModelFile::Symbol* Translation::find(std::string_view name) const {
  const auto found = std::ranges::find(symbols, name, &ModelFile::Symbol::name);
  return found == symbols.end() ? nullptr : &*found;
}

std::string Translation::objection(double time, double from) const {
  if (start.backward ? time <= from : time >= from) return "";
  if (start.backward)
    return fmt::format("the time {} lies after the start, {}, but {} says 'backward'", time, from,
                       syntax->source.name);
  return fmt::format(
      "the time {0} lies before the start, {1}; in {2}, write 'start {0}' or 'start {1} backward'", time,
      from, syntax->source.name);
}

void Translation::check_times(const std::vector<double>& times, double from) const {
  for (const double time : times) {
    if (time != HUGE_VAL) require_finite("the times", {&time, 1});
    if (const std::string text = objection(time, from); !text.empty()) throw Error(text);
  }
}

double Translation::start_for(const std::vector<double>& times) const {
  if (times.empty()) throw Error("there are no times");
  const double from = !start.first     ? start.time
                      : start.backward ? std::ranges::max(times)
                                       : std::ranges::min(times);
  require_finite("the first time", {&from, 1});
  check_times(times, from);
  return from;
}

}  // namespace costate::detail
