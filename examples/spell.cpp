// Learns to pronounce words from a dictionary in the form of CMUdict: an encoder reads the letters,
// and a decoder with attention writes the phones. docs/examples.md has the results.
//
//   spell DICTIONARY RUN_FOLDER

#include <cairnn/backends/backends.h>
#include <cairnn/nn/layers.h>
#include <cairnn/nn/trainer.h>
#include <cairnn/text/lines.h>
#include <cairnn/text/printable.h>

#include <algorithm>
#include <cctype>
#include <iostream>
#include <map>

using namespace cairnn;

using Ids = std::vector<std::int32_t>;
constexpr std::string_view kLetters = "'abcdefghijklmnopqrstuvwxyz";
constexpr std::int32_t kPause = 0;     // the phone that starts and ends a pronunciation
constexpr std::size_t kLongest = 200;  // letters or phones
constexpr std::int64_t kWidth = 192;   // of the decoder, and of both directions of the encoder
enum Split { kTest, kValidation, kTraining };

struct Dictionary {
  std::map<std::string, std::vector<Ids>> said;
  std::map<std::string, std::int32_t> phones{{"", kPause}};
  std::size_t most_phones = 0;
};

/// A line is a word, perhaps with "(2)", its phones, and perhaps a '#' comment.
Dictionary read_dictionary(const std::string& path) {
  const std::vector<std::string> lines = text::read_lines(path);
  Dictionary all;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string where = path + ", line " + std::to_string(i + 1) + ": ";
    const auto fault = [&](const std::string& cause) { return InputError(where + cause); };
    const std::vector<std::string> parts = text::split(lines[i].substr(0, lines[i].find('#')), ' ');
    if (parts.empty() || parts[0].starts_with(";;;")) continue;
    std::string word = parts[0].substr(0, parts[0].find('('));
    for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (parts.size() == 1) throw fault("'" + parts[0] + "' has no phones after it");
    if (word.empty() || word.find_first_not_of(kLetters) != std::string::npos) continue;
    if (std::max(word.size(), parts.size() - 1) > kLongest) {
      throw fault("a word has at most " + std::to_string(kLongest) + " letters and phones");
    }
    Ids& ids = all.said[word].emplace_back();
    for (const std::string& sound : std::span(parts).subspan(1)) {
      const std::string phone = sound.substr(0, sound.find_last_not_of("0123456789") + 1);
      if (phone.find_first_not_of("0123456789.") == std::string::npos)
        throw fault("'" + sound + "' is no phone");
      ids.push_back(all.phones.emplace(phone, all.phones.size()).first->second);
    }
    all.most_phones = std::max(all.most_phones, ids.size());
  }
  return all;
}

/// By the word's CRC-32, as zlib computes it.
Split split_of(const std::string& word) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : word) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0xEDB88320U);
  }
  return static_cast<Split>(std::min<std::uint32_t>(~crc % 10, kTraining));
}

/// An example for each pronunciation: the decoder reads "heard", and should write "next". To test,
/// there is one for each word, and it has heard only the pause.
Dataset examples_of(const Dictionary& dictionary, Split split) {
  std::vector<Ids> letters, heard, next;
  for (const auto& [word, pronunciations] : dictionary.said) {
    if (split_of(word) != split) continue;
    for (const Ids& phones : split == kTest ? std::vector<Ids>(1) : pronunciations) {
      letters.emplace_back();
      for (const char c : word)
        letters.back().push_back(static_cast<std::int32_t>(kLetters.find(c)));
      heard.push_back(phones);
      heard.back().insert(heard.back().begin(), kPause);
      next.emplace_back(phones).push_back(kPause);
    }
  }
  if (letters.empty())
    throw InputError("the dictionary has too few words to train, validate and test");
  return Dataset()
      .add_sequences("letters", letters)
      .add_sequences("heard", heard)
      .add_sequences("next", next);
}

class Speller : public Model {
 public:
  explicit Speller(std::int64_t phones)
      : phones_(add<Embedding>("phones", phones, 64)),
        output_(add<Linear>("output", kWidth, phones)) {}

  Loss forward(Tape& tape, const Batch& batch) const override {
    auto [memory, state] = encode(tape, batch["letters"]);
    const Var logits = decode(tape, batch["heard"], memory, state);
    tape.accuracy("accuracy", logits, batch["next"]);
    return tape.cross_entropy(logits, batch["next"]);
  }

