// How the drain drives something that watches the application from outside, such as a sampler.
#pragma once

#include <cstdint>

namespace rankscope::drain {

class Process;

// Every call comes from the drain's thread.
class Observer {
 public:
  virtual ~Observer() = default;

  // A process is known from its start if it is a rank's first, otherwise from its first event.
  // A rank's first process `leads` it: whatever descends from it belongs to the same rank, except
  // other leaders and their descendants. A process is announced once, however often it execs.
  virtual void process_started(Process& process, bool leads) = 0;

  // It may have been reaped already. The Process stays valid until the drain ends.
  virtual void process_ended(Process& process, std::int64_t end_ns) = 0;

  // Gives the time at which it wants to be polled next. It is after each pass anyway, which is a
  // few times a second.
  virtual std::int64_t poll(std::int64_t now_ns) = 0;
  // After that poll: every record up to `now_ns` has been decoded.
  virtual void pass_ended(std::int64_t /*now_ns*/) {}

  virtual void finish(std::int64_t now_ns) = 0;

  // A snapshot is due. It is asked after each pass, until it has named all that it has seen.
  virtual bool find_names(bool /*begins*/) { return true; }
  // In a forked copy: it is to give up what it holds back, and to touch nothing that is shared.
  virtual void pretend_end() {}

  // From now on, it is to add metrics half as often.
  virtual void thin_out() {}
};

}  // namespace rankscope::drain
