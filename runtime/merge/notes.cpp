#include "runtime/merge/notes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/os/format.hpp"

namespace rankscope::merge {
namespace {

constexpr std::size_t kMaxTextsPerCode = 64;
constexpr std::size_t kMaxRowsPerText = 8;
constexpr std::size_t kMaxLines = 5;

}  // namespace

void Notes::add(const NoteRow& note, int node) {
  Kind& kind = kinds_[{severity_of(note.severity), note.code}];
  auto known = std::ranges::find(kind.texts, note.text, &Text::text);
  if (known == kind.texts.end()) {
    if (kind.texts.size() == kMaxTextsPerCode) {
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
  if (!ranks.empty())
    return fmt::format("{} ({})", text, os::format_ranks(std::vector(ranks.begin(), ranks.end())));
  if (nodes.size() > 1) return fmt::format("{} ({})", text, os::counted(std::ssize(nodes), "node"));
  return text;
}

void Notes::add_to(write::BatchSet& rows) const {
  for (const auto& [key, kind] : kinds_) {
    const auto add = [&rows, &key = key](std::string text, int rank = kNone, int node = kNone) {
      rows.add(NoteRow{.severity = key.first.text(),
                       .code = key.second,
                       .text = std::move(text),
                       .rank = rank,
                       .node = node});
    };
    for (const Text& text : kind.texts) {
      if (text.places.size() > kMaxRowsPerText) {
        add(text.with_places());
        continue;
      }
      for (const auto& [rank, node] : text.places) add(text.text, rank, node);
    }
    if (kind.left_out > 0) add(os::counted(kind.left_out, "more note") + " of this kind left out");
  }
}

std::vector<std::string> Notes::lines() const {
  std::vector<std::string> lines;
  std::set<std::string> codes;
  for (const auto& [key, kind] : kinds_) {
    const auto& [severity, code] = key;
    if (severity == "info" || !codes.insert(code).second || codes.size() > kMaxLines) continue;
    const std::int64_t others = std::ssize(kind.texts) - 1 + kind.left_out;
    lines.push_back(severity.text() + ": " + kind.texts.front().with_places() +
                    (others > 0 ? "; and " + os::format_count(others) + " more like it" : ""));
  }
  if (codes.size() > kMaxLines) {
    lines.push_back(
        fmt::format("{} more: rankscope report shows them all", codes.size() - kMaxLines));
  }
  return lines;
}

}  // namespace rankscope::merge
