#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <random>
#include <thread>

#include "runtime/spool/lane.hpp"
#include "runtime/spool/reader.hpp"
#include "runtime/spool/writer.hpp"

namespace rankscope::spool {
namespace {

namespace fs = std::filesystem;

auto members(const Event& event) {
  return std::tuple(event.start_ns, event.duration_ns, event.bytes, event.correlation,
                    event.message_index, event.received_ns, codec::to_bits(event.payload),
                    event.track, event.name, event.phase, event.peer, event.tag, event.comm,
                    event.sequence, event.calls, event.detail, event.flags, event.role);
}

bool same(const Event& left, const Event& right) { return members(left) == members(right); }

// Each event differs from the last in a few fields, by a number of any width.
std::vector<Event> random_events(std::mt19937_64& random, int count) {
  std::vector<Event> events;
  Event event;
  const auto change = [&](auto member) {
    if (random() % 4 == 0) codec::add(event.*member, random() >> random() % 64);
  };
  while (std::ssize(events) < count) {
    change(Layout<Event>::kTime);
    codec::for_each<Layout<Event>::kNoisy>(change);
    codec::for_each<Layout<Event>::kSteady>(change);
    codec::for_each<Layout<Event>::kSparse>(change);
    events.push_back(event);
  }
  return events;
}

template <typename Row>
struct Stored {
  std::vector<Row> rows;
  std::int64_t lost = 0;
};

template <typename Row>
Stored<Row> read_all(const fs::path& folder, bool forgetting = false) {
  Stored<Row> stored;
  Blocks blocks(folder, Layout<Row>::kStream);
  for (std::vector<Row> rows; blocks.next();) {
    blocks.read(rows);
    stored.lost += blocks.header().rows - rows.size();
    stored.rows.insert(stored.rows.end(), rows.begin(), rows.end());
  }
  const std::int64_t written = read_checkpoint(folder).rows_written[Layout<Row>::kStream];
  stored.lost += blocks.survey().missing(written, forgetting);
  return stored;
}

std::string contents(const fs::path& path) { return File::open(path).read(0, fs::file_size(path)); }

class Part : public testing::Test {
 public:
  Part() {
    std::string name = fs::temp_directory_path() / "rankscope-part-XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~Part() override { fs::remove_all(folder); }

  void write(const std::vector<Event>& events, const Catalog& catalog = {}) const {
    Writer writer(folder);
    for (const Event& event : events) writer.append(event);
    writer.checkpoint(catalog);
  }

  [[nodiscard]] std::string catalog_error() const {
    try {
      read_checkpoint(folder);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return "";
  }

  fs::path folder;
};

TEST_F(Part, AnyEventsComeBackAsWritten) {
  for (int seed = 0; seed < 4; ++seed) {
    std::mt19937_64 random(seed);
    const std::vector<Event> events = random_events(random, 1 + seed * 5000);
    write(events);
    const Stored<Event> stored = read_all<Event>(folder);
    EXPECT_EQ(stored.lost, 0);
    EXPECT_TRUE(std::ranges::equal(stored.rows, events, same)) << "seed " << seed;
  }
}

// Each series has its own widths of steps, and now and then one that no strand can hold.
std::vector<Event> add_random_series(Lane& lane, int seed, int series_count, int count) {
  std::mt19937_64 random(seed);
  std::vector<Event> events;
  std::vector<Occurrence> latest(series_count);
  while (std::ssize(events) < count) {
    const int name = static_cast<int>(random() % series_count);
    const auto step = [&](int column) -> std::int64_t {
      if (random() % 2000 == 0) return static_cast<std::int64_t>(random()) >> 20;
      return static_cast<std::int64_t>(random() % (1ULL << (name * column + seed) % 32));
    };
    Series series{{.track = seed, .name = name}, std::uint64_t{1} + name};
    Occurrence& it = latest[name];
    it.start_ns += step(1);
    it.duration_ns = step(3);
    it.bytes = step(5) - 1;
    if (name % 4 == 0) lane.add<Numbering::kNone>(series, it);
    if (name % 4 == 1) {
      codec::add(it.sequence, step(7));
      lane.add<Numbering::kCollective>(series, it);
    }
    if (name % 4 > 1) it.message_index += step(7);
    if (name % 4 == 2) lane.add<Numbering::kSend>(series, it);
    if (name % 4 == 3) {
      series.common.role = MessageRole::kReceive;
      it.received_ns = it.start_ns + it.duration_ns + step(11);
      lane.add<Numbering::kReceive>(series, it);
    }
    events.push_back(it.of(series.common));
  }
  return events;
}

TEST_F(Part, AnySeriesComeBackFromLanesThatAreFilledAtOnce) {
  constexpr std::array kSeriesCounts = {1, 5, 64, 700};
  Writer writer(folder);
  std::array<std::vector<Event>, kSeriesCounts.size()> added;
  std::vector<std::jthread> threads;
  threads.reserve(added.size());
  writer.lane(added.size() - 1);
  for (int number = 0; number < std::ssize(added); ++number) {
    threads.emplace_back([&, number, lane = writer.lane(number)] {
      added[number] = add_random_series(*lane, number, kSeriesCounts[number], 30'000);
    });
  }
  threads.clear();
  writer.checkpoint({});

  std::vector<Event> expected;
  for (const auto& own : added) expected.insert(expected.end(), own.begin(), own.end());
  Stored<Event> stored = read_all<Event>(folder);
  EXPECT_EQ(stored.lost, 0);
  std::ranges::sort(expected, {}, members);
  std::ranges::sort(stored.rows, {}, members);
  EXPECT_TRUE(std::ranges::equal(stored.rows, expected, same));
  EXPECT_EQ(survey(folder, Layout<Event>::kStream).latest_ns,
            Layout<Event>::end_ns(std::ranges::max(expected, {}, Layout<Event>::end_ns)));
}

TEST_F(Part, LanesLoseNothingOutsideTheGapThatABudgetMakes) {
  constexpr int kLanes = 3, kPasses = 60, kPerPass = 3000;
  Writer writer(folder);
  writer.set_budget({.bytes = 1 << 20});
  std::minstd_rand random;
  for (int pass = 0; pass < kPasses; ++pass) {
    for (int track = 0; track < kLanes; ++track) {
      // The last lane is never told that a pass has ended.
      Lane& lane = *writer.lane(track);
      for (int step = pass * kPerPass; step < (pass + 1) * kPerPass; ++step) {
        lane.add<Numbering::kNone>({{.track = track}, 1},
                                   {step, 0, static_cast<std::int64_t>(random())});
      }
      if (track + 1 < kLanes) lane.flush();
    }
    writer.set_drained((pass + 1) * kPerPass - 1);
  }
  Catalog catalog;
  writer.flush();
  writer.describe_gap(catalog.node);
  writer.checkpoint(catalog);

  const Gap gap = catalog.node.gap;
  ASSERT_GT(gap.start_ns, 0);
  ASSERT_LT(gap.end_ns, kPasses * kPerPass - 1);
  const Stored<Event> stored = read_all<Event>(folder);
  EXPECT_EQ(stored.lost, catalog.node.rows_skipped[0]);
  EXPECT_EQ(std::ssize(stored.rows) + gap.events, kLanes * kPasses * kPerPass);
  EXPECT_EQ(std::ranges::count_if(stored.rows,
                                  [&](const Event& event) {
                                    return event.start_ns <= gap.start_ns ||
                                           event.start_ns > gap.end_ns;
                                  }),
            kLanes * (kPasses * kPerPass - (gap.end_ns - gap.start_ns)));
}

// Some events are long, and some are reported late, as a GPU's are. `bytes` numbers them.
class LongRun {
 public:
  static constexpr std::int64_t kPassNs = 1'000'000;

  LongRun(const fs::path& folder, std::int64_t offset_ns, int events_per_pass)
      : writer(folder), events_per_pass_(events_per_pass), random_(events_per_pass) {
    now_ns_ = catalog.node.start_ns = 77'777'777'777 + offset_ns;
  }

  void run(int passes, std::int64_t budget_bytes) {
    writer.set_budget({.bytes = budget_bytes, .cause = "reached its budget"});
    for (int pass = 0; pass < passes; ++pass) {
      for (int index = 0; index < events_per_pass_; ++index)
        add(now_ns_ + kPassNs * (index + 1) / events_per_pass_);
      writer.set_drained(now_ns_ += kPassNs);
      writer.take_excerpts(catalog.node);
      if (pass % 20 == 0) writer.flush();
    }
    writer.flush();
    writer.describe_gap(catalog.node);
    writer.checkpoint(catalog);
  }

  Writer writer;
  Catalog catalog;
  std::vector<Period> made;

 private:
  void add(std::int64_t end_ns) {
    const std::int64_t age_ns = end_ns - catalog.node.start_ns;
    const auto up_to = [&](std::int64_t most) {
      return static_cast<std::int64_t>(random_() % (std::min(most, age_ns) / 2 + 1));
    };
    if (random_() % 50 == 0) end_ns -= up_to(10 * kPassNs);
    const std::int64_t length_ns = random_() % 2000 == 0 ? 2 * up_to(age_ns) : up_to(10'000);
    const auto track = static_cast<std::int32_t>(random_() % 3);
    writer.lane(track)->add<Numbering::kNone>({{.track = track}, 1},
                                              {end_ns - length_ns, length_ns, std::ssize(made)});
    if (made.size() % 20 == 0) writer.append(Sample{end_ns, std::ssize(made)});
    made.push_back({end_ns - length_ns, end_ns});
  }

  std::int64_t now_ns_;
  int events_per_pass_;
  std::mt19937_64 random_;
};

void expect_all_but_the_gap(const LongRun& run, const fs::path& folder) {
  const Gap& gap = run.catalog.node.gap;
  const auto is_due = [&](Period row) {
    return row.start_ns <= gap.start_ns || row.end_ns > gap.end_ns ||
           std::ranges::any_of(gap.excerpts, [&](Period excerpt) {
             return row.start_ns <= excerpt.end_ns && row.end_ns >= excerpt.start_ns;
           });
  };
  const Stored<Event> events = read_all<Event>(folder);
  const Stored<Sample> samples = read_all<Sample>(folder);
  EXPECT_EQ(events.lost, run.catalog.node.rows_skipped[0]);
  EXPECT_EQ(samples.lost, run.catalog.node.rows_skipped[2]);
  EXPECT_EQ(std::ssize(events.rows) + gap.events, std::ssize(run.made));
  std::vector<bool> has_event(run.made.size());
  std::vector<bool> has_sample(run.made.size());
  for (const Event& event : events.rows) has_event.at(event.bytes) = true;
  for (const Sample& sample : samples.rows) has_sample.at(sample.weight_ns) = true;
  int missing = 0;
  for (std::size_t index = 0; index < run.made.size(); ++index) {
    const Period row = run.made[index];
    missing += is_due(row) && !has_event[index] ? 1 : 0;
    missing += index % 20 == 0 && is_due({row.end_ns, row.end_ns}) && !has_sample[index] ? 1 : 0;
  }
  EXPECT_EQ(missing, 0);
}

TEST_F(Part, ExcerptsAreWholeAndSpreadOverTheRunAtEveryLength) {
  LongRun run(folder, 0, 300);
  for (const int passes : {3000, 1000, 2500, 4000}) {
    run.run(passes, 3 << 20);
    expect_all_but_the_gap(run, folder);
    EXPECT_LE(run.writer.bytes(), 3 << 20);
    const Gap& gap = run.catalog.node.gap;
    ASSERT_GE(gap.excerpts.size(), 2);
    std::int64_t last_ns = gap.start_ns;
    const std::int64_t age_ns = run.made.back().end_ns - run.catalog.node.start_ns;
    for (const Period excerpt : gap.excerpts)
      EXPECT_LT(excerpt.start_ns - std::exchange(last_ns, excerpt.end_ns), age_ns / 4);
    EXPECT_LT(gap.end_ns - last_ns, age_ns / 4);
  }
  // The application fills the disk.
  for (const int budget_bytes : {2 << 20, 1 << 20, 600 << 10}) {
    run.run(300, budget_bytes);
    expect_all_but_the_gap(run, folder);
    EXPECT_LE(run.writer.bytes(), budget_bytes);
  }
}

TEST_F(Part, NodesWithDifferentClocksAndRatesTakeTheSameExcerpts) {
  constexpr std::int64_t kOffsetNs = 1'000'000'123'456;
  fs::create_directory(folder / "other");
  LongRun first(folder, 0, 300);
  LongRun other(folder / "other", kOffsetNs, 200);
  first.run(6000, 3 << 20);
  other.run(10, 3 << 20);
  other.catalog.node.bursts = {{.offset_ns = kOffsetNs}};
  other.run(5990, 3 << 20);
  ASSERT_GE(other.catalog.node.gap.excerpts.size(), 3);
  for (const Period excerpt : other.catalog.node.gap.excerpts) {
    EXPECT_TRUE(std::ranges::any_of(first.catalog.node.gap.excerpts, [&](Period same) {
      return std::abs(excerpt.start_ns - kOffsetNs - same.start_ns) < LongRun::kPassNs;
    }));
  }
}

TEST_F(Part, AnyDamageGivesOnlyTrueRowsAndCountsTheRest) {
  std::mt19937_64 random(1);
  const std::vector<Event> events = random_events(random, 12'000);
  write(events);
  const std::string whole = contents(folder / "events.0");
  for (int trial = 0; trial < 60; ++trial) {
    std::string bytes = whole;
    const std::size_t at = random() % (trial % 5 == 0 ? sizeof(BlockHeader) : bytes.size());
    if (trial % 2 == 0) {
      bytes.resize(at);
    } else {
      bytes[at] = static_cast<char>(bytes[at] ^ (1 + random() % 255));
    }
    File::create(folder / "events.0").write(0, bytes);
    const Stored<Event> stored = read_all<Event>(folder);
    ASSERT_EQ(stored.rows.size() + stored.lost, events.size()) << "trial " << trial;
    auto next = events.begin();
    for (const Event& row : stored.rows) {
      while (next != events.end() && !same(*next, row)) ++next;
      ASSERT_TRUE(next++ != events.end()) << "trial " << trial;
    }
    if (at > whole.size() / 2) {
      EXPECT_GT(stored.rows.size(), events.size() / 4);
    }
  }
}

TEST_F(Part, AnyDamageToTheCatalogIsRefusedOrHarmless) {
  const Catalog catalog{.run = {.key = "key", .tags = {{"a", "b"}}},
                        .names = {{"MPI_Send", "mpi"}}};
  write({}, catalog);
  const std::string whole = contents(folder / "catalog");
  for (std::size_t at = 0; at < whole.size(); ++at) {
    File::create(folder / "catalog").write(0, whole.substr(0, at));
    EXPECT_NE(catalog_error().find("catalog is damaged"), std::string::npos) << at;
    std::string bytes = whole;
    bytes[at] ^= 0x10;
    File::create(folder / "catalog").write(0, bytes);
    if (catalog_error().empty()) {
      EXPECT_EQ(pack(read_checkpoint(folder).catalog), pack(catalog)) << at;
    }
  }
}

TEST_F(Part, ANewerVersionIsRefusedByNumber) {
  write({});
  std::string bytes = contents(folder / "catalog");
  bytes[kCatalogMagic.size()] = 9;
  File::create(folder / "catalog").write(0, bytes);
  EXPECT_NE(catalog_error().find("part format 9"), std::string::npos);
}

TEST_F(Part, FilesArePrivateAndCounted) {
  Writer writer(folder);
  writer.append(Event{});
  writer.append(Metric{.time_ns = 5, .value = 0.25, .cpu = 3});
  writer.append(Sample{.time_ns = 6, .weight_ns = 10, .stack = 2});
  writer.checkpoint({.node = {.finished = true}});
  std::int64_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder)) {
    EXPECT_EQ(entry.status().permissions(), fs::perms::owner_read | fs::perms::owner_write);
    bytes += static_cast<std::int64_t>(entry.file_size());
  }
  EXPECT_EQ(writer.bytes(), bytes);
  EXPECT_EQ(read_all<Metric>(folder).rows.at(0).value, 0.25);
  EXPECT_EQ(read_all<Sample>(folder).rows.at(0).stack, 2);
}

TEST_F(Part, ForgettingKeepsTheSpoolBoundedAndEveryRecentRow) {
  constexpr std::int64_t kPasses = 200;
  constexpr std::int64_t kPerPass = 500;
  constexpr std::int64_t kKept = 10 * kPerPass;
  Writer writer(folder);
  std::int64_t now = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    for (int count = 0; count < kPerPass; ++count) writer.append(Event{.start_ns = now++});
    writer.append(Metric{.time_ns = now});
    writer.checkpoint({});
    writer.forget_before(now - kKept);
  }
  const Stored<Event> stored = read_all<Event>(folder, true);
  EXPECT_EQ(stored.lost, 0);
  EXPECT_LE(stored.rows.size(), 2 * kKept + 2 * kPerPass);
  EXPECT_LE(stored.rows.at(0).start_ns, now - kKept);
  EXPECT_EQ(stored.rows.size(), now - stored.rows[0].start_ns);
  EXPECT_EQ(read_all<Metric>(folder).rows.size(), kPasses);
}

TEST_F(Part, AFailedWriteDropsAndCountsAndTheCatalogStillLands) {
  std::mt19937_64 random(2);
  std::vector<Event> events = random_events(random, 20'000);
  Writer writer(folder);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{200'000, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  for (std::size_t row = 0; row < events.size(); ++row) {
    events[row].track = static_cast<int>(row % 2);
    events[row].flags = 0;
    writer.append(events[row]);
  }
  writer.checkpoint({.run = {.name = "last"}});
  setrlimit(RLIMIT_FSIZE, &before);

  EXPECT_NE(writer.failure().find("events.0: File too large"), std::string::npos);
  const Stored<Event> stored = read_all<Event>(folder);
  EXPECT_GT(stored.rows.size(), 0);
  EXPECT_EQ(stored.lost, 0);
  EXPECT_NEAR(writer.lost_events(0), writer.lost_events(1), 1);
  EXPECT_EQ(stored.rows.size() + writer.lost_events(0) + writer.lost_events(1), events.size());
  EXPECT_EQ(read_checkpoint(folder).catalog.run.name, "last");
}

TEST_F(Part, AVanishedFolderIsAFailureAndNoException) {
  EXPECT_THROW(Writer(folder / "absent"), std::system_error);
  Writer writer(folder);
  fs::remove_all(folder);
  writer.append(Event{.track = 4});
  writer.checkpoint({});
  EXPECT_NE(writer.failure().find("No such file"), std::string::npos);
  EXPECT_EQ(writer.lost_events(4), 1);
}

}  // namespace
}  // namespace rankscope::spool
