#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <random>
#include <vector>

namespace {

// Stretches of noise, of one byte, of a few bytes, and of what came before.
std::vector<Bytef> random_column(std::mt19937& random, std::size_t size) {
  std::vector<Bytef> bytes;
  while (bytes.size() < size) {
    const auto kind = random() % 5;
    const std::size_t back = 1 + random() % 40'000;
    for (auto left = 1 + random() % (1 << random() % 18); left > 0; --left) {
      const auto copied = back <= bytes.size() ? bytes[bytes.size() - back] : 0xFF;
      bytes.push_back(kind == 0 ? random() : kind == 1 ? 0 : kind == 2 ? random() % 3 : copied);
    }
  }
  bytes.resize(size);
  return bytes;
}

TEST(Deflate, ZlibReadsBackAnyColumnAtAnyLevel) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Bytef> plain = random_column(random, 1 + random() % (2 << trial % 19));
    if (trial % 7 == 0) std::ranges::generate(plain, std::ref(random));
    if (trial % 11 == 0) std::ranges::fill(plain, trial);
    // The room that HDF5 gives.
    uLongf packed_bytes = plain.size() + plain.size() / 1000 + 13;
    std::vector<Bytef> packed(packed_bytes);
    ASSERT_EQ(
        compress2(packed.data(), &packed_bytes, plain.data(), plain.size(), trial % 3 == 0 ? 5 : 1),
        Z_OK);
    std::vector<Bytef> again(plain.size());
    uLongf bytes = again.size();
    ASSERT_EQ(uncompress(again.data(), &bytes, packed.data(), packed_bytes), Z_OK) << trial;
    ASSERT_TRUE(bytes == plain.size() && again == plain) << trial;
  }
}

}  // namespace
