// A recursive-descent parser. Keywords are such only where the grammar expects them, so they can be names.
#include "src/io/model_file/syntax.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace costate::detail::modelfile {
namespace {

using Words = std::vector<std::string>;

class TermParser {
 public:
  explicit TermParser(const ModelSource& source) : source_(source), tokens_(tokens_of(source)) {}

  Term term() { return chain(0); }

  void end_of_line() {
    accept(";");
    if (peek().kind != Token::line_end) expected("the end of the line");
    take();
  }

 protected:
  const ModelSource& source() const { return source_; }
  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() {
    const Token& token = peek();
    next_ = std::min(next_ + 1, tokens_.size() - 1);
    return token;
  }
  bool sees(std::string_view spelling, std::size_t ahead = 0) const {
    return peek(ahead).kind != Token::text && peek(ahead).spelling == spelling;
  }
  bool accept(std::string_view spelling) { return sees(spelling) && (take(), true); }
  void expect(std::string_view sign) {
    if (!accept(sign)) expected(fmt::format("'{}'", sign));
  }

  [[noreturn]] void expected(std::string_view what, std::string advice = "") const {
    const Token &found = peek(), &last = tokens_[std::max<std::size_t>(next_, 1) - 1];
    if (found.kind >= Token::line_end) source_.fail(last.end, "expected {}, but the line ends", what);
    const bool after_value = last.kind == Token::number || last.kind == Token::name || last.spelling == ")";
    const bool same_line = source_.line(last.begin) == source_.line(found.begin);
    if (advice.empty() && after_value && (found.kind <= Token::number || sees("(")))
      advice = same_line ? "; a product needs '*'" : "; a bracket may be open on the line before";
    if (advice.empty() && sees(",") && last.kind == Token::number && peek(1).kind == Token::number)
      advice = "; decimals are written with a point";
    if (advice.empty() && sees("=")) advice = "; to compare, write '=='";
    source_.fail(found.begin, "expected {}, but found '{}'{}", what, source_.excerpt(found.begin, found.end),
                 advice);
  }

