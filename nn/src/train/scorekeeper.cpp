#include "train/scorekeeper.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ops/checks.h"

namespace cairnn::train {
namespace {

double released_metric(const Metrics& all) { return std::exp(all.at(kLoss).value()); }

}  // namespace

Scorekeeper::Scorekeeper(MetricOptions options, const BatchRunner& training,
                         const Metrics* validated)
    : options_(std::move(options)), training_(training), point_{.metrics = {{kLoss, {}}}} {
  for (const std::string& name : training.recorder().metric_names()) point_.metrics[name] = {};
  for (const auto& metric : validated != nullptr ? *validated : point_.metrics) {
    names_.push_back(metric.first);
  }
  // Release 0.1 logged every run as a character model's, and its programs keep those records.
  if (training.recorder().has_released_loss() && names_.size() == 1 && options_.best.empty() &&
      options_.derived.empty() && options_.unit == MetricOptions().unit) {
    options_ = {.derived = {{kReleasedMetric, released_metric}}, .unit = "chars"};
    default_metric_ = kReleasedMetric;
  }
  for (const DerivedMetric& metric : options_.derived) {
    require_metric_name(metric.name, names_);
    names_.push_back(metric.name);
  }
  require_metric_name(options_.unit + "_per_second", names_);
  if (!options_.best.empty()) require_known(options_.best);
}

void Scorekeeper::require_known(const std::string& metric) const {
  if (std::ranges::count(names_, metric) > 0) return;
  throw InputError(fmt::format("the metric '{}' is to pick the run's best, but there are only: {}",
                               metric, fmt::join(names_, ", ")));
}

Metrics Scorekeeper::with_derived(Metrics metrics) const {
  for (const DerivedMetric& metric : options_.derived) {
    metrics[metric.name] = {metric.compute(metrics), 1};
  }
  return metrics;
}

void Scorekeeper::choose_ranking(Progress& progress) const {
  const bool is_chosen = !options_.best.empty();
  const bool higher = is_chosen && options_.better == ckpt::Better::higher;
  if (!progress.has_best()) {
    progress.best_metric = is_chosen ? options_.best : default_metric_;
    progress.higher_is_better = higher ? 1 : 0;
  } else if (is_chosen &&
             (options_.best != progress.best_metric || options_.better != progress.better())) {
    throw InputError(fmt::format(
        "the run keeps the checkpoints with the {} {}, and cannot change to the {} {}; start a new "
        "run from its values",
        progress.higher_is_better != 0 ? "highest" : "lowest", progress.best_metric,
        higher ? "highest" : "lowest", options_.best));
  }
  // A model that has gained a metric since its run began no longer derives this one.
  if (progress.best_metric != kReleasedMetric) require_known(progress.best_metric);
}

double Scorekeeper::score_of(const Metrics& metrics, Progress& progress) const {
  const auto found = metrics.find(progress.best_metric);
  const double score = found != metrics.end() ? found->second.value() : released_metric(metrics);
  const double loss = metrics.at(kLoss).value();
  if (std::isfinite(score) || !std::isfinite(loss) || !options_.best.empty() ||
      progress.has_best()) {
    return score;
  }
  progress.best_metric = kLoss;
  return loss;
}

void Scorekeeper::add_step(const StepReport& report) {
  point_.step = report.step;
  point_.epochs_done = report.epochs_done;
  point_.learning_rate = report.state.learning_rate;
  point_.gradient_norm = report.state.gradient_norm;
  predictions_ += report.loss().count;
  if (report.skipped()) return;
  point_.metrics.find(kLoss)->second += report.loss();
  training_.add_metrics(report.metric_totals, point_.metrics);
}

std::optional<TrainingEvent> Scorekeeper::end_point() {
  if (predictions_ == 0) return std::nullopt;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - since_;
  TrainingEvent ended = point_;
  ended.metrics = with_derived(point_.metrics);
  ended.predictions_per_second = std::exchange(predictions_, 0) / time.count();
  point_.save_stall_ms = 0;
  for (auto& metric : point_.metrics) metric.second = {};
  restart_clock();
  return ended;
}

void Scorekeeper::resume(const Metrics& unlogged) {
  for (auto& [name, mean] : point_.metrics) {
    if (unlogged.contains(name)) mean = unlogged.at(name);
  }
}

}  // namespace cairnn::train
