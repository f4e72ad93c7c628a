#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rankscope::merge {

// All the writers. Unless it says otherwise, every member is collective.
class WriterGroup {
 public:
  // What happens before the writers exit on a failure.
  struct FailureHandler {
    std::function<std::string(const std::string& cause)> clean_up;      // on one; gives the message
    std::function<void(const std::string& message, bool mine)> report;  // on all that can be told
  };
  static constexpr int kFailureStatus = 2;

  explicit WriterGroup(FailureHandler on_failure);

  [[nodiscard]] int me() const { return me_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool leads() const { return me_ == 0; }

  // Not collective. Keeps an exception for agree(); after one, does nothing.
  void attempt(const std::function<void()>& work);
  // Returns only if no writer's attempt has failed.
  void agree();
  void together(const std::function<void()>& work) {
    attempt(work);
    agree();
  }
  // Not collective: ends every writer, wherever it is.
  [[noreturn]] void abort(const std::string& cause) const;

  void sum(std::span<std::int64_t> values) const;
  [[nodiscard]] std::int64_t sum(std::int64_t value) const;

  // Replaces each item by the least that any writer has there.
  template <typename Item>
  void keep_least(std::span<Item> items) const {
    static_assert(std::is_trivially_copyable_v<Item>);
    reduce(items.data(), items.size(), sizeof(Item),
           [](void* theirs, void* ours, int* count, MPI_Datatype*) {
             for (int index = 0; index < *count; ++index) {
               Item& kept = static_cast<Item*>(ours)[index];
               kept = std::min(kept, static_cast<const Item*>(theirs)[index]);
             }
           });
  }

  // Sends writer W the next counts[W] rows, and gives how many arrived, in the senders' order.
  std::size_t exchange(const void* rows, std::span<const int> counts, std::size_t row_bytes,
                       void* arrived) const;

  void broadcast(std::string& bytes, int from = 0) const;
  [[nodiscard]] std::vector<std::string> gather(std::string_view bytes) const;  // to writer 0
  void gather_everywhere(const void* item, std::size_t bytes, void* items) const;

  // Between two writers only.
  void send(int writer, std::string_view bytes) const;
  [[nodiscard]] std::string receive(int writer) const;

  // A communicator of the writers that pass true; MPI_COMM_NULL for the rest.
  [[nodiscard]] MPI_Comm subset(bool member) const;

 private:
  void reduce(void* items, std::size_t count, std::size_t item_bytes,
              MPI_User_function* combine) const;

  MPI_Comm comm_ = MPI_COMM_WORLD;
  int me_ = 0, size_ = 1;
  FailureHandler on_failure_;
  std::string failure_;
};

// The point-to-point layer that Open MPI selected, such as "ucx" or "ob1".
std::string transport();

}  // namespace rankscope::merge
