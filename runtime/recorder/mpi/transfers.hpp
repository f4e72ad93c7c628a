// Recipes for the calls that move data. A call that fails is recorded as one that moved none.
#pragma once

#include "runtime/recorder/mpi/sizes.hpp"

#define RANKSCOPE_RECIPE [[gnu::always_inline]] inline

namespace rankscope::recorder::mpi::RANKSCOPE_ABI {

// How a call ends, where that is not with a status.
struct Blocking {};
template <std::uint8_t kFlag>
struct Deferred {
  const MPI_Request* request;
};
using Nonblocking = Deferred<kNonblocking>;
using Persistent = Deferred<kPersistent>;

RANKSCOPE_RECIPE void record(Call& call, Kind kind, const Envelope& envelope, std::int64_t bytes,
                             auto /*blocking*/, std::uint8_t flags = 0) {
  call.record(kind, envelope, bytes, flags);
}

template <std::uint8_t kFlag>
RANKSCOPE_RECIPE void record(Call& call, Kind kind, const Envelope& envelope, std::int64_t bytes,
                             Deferred<kFlag> end, std::uint8_t flags = 0) {
  call.record(kind, envelope, bytes, kFlag | flags, raw(*end.request));
}

// Makes the call, and runs `succeeded` to write its records.
RANKSCOPE_RECIPE int timed(Call& call, auto forward, const Envelope& envelope, auto succeeded) {
  call.begin(envelope);
  const int result = forward();
  call.stop();
  if (result == MPI_SUCCESS) [[likely]] {
    succeeded();
  } else {
    call.record(kPlain, envelope);
  }
  return call.leave(result);
}

RANKSCOPE_RECIPE int transfer(Call& call, auto forward, Kind kind, const Envelope& envelope,
                              auto end, auto bytes) {
  return timed(
      call, forward, envelope, [&]() __attribute__((always_inline)) {
        record(call, kind, envelope, envelope.peer == kProcNull ? 0 : bytes(), end);
      });
}

RANKSCOPE_RECIPE int plain(Call& call, auto forward, const Envelope& envelope) {
  return timed(call, forward, envelope, [&] { call.record(kPlain, envelope); });
}

RANKSCOPE_RECIPE int plain(Call& call, auto forward, const Envelope& envelope, auto end,
                           auto bytes) {
  return transfer(call, forward, kPlain, envelope, end, bytes);
}

RANKSCOPE_RECIPE int collective(Call& call, auto forward, const Envelope& envelope, auto end,
                                auto bytes) {
  return transfer(call, forward, kCollective, envelope, end, bytes);
}

RANKSCOPE_RECIPE int send(Call& call, auto forward, MPI_Comm comm, int dest, int tag, auto end,
                          auto bytes) {
  return transfer(call, forward, kSend, to(comm, dest, tag), end, bytes);
}

// Stands in for a status that the application ignores.
class Status {
 public:
  explicit Status(MPI_Status*& argument) {
    if (argument == MPI_STATUS_IGNORE) argument = &own_;
  }
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;

