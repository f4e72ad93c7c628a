// Reads JSON as a stream, so that a trace of any size takes little memory.
#include <fmt/format.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "runtime/import/pytorch_trace.hpp"
#include "runtime/import/readers.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

// NOLINTBEGIN(readability-identifier-naming): the names that RapidJSON calls
class JsonStream {
 public:
  using Ch = char;

  explicit JsonStream(Input& input) : input_(input) {
    refill();
    if (input.start.starts_with("\xEF\xBB\xBF")) next_ += 3;
  }

  [[nodiscard]] char Peek() const { return *next_; }
  char Take() {
    const char letter = *next_;
    if (++next_ >= end_) [[unlikely]] {
      refill();
    }
    return letter;
  }
  [[nodiscard]] std::size_t Tell() const { return before_ + (next_ - block_.data()); }
  [[nodiscard]] bool has_ended() const { return has_ended_; }

  static char* PutBegin() { return nullptr; }
  static void Put(char /*letter*/) {}
  static std::size_t PutEnd(char* /*begin*/) { return 0; }

 private:
  [[gnu::noinline]] void refill() {
    constexpr std::size_t kLongestToken = 1 << 26;
    before_ += end_ - block_.data();
    std::size_t count = 0;
    for (std::size_t more = 1; more > 0 && count < block_.size() && !has_ended_; count += more)
      more = input_.read(block_.data() + count, block_.size() - count);
    has_ended_ = count == 0;
    // PyTorch writes control characters into names as they are, which JSON forbids.
    for (char& letter : block_) letter = static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    if (has_ended_) block_[0] = '\0';
    next_ = block_.data();
    end_ = next_ + count;
    // The parser holds a whole string.
    unquoted_ = std::memchr(next_, '"', count) != nullptr ? 0 : unquoted_ + count;
    if (unquoted_ > kLongestToken) throw std::runtime_error("it has a value of over 64 MiB");
  }

  Input& input_;
  std::vector<char> block_ = std::vector<char>(256 << 10);
  const char* next_ = block_.data();
  const char* end_ = block_.data();
  std::size_t before_ = 0, unquoted_ = 0;
  bool has_ended_ = false;
};

// Passes each trace event on, and gathers the few other members that are read.
class JsonHandler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonHandler> {
 public:
  JsonHandler(const Input& input, Traces& traces) : input_(input), traces_(traces) {}

  bool Default() { return gather(nullptr); }
  bool Bool(bool value) { return gather(value); }
  bool RawNumber(const char* text, unsigned length, bool /*copy*/) {
    if (event_depth_ > 0) return add_to_event({text, length});
    const std::optional<std::int64_t> value = os::to_integer({text, length});
    return value ? gather(*value) : gather(nullptr);
  }
  bool String(const char* text, unsigned length, bool /*copy*/) {
    if (event_depth_ > 0) return add_to_event({text, length});
    return !is_gathering() || gather(std::string_view(text, length));
  }

  bool Key(const char* text, unsigned length, bool /*copy*/) {
    const std::string_view key(text, length);
    if (event_depth_ == 0) {
      key_ = key;
    } else if (depth_ == event_depth_) {
      field_ = TraceEvent::field_of(key, false);
      is_in_arguments_ = key == "args";
    } else {
      field_ = is_in_arguments_ && depth_ == event_depth_ + 1 ? TraceEvent::field_of(key, true)
                                                              : TraceEvent::kFieldCount;
    }
    return true;
  }

  bool StartObject() { return open(false); }
  bool StartArray() { return open(true); }
  bool EndObject(unsigned /*members*/) { return close(); }
  bool EndArray(unsigned /*elements*/) { return close(); }

  // Whether the file has shown itself to be of a kind that is read.
  [[nodiscard]] bool has_begun() const {
    return has_events_ || has_dumps_ || is_flight_record(root_);
  }

  void finish() {
    if (trace_ && has_events_) return trace_->finish(root_);
    traces_.abandon();
    if (is_flight_record(root_)) return add_flight_record(root_, input_.name, kNone, traces_);
    if (!has_dumps_)
      throw OtherKind("it is JSON, but neither a PyTorch trace nor a flight-recorder dump");
  }

