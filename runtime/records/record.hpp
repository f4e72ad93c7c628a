// A run as a benchmark record, and the folder that keeps records.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/analysis/report.hpp"

namespace rankscope::records {

// What `record` shows and `compare` needs, without the profile.
struct Record {
  using Key = std::tuple<std::string, std::string, std::string>;  // category, domain, text
  struct Time {
    std::int64_t self_ns = 0, total_ns = 0;
  };
  struct OnPath {
    std::int64_t time_ns = 0;
    analysis::Ranks ranks;  // the few that have most of it, if there are such
  };
  using Texts = std::map<std::string, std::string>;

  std::string name;
  int number = 0;  // among the records of its name, from 1; 0 if it is not in a store
  std::string profile, note, job, status, outcome;
  std::int64_t epoch_unix_ns = 0, wall_ns = 0;
  Texts tags, versions;
  Texts setup;  // what must be the same for two runs to be comparable
  std::map<std::string, double> efficiencies;
  std::vector<std::string> findings;
  std::map<Key, Time> times;
  std::map<Key, OnPath> critical_path;  // by category, phase and name
  Texts placement;                      // which differs between runs that are comparable

  [[nodiscard]] std::string label() const;  // "NAME@3", or the profile's path
  [[nodiscard]] bool ended_well() const {
    return status == Status("complete") && outcome == Outcome("ok");
  }
};

Record record_of(const analysis::Report& report);

// "NAME", "NAME@3" or "NAME@3-7".
struct Reference {
  explicit Reference(const std::string& text);

  std::string name;
  int first = 0, last = 0;  // 0 when no number was given
};

// FOLDER/NAME/NUMBER/{record.json,profile.h5}. A record appears whole, by one rename, so jobs may
// save and read at the same time without locks.
class Store {
 public:
  explicit Store(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Gives the record with its number and its profile's new path.
  [[nodiscard]] Record save(Record record, bool with_timeline) const;

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::vector<std::string> names() const;
  // Ascending. Throws if none match.
  [[nodiscard]] std::vector<int> numbers(const Reference& reference) const;
  [[nodiscard]] Record load(const std::string& name, int number) const;

 private:
  std::filesystem::path folder_;
};

// Records in the order given, as a JSON list, without their times per name.
std::string to_json(const std::vector<Record>& records);
// One record, as its record.json has it, with its number and profile.
std::string to_json(const Record& record);
// Throws std::runtime_error for text that is not a record.
Record record_from_json(const std::string& text);

}  // namespace rankscope::records
