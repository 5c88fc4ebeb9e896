// A trained language model that Python's threads and forked children may share.
//
// One thread drives a device, so each call borrows an engine, which is a device with the model's
// values on it, and makes another if none is idle. Only the GIL guards the idle ones: a mutex could
// be locked for good in a forked child.

#include "language_model.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <memory>
#include <optional>

#include "cairnn/backends/backends.h"
#include "cairnn/lm/sample.h"
#include "cairnn/lm/score.h"
#include "long_call.h"

namespace nb = nanobind;

namespace cairnn::python {
namespace {

using Ids = std::vector<std::int32_t>;
/// Bytes never change, so they can be read without the GIL.
using Texts = std::vector<nb::bytes>;

struct Engine {
  Engine(const lm::TrainedModel& model, std::unique_ptr<Device> opened)
      : device(std::move(opened)), session(model.session(*device)) {}

  /// A forked child has the engine's memory, but not its threads.
  bool is_inherited() const { return getpid() != process; }

  std::unique_ptr<Device> device;
  Session session;
  std::size_t warnings_given = 0;
  pid_t process = getpid();
};

struct DeleteUnlessInherited {
  void operator()(Engine* engine) const {
    // Its device would wait for good for threads that do not exist.
    if (!engine->is_inherited()) delete engine;
  }
};
using OwnedEngine = std::unique_ptr<Engine, DeleteUnlessInherited>;

class LanguageModel {
 public:
  LanguageModel(const std::filesystem::path& path, const std::filesystem::path& vocab_file,
                const lm::NameMap& init_map, std::string device, int threads, bool skip_unknown)
      : model_(read_model(path, {.init_map = init_map, .vocab_file = vocab_file})),
        device_(std::move(device)),
        threads_(threads),
        unknown_(skip_unknown ? text::Unknown::skip : text::Unknown::refuse) {
    // So that a device that is absent fails here.
    with_session([](const Session&, LongCall&) {});
  }
  LanguageModel(const LanguageModel&) = delete;

  /// Each prompt with its continuation. `numbers` has one for each prompt.
  nb::list sample(const Texts& prompts, const std::vector<std::uint64_t>& numbers,
                  std::uint64_t seed, std::optional<std::int64_t> length, const Texts& stop,
                  double temperature, std::int64_t top_k, double top_p) {
    lm::GenerationOptions options{{temperature, top_k, top_p, seed}, length};
    for (const nb::bytes& text : stop) options.stop.emplace_back(text.c_str(), text.size());
    std::vector<std::string> samples;
    with_session([&](const Session& session, LongCall& call) {
      const text::Vocabulary& vocabulary = model_.vocabulary();
      std::vector<lm::Prompt> known;
      for (const Ids& ids : encode(prompts, "prompt", call)) {
        const nb::bytes& typed = prompts[known.size()];
        // Subwords take any text, and characters may have been skipped.
        known.push_back({vocabulary.subword_model().empty()
                             ? vocabulary.decode(ids)
                             : std::string(typed.c_str(), typed.size()),
                         numbers.at(known.size())});
      }
      samples =
          lm::generate(session, known, options, [&](std::string_view) { call.check_signals(); });
    });
    nb::list texts;
    for (const std::string& bytes : samples) {
      // A model of bytes need not make valid UTF-8.
      texts.append(nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace"));
    }
    return texts;
  }

  std::vector<double> score(const Texts& texts) {
    const text::Examples examples = *model_.settings().examples;
    std::vector<double> losses;
    with_session([&](const Session& session, LongCall& call) {
      const std::vector<Ids> encoded = encode(texts, "text", call);
      for (std::size_t k = 0; k < encoded.size(); ++k) {
        if (encoded[k].size() >= (examples == text::Examples::none ? 2 : 1)) continue;
        throw InputError(subject("text", k, texts.size()) + " needs at least " + fewest_to_score() +
                         " of the model's vocabulary");
      }
      if (examples == text::Examples::lines) {
        losses = line_losses(session, encoded, call);
        return;
      }
      for (const Ids& ids : encoded) {
        call.check_signals();
        losses.push_back(lm::score(session, ids, [&] { call.check_signals(); }).loss);
      }
    });
    return losses;
  }

  std::vector<double> score_lines(const Texts& lines) {
    std::vector<double> losses;
    with_session([&](const Session& session, LongCall& call) {
      losses = line_losses(session, encode(lines, "line", call), call);
    });
    return losses;
  }

 private:
  std::string fewest_to_score() const {
    if (*model_.settings().examples != text::Examples::none) return "1 character";
    return model_.vocabulary().subword_model().empty() ? "2 characters" : "2 subwords";
  }

  static std::vector<double> line_losses(const Session& session, const std::vector<Ids>& lines,
                                         LongCall& call) {
    std::vector<double> losses;
    for (const lm::Score& score : lm::score_lines(session, lines, [&] { call.check_signals(); }))
      losses.push_back(score.loss);
    return losses;
  }

  static lm::TrainedModel read_model(const std::filesystem::path& path, lm::ModelSource source) {
    std::optional<lm::TrainedModel> model;
    LongCall::run([&](LongCall& call) {
      std::error_code absent;
      (is_directory(path, absent) ? source.init_dir : source.checkpoint) = path;
      source.warn = std::bind_front(&LongCall::warn, &call);
      model.emplace(source);
    });
    return model.value();
  }

  /// For messages: "the prompt", or "the prompt at index 3".
  static std::string subject(const std::string& noun, std::size_t index, std::size_t count) {
    return "the " + noun + (count > 1 ? " at index " + std::to_string(index) : "");
  }

  /// All at once, so that a bad text fails before the others have taken their time.
  std::vector<Ids> encode(const Texts& texts, const std::string& noun, LongCall& call) const {
    std::vector<Ids> encoded;
    for (const nb::bytes& bytes : texts) {
      call.check_signals();
      const std::string_view text(bytes.c_str(), bytes.size());
      encoded.push_back(
          model_.vocabulary().encode(text, subject(noun, encoded.size(), texts.size()), unknown_));
    }
    return encoded;
  }

  /// Runs `work` without the GIL. An engine whose work threw is not used again.
  void with_session(const std::function<void(const Session&, LongCall&)>& work) {
    std::erase_if(idle_, [](const OwnedEngine& engine) { return engine->is_inherited(); });
    OwnedEngine engine;
    if (!idle_.empty()) {
      engine = std::move(idle_.back());
      idle_.pop_back();
    }
    LongCall::run([&](LongCall& call) {
      if (!engine) engine.reset(new Engine(model_, open_device(device_, {.threads = threads_})));
      work(engine->session, call);
      const std::vector<std::string> warnings = engine->device->warnings();
      while (engine->warnings_given < warnings.size())
        call.warn(warnings[engine->warnings_given++]);
    });
    idle_.push_back(std::move(engine));
  }

  const lm::TrainedModel model_;
  const std::string device_;
  const int threads_;
  const text::Unknown unknown_;
  std::vector<OwnedEngine> idle_;
};

}  // namespace

void bind_language_model(nb::module_& module) {
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def(nb::init<const std::filesystem::path&, const std::filesystem::path&, const lm::NameMap&,
                    std::string, int, bool>())
      .def("sample", &LanguageModel::sample)
      .def("score", &LanguageModel::score)
      .def("score_lines", &LanguageModel::score_lines);
}

}  // namespace cairnn::python