 private:
  bool add_to_event(std::string_view text) {
    if (field_ != TraceEvent::kFieldCount) event_.add(field_, text);
    return true;
  }

  [[nodiscard]] bool is_gathering() const {
    constexpr std::string_view kRead[] = {
        "distributedInfo", "deviceProperties", "baseTimeNanoseconds", "host_name",
        "version",         "pg_config",        "pg_status",           "entries"};
    if (depth_ != open_.size() || depth_ == 0 || event_depth_ > 0) return false;
    if (depth_ == 1) return std::ranges::count(kRead, key_) > 0 || os::to_integer<int>(key_) >= 0;
    return open_.back()->is_array() || !is_unread_member(key_);
  }

  nlohmann::json& add(nlohmann::json value) {
    if (++values_ > kMaxDumpValues)
      throw OtherKind("it is JSON with too many values for a flight-recorder dump");
    nlohmann::json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value))
                             : parent[key_] = std::move(value);
  }
  bool gather(nlohmann::json value) {
    if (is_gathering()) add(std::move(value));
    return true;
  }

  bool open(bool is_array) {
    if (event_depth_ > 0) {
      if (depth_ + 1 == event_depth_) {
        event_.clear();
        field_ = TraceEvent::kFieldCount;
      }
    } else if (is_array && !trace_ && !has_dumps_ &&
               (depth_ == 0 || (depth_ == 1 && key_ == "traceEvents"))) {
      // The oldest traces are a bare list of events.
      trace_.emplace(traces_, input_.name);
      has_events_ = depth_ == 1;
      event_depth_ = depth_ + 2;
    } else if (depth_ == 0) {
      open_.push_back(&root_);
    } else if (is_gathering()) {
      if (depth_ == 1) member_ = key_;
      open_.push_back(&add(is_array ? nlohmann::json::array() : nlohmann::json::object()));
    }
    if (++depth_ > kDeepestValue) throw OtherKind("it is JSON that nests too deeply for a trace");
    return true;
  }

  bool close() {
    if (depth_ == event_depth_) {
      has_events_ = has_events_ || !event_[TraceEvent::kPhase].empty();
      trace_->add(event_);  // NOLINT(bugprone-unchecked-optional-access)
    } else if (depth_ + 1 == event_depth_) {
      event_depth_ = 0;
    } else if (depth_ == open_.size() && event_depth_ == 0) {
      open_.pop_back();
      if (depth_ == 2) take_dump();
    }
    --depth_;
    return true;
  }

  // Where dumps are members named by their ranks, one at a time is held.
  void take_dump() {
    const int rank = os::to_integer<int>(member_).value_or(kNone);
    if (rank < 0 || trace_) return;
    if (is_flight_record(root_[member_])) {
      add_flight_record(root_[member_], input_.name, rank, traces_);
      has_dumps_ = true;
    }
    root_.erase(member_);
    values_ = 0;
  }

  const Input& input_;
  Traces& traces_;
  std::optional<PytorchTrace> trace_;
  TraceEvent event_;
  TraceEvent::Field field_ = TraceEvent::kFieldCount;
  nlohmann::json root_ = nlohmann::json::object();
  std::vector<nlohmann::json*> open_;
  std::string key_, member_;
  std::size_t depth_ = 0, event_depth_ = 0, values_ = 0;
  bool is_in_arguments_ = false, has_events_ = false, has_dumps_ = false;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace

void read_json(Input& input, Traces& traces) {
  JsonStream stream(input);
  JsonHandler handler(input, traces);
  constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseNanAndInfFlag | rapidjson::kParseTrailingCommasFlag;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, handler);
  if (result.IsError() && stream.has_ended())
    throw std::runtime_error(fmt::format("it is cut short after {} bytes", stream.Tell()));
  if (result.IsError()) {
    const std::string cause = fmt::format("its JSON is wrong at byte {}: {}", result.Offset(),
                                          rapidjson::GetParseError_En(result.Code()));
    if (handler.has_begun()) throw std::runtime_error(cause);
    throw OtherKind(cause);
  }
  handler.finish();
}

}  // namespace rankscope::importing
