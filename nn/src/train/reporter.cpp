#include "train/reporter.h"

#include <fmt/core.h>

namespace cairnn::train {

Reporter::Reporter(logs::Console& console, const ckpt::HeldFolder* folder, std::int64_t step,
                   const Score& open_point, bool verbose)
    : console_(console), verbose_(verbose), trained_(open_point) {
  if (folder == nullptr) return;
  curves_.emplace(*folder, step, [&console](const std::string& text) { console.warn(text); });
}

void Reporter::step_done(const StepReport& report, logs::Progress position) {
  last_ = report;
  predictions_ += report.state.last.loss_count;
  if (report.state.skipped_in_a_row == 0) {
    trained_.loss_sum += report.state.last.loss_sum;
    trained_.predictions += report.state.last.loss_count;
  }
  const Clock::time_point now = Clock::now();
  position.loss = shown_loss_.value_or(trained_.loss());
  position.characters_per_second =
      shown_loss_ ? shown_speed_
                  : predictions_ / std::chrono::duration<double>(now - since_).count();
  console_.progress(position, now);
}

void Reporter::write_point() {
  if (predictions_ == 0) return;
  const Clock::time_point now = Clock::now();
  shown_loss_ = trained_.loss();
  shown_speed_ = predictions_ / std::chrono::duration<double>(now - since_).count();
  if (curves_) {
    curves_->record("train", last_.step,
                    {{"epoch", last_.epochs_done},
                     {"loss", trained_.loss()},
                     {"perplexity", trained_.perplexity()},
                     {"learning_rate", last_.state.learning_rate},
                     {"gradient_norm", last_.state.gradient_norm},
                     {"chars_per_second", shown_speed_},
                     {"save_stall_ms", stall_ms_}});
  }
  if (verbose_) {
    console_.info(fmt::format("step {}: perplexity {}, {:.0f} chars/s", last_.step,
                              logs::format_perplexity(trained_.perplexity()), shown_speed_));
  }
  trained_ = {};
  predictions_ = stall_ms_ = 0;
  since_ = now;
}

void Reporter::validated(std::int64_t step, double epochs_done, const Score& score, bool best) {
  if (curves_) {
    curves_->record(
        "valid", step,
        {{"epoch", epochs_done}, {"loss", score.loss()}, {"perplexity", score.perplexity()}});
  }
  console_.info(fmt::format("epoch {:.2f}, step {}: validation perplexity {}, loss {:.4f}{}",
                            epochs_done, step, logs::format_perplexity(score.perplexity()),
                            score.loss(), best ? " (best so far)" : ""));
  // The training speed leaves validation out.
  since_ = Clock::now();
}

}  // namespace cairnn::train
