// Packs rows into self-contained blocks. Each row is stored as its difference from the last row of
// its kind (for an event, its track and name), which waits in one of 256 slots. A block is two
// zstd frames, since what repeats compresses much faster without the jitter of times in it:
//
//   shapes, per row:  slot (1 byte) | mask of changed fields | a difference per changed kSteady
//   noise, per row:   kTime less the previous row's | a difference per kNoisy, per changed kSparse
//
// A difference is zigzagged, then takes n <= 8 bytes with n - 1 trailing zero bits, or 0 and 8
// more.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "runtime/spool/compression.hpp"
#include "runtime/spool/file.hpp"

namespace rankscope::spool {

static_assert(std::endian::native == std::endian::little);

// A row type specialises this with pointers to its members: kTime, and the tuples kNoisy, kSteady
// and kSparse; and with `kind(row)`, a number that similar rows share.
template <typename Row>
struct Layout;

namespace codec {

constexpr std::size_t kSlots = 256;
constexpr std::size_t kStreamBytes = 64 << 10;
constexpr std::size_t kMaxRowBytes = 320;  // in either stream, with room for a whole-word access

template <typename Row>
inline constexpr auto kMaskedCount = std::tuple_size_v<decltype(Layout<Row>::kSteady)> +
                                     std::tuple_size_v<decltype(Layout<Row>::kSparse)>;
template <typename Row>
inline constexpr std::size_t kMaskBytes = (kMaskedCount<Row> + 7) / 8;

template <const auto& Members, typename Visit>
[[gnu::always_inline]] inline void for_each(Visit visit) {
  using Indexes = std::make_index_sequence<std::tuple_size_v<std::decay_t<decltype(Members)>>>;
  [&]<std::size_t... Index>(std::index_sequence<Index...>) __attribute__((always_inline)) {
    (visit(std::get<Index>(Members)), ...);
  }
  (Indexes{});
}

template <typename Field>
std::uint64_t to_bits(Field value) {
  if constexpr (std::is_floating_point_v<Field>) {
    return std::bit_cast<std::uint64_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

// Gives `now` less `last`, and makes it the last.
template <typename Field>
std::uint64_t advance(Field& last, Field now) {
  const std::uint64_t difference = to_bits(now) - to_bits(last);
  last = now;
  return difference;
}

template <typename Field>
void add(Field& field, std::uint64_t difference) {
  if constexpr (std::is_floating_point_v<Field>) {
    field = std::bit_cast<Field>(to_bits(field) + difference);
  } else {
    field = static_cast<Field>(to_bits(field) + difference);
  }
}

[[gnu::noinline]] inline char* put_long(char* out, std::uint64_t word) {
  int length = 8;
  if (word >> 56 == 0) {
    length = (static_cast<int>(std::bit_width(word)) + 6) / 7;
    word = (word << 1 | 1) << (length - 1);
  } else {
    *out++ = 0;
  }
  std::memcpy(out, &word, sizeof word);
  return out + length;
}

// Where events come fast enough for this to matter, differences are short. Jitter makes it
// unpredictable whether they take one byte or two, so no branch depends on that.
[[gnu::always_inline]] inline void put(char*& out, std::uint64_t difference) {
  const std::uint64_t word = difference << 1 ^ (0 - (difference >> 63));
  if (word >= 1 << 14) [[unlikely]] {
    out = put_long(out, word);
    return;
  }
  const std::uint64_t more = word >= 1 << 7 ? 1 : 0;
  const auto bytes = static_cast<std::uint16_t>((word << 1 | 1) << more);
  std::memcpy(out, &bytes, sizeof bytes);
  out += 1 + more;
}

[[gnu::always_inline]] inline std::uint64_t take(const char*& in) {
  std::uint64_t word = 0;
  std::memcpy(&word, in, sizeof word);
  if ((word & 0xFF) != 0) [[likely]] {
    const int length = std::countr_zero(word) + 1;
    word = word << (64 - 8 * length) >> (64 - 7 * length);
    in += length;
  } else {
    std::memcpy(&word, in + 1, sizeof word);
    in += 1 + sizeof word;
  }
  return word >> 1 ^ (0 - (word & 1));
}

}  // namespace codec

template <typename Row>
class Encoder {
  using Fields = Layout<Row>;
  static_assert(codec::kMaskedCount<Row> <= 28);

 public:
  // The block must not be full.
  [[gnu::always_inline]] void add(const Row& row) {
    const auto slot = static_cast<std::uint8_t>(Fields::kind(row));
    Row& last = slots_[slot];
    char* const head = shapes_.data() + shape_bytes_;
    char* shape = head + 1 + codec::kMaskBytes<Row>;
    char* noise = noise_.data() + noise_bytes_;
    std::uint32_t mask = 0;
    std::uint32_t bit = 1;
    const auto put_changed = [&](auto member, char*& out) __attribute__((always_inline)) {
      if (codec::to_bits(row.*member) != codec::to_bits(last.*member)) [[unlikely]] {
        codec::put(out, codec::advance(last.*member, row.*member));
        mask |= bit;
      }
      bit <<= 1;
    };
    codec::put(noise, codec::advance<std::int64_t>(time_, row.*Fields::kTime));
    codec::for_each<Fields::kNoisy>([&](auto member) __attribute__((always_inline)) {
      codec::put(noise, codec::advance(last.*member, row.*member));
    });
    codec::for_each<Fields::kSteady>([&](auto member) __attribute__((always_inline)) {
      put_changed(member, shape);
    });
    codec::for_each<Fields::kSparse>([&](auto member) __attribute__((always_inline)) {
      put_changed(member, noise);
    });
    *head = static_cast<char>(slot);
    std::memcpy(head + 1, &mask, codec::kMaskBytes<Row>);
    shape_bytes_ = shape - shapes_.data();
    noise_bytes_ = noise - noise_.data();
    ++rows_;
  }

  // The limit is no more than the default.
  [[nodiscard]] bool full(std::size_t limit = codec::kStreamBytes) const {
    return std::max(shape_bytes_, noise_bytes_) >= limit;
  }
  [[nodiscard]] std::uint32_t rows() const { return rows_; }

  // Appends the block to `packed`, and starts the next.
  void pack(std::string& packed) {
    append_frame(packed, {shapes_.data(), shape_bytes_}, Content::kRepetitive);
    append_frame(packed, {noise_.data(), noise_bytes_}, Content::kNoise);
    slots_.fill(Row{});
    shape_bytes_ = noise_bytes_ = time_ = rows_ = 0;
  }

 private:
  std::size_t shape_bytes_ = 0, noise_bytes_ = 0;
  std::int64_t time_ = 0;
  std::uint32_t rows_ = 0;
  std::array<Row, codec::kSlots> slots_{};
  std::array<char, codec::kStreamBytes + codec::kMaxRowBytes> shapes_{}, noise_{};
};

// Takes any bytes, and throws Damaged where they make no sense.
template <typename Row>
class Decoder {
  using Fields = Layout<Row>;

 public:
  explicit Decoder(std::string_view packed)
      : packed_bytes_(packed.size()),
        shapes_(take_frame(packed, kMaxBytes, codec::kMaxRowBytes)),
        noise_(take_frame(packed, kMaxBytes, codec::kMaxRowBytes)) {
    packed_bytes_ -= packed.size();
  }

  [[nodiscard]] std::size_t packed_bytes() const { return packed_bytes_; }  // of its two frames

  [[nodiscard]] bool done() const { return shape_bytes_ + codec::kMaxRowBytes >= shapes_.size(); }

  // There must be one. It is good until the next call.
  [[gnu::always_inline]] const Row& next() {
    const char* shape = shapes_.data() + shape_bytes_;
    const char* noise = noise_.data() + noise_bytes_;
    Row& row = slots_[static_cast<std::uint8_t>(*shape)];
    std::uint32_t mask = 0;
    std::memcpy(&mask, shape + 1, sizeof mask);
    shape += 1 + codec::kMaskBytes<Row>;
    const auto take_changed = [&](auto member, const char*& in) __attribute__((always_inline)) {
      if ((mask & 1) != 0) [[unlikely]] {
        codec::add(row.*member, codec::take(in));
      }
      mask >>= 1;
    };
    codec::add(time_, codec::take(noise));
    row.*Fields::kTime = time_;
    codec::for_each<Fields::kNoisy>([&](auto member) __attribute__((always_inline)) {
      codec::add(row.*member, codec::take(noise));
    });
    codec::for_each<Fields::kSteady>([&](auto member) __attribute__((always_inline)) {
      take_changed(member, shape);
    });
    codec::for_each<Fields::kSparse>([&](auto member) __attribute__((always_inline)) {
      take_changed(member, noise);
    });
    shape_bytes_ = shape - shapes_.data();
    noise_bytes_ = noise - noise_.data();
    if (shape_bytes_ + codec::kMaxRowBytes > shapes_.size() ||
        noise_bytes_ + codec::kMaxRowBytes > noise_.size()) {
      throw Damaged("a row runs past the end of its block");
    }
    return row;
  }

 private:
  static constexpr std::size_t kMaxBytes = codec::kStreamBytes + codec::kMaxRowBytes;

  std::size_t packed_bytes_;
  std::string shapes_, noise_;
  std::size_t shape_bytes_ = 0, noise_bytes_ = 0;
  std::int64_t time_ = 0;
  std::vector<Row> slots_ = std::vector<Row>(codec::kSlots);
};

}  // namespace rankscope::spool
