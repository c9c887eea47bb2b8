#include "src/io/model_file/terms.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "src/graph/build.hpp"

namespace costate::detail::modelfile {
namespace {

using Arguments = std::span<const Expr>;
constexpr std::size_t many = 1'000'000;

template <Expr (*Apply)(const Expr&)>
Expr one(Arguments x) {
  return Apply(x[0]);
}

template <Expr (*Apply)(const Expr&, const Expr&)>
Expr folded(Arguments x) {
  Expr result = x[0];
  for (const Expr& next : x.subspan(1)) result = Apply(result, next);
  return result;
}

const std::vector<Function>& functions() {
  static const std::vector<Function> all{
      {"sqrt", 1, 1, one<sqrt>},
      {"square", 1, 1, one<square>},
      {"pow", 2, 2, folded<pow>},
      {"exp", 1, 1, one<exp>},
      {"log", 1, 1, one<log>},
      {"ln", 1, 1, one<log>},
      {"log10", 1, 1, one<log10>},
      {"log2", 1, 1, one<log2>},
      {"expm1", 1, 1, one<expm1>},
      {"log1p", 1, 1, one<log1p>},
      {"sin", 1, 1, one<sin>},
      {"cos", 1, 1, one<cos>},
      {"tan", 1, 1, one<tan>},
      {"asin", 1, 1, one<asin>},
      {"acos", 1, 1, one<acos>},
      {"atan2", 2, 2, folded<atan2>},
      {"atan", 1, 1, one<atan>},
      {"sinh", 1, 1, one<sinh>},
      {"cosh", 1, 1, one<cosh>},
      {"tanh", 1, 1, one<tanh>},
      {"asinh", 1, 1, one<asinh>},
      {"hypot", 2, many, folded<hypot>},
      {"lgamma", 1, 1, one<lgamma>},
      {"erf", 1, 1, one<erf>},
      {"sigmoid", 1, 1, one<sigmoid>},
      {"softplus", 1, 1, one<softplus>},
      {"stiff", 1, 1, one<stiff>},
      {"nonstiff", 1, 1, one<nonstiff>},
      {"abs", 1, 1, one<abs>},
      {"relu", 1, 1, one<relu>},
      {"min", 2, many, folded<min>},
      {"max", 2, many, folded<max>},
      {"sign", 1, 1, one<sign>},
      {"floor", 1, 1, one<floor>},
      {"ceil", 1, 1, one<ceil>},
      {"mod", 2, 2, folded<mod>},
      {"select", 3, 3, [](Arguments x) { return select(x[0], x[1], x[2]); }},
      {"piecewise", 3, 3, [](Arguments x) { return piecewise(x[0], x[1], x[2]); }},
      {"sum", 1, 1, nullptr},
      {"mean", 1, 1, nullptr},
      {"dot", 2, 2, nullptr},
      {"matmul", 2, 2, nullptr},
      {"solve", 2, 2, nullptr},
      {"transpose", 1, 1, nullptr},
      {"reshape", 2, 3, nullptr},
      {"concat", 1, many, nullptr},
      {"linspace", 3, 3, nullptr},
      {"broadcast", 2, 3, nullptr},
      {"gather", 2, 2, nullptr},
      {"scatter_add", 3, 3, nullptr},
      {"sparse_matmul", 3, 3, nullptr},
      {"softmax", 1, 1, nullptr},
      {"fft", 1, 1, nullptr},
      {"ifft", 1, 1, nullptr},
      {"variable", 1, 1, nullptr},
      {"grad", 2, 2, nullptr},
      {"jvp", 3, 3, nullptr},
      {"vjp", 3, 3, nullptr},
      {"jacobian", 2, 2, nullptr},
      {"hessian", 2, 2, nullptr},
      {"divergence", 2, 3, nullptr},
      {"noise", 1, 2, nullptr},
      {"squared_weights", 1, 1, nullptr}};
  return all;
}

Expr operate(std::string_view sign, const Expr& a, const Expr& b) {
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "/") return a / b;
  if (sign == "^") return pow(a, b);
  if (sign == "==") return a == b;
  if (sign == "!=") return a != b;
  if (sign == "<") return a < b;
  if (sign == "<=") return a <= b;
  if (sign == ">") return a > b;
  if (sign == ">=") return a >= b;
  return sign == "and" ? a && b : a || b;
}

}  // namespace

const Function* find_function(std::string_view name) {
  const auto found = std::ranges::find(functions(), name, &Function::name);
  return found == functions().end() ? nullptr : &*found;
}

std::vector<std::string> function_names() {
  std::vector<std::string> names;
  for (const Function& function : functions()) names.emplace_back(function.name);
  return names;
}

std::optional<double> named_number(std::string_view name) {
  if (name == "pi" || name == "\u03C0") return std::numbers::pi;
  if (name == "inf" || name == "Inf") return HUGE_VAL;
  return std::nullopt;
}

Expr TermWalk::value(const Term& term) {
  if (term.kind == Term::number) return term.value;
  if (std::optional<Expr> result = special(term)) return *result;
  if (term.kind == Term::chain) return chain(term);
  if (term.kind == Term::call) return call(term);
  if (term.kind == Term::text)
    source_.fail(term.begin, "text can only be compared with a column, by '==' or '!='");
  const Expr operand = term.kind == Term::minus ? value(term.parts[0]) : truth(value(term.parts[0]));
  room_for(term.begin, {&operand, 1});
  return term.kind == Term::minus ? -operand : !operand;
}

Expr TermWalk::truth(const Expr& operand) const {
  return is_lazy() && std::isnan(Access::number(operand)) ? 0 : operand;
}

