#include "runtime/analysis/call_paths.hpp"
#include "runtime/os/text.hpp"
#include "runtime/report/tables.hpp"

namespace rankscope::report {

using namespace analysis;

void InsideTables::stacks() {
  constexpr std::size_t kMostFrames = 8;
  const std::size_t shown = std::min(top_, report_.stacks.size());
  layout_.heading(
      shown < report_.stacks.size()
          ? fmt::format("Where ranks are (the first {} of {} places)", shown, report_.stacks.size())
          : "Where ranks are");
  for (const Stack& stack : std::span(report_.stacks).first(shown)) {
    std::string text = os::format_ranks(stack.ranks) + ": ";
    if (stack.is_in_call) {
      text += fmt::format("in {} for {}", os::shortened(stack.call, 80),
                          os::format_duration(stack.call_ns));
    } else {
      text += stack.state == "silent"  ? "no answer"
              : stack.state == "ended" ? "ended"
              : stack.frames.empty()   ? "in its own code; there is no sample"
                                       : doing_text(stack);
    }
    if (stack.step >= 0) text += fmt::format(", in step {}", stack.step);
    if (!stack.phase.empty() && stack.phase != "step") text += ", in phase " + stack.phase;
    layout_.paragraph(text, "  ");
    for (std::size_t frame = 0; frame < std::min(stack.frames.size(), kMostFrames); ++frame)
      layout_.paragraph(stack.frames[frame], "      ");
  }
}

void InsideTables::training() {
  if (!report_.training) return;
  const Training& training = *report_.training;
  layout_.heading("Training steps");
  std::string text = fmt::format(
      "{}{}. The median takes {}, 90% at most {}, 99% at most {} and the longest {}.",
      os::counted(training.steps, "step"),
      training.restarts > 0 ? " since the last of " + os::counted(training.restarts, "restart")
                            : "",
      os::format_duration(training.median_ns), os::format_duration(training.p90_ns),
      os::format_duration(training.p99_ns), os::format_duration(training.max_ns));
  if (training.warm_up_steps > 0)
    text += fmt::format(" That leaves out a warm-up of {} and {}.",
                        os::counted(training.warm_up_steps, "step"),
                        os::format_duration(training.warm_up_ns));
  layout_.paragraph(text, "  ");
  Lines parts;
  for (const Training::Part& part : training.parts) {
    parts.push_back({part.part, cell::duration(part.mean_ns), cell::percent(part.share),
                     part.kernels_ns > 0 ? cell::duration(part.kernels_ns) : ""});
  }
  layout_.table("lrrr", {"part", "a step", "share", "its kernels"}, std::move(parts));
  table("Slowest steps", "rrrll", {"step", "took", "rank", "in", "at"}, training.slowest,
        [](const Training::Slow& slow) -> Layout::Row {
          if (slow.rank < 0)
            return {cell::ordinal(slow.step), cell::duration(slow.time_ns), "", "",
                    "no host's own work"};
          return {cell::ordinal(slow.step), cell::duration(slow.time_ns), cell::rank(slow.rank),
                  slow.part,
                  slow.function.empty() ? "" : place_text(slow) + ", " + doing_text(slow)};
        });
}

void InsideTables::lines() {
  std::vector<ThreadTime> notable = report_.lines;
  std::erase_if(notable, [&](const ThreadTime& row) {
    return row.time.max_ns < report_.lines[0].time.mean_ns / 50;
  });
  table("Where main threads spend their time, sampled, per rank", "lllrrrr",
        {"function", "at", "doing", "mean", "min", "max", "on rank"}, notable,
        [&](const ThreadTime& time) {
          Layout::Row row{cell::function(time.function), line_text(time), doing_text(time)};
          add_spread(row, time.time);
          return row;
        });
  double total_ns = 0;
  for (const StateTime& state : report_.states) total_ns += state.time_ns;
  std::vector<std::string> shares;
  for (const StateTime& state : report_.states) {
    if (state.time_ns >= total_ns / 200)
      shares.push_back(os::format_percent(ratio(state.time_ns, total_ns)) + " " +
                       doing_text({.state = state.state}));
  }
  if (!notable.empty()) layout_.paragraph("In all: " + os::joined(shares, ", ") + ".", "  ");
}

// Without lines, a site is worth showing only if its function tells it from another.
void InsideTables::sites() {
  const auto tells = [&](const SiteTime& site) {
    return !site.file.empty() || site.function != report_.sites[0].function;
  };
  if (std::ranges::none_of(report_.sites, tells)) return;
  table("MPI calls by where they are made, per rank", "lllrrrrr",
        {"call", "in", "at", "calls", "mean", "min", "max", "on rank"}, report_.sites,
        [&](const SiteTime& site) {
          Layout::Row row{cell::name(site.call), cell::function(site.function), line_text(site),
                          per_rank(site.calls, cell::count, report_.traced_ranks)};
          add_spread(row, site.time);
          return row;
        });
}

void InsideTables::regions() {
  if (!report_.openmp) return;
  const OpenMpUse& openmp = *report_.openmp;
  table("OpenMP regions, per rank", "llrrrrrr",
        {"in", "at", "calls", "threads", "time", "waiting", "least work", "most work"},
        openmp.regions, [&](const OpenMpUse::Region& region) -> Layout::Row {
          const auto [least, most] = std::ranges::minmax(region.work_by_thread_ns);
          return {cell::function(region.function),
                  line_text(region),
                  per_rank(region.calls, cell::count, report_.ranks_with_data()),
                  cell::count(region.threads),
                  cell::duration(region.time.mean_ns),
                  cell::percent(region.waiting),
                  cell::duration(least),
                  cell::duration(most)};
        });
  layout_.paragraph(fmt::format("Outside these and MPI, a rank has {} of serial time.",
                                os::format_duration(openmp.serial.mean_ns)),
                    "  ");
}

void InsideTables::files() {
  constexpr double kNotable = 0.005;
  if (!report_.io || ratio(std::ranges::max(report_.io->ranks, {}, &IoUse::Rank::time_ns).time_ns,
                           report_.run.wall_ns) < kNotable)
    return;
  table("Files, with time per rank", "lrrrrrrrr",
        {"file", "ranks", "calls", "read", "written", "mean", "min", "max", "on rank"},
        report_.io->files, [&](const IoUse::File& file) {
          Layout::Row row{file.path, cell::count(file.ranks), cell::count(file.calls),
                          cell::unless_zero(cell::bytes(file.read_bytes)),
                          cell::unless_zero(cell::bytes(file.written_bytes))};
          add_spread(row, file.time);
          return row;
        });
}

void InsideTables::functions() {
  constexpr std::size_t kFunctionWidth = 34, kFunctionsPerPlace = 2;
  if (!report_.samples) return;
  const HotFunctions& hot = *report_.samples;
  table("Hot functions, CPU time per rank", "llrrrrr",
        {"function", "called from", "with callees", "own", "min", "max", "on rank"}, hot.functions,
        [&](const HotFunctions::Function& function) {
          Layout::Row row{cell::function(function.name), cell::function(function.caller),
                          cell::duration(function.total_ns)};
          add_spread(row, function.self);
          return row;
        });
  const auto place_row = [](const HotFunctions::Place& place) {
    Layout::Row row{place.where, cell::duration(place.total_ns)};
    for (const auto& [name, self_ns] : place.functions) {
      row.insert(row.end(), {cell::percent(ratio(self_ns, place.total_ns)), cell::function(name)});
      row.back().text = os::shortened(row.back().text, kFunctionWidth);
    }
    row.resize(2 + 2 * kFunctionsPerPlace);
    return row;
  };
  const Layout::Row titles{"", "CPU time", "", "hottest", "", "next"};
  table("Hot functions by phase", "lrrlrl", titles, hot.by_phase, place_row);
  if (hot.by_rank.size() > 1)
    table("Hot functions by rank", "lrrlrl", titles, hot.by_rank, place_row);
}

}  // namespace rankscope::report
