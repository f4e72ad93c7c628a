#include "runtime/os/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "runtime/os/text.hpp"

namespace rankscope::os {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '-' ||
         letter == '.';
}

// By whole words, so that "--max-tokens" and "--tokenizer" stay readable.
bool names_a_secret(std::string_view name) {
  std::string words = lower_case(name);
  std::ranges::replace_if(
      words, [](unsigned char letter) { return std::isalpha(letter) == 0; }, ' ');
  for (const std::string_view word : split(words, ' ')) {
    for (const std::string_view ending :
         {"password", "passwd", "passphrase", "secret", "secrets", "token", "apikey", "accesskey",
          "secretkey", "privatekey", "credential", "credentials", "authorization"}) {
      if (word.ends_with(ending)) return true;
    }
    for (const std::string_view whole : {"key", "pass", "pwd", "auth", "jwt", "cookie", "sig"}) {
      if (word == whole) return true;
    }
  }
  return false;
}

bool looks_like_a_token(std::string_view word) {
  constexpr std::array<std::string_view, 13> kPrefixes{
      "ghp_", "gho_",   "ghs_",  "github_pat_", "hf_", "sk-", "AKIA",
      "ASIA", "glpat-", "xoxb-", "xoxp-",       "eyJ", "AIza"};
  const bool has_capital_or_digit = std::ranges::any_of(word, [](unsigned char letter) {
    return std::isupper(letter) != 0 || std::isdigit(letter) != 0;
  });
  return word.size() >= 20 && has_capital_or_digit &&
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return word.starts_with(prefix); });
}

// Where the value that starts at `start` ends: at its closing quote, or the next separator.
std::size_t end_of_value(std::string_view text, std::size_t start) {
  if (text[start] == '"' || text[start] == '\'') {
    const std::size_t quote = text.find(text[start], start + 1);
    return quote == kNowhere ? text.size() : quote + 1;
  }
  for (const std::string_view scheme : {"Bearer ", "Basic "}) {
    if (text.substr(start).starts_with(scheme)) start += scheme.size();
  }
  return std::min(text.find_first_of(" \t\n&;\"'", start), text.size());
}

// Where the value of the name that ends at `end` starts, if one follows: NAME=V, "NAME": V, -NAME
// V.
std::size_t start_of_value(std::string_view text, std::string_view name, std::size_t end) {
  std::size_t next = end;
  if (next < text.size() && (text[next] == '"' || text[next] == '\'')) ++next;
  if (next < text.size() && (text[next] == '=' || text[next] == ':')) {
    return text.find_first_not_of(' ', next + 1);
  }
  if (!name.starts_with('-') || end == text.size() || text[end] != ' ') return kNowhere;
  return text.find_first_not_of(' ', end);
}

// Free text, such as a URL or the script of `sh -c`.
std::string masked_text(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    if (text.substr(at).starts_with("://")) {
      const std::string_view rest = text.substr(at + 3);
      const std::size_t user_end = rest.substr(0, rest.find_first_of("/ ")).rfind('@');
      result += "://";
      at += 3;
      if (user_end == kNowhere) continue;
      result += kMask;
      at += user_end;
    }
    std::size_t end = at;
    while (end < text.size() && is_word_letter(text[end])) ++end;
    if (end == at) {
      result += text[at++];
      continue;
    }
    const std::string_view word = text.substr(at, end - at);
    const std::size_t value = names_a_secret(word) ? start_of_value(text, word, end) : kNowhere;
    result += looks_like_a_token(word) ? kMask : word;
    at = end;
    if (value == kNowhere) continue;
    result.append(text.substr(end, value - end)).append(kMask);
    at = end_of_value(text, value);
  }
  return result;
}

}  // namespace

std::string masked_value(std::string_view name, std::string_view value) {
  return names_a_secret(name) ? std::string(kMask) : valid_utf8(masked_text(value));
}

std::string masked_command(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  bool follows_secret_flag = false;
  for (const std::string& argument : arguments) {
    const auto name_end = std::ranges::find_if_not(argument, is_word_letter);
    const std::string name(argument.begin(), name_end);
    const bool is_secret_name = names_a_secret(name);
    if (follows_secret_flag && !argument.starts_with("--")) {
      words.emplace_back(kMask);
    } else if (is_secret_name && name_end != argument.end() && *name_end == '=') {
      words.push_back(name + "=" + std::string(kMask));
    } else {
      words.push_back(shell_quoted(masked_text(argument)));
    }
    follows_secret_flag = is_secret_name && name.starts_with('-') && name_end == argument.end();
  }
  return valid_utf8(joined(words, " "));
}

}  // namespace rankscope::os
