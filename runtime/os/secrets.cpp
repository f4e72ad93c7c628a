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

// "apiKey" and "API_KEY" both give "api key".
std::string words_in(std::string_view name) {
  std::string words;
  unsigned char previous = ' ';
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0 && std::islower(previous) != 0) words += ' ';
    words += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
    previous = letter;
  }
  return words;
}

bool is_short_number(std::string_view value) {
  return !value.empty() && value.size() <= 5 && value.find_first_not_of("0123456789.") == kNowhere;
}

// By whole words, so that "--max-tokens" and "--tokenizer" stay readable. So does "--key-size 128".
bool is_secret(std::string_view name, std::string_view value) {
  const auto ends_with_any = [](std::string_view word, std::initializer_list<const char*> endings) {
    return std::ranges::any_of(endings, [&](const char* ending) { return word.ends_with(ending); });
  };
  constexpr std::array kWholeWords{"key", "pass", "pwd", "auth", "jwt", "cookie", "sig"};
  const std::string words = words_in(name);
  return std::ranges::any_of(split(words, ' '), [&](std::string_view word) {
    if (ends_with_any(word, {"password", "passwd", "passphrase", "secret", "secrets", "credential",
                             "credentials", "authorization"})) {
      return true;
    }
    return !is_short_number(value) &&
           (ends_with_any(word, {"token", "apikey", "accesskey", "secretkey", "privatekey"}) ||
            std::ranges::find(kWholeWords, word) != kWholeWords.end());
  });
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
std::size_t end_of_value(std::string_view text, std::string_view name, std::size_t start) {
  if (text[start] == '"' || text[start] == '\'') {
    const std::size_t quote = text.find(text[start], start + 1);
    return quote == kNowhere ? text.size() : quote + 1;
  }
  // A header's value starts with a scheme, such as "Bearer".
  const std::string scheme = lower_case(text.substr(start, text.find(' ', start) - start));
  const bool has_spaces =
      lower_case(name).ends_with("authorization") || scheme == "bearer" || scheme == "basic";
  return std::min(text.find_first_of(has_spaces ? "\n\"'" : " \t\n&;\"'", start), text.size());
}

// Past spaces, tabs and a shell's continued lines.
std::size_t after_blanks(std::string_view text, std::size_t at) {
  while ((at = text.find_first_not_of(" \t", at)) != kNowhere && text.substr(at, 2) == "\\\n")
    at += 2;
  return at;
}

// Where the value starts, if the name that ends at `end` has one: NAME=V, "NAME": V or -NAME V.
std::size_t start_of_value(std::string_view text, std::string_view name, std::size_t end) {
  const bool is_quoted = end < text.size() && (text[end] == '"' || text[end] == '\'');
  const std::size_t next = after_blanks(text, end + (is_quoted ? 1 : 0));
  if (next == kNowhere) return kNowhere;
  if (text[next] == '=' || text[next] == ':') return after_blanks(text, next + 1);
  return name.starts_with('-') && !is_quoted && next > end ? next : kNowhere;
}

// The length of "USER:PASSWORD" at the start of what follows "://". The password may hold slashes.
std::size_t length_of_login(std::string_view rest) {
  const std::string_view authority = rest.substr(0, rest.find_first_of("/ "));
  if (authority.find('@') != kNowhere) return authority.rfind('@');
  const std::size_t colon = authority.find(':');
  if (colon == kNowhere || is_short_number(authority.substr(colon + 1))) return kNowhere;
  return rest.substr(0, rest.find_first_of(" \t\n\"'")).rfind('@');
}

// USER:PASSWORD, but not UID:GID.
bool is_login(std::string_view value) {
  const std::size_t colon = value.find(':');
  return colon != kNowhere && !to_integer(value.substr(colon + 1));
}

// To other programs, "-pVALUE" is a partition, a port or a longer option.
bool is_client_with_password_flag(std::string_view word) {
  const std::string_view name = word.substr(word.rfind('/') + 1);
  return name.starts_with("mysql") || name.starts_with("mariadb") || name == "sshpass" ||
         name.starts_with("7z");
}

// Free text, such as a URL or the script of `sh -c`.
std::string masked_text(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    if (text.substr(at).starts_with("://")) {
      const std::size_t user_end = length_of_login(text.substr(at + 3));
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
    const std::size_t value = is_secret(word, "") ? start_of_value(text, word, end) : kNowhere;
    result += looks_like_a_token(word) ? kMask : word;
    at = end;
    if (value == kNowhere) continue;
    const std::size_t value_end = end_of_value(text, word, value);
    if (!is_secret(word, text.substr(value, value_end - value))) continue;
    result.append(text.substr(end, value - end)).append(kMask);
    at = value_end;
  }
  return result;
}

}  // namespace

std::string masked_value(std::string_view name, std::string_view value) {
  return is_secret(name, value) ? std::string(kMask) : valid_utf8(masked_text(value));
}

std::string masked_command(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  std::string flag;  // the argument before, if this may be its value
  bool takes_joined_password = false;
  for (const std::string& argument : arguments) {
    const auto name_end = std::ranges::find_if_not(argument, is_word_letter);
    const std::string name(argument.begin(), name_end);
    const bool has_value = name_end != argument.end() && *name_end == '=';
    takes_joined_password = takes_joined_password || is_client_with_password_flag(argument);
    if (takes_joined_password && argument.starts_with("-p") && argument.size() > 2) {
      words.push_back("-p" + std::string(kMask));
    } else if ((flag == "-u" || flag == "--user" || name == "--user") && is_login(argument)) {
      words.push_back(shell_quoted(argument.substr(0, argument.find(':') + 1)) +
                      std::string(kMask));
    } else if (!argument.starts_with("--") && is_secret(flag, argument)) {
      words.emplace_back(kMask);
    } else if (has_value && is_secret(name, argument.substr(name.size() + 1))) {
      words.push_back(name + "=" + std::string(kMask));
    } else {
      words.push_back(shell_quoted(masked_text(argument)));
    }
    flag = name.starts_with('-') && name_end == argument.end() ? name : "";
  }
  return valid_utf8(joined(words, " "));
}

}  // namespace rankscope::os
