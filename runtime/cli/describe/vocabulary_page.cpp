#include "runtime/cli/entry_points.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "hdf5io/vocabulary/categories.hpp"
#include "hdf5io/vocabulary/frames.hpp"
#include "hdf5io/vocabulary/mpi_calls.hpp"
#include "hdf5io/vocabulary/notes.hpp"
#include "hdf5io/vocabulary/pytorch.hpp"

namespace rankscope::cli {
namespace {

// A row for each word: its key, then `cells` of it.
std::string word_table(const char* heading, const char* introduction, const auto& words,
                       const std::vector<const char*>& columns, auto cells) {
  std::string text =
      fmt::format("\n## {}\n\n{}\n\n| {} |\n|", heading, introduction, fmt::join(columns, " | "));
  for (std::size_t column = 0; column < columns.size(); ++column) text += " --- |";
  for (const auto& word : words) text += fmt::format("\n| `{}` | {} |", word.key, cells(word));
  return text + "\n";
}

std::string word_table(const char* heading, const char* introduction, const auto& words) {
  return word_table(heading, introduction, words, {"Word", "Meaning"},
                    [](const Word& word) { return word.meaning; });
}

}  // namespace

std::string notes_section() {
  return word_table(
      "Notes",
      "The `code` of a row of `/notes`. Scripts may rely on it; the text may change. "
      "[The vocabulary](vocabulary.md#severities)\nexplains the severities.",
      kNoteCodes, {"Code", "Severity", "Meaning", "Remedy"}, [](const NoteInfo& note) {
        return fmt::format("{} | {} | {}", note.severity->key, note.meaning, note.remedy);
      });
}

std::string vocabulary_page() {
  return "<!-- The build writes this from hdf5io/vocabulary, as share/vocabulary.md. -->\n"
         "# Vocabulary\n\nThe words that profiles, reports and exports use. "
         "[Troubleshooting](troubleshooting.md#notes) has the notes' codes.\n" +
         word_table("Severities", "The `severity` of a note.", kSeverities) +
         word_table("Categories", "The `category` of a row of `/names`.", kCategories,
                    {"Category", "Shown as"},
                    [](const CategoryInfo& category) { return category.title; }) +
         word_table("MPI roles",
                    "How reports and exports read a call. A name also stands for its large-count, "
                    "non-blocking and\npersistent forms.",
                    kMpiRoles, {"Role", "Such a call", "Functions"},
                    [](const MpiRoleInfo& role) {
                      return fmt::format("{} | {}", role.meaning, role.functions);
                    }) +
         word_table("Thread states",
                    "The `state` of a sample is the number of its row here, from 0.", kThreadStates,
                    {"State", "The thread"},
                    [](const ThreadStateInfo& state) { return state.meaning; }) +
         word_table("Training phases",
                    "The ranges that are inferred for PyTorch, in the domain `PyTorch`.",
                    kTrainingPhases) +
         word_table("Outcomes", "The run's `outcome`.", kOutcomes, {"Outcome", "The run"},
                    [](const Word& word) { return word.meaning; }) +
         word_table("Statuses", "The run's `status`.", kStatuses) +
         word_table("Modes", "What started the agents.", kModes) +
         word_table(
             "Binders",
             "Who chooses where tasks run. `bound_by` in `/ranks` is one of the first three.",
             kBinders);
}

}  // namespace rankscope::cli
