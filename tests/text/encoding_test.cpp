// Every encoding against Python's.

#include "cairnn/text/encoding.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "cairnn/text/decoder.h"
#include "cairnn/text/printable.h"
#include "cairnn/text/text_reader.h"
#include "cairnn/text/unicode.h"
#include "support/files.h"
#include "support/process.h"

namespace cairnn::text {
namespace {

std::string from_hex(const std::string& hex) {
  std::string bytes;
  for (std::size_t i = 0; i < hex.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
  }
  return bytes;
}

struct EncodingSample {
  std::string name;
  std::string aliases;
  std::string bytes;
  std::string text;
};

std::vector<EncodingSample> encoding_samples() {
  std::istringstream table(testing::read_file(testing::fixture("text/encodings.tsv")));
  std::vector<EncodingSample> samples;
  for (std::string names, bytes, text; std::getline(table, names, '\t') &&
                                       std::getline(table, bytes, '\t') &&
                                       std::getline(table, text);) {
    samples.push_back({names.substr(0, names.find(' ')), names, from_hex(bytes), from_hex(text)});
  }
  EXPECT_GT(samples.size(), 100);
  return samples;
}

TEST(Encodings, EachDecodesAsInPythonUnderAllItsNames) {
  const testing::TempDir dir;
  for (const EncodingSample& sample : encoding_samples()) {
    testing::write_file(dir / "sample", sample.bytes);
    EXPECT_EQ(read_small_text(dir / "sample", {sample.name, true}), sample.text) << sample.name;
    const Encoding* encoding = &find_encoding(sample.name);
    std::istringstream aliases(sample.aliases);
    for (std::string alias; aliases >> alias;) {
      EXPECT_EQ(&find_encoding(alias), encoding) << alias;
      std::replace(alias.begin(), alias.end(), '_', '-');
      for (char& c : alias) c = static_cast<char>(std::toupper(c));
      EXPECT_EQ(&find_encoding(alias), encoding) << alias;
      EXPECT_EQ(&find_encoding(find_encoding(alias).name), encoding) << alias;
    }
  }
}

TEST(Encodings, EachReadsItsWholeRepertoireAsPythonDoes) {
  const testing::TempDir dir;
  const std::vector<EncodingSample> samples = encoding_samples();
  std::vector<std::string> command = {"python3", testing::fixture("../text/repertoires.py"),
                                      dir.path()};
  for (const EncodingSample& sample : samples) command.push_back(sample.name);
  const testing::Outcome python = testing::run_process(command);
  ASSERT_EQ(python.exit_code, 0) << python;

  for (const EncodingSample& sample : samples) {
    SCOPED_TRACE(sample.name);
    const std::string ours = read_small_text(dir / (sample.name + ".bytes"), {sample.name, true});
    const std::string right = testing::read_file(dir / (sample.name + ".text"));
    EXPECT_GE(right.size(), 128);
    if (ours != right) {
      const std::size_t at = std::ranges::mismatch(ours, right).in1 - ours.begin();
      const std::size_t from = std::max<std::size_t>(at, 3) - 3;
      ADD_FAILURE() << printable(ours.substr(from, 12)) << " should be "
                    << printable(right.substr(from, 12));
    }

    Decoder decoder(find_encoding(sample.name));
    std::istringstream rare(testing::read_file(dir / (sample.name + ".rare")));
    for (std::string code, text; std::getline(rare, code, ' ') && std::getline(rare, text);) {
      const std::string bytes = from_hex(code);
      std::string_view rest = bytes;
      const std::string read = to_utf8(decoder.take(rest));
      EXPECT_TRUE(rest == bytes || read == from_hex(text)) << code;
    }
  }
}

TEST(Encodings, Gb18030KeepsItsDigitsAndItsRareCharacters) {
  std::string_view bytes = "1911 \xC4\xEA \x95\x32\x90\x33";
  EXPECT_EQ(to_utf8(Decoder(find_encoding("gb18030")).take(bytes)), "1911 年 𠂉");
}

}  // namespace
}  // namespace cairnn::text
