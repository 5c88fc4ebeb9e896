#include "cli/replica_checks.h"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "cairnn/backends/backends.h"
#include "cairnn/core/error.h"
#include "cairnn/text/text_reader.h"
#include "plugin_loader.h"
#include "run/run_folder.h"

namespace cairnn::cli {
namespace {

/// The settings that the replicas will train with, or nothing if only a checkpoint can tell.
std::optional<TrainSettings> foreseen_settings(const TrainSettings& asked) {
  const bool has_own_folder = asked.init_dir.empty() || asked.given("output_dir");
  for (const std::string& folder : {has_own_folder ? asked.output_dir : "", asked.init_dir}) {
    if (folder.empty()) continue;
    if (!lm::has_own_checkpoints(folder) && !lm::has_tensorflow_checkpoints(folder)) continue;
    // Slurm's variable says that a requeued job ignores --overwrite.
    if (folder != asked.init_dir && asked.overwrite && !std::getenv("SLURM_RESTART_COUNT"))
      continue;
    const std::optional<lm::RunResult> result = lm::read_result(folder);
    if (!result) return std::nullopt;
    return layer_settings(asked, parse_saved_settings(result->params, folder + "/result.json"));
  }
  if (asked.init_dir.empty()) return asked;
  if (std::filesystem::exists(asked.init_dir)) return std::nullopt;
  throw InputError(
      fmt::format("--init_dir {} is not a run folder: it does not exist", asked.init_dir));
}

void require_shareable_corpus(const TrainSettings& settings) {
  settings.require_data_file();
  std::error_code unknown;
  if (settings.data_file == "-" || std::filesystem::is_fifo(settings.data_file, unknown)) {
    throw InputError(fmt::format(
        "--data_file {} is a pipe, but each replica reads the whole corpus; save it as a file",
        settings.data_file));
  }
}

void require_a_gpu_each(const TrainSettings& settings) {
  if (settings.device == "cpu") return;
  // The driver's threads inherit this mask, so they never take a signal meant for the replicas.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  std::string reason;
  const int gpus = count_gpus(reason);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);

  if (gpus == 0) {
    if (settings.device != "auto") open_device(settings.device);  // It throws, with the cause.
  } else if (settings.device.starts_with("cuda:") || settings.replicas > gpus) {
    throw InputError(fmt::format(
        "--replicas {} with --device {} would put two replicas on the same GPU, which NCCL does "
        "not allow. Use --device cuda and at most {}, one for each visible GPU, or --device cpu",
        settings.replicas, settings.device, gpus));
  }
}

}  // namespace

void check_before_launch(const TrainSettings& asked, bool has_run) {
  const std::optional<TrainSettings> foreseen = has_run ? foreseen_settings(asked) : asked;
  const TrainSettings& settings = foreseen ? *foreseen : asked;
  if (foreseen || asked.given("batch_size")) require_a_stream_each(settings);
  if (foreseen) resolve_settings(settings);
  if (has_run && (foreseen || asked.given("data_file"))) require_shareable_corpus(settings);
  // The first piece shows most files that are not text, but --init_model may change the encoding.
  if (has_run && foreseen && asked.init_model.empty()) {
    text::TextReader(settings.data_file, settings.corpus_options().format).next();
  }
  require_a_gpu_each(settings);
}

}  // namespace cairnn::cli