  /// Takes one of the words, and says which.
  std::size_t one_of(const Words& words) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (accept(words[i])) return i;
    }
    const std::string advice = suggestion(peek().spelling, words);
    expected(fmt::format("{}'{}'", words.size() > 1 ? "one of " : "", fmt::join(words, "', '")),
             advice.empty() ? " there" : advice);
  }

  std::vector<Term> terms() {
    std::vector<Term> all;
    do all.push_back(term());
    while (accept(","));
    return all;
  }

  void refuse_second_prime() const {
    if (sees("'"))
      source_.fail(peek().begin, "a second derivative needs a second state: x' = v and v' = ...");
  }

  /// A name, or a part of an array.
  Term target() {
    if (peek().kind != Token::name) expected("a name");
    Term name = start(Term::name);
    name.spelling = take().spelling;
    return indexed(finished(std::move(name)));
  }

  void descend() {
    if (++nesting_ > limits::nesting)
      source_.fail(peek().begin, "this is nested more than {} deep, which is the limit", limits::nesting);
  }
  void ascend() { --nesting_; }

 private:
  enum Level { either, both, comparison, sum, product };

  Term start(Term::Kind kind) const { return {.kind = kind, .begin = peek().begin, .nesting = nesting_}; }
  Term finished(Term term) const {
    term.end = tokens_[next_ - 1].end;
    return term;
  }

  bool sees_operator(int level) const {
    static const std::vector<Words> signs{
        {"or"}, {"and"}, {"<", "<=", ">", ">=", "==", "!="}, {"+", "-"}, {"*", "/", "@"}};
    return std::ranges::any_of(signs[level], [&](const std::string& sign) { return sees(sign); });
  }

  void take_operator(Term& chain) {
    const Token& token = take();
    chain.operators.push_back({token.spelling, token.begin});
    // An operator at the end of a line goes on with the next, unless that is a statement of its own.
    if (peek().kind != Token::line_end) return;
    for (std::size_t ahead = 1; peek(ahead).kind < Token::line_end; ++ahead) {
      if (sees("=", ahead)) return;
    }
    if (peek(1).kind != Token::file_end) take();
  }

  Term chain(int level) {
    if (level > product) return signed_power();
    if (level == comparison && sees("not")) return prefixed(Term::negation, comparison);
    Term all = start(Term::chain), first = chain(level + 1);
    if (!sees_operator(level)) return first;
    all.parts.push_back(std::move(first));
    while (sees_operator(level)) {
      if (level == comparison && !all.operators.empty())
        source_.fail(peek().begin, "comparisons do not chain; write a < x and x < b");
      take_operator(all);
      all.parts.push_back(chain(level + 1));
    }
    return finished(std::move(all));
  }

  Term prefixed(Term::Kind kind, int level) {
    Term result = start(kind);
    take();
    descend();
    result.parts.push_back(chain(level));
    ascend();
    return finished(std::move(result));
  }

  Term signed_power() {
    while (accept("+")) {
    }
    if (sees("-")) return prefixed(Term::minus, product + 1);
    Term power = start(Term::chain), base = with_prime(indexed(primary()));
    if (!sees("^")) return base;
    power.parts.push_back(std::move(base));
    take_operator(power);
    descend();
    power.parts.push_back(signed_power());
    ascend();
    return finished(std::move(power));
  }

  /// The derivative of a part of an array is that part of its derivative.
  Term with_prime(Term term) {
    Term& name = term.kind == Term::index ? term.parts[0] : term;
    if (name.kind != Term::name || !accept("'")) return term;
    refuse_second_prime();
    name.kind = Term::rate;
    return finished(std::move(term));
  }

  Term indexed(Term array) {
    if (!accept("[")) return array;
    Term result{.kind = Term::index, .begin = array.begin, .nesting = nesting_};
    result.parts.push_back(std::move(array));
    descend();
    do result.parts.push_back(subscript());
    while (accept(","));
    ascend();
    expect("]");
    if (sees("[")) source_.fail(peek().begin, "an entry of a matrix is written A[i, j]");
    return finished(std::move(result));
  }

  Term subscript() {
    Term range = start(Term::range), first = sees(":") ? start(Term::omitted) : term();
    if (!accept(":")) return first;
    range.parts.push_back(std::move(first));
    range.parts.push_back(sees("]") || sees(",") ? start(Term::omitted) : term());
    return finished(std::move(range));
  }

  std::vector<Term> bracketed(std::string_view close) {
    descend();
    std::vector<Term> parts = terms();
    ascend();
    if (!close.empty()) expect(close);
    return parts;
  }

  /// In root(residual, z = guess), the terms have been read up to the sign.
  void close_root(Term& call) {
    if (call.parts.size() == 2 && call.parts[1].kind == Term::name && accept("=")) {
      call.kind = Term::root;
      call.spelling = call.parts[1].spelling;
      descend();
      call.parts[1] = term();
      ascend();
    }
    expect(")");
  }

  Term primary() {
    Term result = start(Term::number);
    if (accept("(")) {
      descend();
      Term inner = term();
      ascend();
      expect(")");
      return inner;
    }
    if (accept("[")) {
      result.kind = Term::list;
      result.parts = bracketed("]");
      return finished(std::move(result));
    }
    if (peek().kind > Token::text || sees("and") || sees("or") || sees("not")) expected("a value", " there");
    const Token& token = take();
    result.kind = token.kind == Token::name   ? Term::name
                  : token.kind == Token::text ? Term::text
                                              : Term::number;
    result.spelling = token.spelling;
    result.value = token.value;
    if (result.kind == Term::name && accept("(")) {
      result.kind = Term::call;
      result.parts = bracketed(result.spelling == "root" ? "" : ")");
      if (result.spelling == "root") close_root(result);
    }
    return finished(std::move(result));
  }

  const ModelSource& source_;
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int nesting_ = 0;
};

class FileParser : TermParser {
 public:
  explicit FileParser(ModelSyntax& syntax) : TermParser(syntax.source), syntax_(syntax) {}

  void parse() {
    while (peek().kind != Token::file_end) {
      if (peek().kind != Token::line_end) statement();
      end_of_line();
    }
  }

 private:
  /// How far ahead the rest of the line has a sign.
  std::vector<std::size_t> places_of(std::string_view sign) const {
    std::vector<std::size_t> places;
    for (std::size_t ahead = 0; peek(ahead).kind < Token::line_end; ++ahead) {
      if (sees(sign, ahead)) places.push_back(ahead);
    }
    return places;
  }

  /// A name or a part of an array with its prime, and no other derivative.
  bool sees_derivative() const {
    const std::vector<std::size_t> primes = places_of("'");
    if (peek().kind != Token::name || primes.empty()) return false;
    const std::size_t prime = primes[0];
    const bool is_first =
        prime == 1 || (sees("[", 1) && !places_of("]").empty() && places_of("]")[0] == prime - 1);
    return is_first && (places_of("=").empty() || (primes.size() == 1 && sees("=", prime + 1)));
  }

  /// A line that starts with two names, as a misspelt keyword makes it, or with `x =`, is taken for a
  /// mistake.
  bool sees_equation() const {
    const bool is_mistake =
        peek().kind == Token::name && (peek(1).kind == Token::name || sees("=", 1) || sees("dt", 2));
    return !places_of("=").empty() && !is_mistake;
  }

