// Infers one thread's training steps from the parts that it goes through.
//
// Whether a batch is trained on shows only later. So a stretch of batches is taken for a step, as
// far as other events' phases go, and its own ranges are held back until it has ended.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "hdf5io/vocabulary/pytorch.hpp"
#include "runtime/drain/process.hpp"

namespace rankscope::drain {

class TrainingSteps {
 public:
  TrainingSteps(Process& process, const Track& thread);

  // False for a part that lies inside another, which then stands for both.
  bool begin(TrainingPhase part, std::int64_t time_ns, bool has_gradients);
  void end(std::int64_t time_ns, bool is_exhausted);
  bool begin_optimizer(std::int64_t time_ns);
  void end_optimizer(std::int64_t time_ns);

  // These two can lie anywhere.
  void set_compiling(bool on, std::int64_t time_ns);
  void begin_checkpoint(std::int64_t time_ns);
  void note_saved(std::int64_t time_ns) { saved_ns_ = time_ns; }
  void end_checkpoint(std::int64_t time_ns);

  // The stretch lasts at least until then.
  void note_activity(std::int64_t time_ns) {
    if (stretch_ && !stretch_->was_exhausted) stretch_->last_end_ns = time_ns;
  }
  void finish(std::int64_t end_ns, bool was_cut_short);

  [[nodiscard]] int phase();
  [[nodiscard]] int stretch_phase();  // that of the step or evaluation, without any part
  [[nodiscard]] std::int64_t stretch_number() const { return stretches_; }

 private:
  struct Part {
    TrainingPhase kind;
    std::int64_t start_ns = 0, end_ns = 0;
    bool is_captured = false, is_unfinished = false;
  };
  struct Stretch {
    std::int64_t start_ns = 0, last_batch_ns = 0, last_end_ns = 0;
    std::vector<Part> parts;
    std::vector<std::int64_t> passes_ns;  // where each pass after the first began
    int batches = 0, backwards = 0;
    bool is_evaluation = false, is_complete = false, was_exhausted = false, is_captured = false;
    bool began_without_gradients = false, saw_forward_only = false, saw_backward_last = false;
  };

  struct OptimizerCall {
    std::int64_t start_ns = 0;
    std::optional<std::int64_t> forward_since_ns;
    bool has_pass = false;
  };

  void open_optimizer(std::int64_t time_ns);
  void enter_closure(std::int64_t time_ns);
  void before_batch(std::int64_t time_ns, bool has_gradients);
  void before_forward(std::int64_t time_ns, bool has_gradients);
  void before_backward(std::int64_t time_ns);
  void note_next_pass(std::int64_t time_ns);
  void open(std::int64_t time_ns);
  void become_evaluation();
  void close(std::int64_t end_ns, bool is_unfinished = false);
  void hold(Part part, std::int64_t end_ns);
  Part opened(TrainingPhase kind, std::int64_t time_ns);
  void emit(const Part& part, int parent,
            double payload = std::numeric_limits<double>::quiet_NaN());
  int name(TrainingPhase kind);
  int phase_in(int parent, TrainingPhase kind);
  int outer_phase();

  Process& process_;
  const Track& thread_;
  std::array<int, std::size(kTrainingPhases)> names_{};
  std::optional<Stretch> stretch_;
  std::optional<OptimizerCall> optimizer_;
  std::optional<Part> part_, compile_, checkpoint_;
  std::optional<std::int64_t> forward_since_ns_;  // of a forward pass that no range marks
  std::int64_t steps_ = 0, stretches_ = 0, saved_ns_ = 0;
  int most_batches_ = 0;  // in one step
  bool marks_forward_ = false, has_optimizer_ = false, steps_by_backward_ = false,
       uses_closure_ = false;
};

}  // namespace rankscope::drain
