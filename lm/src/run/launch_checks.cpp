#include <csignal>
#include <filesystem>
#include <optional>

#include "cairnn/backends/backends.h"
#include "cairnn/backends/probes.h"
#include "cairnn/ckpt/run_files.h"
#include "cairnn/core/phrase.h"
#include "cairnn/text/text_reader.h"
#include "data/data_files.h"
#include "file_errors.h"
#include "run/records.h"
#include "run/restart.h"
#include "settings/rules.h"
#include "settings/saved_settings.h"

namespace cairnn::lm {
namespace {

/// The settings that the replicas will train with, or nothing if only a checkpoint can tell.
std::optional<Settings> foreseen_settings(const Settings& asked) {
  const bool has_own_folder = asked.init_dir->empty() || asked.output_dir.given();
  for (const std::string& folder : {has_own_folder ? *asked.output_dir : "", *asked.init_dir}) {
    if (folder.empty()) continue;
    if (!ckpt::has_own_checkpoints(folder) && !ckpt::has_tensorflow_checkpoints(folder)) continue;
    if (folder != *asked.init_dir && *asked.overwrite && !is_requeued_job()) continue;
    const std::optional<RunResult> result = read_result(folder);
    if (!result) return std::nullopt;
    Settings saved = result->settings;
    try {
      follow_moved_data(saved, ckpt::Reader::open(folder, {.warn = [](const std::string&) {}}));
    } catch (const ckpt::Error&) {  // rank 0 will explain what is wrong with the run
    }
    return layer_settings(asked, saved);
  }
  if (asked.init_dir->empty()) return asked;
  if (std::filesystem::exists(*asked.init_dir)) return std::nullopt;
  throw InputError(phrase("`init_dir` {} is not a run folder: it does not exist", *asked.init_dir));
}

/// Returns the corpus's first file.
std::filesystem::path require_shareable_corpus(const Settings& settings) {
  const std::vector<text::Files> parts = list_corpus(settings);
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (const std::filesystem::path& file : parts[part]) {
      if (std::error_code unknown; file != "-" && !is_fifo(file, unknown)) continue;
      throw InputError(
          fmt::format("{} {} is a pipe, but each {} reads the whole corpus; save it as a file",
                      spelled(kDataSettings.at(part).option), file.string(),
                      *settings.replicas > 1 ? "replica" : "restart"));
    }
  }
  return parts.front().front();
}

void require_a_gpu_each(const Settings& settings) {
  if (*settings.device == "cpu" || *settings.replicas == 1) return;
  // The driver's threads inherit this mask, so they never take a signal meant for the replicas.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  std::string reason;
  const int gpus = count_gpus(reason);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);

  if (gpus == 0) {
    if (*settings.device != "auto") open_device(*settings.device);  // It throws, with the cause.
  } else if (settings.device->starts_with("cuda:") || *settings.replicas > gpus) {
    throw InputError(phrase(
        "`replicas` {} with `device` {} would put two replicas on the same GPU, which NCCL does "
        "not allow. Use `device` cuda and at most {}, one for each visible GPU, or `device` cpu",
        *settings.replicas, *settings.device, gpus));
  }
}

void check_job(const Settings& asked, bool has_run) {
  const std::optional<Settings> foreseen = has_run ? foreseen_settings(asked) : asked;
  const Settings& settings = foreseen ? *foreseen : asked;
  if (foreseen || asked.batch_size.given()) require_a_stream_each(settings);
  if (foreseen) resolve_settings(settings);
  if (has_run && (foreseen || asked.data_file.given())) {
    const std::filesystem::path first = require_shareable_corpus(settings);
    // The first piece shows most files that are not text, but `init_model` may change the encoding.
    if (foreseen && asked.init_model->empty())
      text::TextReader(first, corpus_options(settings).format).next();
  }
  require_a_gpu_each(settings);
}

}  // namespace

bool check_before_launch(const Settings& settings, bool has_run) {
  const bool launches =
      *settings.replicas != 1 || (*settings.max_restarts != 0 && !current_attempt());
  if (!launches || launched_process_count().value_or(1) != 1) return false;
  with_file_errors([&] { check_job(checked(settings), has_run); });
  return true;
}

}  // namespace cairnn::lm
