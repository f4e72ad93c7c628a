// The chain of pieces that led to one moment of the run. Chains share their beginnings, and a part
// that no moment still in use leads back to is freed.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace rankscope::analysis {

struct Stretch {
  std::int32_t piece = 0;
  std::int64_t length_ns = 0, end_ns = 0;
};

class Path {
 public:
  Path() = default;
  Path(const Path& other) : last_(other.last_) {
    if (last_ != nullptr) ++last_->users;
  }
  Path(Path&& other) noexcept : last_(std::exchange(other.last_, nullptr)) {}
  Path& operator=(Path other) noexcept {
    std::swap(last_, other.last_);
    return *this;
  }
  ~Path() {
    while (last_ != nullptr && --last_->users == 0) delete std::exchange(last_, last_->before);
  }

  // Earliest first.
  [[nodiscard]] std::vector<Stretch> stretches() const;

 private:
  friend class PathBuilder;
  struct Link {
    Link* before;
    Stretch stretch;
    std::uint32_t users, links_until_summing;
  };

  Link* last_ = nullptr;
};

class PathBuilder {
 public:
  enum class Keep : std::uint8_t {
    kNothing,
    kSums,  // stretches of one piece may be added up, which bounds a path by the number of pieces
    kOrder  // a stretch under `shortest_ns` joins the next, which bounds it by the run's length
  };

  explicit PathBuilder(Keep keep, std::int64_t shortest_ns = 0)
      : keep_(keep), shortest_ns_(shortest_ns) {}

  [[nodiscard]] bool keeps_any() const { return keep_ != Keep::kNothing; }
  void extend(Path& path, std::int32_t piece, std::int64_t length_ns, std::int64_t end_ns);

 private:
  struct Sum {
    std::uint64_t run = 0;
    Path::Link* link = nullptr;
  };

  std::uint32_t add_up(Path::Link* last);

  Keep keep_;
  std::int64_t shortest_ns_;
  std::vector<Sum> sums_;  // by piece
  std::uint64_t run_ = 0;
};

}  // namespace rankscope::analysis