  /// Greedily, feeding each phone back in: i32 [steps, streams].
  Var pronounce(Tape& tape, const Batch& batch, std::size_t steps) const {
    auto [memory, state] = encode(tape, batch["letters"]);
    std::vector<Var> said{batch["heard"]};
    while (said.size() <= steps)
      said.push_back(tape.argmax(decode(tape, said.back(), memory, state)));
    return tape.concat({said.begin() + 1, said.end()}, 0);
  }

 private:
  /// What attention looks at, [streams, letters, kWidth], and the decoder's initial state.
  std::pair<Var, RecurrentState> encode(Tape& tape, const Var& letters) const {
    const auto [y, last] = encoder_(tape, letters_(tape, letters));
    const auto joined = [&](const Var& both) {
      return tape.concat({tape.slice(both, 0, 0, 1), tape.slice(both, 0, 1)});
    };
    return {tape.transpose(y, 0, 1), {joined(last.h), joined(last.c)}};
  }

  Var decode(Tape& tape, const Var& heard, const Var& memory, RecurrentState& state) const {
    const auto [y, last] = decoder_(tape, phones_(tape, heard), {.initial = state});
    state = last;
    // The scores have the letters' lengths on their last axis, so the softmax skips the padding.
    const Var scores = tape.matmul_transposed(tape.transpose(y, 0, 1), memory);
    const Var context = tape.transpose(tape.matmul(tape.softmax(scores), memory), 0, 1);
    return output_(tape, tape.dropout(tape.tanh(merge_(tape, tape.concat({y, context}))), 0.1));
  }

  const Embedding& letters_ = add<Embedding>("letters", std::ssize(kLetters), 64);
  const Recurrent& encoder_ = add<Recurrent>(
      "encoder",
      RecurrentOptions{.input_size = 64, .hidden_size = kWidth / 2, .bidirectional = true});
  const Embedding& phones_;
  const Recurrent& decoder_ = add<Recurrent>("decoder", RecurrentOptions{Cell::lstm, 64, kWidth});
  const Linear& merge_ = add<Linear>("merge", 2 * kWidth, kWidth);
  const Linear& output_;
};

int main(int argc, char** argv) try {
  if (argc != 3) throw InputError("usage: spell DICTIONARY RUN_FOLDER");
  const Dictionary dictionary = read_dictionary(argv[1]);
  const Dataset test = examples_of(dictionary, kTest);
  const BatchOptions batching{.batch_size = 128, .group_by_length = "next"};
  const auto training = example_batches(examples_of(dictionary, kTraining), batching);
  const auto validation =
      example_batches(examples_of(dictionary, kValidation),
                      {.batch_size = 128, .shuffle = false, .group_by_length = "next"});

  Runtime runtime = start_runtime();
  const Speller model(std::ssize(dictionary.phones));
  const TrainerOptions options{.epochs = 8,
                               .optimizer = {.learning_rate = 7e-3,
                                             .weight_decay = 0.05,
                                             .schedule = Schedule::cosine,
                                             .warmup_steps = 100,
                                             .beta2 = 0.99},
                               .checkpoints = {.folder = argv[2]},
                               .metrics = {.best = "accuracy", .better = ckpt::Better::higher}};
  const TrainResult result = Trainer(runtime, model, *training, validation.get(), options).run();
  if (!result.finished || runtime.control->rank() != 0) return result.exit_code();

  const Session best = Session::load(*runtime.device, model, argv[2]);
  const Dataset guesses = best.predict(test, [&](Tape& tape, const Batch& batch) {
    return Outputs{{"phones", model.pronounce(tape, batch, dictionary.most_phones + 1)}};
  });
  std::int64_t words = 0, wrong = 0;
  for (const auto& [word, pronunciations] : dictionary.said) {
    if (split_of(word) != kTest) continue;
    const auto guess = guesses.integers("phones", words++);
    wrong += std::ranges::count(pronunciations,
                                Ids(guess.begin(), std::ranges::find(guess, kPause))) == 0;
  }
  std::cout << "{\"word_error\": " << 1.0 * wrong / words << ", \"test_words\": " << words << "}\n";
} catch (const Error& error) {
  std::cerr << "error: " << text::printable(error.what()) << '\n';
  return error.is_bad_input() ? 2 : 1;
}
