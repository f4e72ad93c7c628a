#include "runtime/merge/notes.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/os/text.hpp"

namespace rankscope::merge {
namespace {

constexpr std::size_t kMostTextsPerCode = 64;
constexpr std::size_t kMostRowsPerText = 8;
constexpr std::size_t kMostLines = 5;
constexpr std::size_t kLongestList = 60;

}  // namespace

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", os::format_count(count), noun, count == 1 ? "" : "s");
}

std::string listed(const std::set<int>& numbers, std::string_view noun) {
  std::string list;
  for (auto next = numbers.begin(); next != numbers.end();) {
    if (list.size() > kLongestList) {
      list += fmt::format(" and more, {} in all", os::format_count(std::ssize(numbers)));
      break;
    }
    const int first = *next;
    int last = first;
    while (++next != numbers.end() && *next == last + 1) ++last;
    list += fmt::format("{}{}", list.empty() ? "" : ",", first);
    if (last > first) list += fmt::format("-{}", last);
  }
  return fmt::format("{}{} {}", noun, numbers.size() == 1 ? "" : "s", list);
}

void Notes::add(const spool::Note& note, int node) {
  Kind& kind = kinds_[{note.severity, note.code}];
  auto known = std::ranges::find(kind.texts, note.text, &Text::text);
  if (known == kind.texts.end()) {
    if (kind.texts.size() == kMostTextsPerCode) {
      ++kind.left_out;
      return;
    }
    known = kind.texts.insert(known, {note.text});
  }
  known->places.emplace(note.rank, node);
}

std::string Notes::Text::with_places() const {
  std::set<int> ranks;
  std::set<int> nodes;
  for (const auto& [rank, node] : places) {
    if (rank >= 0) ranks.insert(rank);
    if (node >= 0) nodes.insert(node);
  }
  if (!ranks.empty()) return fmt::format("{} ({})", text, listed(ranks, "rank"));
  if (nodes.size() > 1) return fmt::format("{} ({})", text, counted(std::ssize(nodes), "node"));
  return text;
}

write::Batch Notes::table() const {
  write::Batch table("notes", "severity code text rank node");
  for (const auto& [key, kind] : kinds_) {
    const auto& [severity, code] = key;
    for (const Text& text : kind.texts) {
      if (text.places.size() > kMostRowsPerText) {
        table.add(severity, code, text.with_places(), spool::kNone, spool::kNone);
        continue;
      }
      for (const auto& [rank, node] : text.places) table.add(severity, code, text.text, rank, node);
    }
    if (kind.left_out > 0) {
      table.add(severity, code, counted(kind.left_out, "more note") + " of this kind left out",
                spool::kNone, spool::kNone);
    }
  }
  return table;
}

std::vector<std::string> Notes::lines() const {
  std::vector<std::string> lines;
  std::set<std::string> codes;
  for (const auto& [key, kind] : kinds_) {
    const auto& [severity, code] = key;
    if (severity == "info" || !codes.insert(code).second || codes.size() > kMostLines) continue;
    const std::int64_t others = std::ssize(kind.texts) - 1 + kind.left_out;
    lines.push_back(severity + ": " + kind.texts.front().with_places() +
                    (others > 0 ? "; and " + os::format_count(others) + " more like it" : ""));
  }
  if (codes.size() > kMostLines) {
    lines.push_back(
        fmt::format("{} more: rankscope report shows them all", codes.size() - kMostLines));
  }
  return lines;
}

}  // namespace rankscope::merge
