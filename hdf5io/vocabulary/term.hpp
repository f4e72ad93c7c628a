// A word from one of the vocabulary's tables, whose rows each have a `key`.
#pragma once

#include <concepts>
#include <cstddef>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>

namespace rankscope {

// Never defined. A literal that its table lacks fails to compile, with this name in the error.
void this_word_is_not_in_the_vocabulary();

template <const auto& Table>
class Term {
 public:
  consteval Term(const char* key) : index_(find(key)) {
    if (index_ == std::size(Table)) this_word_is_not_in_the_vocabulary();
  }

  // For what was read from a file or a ring, which may hold anything.
  static constexpr std::optional<Term> parse(std::string_view key) { return at(find(key)); }
  static constexpr std::optional<Term> at(std::size_t index) {
    return index < std::size(Table) ? std::optional(Term(index)) : std::nullopt;
  }

  [[nodiscard]] constexpr std::size_t index() const { return index_; }
  [[nodiscard]] std::string text() const { return std::string(Table[index_].key); }
  constexpr const auto* operator->() const { return &Table[index_]; }

  friend constexpr bool operator<(Term left, Term right) { return left.index_ < right.index_; }
  friend constexpr bool operator==(Term left, Term right) { return left.index_ == right.index_; }
  // A template, so that a literal is checked as a Term and not taken as any text.
  template <std::same_as<std::string> Text>
  friend bool operator==(Term term, const Text& text) {
    return term->key == text;
  }

 private:
  constexpr explicit Term(std::size_t index) : index_(index) {}

  static constexpr std::size_t find(std::string_view key) {
    std::size_t index = 0;
    while (index < std::size(Table) && Table[index].key != key) ++index;
    return index;
  }

  std::size_t index_;
};

}  // namespace rankscope
