#include "cairnn/text/subwords.h"

#include <fmt/core.h>
#include <sentencepiece_processor.h>

#include <algorithm>
#include <fstream>

#include "cairnn/core/error.h"

namespace cairnn::text {
namespace {

/// The end of the first word, which includes the spaces before it.
std::size_t word_end(std::string_view line) {
  return std::min(line.find(' ', line.find_first_not_of(' ')), line.size());
}

std::string with_spaces(std::string piece) {
  for (std::size_t at = 0; (at = piece.find(Subwords::kSpaceMark, at)) != piece.npos;)
    piece.replace(at, Subwords::kSpaceMark.size(), " ");
  return piece;
}

}  // namespace

Subwords::Subwords(std::string model, std::string_view origin)
    : model_(std::move(model)),
      processor_(std::make_unique<sentencepiece::SentencePieceProcessor>()) {
  if (!processor_->LoadFromSerializedProto(model_).ok()) {
    throw InputError(fmt::format(
        "{} is not a SentencePiece model, such as the .model file that spm_train writes", origin));
  }
  if (processor_->GetPieceSize() > kMostPieces)
    throw InputError(fmt::format("{} has over {} pieces", origin, kMostPieces));
  std::vector<std::int32_t> id_of_byte(256, -1);
  for (std::int32_t id = 0; id < processor_->GetPieceSize(); ++id) {
    std::string& text = spellings_.emplace_back();
    if (is_byte(id)) {
      const int byte = std::stoi(name(id).substr(1), nullptr, 16);
      text = static_cast<char>(byte);
      id_of_byte[byte] = id;
    } else if (!processor_->IsControl(id)) {
      text = id == unknown() ? "\uFFFD" : with_spaces(name(id));
    }
    if (text == "\n" && (line_break_ < 0 || !is_byte(id))) line_break_ = id;
  }
  end_ = processor_->eos_id() >= 0 ? processor_->eos_id() : line_break_;
  if (end_ < 0) {
    throw InputError(fmt::format(
        "{} has no piece for the end of a line; train it with an eos_id, or with byte_fallback",
        origin));
  }
  if (line_break_ < 0) line_break_ = end_;
  spellings_[end_] = "\n";

  const std::vector<std::int32_t> letter = encode("a");
  adds_space_ = !letter.empty() && spelling(letter[0]).starts_with(' ');
  const std::string trial = "  A\t\uFB01  \U0010FFFD\u00A0b ";
  is_lossless_ = processor_->DecodeIds(encode(trial)) == trial;
  encodes_by_word_ = keeps_words_apart();
  if (is_lossless_ && !adds_space_) {
    for (const char byte : kSpaceMark)
      mark_bytes_.push_back(id_of_byte[static_cast<std::uint8_t>(byte)]);
    if (std::ranges::count(mark_bytes_, -1) > 0) mark_bytes_.clear();
  }
}

Subwords::~Subwords() = default;

std::string Subwords::name(std::int32_t id) const { return processor_->IdToPiece(id); }
bool Subwords::is_byte(std::int32_t id) const { return processor_->IsByte(id); }
std::int32_t Subwords::unknown() const { return processor_->unk_id(); }

std::vector<std::int32_t> Subwords::encode(std::string_view line) const {
  std::vector<std::int32_t> ids;
  if (const auto status = processor_->Encode(line, &ids); !status.ok())
    throw Error(fmt::format("SentencePiece cannot encode the text: {}", status.message()));
  return ids;
}

/// Whether a line's ids are those of its words, one after another.
bool Subwords::keeps_words_apart() const {
  const auto spans_words = [](const std::string& text) { return word_end(text) < text.size(); };
  std::vector<std::int32_t> joined;
  for (const char* word : {"a", " the", "  e", " "})
    std::ranges::copy(encode(word), std::back_inserter(joined));
  return joined == encode("a the  e ") && std::ranges::none_of(spellings_, spans_words) &&
         std::ranges::count(spellings_, " ") > 0;
}

void SubwordEncoder::encode(std::string_view text, std::vector<std::int32_t>& ids) {
  for (;; ids.push_back(model_.line_break_)) {
    const std::size_t line_end = text.find('\n');
    for (std::string_view line = text.substr(0, line_end); !line.empty();) {
      const std::size_t size = model_.encodes_by_word_ ? word_end(line) : line.size();
      encode_unit(line.substr(0, size), ids);
      line.remove_prefix(size);
    }
    if (line_end == text.npos) return;
    text.remove_prefix(line_end + 1);
  }
}

void SubwordEncoder::encode_unit(std::string_view unit, std::vector<std::int32_t>& ids) {
  constexpr std::size_t kLongestRemembered = 40;
  constexpr std::size_t kMostRemembered = 1 << 18;
  const bool is_short = unit.size() <= kLongestRemembered;
  if (const auto found = is_short ? known_.find(key_ = unit) : known_.end();
      found != known_.end()) {
    ids.insert(ids.end(), found->second.begin(), found->second.end());
    return;
  }
  const auto first = std::ssize(ids);
  // SentencePiece would take the text's own marks for spaces, so those go as bytes.
  for (;;) {
    const std::size_t mark =
        model_.mark_bytes_.empty() ? unit.npos : unit.find(Subwords::kSpaceMark);
    std::ranges::copy(model_.encode(unit.substr(0, mark)), std::back_inserter(ids));
    if (mark == unit.npos) break;
    std::ranges::copy(model_.mark_bytes_, std::back_inserter(ids));
    unit.remove_prefix(mark + Subwords::kSpaceMark.size());
  }
  if (known_.size() == kMostRemembered) known_.clear();
  if (is_short) known_[key_].assign(ids.begin() + first, ids.end());
}

std::size_t SubwordEncoder::best_cut(std::string_view text) {
  if (const std::size_t line = text.rfind('\n'); line != text.npos) return line + 1;
  const std::size_t space = text.rfind(' ');
  const std::size_t word = space == text.npos ? text.npos : text.find_last_not_of(' ', space);
  return word == text.npos ? text.size() : word + 1;
}

Vocabulary load_subwords(const std::filesystem::path& path) {
  constexpr std::uintmax_t kLimitMiB = 64;
  std::error_code fault;
  const std::uintmax_t size = file_size(path, fault);
  if (fault) throw InputError(fmt::format("cannot read {}: {}", path.string(), fault.message()));
  if (size > kLimitMiB << 20) {
    throw InputError(fmt::format("{} is over {} MiB; check that it is the right file",
                                 path.string(), kLimitMiB));
  }
  std::string model(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(model.data(), std::ssize(model)))
    throw InputError(fmt::format("cannot read {}; check the permissions", path.string()));
  return Vocabulary::of_subwords(std::move(model), path.string());
}

}  // namespace cairnn::text
