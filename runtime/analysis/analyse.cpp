// Reads a profile once to find the losses, and once more to say what fixing them would save.
#include <bit>
#include <map>
#include <utility>

#include "runtime/analysis/critical_path.hpp"
#include "runtime/analysis/excerpts.hpp"
#include "runtime/analysis/files.hpp"
#include "runtime/analysis/gpu_time.hpp"
#include "runtime/analysis/ranks.hpp"
#include "runtime/analysis/run_waits.hpp"
#include "runtime/analysis/savings.hpp"
#include "runtime/analysis/threads.hpp"
#include "runtime/analysis/what_if.hpp"
#include "runtime/analysis/worlds.hpp"

namespace rankscope::analysis {
namespace {

// Counts sizes in classes of up to 16 bytes, 256 bytes, 4 KiB, and so on.
class SizeClasses {
 public:
  void add(std::int64_t bytes, std::int64_t Traffic::SizeClass::*count) {
    if (bytes < 0) return;
    const auto bits = static_cast<std::size_t>(std::bit_width(std::max(bytes, 2L) - 1UL));
    classes_[std::min((bits - 1) / kBitsPerClass, kClasses - 1)].*count += 1;
  }
  [[nodiscard]] std::vector<Traffic::SizeClass> used() const {
    std::vector<Traffic::SizeClass> result;
    for (std::size_t index = 0; index < kClasses; ++index) {
      if (classes_[index].messages + classes_[index].collectives == 0) continue;
      result.push_back(classes_[index]);
      result.back().up_to_bytes = std::int64_t{1} << ((index + 1) * kBitsPerClass);
    }
    return result;
  }

 private:
  static constexpr std::size_t kBitsPerClass = 4, kClasses = 15;
  Traffic::SizeClass classes_[kClasses];
};

std::vector<Note> read_notes(const Profile& profile) {
  std::vector<Note> notes;
  for (const NoteRow& note : read_rows<NoteRow>(profile.reader))
    notes.push_back({note, profile.host(note.node)});
  keep_largest(
      notes,
      [](const Note& note) { return std::size(kSeverities) - severity_of(note.severity).index(); },
      notes.size());
  return notes;
}

Traffic read_traffic(const Profile& profile) {
  Traffic traffic;
  Scan<TrafficRow> rows(profile.reader, {}, [&](double) {
    keep_largest(traffic.pairs,
                 [](const TrafficRow& pair) { return saturating_sum(pair.bytes, 1); });
  });
  while (const TrafficRow* row = rows.next()) {
    TrafficRow& pair = traffic.pairs.emplace_back(*row);
    pair.bytes = std::max(pair.bytes, 0L);
    traffic.count += pair.messages;
    traffic.bytes = saturating_sum(traffic.bytes, pair.bytes);
    if (profile.ranks.has(pair.source) && profile.ranks.has(pair.dest) &&
        profile.ranks[pair.source].node != profile.ranks[pair.dest].node) {
      traffic.between_nodes_bytes = saturating_sum(traffic.between_nodes_bytes, pair.bytes);
    }
  }
  return traffic;
}

void list_waits(const Waits& waits, const Setting& setting, Report& report) {
  const Profile& profile = setting.profile;
  const std::vector<Waits::Cause>& causes = waits.causes();
  for (const Waits::Cause& cause : causes) report.ranks[cause.rank].caused_ns += cause.total_ns();
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    report.ranks[rank].waited_ns = waits.waited_by(rank);
  }
  for (const std::size_t index :
       largest_by(causes, [](const Waits::Cause& cause) { return cause.total_ns(); })) {
    const Waits::Cause& cause = causes[index];
    report.waits.push_back({to_string(cause.kind), cause.rank, call_text(profile, cause.name),
                            setting.phases.path(cause.phase), cause.count, waits.chances(cause),
                            cause.direct_ns, cause.indirect_ns,
                            line_text(site_of(profile, cause.site))});
  }
}

struct Measured {
  std::vector<Loss> losses;
  std::vector<WaitRow> waits_before_tally;
  std::optional<Loss> what_if;
};

// Fills in all that comes from the timeline, with the findings on how the run ended.
Measured measure(const Setting& setting, const std::vector<Change>& what_if,
                 const Progress& progress, Report& report) {
  const Profile& profile = setting.profile;
  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank) {
    report.recorded_ns =
        std::max(report.recorded_ns, profile.recorded_ns(rank, profile.ranks[rank].life));
  }
  HostTime host(profile);
  GpuTime gpu(profile, setting.phases);
  TrainingTime training(profile);
  SizeClasses sizes;
  const auto take_event = [&](const Event& event) {
    const Activity kind = profile.names[event.name].activity;
    if (kind == Activity::kKernel) training.add_kernel(event);
    if (profile.tracks[event.track].is_stream) return gpu.add_stream_event(event);
    if (kind == Activity::kOther && profile.names[event.name].category == Category("sync"))
      training.add_gpu_wait(event);
    if (kind == Activity::kMpi) host.add_mpi_call(event);
    if (kind == Activity::kRange) host.add_range(event);
    if (kind == Activity::kRange) training.add_range(event);
    if (kind != Activity::kOther) host.note_part(event);
    if (event.sequence >= 0) sizes.add(event.bytes, &Traffic::SizeClass::collectives);
    if (gpu.has_devices()) gpu.add_host_event(event);
  };
  const auto take_message = [&](const MessageRow& message) {
    sizes.add(message.bytes, &Traffic::SizeClass::messages);
  };
  Replay replay(setting, PathBuilder(PathBuilder::Keep::kSums));
  replay.run(progress, {take_event, take_message});