 private:
  MPI_Status own_{};
};

inline Envelope matched(MPI_Comm comm, const MPI_Status& status) {
  return to(comm, status.MPI_SOURCE, status.MPI_TAG);
}

// A receive that was too short for its message still took it.
inline bool took_message(int result) {
  return result == MPI_SUCCESS || ask(library.Error_class, result) == MPI_ERR_TRUNCATE;
}

RANKSCOPE_RECIPE int receive(Call& call, auto forward, MPI_Comm comm, int source, int tag,
                             MPI_Status*& status) {
  const Status own(status);
  call.begin(to(comm, source, tag));
  const int result = forward();
  call.stop();
  if (took_message(result)) [[likely]] {
    call.record(kReceive, matched(comm, *status), received_bytes(*status));
  } else {
    call.record(kPlain, to(comm, source, tag));
  }
  return call.leave(result);
}

template <std::uint8_t kFlag>
RANKSCOPE_RECIPE int receive(Call& call, auto forward, MPI_Comm comm, int source, int tag,
                             Deferred<kFlag> end) {
  return transfer(call, forward, kReceive, to(comm, source, tag), end, [] { return kNone; });
}

// While the call is open it shows the half that is likelier to block.
RANKSCOPE_RECIPE int send_receive(Call& call, auto forward, MPI_Comm comm, int dest, int send_tag,
                                  int source, int tag, MPI_Status*& status, auto bytes) {
  const Status own(status);
  const Envelope out = to(comm, dest, send_tag);
  call.begin(source == MPI_PROC_NULL ? out : to(comm, source, tag));
  const int result = forward();
  call.stop();
  if (took_message(result)) [[likely]] {
    call.record(kSend, out, dest == MPI_PROC_NULL ? 0 : bytes());
    call.record(kReceive, matched(comm, *status), received_bytes(*status), kPartOfCall);
  } else {
    call.record(kPlain, out);
  }
  return call.leave(result);
}

RANKSCOPE_RECIPE int send_receive(Call& call, auto forward, MPI_Comm comm, int dest, int send_tag,
                                  int source, int tag, Nonblocking end, auto bytes) {
  const Envelope out = to(comm, dest, send_tag);
  return timed(call, forward, out, [&] {
    call.record(kSend, out, dest == MPI_PROC_NULL ? 0 : bytes());
    record(call, kReceive, to(comm, source, tag), kNone, end, kPartOfCall);
  });
}

// `message` is nullptr for the probes that leave the message where it is.
inline void record_probe(Call& call, MPI_Comm comm, const MPI_Message* message,
                         const MPI_Status& status) {
  if (message == nullptr || *message == MPI_MESSAGE_NO_PROC) {
    call.record(kPlain, matched(comm, status));
  } else {
    call.record(kMatch, matched(comm, status), received_bytes(status), 0, raw(*message));
  }
}

RANKSCOPE_RECIPE int probe(Call& call, auto forward, MPI_Comm comm, int source, int tag,
                           const MPI_Message* message, MPI_Status*& status) {
  const Status own(status);
  return timed(call, forward, to(comm, source, tag),
               [&] { record_probe(call, comm, message, *status); });
}

RANKSCOPE_RECIPE int receive_matched(Call& call, auto forward, const MPI_Message* message,
                                     auto end) {
  const Envelope taken = {.comm = message != nullptr ? raw(*message) : 0};
  call.begin();
  const int result = forward();
  call.stop();
  if (took_message(result)) {
    record(call, kMatchedReceive, taken, kNone, end);
  } else {
    call.record(kPlain, {});
  }
  return call.leave(result);
}

// Makes a poll, and runs `found` to write its records if it set `flag`.
RANKSCOPE_RECIPE int polled(Poll& call, auto forward, const Envelope& envelope, const int* flag,
                            auto found) {
  call.begin(envelope);
  const int result = forward();
  if (result == MPI_SUCCESS && *flag == 0) return call.missed(result);
  call.stop();
  if (result == MPI_SUCCESS) {
    found();
  } else {
    call.record(kPlain, envelope);
  }
  return call.leave(result);
}

RANKSCOPE_RECIPE int poll_probe(Poll& call, auto forward, MPI_Comm comm, int source, int tag,
                                const int* flag, const MPI_Message* message, MPI_Status*& status) {
  const Status own(status);
  return polled(call, forward, to(comm, source, tag), flag,
                [&] { record_probe(call, comm, message, *status); });
}

RANKSCOPE_RECIPE int poll_flag(Poll& call, auto forward, const Envelope& envelope,
                               const int* flag) {
  return polled(call, forward, envelope, flag, [&] { call.record(kPlain, envelope); });
}

}  // namespace rankscope::recorder::mpi::RANKSCOPE_ABI
