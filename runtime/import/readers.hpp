// One reader for each kind of file. They throw OtherKind, or an error that gives the cause.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "runtime/import/input.hpp"
#include "runtime/import/traces.hpp"

namespace rankscope::importing {

// A PyTorch profiler trace, a flight-recorder dump, or an object of dumps by rank.
void read_json(Input& input, Traces& traces);
void read_nsight(const std::string& name, const std::filesystem::path& database, Traces& traces,
                 const os::Progress& progress);
// As data only: a pickle that names any code is refused.
nlohmann::json read_pickle(Input& input);

bool is_flight_record(const nlohmann::json& dump);
// `rank` is -1 where only the name can tell.
void add_flight_record(const nlohmann::json& dump, const std::string& name, int rank,
                       Traces& traces);

// Stacks and NCCL's own state are most of a dump, and nothing reads them.
inline bool is_unread_member(std::string_view key) {
  return key == "frames" || key == "nccl_comm_state";
}
// A dump of 2,000 calls has about 100,000.
constexpr std::size_t kMaxDumpValues = 2'000'000;
constexpr std::size_t kDeepestValue = 64;

// These give the fallback for a member that is absent or of another type. PyTorch writes some
// numbers as text.
std::int64_t integer_in(const nlohmann::json& object, const char* key,
                        std::int64_t fallback = kNone);
std::string text_in(const nlohmann::json& object, const char* key);
const nlohmann::json& member_of(const nlohmann::json& object, const char* key);

}  // namespace rankscope::importing