  for (std::int32_t rank = 0; profile.ranks.has(rank); ++rank)
    host.add_idle_polling(rank, replay.standing(rank).polling_ns);
  host.finish(report);
  gpu.finish(report);
  if (report.gpu) replay.gpu_waits().describe(*report.gpu);
  report.messages.sizes = sizes.used();
  list_waits(replay.waits(), setting, report);
  const Samples samples(profile, host);
  samples.describe(report);
  describe_replay(setting, replay, samples, report);
  report.training = training.describe(samples);
  if (!profile.is_narrowed) {
    report.io = measure_io(profile, report.ranks_with_data());
    report.openmp = measure_openmp(profile, report);
  }
  const Measurements measurements{setting, host, replay, samples, training, report};
  if (!profile.is_excerpt()) explain_ending(measurements, report);
  Measured measured{find_losses(measurements), replay.waits().before_tally()};
  if (!what_if.empty()) measured.what_if = plan_what_if(what_if, setting, replay);
  return measured;
}

bool has_thinned_tally(const Profile& profile, const Report& report) {
  return std::ranges::count(report.notes, NoteCode("max-size-reached").text(), &Note::code) > 0 &&
         std::ranges::any_of(profile.nodes,
                             [](const NodeRow& node) { return node.waits_from_ns >= 0; });
}

// One of `parts` equal parts of the work.
Progress part_of(const Progress& progress, std::size_t part, std::size_t parts) {
  return [=](double share) {
    if (progress) progress((static_cast<double>(part) + share) / static_cast<double>(parts));
  };
}

}  // namespace

Report analyse(const Profile& profile, const std::vector<Change>& what_if,
               const Progress& progress) {
  const Reader& reader = profile.reader;
  Report report{.file = reader.path(),
                .run = reader.run(),
                .traced_ranks = static_cast<std::int64_t>(profile.traced_ranks),
                .nodes = std::ssize(profile.nodes),
                .events = reader.rows(EventRow::kTable),
                .messages = read_traffic(profile),
                .notes = read_notes(profile)};
  report.ranks = summarise_ranks(profile, &report.metrics);
  for (const RankSummary& rank : report.ranks) report.lost_events += rank.lost_events;
  report.ranks_without_data = ranks_without_data(profile, report.notes);
  for (const auto& [key, value] : read_rows<VariableRow>(reader)) report.environment[key] = value;

  const Setting setting{profile, FoldedPhases(profile), find_roles(profile, report.ranks)};
  const Worlds worlds(profile);
  // Ranks of the same number in different worlds cannot be compared, even in an excerpt.
  const std::size_t excerpts = worlds.analysed().empty() ? profile.excerpts.size() : 0;
  const std::size_t passes = 2 + 2 * (worlds.analysed().size() + excerpts);
  const Report unmeasured = passes == 2 ? Report() : report;
  Measured measured = measure(setting, what_if, part_of(progress, 0, passes), report);
  std::erase_if(measured.losses, [&](const Loss& loss) { return worlds.replace(loss); });
  const std::int64_t what_if_ns =
      predict_savings(setting, measured.losses, measured.what_if, part_of(progress, 1, passes));
  if (measured.what_if) {
    WhatIf answer = describe_what_if(what_if, what_if_ns, report.run.wall_ns);
    if (const std::string caveat = saving_caveat(profile); !caveat.empty())
      answer.text += " " + caveat;
    report.what_if = std::move(answer);
  }

  std::size_t pass = 2;
  const auto losses_of = [&](const Profile& narrowed, Report& part, const auto& cannot_judge) {
    const Setting its{narrowed, setting.phases, setting.roles};
    std::vector<Loss> losses = measure(its, {}, part_of(progress, pass++, passes), part).losses;
    std::erase_if(losses, cannot_judge);
    predict_savings(its, losses, {}, part_of(progress, pass++, passes));
    return losses;
  };
  std::vector<Report> parts;
  for (const std::int32_t world : worlds.analysed()) {
    const Profile narrowed = profile.narrowed_to(world);
    Report& part = parts.emplace_back(unmeasured);
    part.ranks_without_data.clear();
    std::vector<Loss> losses =
        losses_of(narrowed, part, [&](const Loss& loss) { return worlds.cannot_judge(loss); });
    std::ranges::move(state_savings(narrowed, std::move(losses)),
                      std::back_inserter(part.findings));
  }
  std::vector<std::vector<Loss>> in_excerpts(excerpts);
  for (std::size_t index = 0; index < excerpts; ++index) {
    Report part = unmeasured;
    in_excerpts[index] =
        losses_of(profile.narrowed_to(profile.excerpts[index]), part, std::not_fn(rests_on_events));
  }
  if (excerpts > 0) add_recurring_losses(profile, report, std::move(in_excerpts), measured.losses);
  if (has_thinned_tally(profile, report)) {
    const RunWaits waits(setting, std::move(measured.waits_before_tally));
    report.whole_run_waits = waits.describe(report);
    if (report.whole_run_waits && worlds.analysed().empty()) waits.judge(report, measured.losses);
  }
  std::vector<Finding> findings = state_savings(profile, std::move(measured.losses));

  if (const std::vector<std::int32_t>& ranks = report.ranks_without_data; !ranks.empty()) {
    report.findings.push_back(
        {.kind = "no-data",
         .text = "There is no data of " + os::format_ranks(ranks) +
                 ", so the balance of the run cannot be judged.",
         .evidence = {"The time that other ranks spent communicating may be waiting "
                      "for it. The notes say why it is missing."},
         .ranks = ranks});
  }
  worlds.combine(std::move(parts), report, findings);
  std::ranges::move(findings, std::back_inserter(report.findings));
  return report;
}

}  // namespace rankscope::analysis