  void statement() {
    // The first words are in the order of Definition::Kind.
    static const Words keywords{"state",   "param", "const",     "input",   "observe", "let",
                                "column",  "net",   "extern",    "at",      "when",    "match",
                                "penalty", "start", "algebraic", "integral"};
    const std::size_t at = peek().begin;
    if (sees_derivative()) return derivative();
    const auto keyword = std::ranges::find_if(keywords, [&](const std::string& word) { return sees(word); });
    if ((keyword == keywords.end() || sees("integral") || sees("*", 1) || sees("'", 1)) && sees_equation())
      return equation();
    if (keyword == keywords.end()) refuse_statement(keywords);
    take();
    if (*keyword == "at") return timed_event(at);
    if (*keyword == "when") return crossing(at);
    if (*keyword == "match") return match(at);
    if (*keyword == "penalty") return syntax_.penalties.push_back(term());
    if (*keyword == "integral") return syntax_.integrals.push_back(term());
    if (*keyword == "start") return start_line(at);
    const bool is_algebraic = *keyword == "algebraic";
    do {
      definition(is_algebraic ? Definition::state
                              : static_cast<Definition::Kind>(keyword - keywords.begin()));
      syntax_.definitions.back().is_algebraic = is_algebraic;
    } while (peek(1).kind == Token::name && accept(","));
  }

  [[noreturn]] void refuse_statement(const Words& keywords) const {
    const Token& first = peek();
    const std::string word = source().excerpt(first.begin, first.end);
    if (first.kind == Token::name && sees("/", 1) && sees("dt", 2) && word.starts_with('d'))
      source().fail(first.begin, "a derivative is written {}' = ...", word.substr(1));
    if (first.kind == Token::name && sees("=", 1))
      source().fail(first.begin,
                    "write 'param', 'const', 'state' or 'let' before '{0}', or {0}' for its derivative; a "
                    "constraint is written 0 = ...",
                    word);
    source().fail(first.begin,
                  "a line starts with a derivative such as x', or with one of {}; not with '{}'{}",
                  fmt::join(keywords, ", "), word, suggestion(word, keywords));
  }

  void derivative() {
    Term state = target();
    expect("'");
    refuse_second_prime();
    expect("=");
    syntax_.derivatives.push_back({std::move(state), term()});
  }

  void equation() {
    Term left = term();
    expect("=");
    syntax_.equations.push_back({std::move(left), term()});
  }

  void definition(Definition::Kind kind) {
    if (peek().kind != Token::name) expected("a name", " there");
    if (syntax_.definitions.size() == limits::names)
      source().fail(peek().begin, "the file defines more than {} names, which is the limit", limits::names);
    const Token& name = take();
    Definition& result = syntax_.definitions.emplace_back(Definition{kind, name.spelling, name.begin});
    if (kind == Definition::column) return;
    if (kind == Definition::network) return network(result);
    if (kind == Definition::external) return external(result);
    if (accept("[")) {
      result.sizes = terms();
      expect("]");
    }
    if (kind == Definition::input) {
      if (peek().kind == Token::name)
        result.interpolation = static_cast<Interpolation>(one_of({"held", "linear", "cubic"}));
      return;
    }
    expect("=");
    result.value = term();
    if (sees("in") && kind != Definition::parameter) source().fail(peek().begin, "only a 'param' has bounds");
    if (!accept("in")) return;
    expect("[");
    result.bounds.push_back(term());
    expect(",");
    result.bounds.push_back(term());
    expect("]");
    result.log = accept("log");
  }

  void network(Definition& result) {
    // The first words are in the order of Activation.
    static const Words options{"tanh",  "relu",     "sigmoid", "softplus",        "swish",
                               "gelu",  "gaussian", "elu",     "leaky_relu",      "sine",
                               "float", "double",   "seed",    "last_layer_scale"};
    expect("=");
    const bool is_sequence = one_of({"mlp", "sequence"}) == 1;
    expect("(");
    is_sequence ? sequence(result) : void(result.sizes = terms());
    bool has_activation = false;
    for (bool more = accept(";"); more; more = accept(",")) {
      const std::size_t at = peek().begin, option = one_of(options);
      if (options[option] == "float" || options[option] == "double") {
        result.options.precision = options[option] == "float" ? Precision::f32 : Precision::f64;
      } else if (options[option] == "seed") {
        const double seed = setting();
        if (seed != std::floor(seed) || seed > 1e15) source().fail(at, "a seed is a whole number up to 1e15");
        result.options.seed = static_cast<std::uint64_t>(seed);
      } else if (options[option] == "last_layer_scale") {
        result.options.last_layer_scale = setting();
      } else {
        if (is_sequence) source().fail(at, "in a sequence, an activation stands among the layers");
        if (std::exchange(has_activation, true)) source().fail(at, "a network has one activation");
        result.activation = static_cast<Activation>(option);
      }
    }
    expect(")");
  }

