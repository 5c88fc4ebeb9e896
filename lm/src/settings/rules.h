#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cairnn/lm/settings.h"
#include "cairnn/text/corpus.h"
#include "logs/console.h"

// What settings mean together, and in the framework's terms. Failures are InputError.
namespace cairnn::lm {

/// The settings to run with: `asked`, over those of the run being continued, if any, with what they
/// imply. given() is as in `asked`. What the user should be told is added to `notices`.
Settings resolve_settings(const Settings& asked, const Settings* saved = nullptr,
                          std::vector<std::string>* notices = nullptr);

void check_fractions(const Settings& settings);
void require_a_stream_each(const Settings& settings);
/// Whether training can possibly fit this host's memory. The estimate errs low.
void check_host_memory(const Settings& settings, std::int64_t vocab_size, bool trains_on_host);

text::CorpusOptions corpus_options(const Settings& settings);
TrainerOptions trainer_options(const Settings& settings, HostOptions host);

/// For "auto", it says what was chosen.
std::unique_ptr<Device> open_chosen_device(const Settings& settings, logs::Console& console,
                                           Control* control = nullptr);

}  // namespace cairnn::lm
