#include "train/reporters.h"

#include <fmt/core.h>

#include <algorithm>

#include "session/batch_runner.h"

namespace cairnn::train {
namespace {

std::vector<logs::Metric> curve_point(double epochs_done, const Metrics& metrics) {
  std::vector<logs::Metric> point = {{"epoch", epochs_done}, {kLoss, metrics.at(kLoss).value()}};
  for (const auto& [name, mean] : metrics) {
    if (name != kLoss) point.push_back({name, mean.value()});
  }
  return point;
}

/// Such as "accuracy 0.9120, loss 0.2513".
std::string describe_metrics(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, mean] : metrics) {
    if (name != kLoss) text += fmt::format("{} {}, ", name, logs::format_metric(mean.value()));
  }
  return text + "loss " + logs::format_metric(metrics.at(kLoss).value());
}

}  // namespace

logs::Console make_console(const HostOptions& host, bool is_root) {
  if (!is_root) return logs::Console(-1);
  return logs::Console(host.print_to_stderr ? STDERR_FILENO : -1,
                       [observers = host.observers](bool is_warning, const std::string& line) {
                         for (Observer* observer : observers) {
                           observer->on_message(is_warning ? Severity::warning : Severity::info,
                                                line);
                         }
                       });
}

bool wants_stop(const HostOptions& host) {
  return std::ranges::any_of(host.observers, &Observer::wants_stop);
}

void CurveWriter::on_training_point(const TrainingEvent& event) {
  std::vector<logs::Metric> point = curve_point(event.epochs_done, event.metrics);
  point.insert(point.end(), {{"learning_rate", event.learning_rate},
                             {"gradient_norm", event.gradient_norm},
                             {unit_ + "_per_second", event.predictions_per_second},
                             {"save_stall_ms", event.save_stall_ms}});
  log_.record("train", event.step, point);
}

void CurveWriter::on_validation(const ValidationEvent& event) {
  if (event.metrics.empty()) return;
  log_.record("valid", event.step, curve_point(event.epochs_done, event.metrics));
}

void ProgressPrinter::on_step(const StepEvent& event) {
  const auto now = logs::Console::Clock::now();
  if (!has_point_ && !event.skipped) {
    loss_ += event.loss;
    speed_ = loss_.count / std::chrono::duration<double>(now - started_).count();
  }
  console_.progress(
      {event.step, event.last_step, event.epoch, event.epochs, loss_.value(), speed_, unit_}, now);
}

void ProgressPrinter::on_training_point(const TrainingEvent& event) {
  has_point_ = true;
  loss_ = event.metrics.at(kLoss);
  speed_ = event.predictions_per_second;
  if (!verbose_) return;
  console_.info(fmt::format("step {}: {}, {:.0f} {}/s", event.step, describe_metrics(event.metrics),
                            speed_, unit_));
}

void ProgressPrinter::on_validation(const ValidationEvent& event) {
  if (event.metrics.empty()) return;
  console_.info(fmt::format("epoch {:.2f}, step {}: validation {}{}", event.epochs_done, event.step,
                            describe_metrics(event.metrics),
                            event.is_best ? " (best so far)" : ""));
}

}  // namespace cairnn::train
