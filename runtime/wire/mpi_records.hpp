// The MPI source's records. Handles are the MPI library's own, and ranks are those of the call's
// communicator: every table that gives them meaning is kept by the agent.
#pragma once

#include <cstdint>

#include "rankscope/constants.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::wire::mpi {

// A call's header.value is its function, and header.ticks its end.
enum Kind : std::uint8_t {
  kPlain = kFirstMpiKind,  // CallRecord, or RequestRecord with kNonblocking or kPersistent
  kCollective,             // the same
  kSend,                   // the same
  kReceive,                // the same
  kMatchedReceive,         // the same, with the MPI_Message in place of the communicator
  kMatch,                  // RequestRecord: a probe took the MPI_Message in `request`
  kCancel,                 // RequestRecord
  kFreeRequest,            // RequestRecord
  kStart,                  // ListRecord; tail: Started
  kComplete,               // ListRecord; tail: Completion
  kPollsBegan,             // MarkRecord
  kPolls,                  // ListRecord; tail: PollTotal
  kFunctionNames,          // MarkRecord; tail: each function's name and a space
  kWorld,                  // WorldRecord; tail: the launch's name, a zero, the library's version
  kMembers,                // HandleRecord; tail: RankRun. Comes before its kNewComm
  kNewComm,                // NewCommRecord
  kAlias,                  // NewCommRecord: a window or file stands for its parent
  kFreeHandle,             // HandleRecord: a communicator, window or file
  kCommName,               // HandleRecord; tail: text
  kPcontrol,               // MarkRecord; value: the level
  kAbort,                  // MarkRecord; value: the exit code
};

enum Flag : std::uint8_t {
  kNonblocking = 1,
  kPersistent = 2,
  kPartOfCall = 4,  // no row of its own: the call had more to say than one record holds
  kDuplicate = 8,   // kNewComm: the members are the parent's
};

struct Envelope {
  std::uint64_t comm = 0;
  std::int32_t peer = kNone;
  std::int32_t tag = kNone;
};

struct MarkRecord {
  RecordHeader header;
};

struct ListRecord {
  RecordHeader header;
  std::uint64_t start_ticks;
  std::uint64_t site = 0;  // the address in the program that the call returns to
};

struct CallRecord {
  RecordHeader header;
  std::uint64_t start_ticks;
  Envelope envelope;
  std::int64_t bytes;
  std::uint64_t site = 0;
};
static_assert(sizeof(CallRecord) == 56);

struct RequestRecord {
  CallRecord call;
  std::uint64_t request;
};

// Open MPI may give a persistent request a new handle when it starts.
struct Started {
  std::uint64_t old_request, request;
};

// All but `request` comes from the status, and means something only for a receive.
struct Completion {
  static constexpr std::int64_t kCancelled = -2;

  std::uint64_t request;
  std::int64_t bytes;  // kNone after an error
  std::int32_t source, tag;
};

struct PollTotal {
  std::uint32_t function, calls;
  std::uint64_t ticks;  // spent inside the calls
};

struct WorldRecord {
  RecordHeader header;
  std::uint64_t world, self;
  std::int32_t rank, size;
};

struct HandleRecord {
  RecordHeader header;
  std::uint64_t start_ticks;
  std::uint64_t handle;
};

// The world ranks first, first + stride, ... of `count` members in a row. kNone is outside it.
struct RankRun {
  std::int32_t first, stride, count;
  std::int32_t is_remote;
};

struct NewCommRecord {
  RecordHeader header;
  std::uint64_t handle;
  std::uint64_t parent;  // 0 where the members have none in common
  std::int32_t rank;
  std::int32_t tag;  // tells apart creations that threads may make in any order
};

// The functions that poll are numbered first.
constexpr std::uint32_t kMaxPollFunctions = 9;

// RingHeader::unfinished_calls.
struct ThreadState {
  // Any other mode is the stack address of the call that the thread is in.
  enum Mode : std::uint64_t { kNewThread, kIdle, kPolling };

  struct Polls {
    std::uint32_t calls;
    std::uint32_t untimed_left;  // how many more need not read the clock at their end
    std::uint64_t ticks;
    std::uint64_t typical_ticks;  // what each of those is taken to last
    std::uint64_t timed_end_ticks;
    std::uint32_t timed_calls;  // `calls` at that time
  };

  std::uint64_t mode;
  std::uint64_t return_address;  // of that call
  std::uint64_t site;            // the same, or further out if the caller is a language's binding
  std::uint64_t start_ticks;
  Envelope envelope;
  std::uint64_t request;  // the one request that a wait is for, or 0
  std::uint32_t function;

  // The unsuccessful polls that no record holds yet.
  std::uint64_t polls_position;  // in the ring, to notice other sources' records; 0 for no polls
  std::uint64_t polls_start_ticks;
  Polls polls[kMaxPollFunctions];
};
static_assert(sizeof(ThreadState) <= sizeof(RingHeader::unfinished_calls));

}  // namespace rankscope::wire::mpi
