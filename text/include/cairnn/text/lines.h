#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace cairnn::text {

/// What counts as an independent example. With none, a corpus is one long text.
enum class Examples { none, lines, files };

/// A text file's lines in UTF-8, without their ends, which may be LF, CRLF or CR. A byte-order mark
/// outranks `encoding`, but "bytes" leaves all as it is. Throws InputError, naming the line, for
/// bytes that are no text.
std::vector<std::string> read_lines(const std::filesystem::path& path,
                                    const std::string& encoding = "utf-8");

/// Without the blanks at its two ends.
std::string_view trimmed(std::string_view text);

/// The trimmed parts between the separators. ' ' stands for any run of blanks.
std::vector<std::string> split(std::string_view line, char separator);

}  // namespace cairnn::text
