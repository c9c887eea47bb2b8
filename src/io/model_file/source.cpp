#include "src/io/model_file/source.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>

namespace costate::detail::modelfile {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }
bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }
char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

/// ASCII letters, and those of other scripts with their subscripts; no punctuation or mathematical sign.
bool is_letter(char32_t c) {
  if (c < 0x80) return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  return c == U'\u00B5' || (c >= 0xC0 && c < 0x2B0) || (c >= 0x300 && c < 0x2000) ||
         (c >= 0x2080 && c <= 0x209C) || (c >= 0x2100 && c < 0x2150) || (c >= 0x3040 && c < 0xD800) ||
         (c >= 0x1D400 && c < 0x1D7CE);
}

/// What a word processor's character stands for, or nothing.
std::u32string_view plain_form(char32_t c) {
  struct Form {
    std::u32string_view typeset, plain;
  };
  static constexpr Form forms[] = {
      {U"\t\v\f\u00A0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200A\u200B\u200E\u200F\u202F\u205F"
       U"\u2060\u3000\uFEFF",
       U" "},
      {U"\u2010\u2011\u2012\u2013\u2014\u2212", U"-"},
      {U"\u00B4\u02B9\u02BC\u2018\u2019\u2032", U"'"},
      {U"\u201C\u201D\u201E", U"\""},
      {U"\u00B7\u00D7\u2217\u22C5", U"*"},
      {U"\u00F7\u2215", U"/"},
      {U"\u02DC\u223C", U"~"},
      {U"\u2264", U"<="},
      {U"\u2265", U">="},
      {U"\u2260", U"!="},
      {U"\u2192", U"->"}};
  for (const Form& form : forms) {
    if (form.typeset.find(c) != std::u32string_view::npos) return form.plain;
  }
  return {};
}

class Scanner {
 public:
  explicit Scanner(const ModelSource& source) : source_(source) {
    const std::string& text = source.text;
    for (std::size_t at = 0, next = 0; at < text.size(); at = next) {
      char32_t c = static_cast<unsigned char>(text[at]);
      c &= c < 0x80 ? 0x7FU : c < 0xE0 ? 0x1FU : c < 0xF0 ? 0xFU : 0x7U;
      for (next = at + 1; next < text.size() && continues_character(text[next]); ++next)
        c = c << 6U | (static_cast<unsigned char>(text[next]) & 0x3FU);
      const std::u32string_view form = c >= ' ' && c < 0x80 ? std::u32string_view() : plain_form(c);
      plain_ += form.empty() ? std::u32string_view(&c, 1) : form;
      places_.resize(plain_.size(), at);
    }
    places_.push_back(text.size());
  }

  std::vector<Token> scan() {
    while (next_ < plain_.size()) {
      const char32_t c = peek();
      first_ = next_;
      if (c == ' ') {
        ++next_;
      } else if (c == '#') {
        next_ = std::min(plain_.find('\n', next_), plain_.size());
      } else if (c == '\n') {
        end_line();
      } else if (is_digit(c) || (c == '.' && is_digit(peek(1)))) {
        number();
      } else if (is_letter(c)) {
        while (is_letter(peek()) || is_digit(peek())) ++next_;
        add(Token::name, original(first_, next_));
      } else if (c == '"' || (c == '\'' && (follows("==") || follows("!=")))) {
        text(c);
      } else {
        sign();
      }
    }
    if (!open_.empty()) source_.fail(open_.back(), "this bracket is never closed");
    first_ = next_;
    add(Token::line_end, "");
    add(Token::file_end, "");
    return std::move(tokens_);
  }

 private:
  char32_t peek(std::size_t ahead = 0) const {
    return next_ + ahead < plain_.size() ? plain_[next_ + ahead] : U'\n';
  }
  std::string original(std::size_t first, std::size_t last) const {
    return source_.text.substr(places_[first], places_[last] - places_[first]);
  }
  std::string ascii() const {
    return {plain_.begin() + static_cast<std::ptrdiff_t>(first_),
            plain_.begin() + static_cast<std::ptrdiff_t>(next_)};
  }
  bool follows(std::string_view sign) const {
    return !tokens_.empty() && tokens_.back().kind == Token::sign && tokens_.back().spelling == sign;
  }
  Token& add(Token::Kind kind, std::string spelling) {
    return tokens_.emplace_back(Token{kind, std::move(spelling), places_[first_], places_[next_]});
  }

  void end_line() {
    if (open_.empty() && !tokens_.empty() && tokens_.back().kind != Token::line_end) add(Token::line_end, "");
    ++next_;
  }

  void number() {
    while (is_digit(peek()) || peek() == '.') ++next_;
    const std::size_t digit = peek(1) == '+' || peek(1) == '-' ? 2 : 1;
    if ((peek() == 'e' || peek() == 'E') && is_digit(peek(digit))) {
      for (next_ += digit; is_digit(peek()) || peek() == '.';) ++next_;
    }
    Token& token = add(Token::number, ascii());
    const char* last = token.spelling.data() + token.spelling.size();
    const auto [stop, error] = std::from_chars(token.spelling.data(), last, token.value);
    if (stop != last || error != std::errc())
      source_.fail(token.begin, "'{}' is not a number that a double can hold",
                   source_.excerpt(token.begin, token.end));
  }

