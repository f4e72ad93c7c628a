// Recipes for the calls that start, complete and free requests.
#pragma once

#include <algorithm>
#include <type_traits>

#include "runtime/recorder/mpi/transfers.hpp"

namespace rankscope::recorder::mpi::RANKSCOPE_ABI {

// The handles as they were before the call, which sets the completed ones to MPI_REQUEST_NULL.
class Requests {
 public:
  // `statuses` is the argument of a call that has one for each request.
  [[gnu::always_inline]] Requests(int count, const MPI_Request* live,
                                  MPI_Status** statuses = nullptr)
      : live_(live), count_(live != nullptr && count > 0 ? count : 0) {
    MPI_Status* spare_statuses = few_statuses_;
    if (count_ > kFew) [[unlikely]] {
      void* memory = scratch(count_ * (sizeof(MPI_Status) + sizeof(MPI_Request)));
      if (memory == nullptr) {
        count_lost(1);
        count_ = 0;
        return;
      }
      spare_statuses = static_cast<MPI_Status*>(memory);
      before_ = reinterpret_cast<MPI_Request*>(spare_statuses + count_);
    }
    for (int index = 0; index < count_; ++index) {
      before_[index] = live[index];
      asm("");  // Keeps this a loop: for a few handles, calling memcpy() costs more.
    }
    if (statuses != nullptr && *statuses == MPI_STATUSES_IGNORE) *statuses = spare_statuses;
  }
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] std::uint64_t only() const { return count_ == 1 ? raw(before_[0]) : 0; }

  [[nodiscard]] bool is_active(int index) const {
    return index >= 0 && index < count_ && before_[index] != MPI_REQUEST_NULL;
  }

  [[nodiscard]] bool any_active() const {
    for (int index = 0; index < count_; ++index) {
      if (is_active(index)) return true;
    }
    return false;
  }

  [[nodiscard]] Completion completion(int index, const MPI_Status& status) const {
    if (!is_active(index)) return {};
    return {raw(before_[index]),
            was_cancelled(status) ? Completion::kCancelled : received_bytes(status),
            status.MPI_SOURCE, status.MPI_TAG};
  }

  [[nodiscard]] Started started(int index) const {
    return {raw(before_[index]), raw(live_[index])};
  }

  // After an error. Without a status, only a changed handle tells that its request has ended.
  [[nodiscard]] Completion failure(int index, const MPI_Status* status) const {
    if (status != nullptr) return completion(index, *status);
    return {live_[index] != before_[index] ? raw(before_[index]) : 0, kNone, kNone, kNone};
  }

 private:
  static constexpr int kFew = 32;

  const MPI_Request* live_;
  int count_;
  MPI_Request* before_ = few_;
  MPI_Request few_[kFew];
  MPI_Status few_statuses_[kFew];
};

// One of the statuses of a call that failed, if its own request still took a message.
inline const MPI_Status* if_received(int result, const MPI_Status& status) {
  const bool is_set = ask(library.Error_class, result) == MPI_ERR_IN_STATUS;
  return is_set && took_message(status.MPI_ERROR) ? &status : nullptr;
}

// Makes the call. If it succeeds, `ended()` counts its completions and `item` gives each. If not,
// `salvage(result, index)` gives that request's status where it is good all the same.
template <typename Timer>
RANKSCOPE_RECIPE int complete(Timer& call, auto forward, const Requests& requests, auto ended,
                              auto item, auto salvage) {
  call.begin({}, requests.only());
  const int result = forward();
  const int count = result == MPI_SUCCESS ? ended() : 0;
  if constexpr (std::is_same_v<Timer, Poll>) {
    if (result == MPI_SUCCESS && count == 0) [[likely]] {
      return call.missed(result);
    }
  }
  call.stop();
  if (result == MPI_SUCCESS) [[likely]] {
    call.record_list(kComplete, count, item);
  } else {
    call.record_list(kComplete, requests.count(),
                     [&](int at) { return requests.failure(at, salvage(result, at)); });
  }
  return call.leave(result);
}

// The waits are the tests with a flag that is always set.
constexpr int kSet = 1;

RANKSCOPE_RECIPE int test_any(auto& call, auto forward, int count, const MPI_Request* handles,
                              const int* index, const int* flag, MPI_Status*& status) {
  const Status own(status);
  const Requests requests(count, handles);
  return complete(
      call, forward, requests, [&] { return *flag != 0 && requests.is_active(*index) ? 1 : 0; },
      [&](int /*at*/) { return requests.completion(*index, *status); },
      [&](int result, int at) { return took_message(result) && at == *index ? status : nullptr; });
}

RANKSCOPE_RECIPE int test_one(auto& call, auto forward, const MPI_Request* handle, const int* flag,
                              MPI_Status*& status) {
  constexpr int kFirst = 0;
  return test_any(call, forward, 1, handle, &kFirst, flag, status);
}

RANKSCOPE_RECIPE int test_all(auto& call, auto forward, int count, const MPI_Request* handles,
                              const int* flag, MPI_Status*& statuses) {
  const Requests requests(count, handles, &statuses);
  return complete(
      call, forward, requests,
      [&] { return *flag != 0 && requests.any_active() ? requests.count() : 0; },
      [&](int at) { return requests.completion(at, statuses[at]); },
      [&](int result, int at) {
        return statuses != nullptr ? if_received(result, statuses[at]) : nullptr;
      });
}

RANKSCOPE_RECIPE int test_some(auto& call, auto forward, int count, const MPI_Request* handles,
                               const int* done, const int* indices, MPI_Status*& statuses) {
  const Requests requests(count, handles, &statuses);
  return complete(
      call, forward, requests, [&] { return *done > 0 && *done <= requests.count() ? *done : 0; },
      [&](int at) { return requests.completion(indices[at], statuses[at]); },
      [&](int result, int at) -> const MPI_Status* {
        if (ask(library.Error_class, result) != MPI_ERR_IN_STATUS) return nullptr;
        const int* end = indices + std::clamp(*done, 0, requests.count());
        const int* found = std::find(indices, end, at);
        return found != end ? if_received(result, statuses[found - indices]) : nullptr;
      });
}

RANKSCOPE_RECIPE int wait_one(Call& call, auto forward, const MPI_Request* handle,
                              MPI_Status*& status) {
  return test_one(call, forward, handle, &kSet, status);
}

RANKSCOPE_RECIPE int wait_any(Call& call, auto forward, int count, const MPI_Request* handles,
                              const int* index, MPI_Status*& status) {
  return test_any(call, forward, count, handles, index, &kSet, status);
}

RANKSCOPE_RECIPE int wait_all(Call& call, auto forward, int count, const MPI_Request* handles,
                              MPI_Status*& statuses) {
  return test_all(call, forward, count, handles, &kSet, statuses);
}

RANKSCOPE_RECIPE int start(Call& call, auto forward, int count, const MPI_Request* handles) {
  const Requests requests(count, handles);
  return timed(call, forward, {}, [&] {
    call.record_list(kStart, requests.count(), [&](int at) { return requests.started(at); });
  });
}

RANKSCOPE_RECIPE int touch_request(Call& call, auto forward, Kind kind, const MPI_Request* handle) {
  const std::uint64_t request = handle != nullptr ? raw(*handle) : 0;
  return timed(call, forward, {}, [&] { call.record(kind, {}, kNone, 0, request); });
}

}  // namespace rankscope::recorder::mpi::RANKSCOPE_ABI
