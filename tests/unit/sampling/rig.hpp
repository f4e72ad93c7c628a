// A recording that keeps its rows in memory, and real processes for the observers to watch.
#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "runtime/drain/observer.hpp"
#include "runtime/drain/process.hpp"
#include "runtime/os/file.hpp"

namespace rankscope::sampling {

struct Rig : spool::Sink {
  void append(const spool::Event& /*event*/) override {}
  void append(const spool::Metric& metric) override { metrics.push_back(metric); }
  void append(const spool::Sample& sample) override { samples.push_back(sample); }

  drain::Process& add_process(int pid, int rank = 0) {
    return processes.emplace_back(recording, clock, window, ProcessRow{.rank = rank, .pid = pid});
  }

  // In the order in which they were recorded.
  std::vector<double> values(const std::string& text, const std::string& domain = "",
                             int gpu = kNone) {
    std::vector<double> found;
    for (const spool::Metric& metric : metrics) {
      const NameRow& name = recording.catalog().names[metric.name];
      if (name.text == text && name.domain == domain && metric.gpu == gpu) {
        found.push_back(metric.value);
      }
    }
    return found;
  }

  std::string note(const std::string& code) {
    for (const NoteRow& note : recording.notes()) {
      if (note.code == code) return note.text;
    }
    return "";
  }

  std::vector<spool::Metric> metrics;
  std::vector<spool::Sample> samples;
  drain::Recording recording{*this};
  drain::TickClock clock;
  drain::Window window;
  std::deque<drain::Process> processes;
};

// A child whose standard input and output are pipes from and to the test.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::array<int, 2> input{};
    std::array<int, 2> output{};
    if (pipe(input.data()) != 0 || pipe(output.data()) != 0) os::throw_errno("pipe");
    pid_ = fork();
    if (pid_ == 0) {
      dup2(input[0], STDIN_FILENO);
      dup2(output[1], STDOUT_FILENO);
      closefrom(3);
      body();
      _exit(0);
    }
    close(input[0]);
    close(output[1]);
    input_.reset(input[1]);
    output_.reset(output[0]);
  }

  // The script says `echo` to end a step, and `read _` to wait for the test.
  explicit Child(const std::string& script)
      : Child([&] { execl("/bin/sh", "sh", "-c", script.c_str(), nullptr); }) {}

  ~Child() { reap(); }

  [[nodiscard]] int pid() const { return pid_; }
  void resume() { ASSERT_TRUE(os::write_all(input_.get(), "\n")); }

  std::string next_line() {
    std::string line;
    for (char letter = 0; read(output_.get(), &letter, 1) == 1 && letter != '\n';) line += letter;
    return line;
  }

  std::string step() {
    resume();
    return next_line();
  }

  [[nodiscard]] bool is_running() const {
    siginfo_t info{};
    return waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid == 0;
  }

  const rusage& reap() {
    if (input_) {
      input_.reset();
      wait4(pid_, nullptr, 0, &usage_);
    }
    return usage_;
  }

 private:
  int pid_ = 0;
  os::UniqueFd input_, output_;
  rusage usage_{};
};

}  // namespace rankscope::sampling