  void text(char32_t quote) {
    for (++next_; peek() != quote; ++next_) {
      if (peek() == '\n') source_.fail(places_[first_], "this quote is never closed");
    }
    ++next_;
    add(Token::text, original(first_ + 1, next_ - 1));
  }

  /// Whether the rest of the line comes to an equals sign outside brackets, with nothing before it that ends
  /// a term.
  bool begins_equation() const {
    int depth = 0;
    for (std::size_t ahead = 0; peek(ahead) != '\n' && peek(ahead) != '#'; ++ahead) {
      const char32_t c = peek(ahead);
      depth += c == '(' || c == '[' ? 1 : c == ')' || c == ']' ? -1 : 0;
      if (depth == 0 && std::u32string_view(U"=,;:<>!").find(c) != std::u32string::npos)
        return c == '=' && peek(ahead + 1) != '=';
    }
    return false;
  }

  void sign() {
    const char32_t c = plain_[next_++];
    const std::size_t at = places_[first_];
    for (const std::u32string_view pair : {U"**", U"<=", U">=", U"==", U"!=", U"->"}) {
      if (c == pair[0] && next_ == first_ + 1 && peek() == pair[1]) ++next_;
    }
    if (next_ == first_ + 1 && std::u32string_view(U"+-*/^@<>=~',;:()[]").find(c) == std::u32string::npos)
      refuse(c);
    if (c == '(' || c == '[') open_.push_back(at);
    if (c == ')' || c == ']') {
      if (open_.empty()) source_.fail(at, "this bracket was never opened");
      open_.pop_back();
    }
    // A line that starts with an operator goes on with the one before, unless it is an equation.
    const bool is_operator = std::u32string_view(U"+-*/").find(c) != std::u32string::npos;
    if (is_operator && !tokens_.empty() && tokens_.back().kind == Token::line_end && !begins_equation()) {
      if (c == '/' && peek() == '/') source_.fail(at, "a comment starts with '#'");
      if (indent(first_) == 0) source_.fail(at, "to go on with the line before, indent this one");
      tokens_.pop_back();
    }
    add(Token::sign, ascii() == "**" ? "^" : ascii());
  }

  std::size_t indent(std::size_t at) const { return at - (plain_.rfind('\n', at) + 1); }

  [[noreturn]] void refuse(char32_t c) const {
    const char* advice = c == '&' || c == '|' || c == '!' ? "; write 'and', 'or' and 'not'"
                         : c == '%'                       ? "; write mod(a, b), or '#' for a comment"
                         : c == '\\'                      ? "; a line goes on inside brackets"
                         : c == U'\u00B2' || c == U'\u00B3' || c == U'\u207B' ? "; write a power with '^'"
                                                                              : "";
    source_.fail(places_[first_], "the character {}(U+{:04X}) has no meaning here{}",
                 c > ' ' && (c < 0x7F || c > 0xA0) ? fmt::format("'{}' ", original(first_, next_)) : "",
                 static_cast<unsigned>(c), advice);
  }

  const ModelSource& source_;
  std::u32string plain_;
  std::vector<std::size_t> places_;  // Of each plain character in the source, and of its end.
  std::size_t first_ = 0, next_ = 0;
  std::vector<std::size_t> open_;
  std::vector<Token> tokens_;
};

/// The edits, swaps of neighbours included, that turn one into the other whatever their case.
std::size_t distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = lower(a[i - 1]) == lower(b[j - 1]) ? 0 : 1;
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::size_t ModelSource::line(std::size_t at) const {
  return 1 + std::ranges::count(std::string_view(text).substr(0, at), '\n');
}

std::string ModelSource::excerpt(std::size_t begin, std::size_t end) const {
  std::size_t last = std::min(end, begin + 80);
  while (last < end && continues_character(text[last])) ++last;
  std::string part = text.substr(begin, last - begin);
  std::ranges::replace_if(
      part, [](char c) { return static_cast<unsigned char>(c) < ' '; }, ' ');
  return last < end ? part + "..." : part;
}

void ModelSource::report(std::size_t at, std::string_view message) const {
  const auto characters = [&](std::size_t from) {
    return at - from - std::ranges::count_if(text.substr(from, at - from), continues_character);
  };
  const std::size_t begin = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
  const std::size_t end = std::min(text.find('\n', at), text.size());
  std::size_t shown = at - std::min<std::size_t>(at - begin, 76);
  while (shown < at && continues_character(text[shown])) ++shown;
  const std::string_view cut = shown > begin ? "..." : "";
  throw LocatedError(fmt::format("{}:{}:{}: {}\n    {}{}{}\n    {}^", name, line(at), characters(begin) + 1,
                                 message, cut, excerpt(shown, at), excerpt(at, end),
                                 std::string(cut.size() + characters(shown), ' ')));
}

std::vector<Token> tokens_of(const ModelSource& source) { return Scanner(source).scan(); }

std::string suggestion(std::string_view wrong, const std::vector<std::string>& names) {
  constexpr std::size_t longest = 64;
  const std::string* best = nullptr;
  std::size_t least = std::min((wrong.size() + 4) / 3 + 1, wrong.size());
  for (const std::string& name : names) {
    if (name.size() > longest || wrong.size() > longest) continue;
    if (const std::size_t edits = distance(wrong, name); edits < least) {
      least = edits;
      best = &name;
    }
  }
  return best != nullptr ? fmt::format("; did you mean '{}'?", *best) : "";
}

}  // namespace costate::detail::modelfile
