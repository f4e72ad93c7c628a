#include "runtime/drain/pytorch/steps.hpp"

namespace rankscope::drain {
namespace {

// A loop that has no optimizer in this many passes has none, or one that emits no range.
constexpr int kMostPassesInStep = 1024;
constexpr int kMostBatchesInFirstStep = 256, kPrefetchedBatches = 2;
constexpr std::size_t kMostHeldParts = 16'384;

}  // namespace

TrainingSteps::TrainingSteps(Process& process, const Track& thread)
    : process_(process), thread_(thread) {
  names_.fill(kNone);
}

int TrainingSteps::name(TrainingPhase kind) {
  int& row = names_[kind.index()];
  if (row == kNone)
    row = process_.recording().name(
        spool::make_name("pytorch", kind.text(), std::string(kTrainingDomain)));
  return row;
}

int TrainingSteps::phase_in(int parent, TrainingPhase kind) {
  return process_.recording().phase(parent, name(kind));
}

// A thread that only fetches batches for another has no steps of its own.
int TrainingSteps::stretch_phase() {
  const bool trains =
      stretch_ && (thread_.id() == process_.row().pid || steps_ > 0 || stretch_->backwards > 0);
  if (!trains || stretch_->was_exhausted) return kNone;
  return phase_in(kNone,
                  stretch_->is_evaluation ? TrainingPhase("evaluation") : TrainingPhase("step"));
}

int TrainingSteps::outer_phase() {
  const int parent = stretch_phase();
  if (checkpoint_ || part_) return phase_in(parent, checkpoint_ ? checkpoint_->kind : part_->kind);
  return forward_since_ns_ && parent != kNone ? phase_in(parent, "forward") : parent;
}

int TrainingSteps::phase() { return compile_ ? phase_in(outer_phase(), "compile") : outer_phase(); }

TrainingSteps::Part TrainingSteps::opened(TrainingPhase kind, std::int64_t time_ns) {
  const int row = name(kind);
  return {kind, time_ns, time_ns,
          process_.window().range_opened(process_.recording().catalog().names[row], time_ns)};
}

void TrainingSteps::emit(const Part& part, int parent, double payload) {
  phase_in(parent, part.kind);
  process_.emit({.start_ns = part.start_ns,
                 .duration_ns = std::max<std::int64_t>(part.end_ns - part.start_ns, 0),
                 .payload = payload,
                 .track = thread_.index(),
                 .name = name(part.kind),
                 .phase = parent,
                 .flags = static_cast<std::uint8_t>(part.is_unfinished ? spool::kUnfinished : 0)});
}

void TrainingSteps::hold(Part part, std::int64_t end_ns) {
  part.end_ns = end_ns;
  if (part.is_captured) process_.window().range_closed(end_ns);
  if (!stretch_ || stretch_->was_exhausted) return emit(part, kNone);
  stretch_->last_end_ns = end_ns;
  if (stretch_->parts.size() < kMostHeldParts) return stretch_->parts.push_back(part);
  emit(part, stretch_phase());
}

void TrainingSteps::open(std::int64_t time_ns) {
  ++stretches_;
  stretch_ = {.start_ns = time_ns, .last_batch_ns = time_ns, .last_end_ns = time_ns};
  if (stretch_phase() != kNone) stretch_->is_captured = opened("step", time_ns).is_captured;
}

void TrainingSteps::become_evaluation() {
  if (std::exchange(stretch_->is_captured, false))
    process_.window().range_withdrawn(stretch_->start_ns);
  stretch_->is_evaluation = true;
}

void TrainingSteps::close(std::int64_t end_ns, bool is_unfinished) {
  const bool has_passes = stretch_->backwards > 0 && !has_optimizer_;
  const bool is_step =
      stretch_->is_complete || has_passes || (is_unfinished && !stretch_->is_evaluation);
  if (!is_step) {
    const bool had_batches = stretch_->backwards == 0 && stretch_->batches > 1;
    const bool is_evaluation = stretch_->is_evaluation || had_batches;
    become_evaluation();
    stretch_->is_evaluation = is_evaluation;
  }
  stretch_->was_exhausted = !is_step && !stretch_->is_evaluation;
  const int parent = stretch_phase();
  Stretch stretch = *std::exchange(stretch_, std::nullopt);
  if (stretch.is_captured) process_.window().range_closed(end_ns);
  if (!has_passes) stretch.passes_ns.clear();
  // What follows the last backward pass of a loop without an optimizer is in no step.
  if (has_passes && !stretch.saw_backward_last && !is_unfinished && !stretch.passes_ns.empty()) {
    end_ns = stretch.passes_ns.back();
    stretch.passes_ns.pop_back();
  }
  for (const Part& part : stretch.parts)
    emit(part, has_passes && part.start_ns >= end_ns ? kNone : parent);
  if (parent == kNone) return;
  if (!is_step) return emit({"evaluation", stretch.start_ns, end_ns, false, is_unfinished}, kNone);
  most_batches_ = std::max(most_batches_, stretch.batches);
  stretch.passes_ns.push_back(end_ns);
  for (const std::int64_t until_ns : stretch.passes_ns) {
    emit({"step", std::exchange(stretch.start_ns, until_ns), until_ns, false,
          is_unfinished && until_ns == end_ns},
         kNone, static_cast<double>(steps_++));
  }
}

void TrainingSteps::note_next_pass(std::int64_t time_ns) {
  if (std::exchange(stretch_->saw_backward_last, false) && !has_optimizer_)
    stretch_->passes_ns.push_back(time_ns);
}

void TrainingSteps::before_batch(std::int64_t time_ns, bool has_gradients) {
  if (stretch_ && stretch_->is_evaluation && forward_since_ns_)
    hold({"forward", *forward_since_ns_}, time_ns);
  if (stretch_) {
    const bool has_turned =
        has_gradients ? stretch_->began_without_gradients : stretch_->backwards > 0;
    if (stretch_->was_exhausted) {
      close(stretch_->last_end_ns);
    } else if (stretch_->is_complete || has_turned) {
      close(time_ns);
    }
  }
  if (!stretch_) open(time_ns);
  const int most = (steps_ > 0 ? most_batches_ : kMostBatchesInFirstStep) + kPrefetchedBatches;
  if (stretch_->backwards == 0 &&
      (!has_gradients || stretch_->saw_forward_only || stretch_->batches >= most))
    become_evaluation();
  if (stretch_->is_evaluation) {
    for (const Part& part : std::exchange(stretch_->parts, {})) emit(part, stretch_phase());
  }
  note_next_pass(time_ns);
  stretch_->began_without_gradients = !has_gradients;
  stretch_->last_batch_ns = time_ns;
  ++stretch_->batches;
}

void TrainingSteps::before_forward(std::int64_t time_ns, bool has_gradients) {
  marks_forward_ = true;
  if (stretch_ && stretch_->batches == 0 &&
      (stretch_->is_complete || (stretch_->is_evaluation && has_gradients)))
    close(time_ns);
  if (!stretch_) open(time_ns);
  stretch_->was_exhausted = false;
  stretch_->saw_forward_only = !has_gradients;
  if (!has_gradients && stretch_->batches == 0 && stretch_->backwards == 0) become_evaluation();
  note_next_pass(time_ns);
}

void TrainingSteps::before_backward(std::int64_t time_ns) {
  const std::int64_t since_ns = forward_since_ns_.value_or(time_ns);
  if (stretch_ && stretch_->is_evaluation) {
    // Training has resumed with the last batch.
    const std::int64_t batch_ns = stretch_->batches > 0 ? stretch_->last_batch_ns : since_ns;
    std::vector<Part> parts =
        stretch_->batches > 0 ? std::exchange(stretch_->parts, {}) : std::vector<Part>();
    close(batch_ns);
    open(batch_ns);
    stretch_->parts = std::move(parts);
    stretch_->batches = stretch_->parts.empty() ? 0 : 1;
  } else if (stretch_ && stretch_->is_complete && stretch_->batches == 0) {
    close(since_ns);
  }
  if (!stretch_) open(since_ns);
  stretch_->was_exhausted = stretch_->saw_forward_only = false;
  note_next_pass(since_ns);
  ++stretch_->backwards;
  if (forward_since_ns_) hold({"forward", since_ns}, time_ns);
}

void TrainingSteps::open_optimizer(std::int64_t time_ns) {
  if (stretch_ && stretch_->is_evaluation) close(time_ns);
  if (!stretch_) open(time_ns);
  steps_by_backward_ = stretch_->was_exhausted = false;
  optimizer_->forward_since_ns = std::exchange(forward_since_ns_, std::nullopt);
  part_ = opened("optimizer", time_ns);
}

// Lightning and L-BFGS give the optimizer a closure, so the passes lie inside its range. The
// optimizer's own part then begins after a backward pass.
void TrainingSteps::enter_closure(std::int64_t time_ns) {
  const Part part = *std::exchange(part_, std::nullopt);
  uses_closure_ = true;
  if (optimizer_->has_pass) return hold(part, time_ns);
  if (part.is_captured) process_.window().range_withdrawn(part.start_ns);
  if (!marks_forward_) forward_since_ns_ = optimizer_->forward_since_ns.value_or(part.start_ns);
}

bool TrainingSteps::begin_optimizer(std::int64_t time_ns) {
  if (part_ || compile_ || optimizer_) return false;
  end_checkpoint(time_ns);
  if (stretch_ && stretch_->is_complete && stretch_->batches == 0 &&
      (stretch_->backwards == 0 || uses_closure_)) {
    close(forward_since_ns_.value_or(time_ns));
  }
  has_optimizer_ = true;
  optimizer_ = {.start_ns = time_ns};
  if (!uses_closure_) open_optimizer(time_ns);
  return true;
}

void TrainingSteps::end_optimizer(std::int64_t time_ns) {
  if (!optimizer_) return;
  if (!part_) open_optimizer(std::max(optimizer_->start_ns, stretch_ ? stretch_->last_end_ns : 0));
  optimizer_.reset();
  stretch_->is_complete = true;
  end(time_ns, false);
}

bool TrainingSteps::begin(TrainingPhase part, std::int64_t time_ns, bool has_gradients) {
  if (compile_ || (optimizer_ && part == "data")) return false;
  if (part_ && part_->kind == "optimizer" && optimizer_) enter_closure(time_ns);
  if (part_) return false;
  end_checkpoint(time_ns);
  if (part == "data") {
    before_batch(time_ns, has_gradients);
  } else if (part == "forward") {
    before_forward(time_ns, has_gradients);
  } else {
    before_backward(time_ns);
  }
  forward_since_ns_.reset();
  part_ = opened(part, time_ns);
  return true;
}

void TrainingSteps::end(std::int64_t time_ns, bool is_exhausted) {
  if (!part_) return;
  end_checkpoint(time_ns);
  const TrainingPhase kind = part_->kind;
  if (is_exhausted) --stretch_->batches;
  if (is_exhausted && stretch_->batches == 0 && stretch_->backwards == 0) {
    stretch_->is_evaluation = false;
    close(part_->start_ns);
  }
  hold(*std::exchange(part_, std::nullopt), time_ns);
  if (is_exhausted && stretch_ && stretch_->is_evaluation) close(time_ns);
  // A trainer that fetches ahead has a batch still to train on.
  if (is_exhausted && stretch_ && stretch_->backwards == 0) stretch_->was_exhausted = true;
  if (kind == "backward") {
    stretch_->saw_backward_last = true;
    steps_by_backward_ =
        steps_by_backward_ || (!has_optimizer_ && stretch_->backwards >= kMostPassesInStep);
    stretch_->is_complete = stretch_->is_complete || steps_by_backward_;
  }
  const bool forward_follows = kind == "data" ? !is_exhausted : stretch_->batches == 0;
  if (forward_follows && !marks_forward_) forward_since_ns_ = time_ns;
  if (optimizer_ && kind == "backward") {
    optimizer_->has_pass = true;
    open_optimizer(time_ns);
  }
}

void TrainingSteps::set_compiling(bool on, std::int64_t time_ns) {
  if (on == compile_.has_value()) return;
  if (on) {
    end_checkpoint(time_ns);
    compile_ = opened("compile", time_ns);
    return;
  }
  Part part = *std::exchange(compile_, std::nullopt);
  part.end_ns = time_ns;
  if (part.is_captured) process_.window().range_closed(time_ns);
  emit(part, outer_phase());
}

void TrainingSteps::begin_checkpoint(std::int64_t time_ns) {
  if (!checkpoint_ && !part_ && !compile_) checkpoint_ = opened("checkpoint", time_ns);
  saved_ns_ = 0;
}

void TrainingSteps::end_checkpoint(std::int64_t time_ns) {
  if (!checkpoint_) return;
  hold(*std::exchange(checkpoint_, std::nullopt), time_ns);
  if (forward_since_ns_) forward_since_ns_ = time_ns;
}

// What follows the last part of a run that ended well, such as Python's exit, is in no step.
void TrainingSteps::finish(std::int64_t end_ns, bool was_cut_short) {
  for (std::optional<Part>* open : {&compile_, &checkpoint_, &part_}) {
    if (*open) (*open)->is_unfinished = was_cut_short;
  }
  set_compiling(false, end_ns);
  end_checkpoint(was_cut_short || saved_ns_ == 0 ? end_ns : saved_ns_);
  if (part_) hold(*std::exchange(part_, std::nullopt), end_ns);
  if (!stretch_) return;
  stretch_->is_complete = stretch_->is_complete || optimizer_.has_value();
  const bool is_unfinished = was_cut_short && !stretch_->was_exhausted;
  if (is_unfinished && forward_since_ns_)
    hold({"forward", *forward_since_ns_, 0, false, true}, end_ns);
  close(is_unfinished ? end_ns : stretch_->last_end_ns, is_unfinished);
  forward_since_ns_.reset();
}

}  // namespace rankscope::drain