  void sequence(Definition& result) {
    if (!sees("input"))
      source().fail(peek().begin, "a sequence starts with its input, as in input(3) or input(1, 28, 28)");
    take();
    expect("(");
    result.sizes = terms();
    expect(")");
    expect(",");
    layer_count_ = 0;
    result.layers = layers();
  }

  std::vector<LayerLine> layers() {
    std::vector<LayerLine> all;
    do {
      if (peek().kind != Token::name) expected("a layer", " there");
      if (++layer_count_ > 2 * limits::layers)
        source().fail(peek().begin, "this sequence has more than {} layers, which is the limit",
                      2 * limits::layers);
      const Token& name = take();
      LayerLine& layer = all.emplace_back(LayerLine{name.spelling, name.begin});
      if (!accept("(") || accept(")")) continue;
      descend();
      layer.name == "residual" ? void(layer.layers = layers()) : arguments(layer);
      ascend();
      expect(")");
    } while (accept(","));
    return all;
  }

  void arguments(LayerLine& layer) {
    do {
      LayerLine::Argument& argument = layer.arguments.emplace_back(LayerLine::Argument{"", peek().begin, {}});
      const bool is_flag = sees("periodic") || sees("no_bias") || sees("over_rows");
      if (is_flag || (peek().kind == Token::name && sees("=", 1))) argument.name = take().spelling;
      if (is_flag) continue;
      if (!argument.name.empty()) expect("=");
      argument.value = term();
    } while (accept(","));
  }

  double setting() {
    expect("=");
    if (peek().kind != Token::number) expected("a number");
    return take().value;
  }

  void external(Definition& result) {
    expect("(");
    result.sizes.push_back(term());
    expect(")");
    expect("->");
    result.sizes.push_back(term());
  }

  std::optional<Term> condition() { return accept("where") ? std::optional(term()) : std::nullopt; }

  void timed_event(std::size_t at) {
    EventLine event{.at = at};
    if (sees("rows") && (sees("where", 1) || sees(":", 1))) {
      take();
      event.kind = EventLine::rows;
      event.condition = condition();
    } else {
      event.heads = terms();
    }
    actions(std::move(event));
  }

  void crossing(std::size_t at) {
    EventLine event{.kind = EventLine::crossing, .at = at};
    event.heads.push_back(term());
    event.direction = static_cast<int>(one_of({"falls", "crosses", "rises"})) - 1;
    event.heads.push_back(term());
    actions(std::move(event));
  }

  void actions(EventLine event) {
    expect(":");
    if (peek().kind == Token::line_end && peek(1).kind == Token::name && !sees("'", 2)) take();
    if (sees("stop") && !sees("=", 1) && !sees("[", 1)) {
      if (event.kind != EventLine::crossing)
        source().fail(peek().begin,
                      "only a 'when' line can stop; to stop at a time, write: when t rises 5: stop");
      take();
    } else {
      do {
        Term changed = target();
        if (sees("+") || sees("-")) source().fail(peek().begin, "write the new value in full: x = x + 1");
        expect("=");
        event.assignments.push_back({std::move(changed), term()});
      } while (peek(1).kind == Token::name && accept(";"));
    }
    syntax_.events.push_back(std::move(event));
  }

  void match(std::size_t at) {
    MatchLine line{.at = at, .measured = term()};
    expect("~");
    one_of({"normal"});
    expect("(");
    line.mean = term();
    expect(",");
    line.sigma = term();
    expect(")");
    line.condition = condition();
    syntax_.matches.push_back(std::move(line));
  }

  void start_line(std::size_t at) {
    if (syntax_.start)
      source().fail(at, "line {} has given the start already", source().line(syntax_.start->at));
    StartLine& line = syntax_.start.emplace(StartLine{at});
    if (!accept("first")) line.time = term();
    while (peek().kind == Token::name)
      (one_of({"backward", "steady"}) == 0 ? line.backward : line.steady) = true;
  }

  ModelSyntax& syntax_;
  std::size_t layer_count_ = 0;  // In the latest sequence.
};

}  // namespace

ModelSyntax parse_model(ModelSource source) {
  ModelSyntax syntax{std::move(source)};
  FileParser(syntax).parse();
  return syntax;
}

Term parse_term(const ModelSource& source) {
  TermParser parser(source);
  Term term = parser.term();
  parser.end_of_line();
  return term;
}

}  // namespace costate::detail::modelfile