Expr TermWalk::chain(const Term& term) {
  Expr result = value(term.parts[0]);
  for (std::size_t i = 0; i < term.operators.size(); ++i) {
    const Term::Operator& step = term.operators[i];
    const bool is_logical = step.sign == "and" || step.sign == "or";
    if (is_logical) result = truth(result);
    if (is_lazy() && step.sign == (is_zero(result) ? "and" : "or")) return result != 0;
    const Expr next = value(term.parts[i + 1]);
    const std::array both{result, is_logical ? truth(next) : next};
    if (step.sign != "@") room_for(step.at, both);
    result = step.sign == "@" ? product(step.at, both[0], both[1]) : operate(step.sign, both[0], both[1]);
  }
  return result;
}

Expr TermWalk::product(std::size_t at, const Expr& a, const Expr& b) {
  make_room(at, a.shape().rows, b.shape().columns);
  return source_.locate(at, [&] { return matmul(a, b); });
}

const Function& TermWalk::function_of(const Term& call) const {
  const Function* function = find_function(call.spelling);
  if (function == nullptr)
    source_.fail(call.begin, "there is no function '{}'{}", call.spelling,
                 suggestion(call.spelling, function_names()));
  if (call.parts.size() < function->least || call.parts.size() > function->most)
    source_.fail(call.begin, "'{}' takes {}{} argument{}, but has {}", call.spelling, function->least,
                 function->most == many             ? " or more"
                 : function->most > function->least ? fmt::format(" or {}", function->most)
                                                    : "",
                 function->most == 1 ? "" : "s", call.parts.size());
  return *function;
}

Expr TermWalk::call(const Term& term) {
  const Function& function = function_of(term);
  if (is_lazy() && (function.name == "select" || function.name == "piecewise"))
    return value(term.parts[is_zero(truth(value(term.parts[0]))) ? 2 : 1]);
  std::vector<Expr> arguments;
  arguments.reserve(term.parts.size());
  for (const Term& part : term.parts) arguments.push_back(value(part));
  room_for(term.begin, arguments);
  return function.apply(arguments);
}

void TermWalk::room_for(std::size_t at, std::span<const Expr> operands) {
  Shape all;
  for (const Expr& operand : operands) {
    const Shape shape = operand.shape();
    const auto clash = [](int a, int b) { return a != b && a != 1 && b != 1; };
    if (clash(shape.rows, all.rows) || clash(shape.columns, all.columns))
      source_.fail(at, "arrays of {} and {} do not match", describe(all), describe(shape));
    all = {std::max(all.rows, shape.rows), std::max(all.columns, shape.columns)};
  }
  for (std::size_t i = 0; i == 0 || i + 1 < operands.size(); ++i) make_room(at, all.rows, all.columns);
}

double NumberWalk::number(const Term& term, const Row* row) {
  row_ = row;
  known_in_row_.clear();
  return Access::number(value(term));
}

int NumberWalk::whole(const Term& term) {
  const double found = number(term);
  if (found != std::floor(found)) source().fail(term.begin, "this is {}, but must be a whole number", found);
  if (std::abs(found) > limits::array)
    source().fail(term.begin, "{} is past the limit of {:.0f} entries in an array", found, limits::array);
  return static_cast<int>(found);
}

std::optional<Expr> NumberWalk::special(const Term& term) {
  if (term.kind == Term::chain) return text_comparison(term);
  if (term.kind == Term::name && term.definition >= 0) return defined(term);
  if (term.kind == Term::name && term.spelling != "t") return named_number(term.spelling);
  if (term.kind == Term::name && row_ != nullptr) return row_->time;
  if (term.kind == Term::name) source().fail(term.begin, "this must be a number, so it cannot use 't'");
  if (term.kind == Term::list || term.kind == Term::index || term.kind == Term::rate ||
      term.kind == Term::root ||
      (term.kind == Term::call && (term.definition >= 0 || function_of(term).apply == nullptr)))
    source().fail(term.begin, "this must be one number, computed without arrays, networks or external calls");
  return std::nullopt;
}

Expr NumberWalk::defined(const Term& name) {
  const Definition& definition = syntax_.definitions[name.definition];
  if (definition.kind == Definition::column && row_ != nullptr) return row_->number(name);
  if (!definition.is_computed() && definition.kind != Definition::constant)
    source().fail(name.begin, "{} cannot use '{}'",
                  row_ != nullptr
                      ? "a condition on rows is decided before the solve, so it"
                      : "this is computed when the file is read, from numbers and constants, so it",
                  name.spelling);
  if (!definition.sizes.empty()) source().fail(name.begin, "this must be one number, but is an array");
  if (definition.kind == Definition::constant) constants_.insert(name.definition);
  std::map<int, Expr>& known = (name.uses & (uses_cell | uses_time)) != 0 ? known_in_row_ : known_;
  if (const auto found = known.find(name.definition); found != known.end()) return found->second;
  const Expr result = value(*definition.value);
  return known[name.definition] = result;
}

std::optional<Expr> NumberWalk::text_comparison(const Term& term) {
  const std::string& sign = term.operators[0].sign;
  if (row_ == nullptr || (sign != "==" && sign != "!=")) return std::nullopt;
  for (const int side : {0, 1}) {
    const Term &text = term.parts[side], &name = term.parts[1 - side];
    if (text.kind == Term::text && name.kind == Term::name && name.definition >= 0 &&
        syntax_.definitions[name.definition].kind == Definition::column)
      return (row_->text(name) == text.spelling) == (sign == "==") ? 1.0 : 0.0;
  }
  return std::nullopt;
}

}  // namespace costate::detail::modelfile
