#include <gtest/gtest.h>

#include <random>
#include <set>

#include "runtime/options/output_pattern.hpp"
#include "runtime/options/settings.hpp"
#include "runtime/wire/layout.hpp"
#include "tests/support/fuzzing.hpp"

namespace rankscope::options {
namespace {

TEST(Values, Times) {
  const std::map<std::string, double> seconds{{"20", 20},    {"1.5s", 1.5}, {" 200MS ", 0.2},
                                              {"5m", 300},   {"1h", 3600},  {"01:30:00", 5400},
                                              {"2:30", 150}, {"0", 0},      {"7 us", 7e-6}};
  for (const auto& [text, value] : seconds) {
    EXPECT_EQ(parse_duration_ns(text), std::llround(value * 1e9)) << text;
  }
  for (const char* text :
       {"", "s", "-1", "1d", "1e3", "nan", "inf", "1:60", "1:2:3:4", "1::2", "99999999999999h"}) {
    EXPECT_THROW(parse_duration_ns(text), BadValue) << text;
  }
}

TEST(Values, Sizes) {
  EXPECT_EQ(parse_size_bytes("500M"), 500 << 20);
  EXPECT_EQ(parse_size_bytes("1.5 GiB"), 3LL << 29);
  EXPECT_EQ(parse_size_bytes("4096b"), 4096);
  for (const char* text : {"", "0M", "500", "b", "5X", "-1G"}) {
    EXPECT_THROW(parse_size_bytes(text), BadValue) << text;
  }
}

TEST(Values, Sources) {
  EXPECT_EQ(parse_sources("MPI , nvtx"), wire::kMpi | wire::kNvtx);
  EXPECT_EQ(parse_sources("all"),
            parse_sources("mpi,cuda,nvtx,metrics,cpu,stacks,io,openmp,pytorch"));
  EXPECT_EQ(parse_sources("none"), 0U);
  for (const char* text : {"", "mpi,", "none,mpi", "gpu"}) {
    EXPECT_THROW(parse_sources(text), BadValue) << text;
  }
}

TEST(Values, CaptureKeepsColonsInARangesName) {
  const Capture capture = Capture::parse("nvtx:Solver::step@app:3:2");
  EXPECT_EQ(capture.range, "Solver::step");
  EXPECT_EQ(capture.domain, "app");
  EXPECT_EQ(capture.skip, 3);
  EXPECT_EQ(capture.count, 2);
  EXPECT_EQ(Capture::parse("nvtx:step:3").count, std::nullopt);
  for (const char* text : {"nvtx", "nvtx:", "nvtx:@app", "nvtx:a:-1", "nvtx:a:0:0", "mpi"}) {
    EXPECT_THROW(Capture::parse(text), BadValue) << text;
  }
}

TEST(Values, ARankListHoldsExactlyItsRanks) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::set<int> ranks;
    std::string text;
    for (int range = 0; range <= trial % 4; ++range) {
      const int first = static_cast<int>(random() % 50);
      const int last = first + static_cast<int>(random() % 4);
      for (int rank = first; rank <= last; ++rank) ranks.insert(rank);
      text += (text.empty() ? "" : " , ") + std::to_string(first);
      if (last > first) text += "-" + std::to_string(last);
    }
    const RankList list = RankList::parse(text);
    for (int rank = -1; rank < 60; ++rank)
      ASSERT_EQ(list.contains(rank), ranks.contains(rank)) << text;
  }
}

TEST(Settings, TheSitesMaxSizeIsAlsoACeiling) {
  Settings settings;
  settings.read_site_argument("max-size=1G");
  settings.set_user_option("max-size", "1M");
  EXPECT_EQ(settings.max_size_bytes, 1 << 20);
  settings.set_user_option("max-size", "5G");
  EXPECT_EQ(settings.max_size_bytes, 1 << 30);
  settings.set_user_option("max-size", "none");
  EXPECT_EQ(settings.max_size_bytes, 1 << 30);
}

TEST(Settings, NoneUndoesAWindow) {
  Settings settings;
  for (const char* argument : {"last=1s", "duration=1s", "capture=cuda"}) {
    settings.read_site_argument(argument);
  }
  for (const char* key : {"last", "duration", "capture"}) settings.set_user_option(key, "none");
  EXPECT_FALSE(settings.last_ns || settings.duration_ns);
  EXPECT_EQ(settings.capture.trigger, Trigger::kNone);
}

TEST(Settings, AUserCannotSetTheSitesKeys) {
  Settings settings;
  settings.set_user_option("spool-dir", "/elsewhere");
  settings.read_variables([](const std::string& name) -> std::optional<std::string> {
    return name == "RANKSCOPE_SPOOL_DIR" ? "/elsewhere" : "";
  });
  EXPECT_EQ(settings.spool_dir, "/var/tmp");
}

TEST(Output, FieldsAndFolders) {
  const OutputFields fields{
      "42", "1", "a/b", "user", "", "", [](const auto& name) { return name; }};
  const auto expand = [&](const char* pattern) {
    return expand_output(
        pattern, fields, [](const auto& path) { return is_directory("/" / path); }, "%j.h5");
  };
  EXPECT_EQ(expand("%x-%u-%A_%a-%s-%q{V}%%"), "a_b-user-42_0-1-V%");
  EXPECT_EQ(expand(""), "42.h5");
  EXPECT_EQ(expand("new/"), "new/42.h5");
  EXPECT_EQ(expand("usr"), "usr/42.h5");
  for (const char* pattern : {"%", "%z", "%q{", "%q{}"}) {
    EXPECT_THROW(expand(pattern), BadValue) << pattern;
  }
}

TEST(Settings, SeededNonsenseIsAcceptedOrRefusedCleanly) {
  const std::vector<std::string> pieces{"0", "9999999999", ":",  ",",     "-",     ".", "=",
                                        "%", "q{",         "}",  "@",     "nvtx:", "s", "G",
                                        " ", "\xff",       "\n", "token", "://",   "\""};
  std::mt19937 random(2);
  for (int trial = 0; trial < 5000; ++trial) {
    std::string input(1, static_cast<char>(random()));
    for (std::size_t count = random() % 7; count > 0; --count)
      input += pieces[random() % pieces.size()];
    ASSERT_TRUE(survives_fuzzing(input));
  }
}

}  // namespace
}  // namespace rankscope::options
